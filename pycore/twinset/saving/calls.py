"""Reports the paths that a user's code passes to functions, such as `cv2.imread(path)`.

A reader that is written in C opens its file without an audit event. From Python 3.12 on,
`sys.monitoring` shows the first argument of every call. A call in a library, or of a built-in such
as `len`, is switched off the first time that it runs, and then costs nothing.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from types import CodeType

from twinset.saving import source_code

#: Python keeps the other ids for debuggers, profilers and coverage.
_TOOL, _NAME = 4, "twinset"
_BUILT_IN = (type(len), type(str.lower))

if sys.version_info >= (3, 12):
    _monitoring = sys.monitoring

    def start(report: Callable[[object], object]) -> None:
        """Until `stop`. It goes on between chunks, since each start has Python revisit all code."""
        if _monitoring.get_tool(_TOOL) is not None:
            return
        kinds: dict[type, bool] = {}

        def on_call(code: CodeType, offset: int, function: object, first: object) -> object:
            if source_code.whose(code.co_filename) != "user":
                return _monitoring.DISABLE
            if type(function) in _BUILT_IN and _opens_nothing(function):
                return _monitoring.DISABLE
            if (is_path := kinds.get(type(first))) is None:
                is_path = kinds[type(first)] = issubclass(type(first), str | os.PathLike)
            if is_path:
                report(first)
            return None

        _monitoring.use_tool_id(_TOOL, _NAME)
        _monitoring.register_callback(_TOOL, _monitoring.events.CALL, on_call)
        _monitoring.set_events(_TOOL, _monitoring.events.CALL)

    def stop() -> None:
        if _monitoring.get_tool(_TOOL) == _NAME:
            _monitoring.set_events(_TOOL, 0)
            _monitoring.free_tool_id(_TOOL)

else:

    def start(report: Callable[[object], object]) -> None:
        pass

    def stop() -> None:
        pass


def _opens_nothing(function: object) -> bool:
    """As `len` and the methods of `str` do. `open` is of the module `io`."""
    return getattr(getattr(function, "__objclass__", function), "__module__", None) == "builtins"
