"""Installs both packages as users do, outside the checkout, and runs a real job with each."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PYTHON_JOB = """
import numpy as np, twinset as ts
open("rows.csv", "w").write("a;b\\n" + "".join(f"{n};{n},5\\n" for n in range(50)))
data = ts.read("rows.csv").select(x=["a", "b"], y="a").cache("cache")
make = lambda: ts.DataLoader(data, 8, shuffle=True, num_workers=1, output="numpy")
first, second = make(), make()
head = next(iter(first))["y"].tolist()
second.load_state_dict(first.state_dict())
print(sorted(head + [y for batch in second for y in batch["y"].tolist()]) == list(range(50)))
"""
BRIDGE_JOB = """
import twinset as ts, twinset_r
open("data.R", "w").write('''
library(twinset)
home <- system.file(package = "twinset")
ds <- dataset_map(table_dataset(iris), function(row) row$Species)
''')
names = twinset_r.source("data.R")
print(names["home"], ts.DataLoader(names["ds"], 150, num_workers=1).peek().bincount().tolist())
"""
R_JOB = """
library(twinset)
stopifnot(startsWith(system.file(package = "twinset"), getwd()))
ds <- dataset_map(save_dataset(table_dataset(iris), "saved"), function(row) row$Species)
loader <- dataloader(ds, 40, shuffle = TRUE, num_workers = 1, output = "array")
cat(table(unlist(coro::collect(loader))), twinset_config()$executable)
"""


def run(*command, cwd, **env):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(
        command, cwd=cwd, env=inherited | env, capture_output=True, text=True, timeout=1500
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def venv(folder, *requirements, options=(), python=sys.executable):
    run(python, "-m", "venv", *options, "venv", cwd=folder)
    python = str(folder / "venv" / "bin" / "python")
    run(python, "-m", "pip", "install", *requirements, cwd=folder)
    return python


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A repository with the files of the working tree."""
    folder = tmp_path_factory.mktemp("source") / "twinset"
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for step in (("init",), ("add", "."), (*author, "commit", "-m", "All")):
        run("git", *step, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(clone):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", clone, cwd=clone.parent)
    return str(next(clone.parent.glob("*.whl")))


@pytest.fixture(scope="module")
def tarball(clone):
    run("R", "CMD", "build", clone, cwd=clone.parent)
    return str(next(clone.parent.glob("*.tar.gz")))


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    return venv(tmp_path_factory.mktemp("bare"), "numpy", "pyarrow")


@pytest.fixture(params=["wheel", "git"])
def requirement(request, clone):
    wheel = request.param == "wheel"
    return f"file://{request.getfixturevalue('wheel')}" if wheel else f"git+file://{clone}"


def test_python_with_only_numpy_and_pyarrow(requirement, tmp_path):
    python = venv(tmp_path, "numpy", "pyarrow")
    run(python, "-m", "pip", "install", "--no-deps", f"twinset @ {requirement}", cwd=tmp_path)
    assert run(python, "-c", PYTHON_JOB, cwd=tmp_path) == "True\n"


def test_python_with_the_extras_and_no_r_package(requirement, tmp_path):
    # PyTorch, rpy2 and Ray come from this environment, which saves gigabytes of downloads.
    extras = ("--force-reinstall", "--no-deps", f"twinset @ {requirement}")
    python = venv(tmp_path, *extras, options=["--system-site-packages"])
    run(python, "-m", "pip", "install", f"twinset[torch,r,ray] @ {requirement}", cwd=tmp_path)
    # An older R package hides the installed one, so the copy that Python carries must be used.
    older = tmp_path / "library" / "twinset"
    older.mkdir(parents=True)
    (older / "DESCRIPTION").write_text("Package: twinset\nVersion: 0.0.1\n")
    libraries = {"R_LIBS": str(older.parent), "R_USER_CACHE_DIR": str(tmp_path / "cache")}
    home, counts = run(python, "-c", BRIDGE_JOB, cwd=tmp_path, **libraries).split(" ", 1)
    assert home.startswith(str(tmp_path / "cache"))
    assert counts == "[50, 50, 50]\n"


def test_the_lowest_versions_that_are_declared(wheel, tmp_path):
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    conda = conda or ROOT / ".bootstrap" / "bin" / "micromamba"
    version = PROJECT["requires-python"].removeprefix(">=")
    channel = ("--override-channels", "-c", "conda-forge")
    run(conda, "create", "-qy", "-p", tmp_path / "old", *channel, f"python={version}", cwd=tmp_path)
    lowest = [needed.replace(">=", "==") for needed in PROJECT["dependencies"]]
    python = venv(
        tmp_path, wheel, "pytest", "fsspec", *lowest, python=tmp_path / "old" / "bin" / "python"
    )
    assert run(python, "-c", PYTHON_JOB, cwd=tmp_path) == "True\n"
    without_peers = ("views", "streams", "combine", "cache", "quasi_random")
    tests = [ROOT / "tests" / "python" / f"test_{name}.py" for name in without_peers]
    run(python, "-m", "pytest", "-m", "not slow", "-p", "no:cacheprovider", *tests, cwd=tmp_path)


@pytest.mark.parametrize("way", ["tarball", "git"])
def test_r_in_an_empty_library(way, request, clone, bare_python, tmp_path):
    (tmp_path / "library").mkdir()
    env = {"R_LIBS": str(tmp_path / "library"), "RETICULATE_PYTHON": bare_python}
    if way == "tarball":
        run("R", "CMD", "INSTALL", request.getfixturevalue("tarball"), cwd=tmp_path, **env)
    else:
        code = "remotes::install_git(commandArgs(TRUE), dependencies = FALSE, force = TRUE)"
        run("Rscript", "-e", code, f"file://{clone}", cwd=tmp_path, **env)
    assert run("Rscript", "-e", R_JOB, cwd=tmp_path, **env) == f"50 50 50 {bare_python}"


def test_the_r_package_declares_what_the_core_needs(tmp_path):
    code = "library(twinset); writeLines(reticulate::py_require()$packages)"
    everywhere = {needed for needed in PROJECT["dependencies"] if ";" not in needed}
    assert everywhere <= set(run("Rscript", "-e", code, cwd=tmp_path).split())


def test_r_names_a_python_package_that_is_too_old(tmp_path):
    (tmp_path / "pyarrow.py").write_text("__version__ = '17.0.0'")
    code = "invisible(reticulate::py_config()); cat(twinset::twinset_config()$problems)"
    said = run("Rscript", "-e", code, cwd=tmp_path, PYTHONPATH=str(tmp_path))
    assert "pip install 'pyarrow>=18.1'" in " ".join(said.split())


def assert_only_expected_findings(log, has_bytecode):
    expected = [
        r"CRAN incoming feasibility .*\nMaintainer: .*",
        r"package dependencies .*\nPackages which this enhances but not available.*(\n  .*)?",
        # Only Debian's devscripts has this script.
        r"top-level files .*\nA complete check needs the 'checkbashisms' script.\nSee.*\nmanual.",
        *[r"installed package size (?s:.*)"] * has_bytecode,
    ]
    assert "\n* DONE" in log, log
    for step in log.split("\n* checking ")[1:]:
        if re.search(r"(NOTE|WARNING|Note_to_CRAN_maintainers)$", step.split("\n* DONE")[0], re.M):
            assert any(re.fullmatch(each, step) for each in expected), step


@pytest.mark.parametrize("has_python", [True, False])
def test_r_cmd_check_as_cran(has_python, tarball, tmp_path):
    # With an empty repository, the check does not look for one online.
    (tmp_path / "src" / "contrib").mkdir(parents=True)
    (tmp_path / "src" / "contrib" / "PACKAGES").touch()
    (tmp_path / "profile").write_text(f'options(repos = c(CRAN = "file://{tmp_path}"))')
    (home := tmp_path / "home").mkdir()
    env = {
        "R_PROFILE_USER": str(tmp_path / "profile"),
        "_R_CHECK_CRAN_INCOMING_REMOTE_": "false",
        "_R_CHECK_SYSTEM_CLOCK_": "false",
        # The time that an example takes says more about the machine's load.
        "_R_CHECK_EXAMPLE_TIMING_THRESHOLD_": "60",
        "RETICULATE_PYTHON": sys.executable if has_python else "",
        "HOME": str(home),
    }
    # `make test` runs the tests. Without Python, as on CRAN, they must skip themselves.
    skipped = ["--no-tests"] if has_python else ["--no-vignettes"]
    log = run(
        "R", "CMD", "check", "--as-cran", "--no-manual", *skipped, tarball, cwd=tmp_path, **env
    )
    assert_only_expected_findings(log, has_bytecode=has_python)
    # Of twinset's, only `tools::R_user_dir()` may be left.
    assert {path.parent.name for path in home.rglob("twinset")} <= {"R"}
    assert has_python or not list(home.iterdir())


def test_the_readme_example_gives_the_same_batches(tmp_path):
    in_python, in_r = re.findall(
        r"```(?:r|python)\n(.*?)```", (ROOT / "README.md").read_text(), re.S
    )
    as_arrays = in_r.replace("seed = 1", 'seed = 1, output = "array"')
    (tmp_path / "example.R").write_text(as_arrays)
    rows = re.findall(r"\d+", run(sys.executable, "-c", in_python, cwd=tmp_path))
    printed = run("Rscript", "example.R", cwd=tmp_path).replace("[1]", "")
    assert printed.split() == rows
    assert len(rows) == 10
