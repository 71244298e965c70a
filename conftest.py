import os
import re
import sys
import tracemalloc
from pathlib import Path

import numpy
import pytest

import twinset
from twinset.store.generation import LocalGeneration

ABSENT = str(Path(__file__).with_name("tests") / "absent")
sys.path.append(ABSENT)

import stand_ins  # noqa: E402

if stand_ins.MISSING:
    stand_ins.install()
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [ABSENT, os.getenv("PYTHONPATH")]))


@pytest.fixture(autouse=True)
def _docstring_names(doctest_namespace, tmp_path, monkeypatch):
    doctest_namespace.update(np=numpy, ts=twinset, tmp=tmp_path)
    monkeypatch.setenv("TWINSET_CACHE_DIR", str(tmp_path.parent / f"{tmp_path.name}-cache"))


@pytest.fixture
def pages_read(monkeypatch):
    pages, read_page = [], LocalGeneration.read_page
    monkeypatch.setattr(
        LocalGeneration, "read_page", lambda g, page: pages.append(page) or read_page(g, page)
    )
    return pages


def pytest_runtest_teardown():
    # A test that is skipped halfway may leave it on, which slows and misleads all later ones.
    tracemalloc.stop()


def pytest_runtest_setup(item):
    if item.get_closest_marker("linux") and sys.platform != "linux":
        pytest.skip("needs Linux")
    if stand_ins.MISSING and hasattr(item, "callspec"):
        stand_ins.use_any_in(item.callspec.params)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_makereport(item, call):
    """A test that fails for lack of an optional part of the machine is skipped."""
    if call.excinfo and (lacking := _lacking(call.excinfo.value)):
        try:
            raise pytest.skip.Exception(f"needs {lacking}")
        except pytest.skip.Exception:
            call.excinfo = pytest.ExceptionInfo.from_current()


def _lacking(error):
    while error is not None:
        for package in stand_ins.MISSING:
            if isinstance(error, ModuleNotFoundError) and f"named '{package}'" in str(error):
                return package
        if "pandas" in stand_ins.MISSING and "Install pandas" in str(error):
            return "pandas"
        # Arrow for Windows takes them from a system library, which wine does not have.
        if sys.platform == "win32" and re.search("timezone '.*': Module not found", str(error)):
            return "Windows' time zones"
        # A doctest keeps its exception in `exc_info`.
        inner = getattr(error, "exc_info", (None, None))[1]
        error = inner or error.__cause__ or error.__context__
    return None
