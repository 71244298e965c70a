"""Finding R, and the R package that goes with this Python code."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import twinset
from twinset_r.conditions import SetupError

BOOT = Path(__file__).with_name("boot.R")
_CARRIED = Path(__file__).with_name("rpackage")
_REGISTRY_KEY = r"Software\R-core\R"
#: The Imports of the R package.
R_DEPENDENCIES = ("cli", "codetools", "coro", "jsonlite", "nanoarrow", "R6", "reticulate", "rlang")


def rscript() -> str:
    """R's front end: under R_HOME, beside this Python, on the PATH, or in Windows' registry."""
    beside = os.path.dirname(sys.executable)
    places = [beside, os.path.join(beside, "Scripts"), os.environ.get("PATH", "")]
    places += [os.path.join(home, "bin") for home in _registered_homes()]
    if home := os.environ.get("R_HOME"):
        places.insert(0, os.path.join(home, "bin"))
    found = shutil.which("Rscript", path=os.pathsep.join(places))
    if found is None:
        raise SetupError(
            "R was not found. Install it, for example with `conda install -c conda-forge r-base`, "
            "and put Rscript on the PATH or set R_HOME."
        )
    return found


def _registered_homes() -> list[str]:
    """R's installer for Windows records its folder there, and leaves the PATH alone."""
    homes: list[str] = []
    if sys.platform == "win32":
        import winreg

        for root in (winreg.HKEY_CURRENT_USER, winreg.HKEY_LOCAL_MACHINE):
            with contextlib.suppress(OSError), winreg.OpenKey(root, _REGISTRY_KEY) as key:
                homes.append(winreg.QueryValueEx(key, "InstallPath")[0])
    return homes


def r_home() -> str:
    if home := os.environ.get("R_HOME"):
        return home
    command = [rscript(), "--vanilla", "--default-packages=NULL", "-e", "cat(R.home())"]
    return os.fsdecode(subprocess.run(command, check=True, capture_output=True).stdout)


@functools.cache
def boot_arguments() -> list[str]:
    digest = hashlib.sha256()
    for file in sorted(path for path in _CARRIED.rglob("*") if path.is_file()):
        digest.update(file.read_bytes())
    return [twinset.__version__, str(_CARRIED), digest.hexdigest()[:12], *R_DEPENDENCIES]
