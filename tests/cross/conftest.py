import itertools
import json
import subprocess
import sys
import textwrap

import pytest

import twinset_r

_numbers = itertools.count()


@pytest.fixture
def write(tmp_path):
    def write(code, suffix=".R"):
        path = tmp_path / f"code{next(_numbers)}{suffix}"
        path.write_text(textwrap.dedent(code), encoding="utf-8")
        return path

    return write


@pytest.fixture(params=[False, True], ids=["embedded", "child"])
def r(request, write):
    """Runs R code from this Python, over each transport, and gives what it defines."""
    return lambda code: twinset_r.source(write(code), process=request.param)


def _run(command):
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads(result.stdout.splitlines()[-1])


@pytest.fixture
def rscript(write):
    """Runs R code as the host of a new process. Its last value comes back through JSON."""

    def rscript(code, *arguments):
        script = f"""
            library(twinset)
            arguments <- commandArgs(TRUE)
            result <- {{{code}}}
            cat("\\n", jsonlite::toJSON(result, auto_unbox = TRUE, digits = NA), "\\n", sep = "")
        """
        return _run(["Rscript", write(script), *arguments])

    return rscript


@pytest.fixture
def python(write):
    """Runs a Python script in a new process. Its last line of output is JSON."""
    return lambda code, *arguments: _run([sys.executable, write(code, ".py"), *arguments])


@pytest.fixture(scope="session")
def r_torch():
    found = subprocess.check_output(["Rscript", "-e", "cat(system.file(package = 'torch'))"])
    if not found:
        pytest.skip("R torch is not installed")
