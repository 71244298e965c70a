"""Lets test files import an optional package, such as torch, that is not installed.

Such an import gives a `StandIn`. While the file loads it can be called, subclassed and put into
parameters. Once a test uses it, it raises `ModuleNotFoundError`, which conftest.py turns into a
skip. Only files under tests/ get stand-ins, so twinset sees that the package is missing.
"""

import builtins
import importlib.util
import sys
from pathlib import Path

OPTIONAL = "datasets h5py lightning pandas polars scipy tokenizers torch torchvision transformers"
MISSING = [name for name in OPTIONAL.split() if importlib.util.find_spec(name) is None]
_TESTS = Path(__file__).parents[1]


def _in_a_test_file(frame):
    return Path(frame.f_code.co_filename).is_relative_to(_TESTS)


def _a_test_file_is_loading():
    frame = sys._getframe()
    while frame and not (frame.f_code.co_name == "<module>" and _in_a_test_file(frame)):
        frame = frame.f_back
    return frame is not None and frame.f_globals["__name__"] != "__main__"


class StandIn:
    def __init__(self, package):
        self.package = package

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def use(self, *arguments, **options):
        if _a_test_file_is_loading():
            return self
        raise ModuleNotFoundError(f"No module named {self.package!r}", name=self.package)

    __call__ = __eq__ = __getitem__ = use
    __add__ = __mod__ = __mul__ = __rmul__ = __sub__ = __truediv__ = use
    __hash__ = object.__hash__

    def __reduce__(self):
        return StandIn, (self.package,)

    def __iter__(self):
        yield self.use()

    def __mro_entries__(self, bases):
        return (type("StandInBase", (), {"__new__": self.use}),)

    # Nothing is an instance of a missing class: `isinstance(x, np.ndarray | torch.Tensor)`.
    def __instancecheck__(self, value):
        return False

    def __or__(self, other):
        return other

    __ror__ = __or__


def use_any_in(value):
    """Raises if `value`, a test's parameters, holds a stand-in."""
    if isinstance(value, StandIn):
        value.use()
    elif isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            use_any_in(part)


def install():
    real_import = builtins.__import__

    def import_or_stand_in(name, globals=None, locals=None, fromlist=(), level=0):
        package = name.partition(".")[0]
        if package in MISSING and not level and _in_a_test_file(sys._getframe(1)):
            return StandIn(package)
        return real_import(name, globals, locals, fromlist, level)

    builtins.__import__ = import_or_stand_in
