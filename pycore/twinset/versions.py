"""The versions of the libraries whose private parts twinset relies on.

With another version, a loader could lose its place without any error. So an older one or a later
major release is refused. A later minor release gets a warning until it has been tested.
"""

from __future__ import annotations

import functools
import re
import sys
import warnings

from twinset.errors import TwinsetError

#: By module, the lowest version and the latest one that was tested, if a later one needs a warning.
#: A change in rpy2's private parts is an error by itself.
_SUPPORTED: dict[str, tuple[tuple[int, int], tuple[int, int] | None]] = {
    "rpy2": ((3, 6), None),
    "lightning": ((2, 5), (2, 6)),
    "pytorch_lightning": ((2, 5), (2, 6)),
    "lightning_fabric": ((2, 5), (2, 6)),
    "accelerate": ((1, 10), (1, 16)),
}


@functools.cache
def require_supported(module: str) -> None:
    """Raise unless twinset can work with this module, which has been imported."""
    lowest, tested = _SUPPORTED[module]
    version = _version_of(module)
    found = tuple(map(int, re.findall(r"\d+", version)[:2]))
    name = module.replace("_", "-")
    if not lowest <= found < (lowest[0] + 1,):
        wanted = f"{name}>={lowest[0]}.{lowest[1]},<{lowest[0] + 1}"
        raise TwinsetError(
            f'twinset does not work with {name} {version}. Run `pip install "{wanted}"`.'
        )
    if tested and found > tested:
        warnings.warn(
            f"twinset was tested up to {name} {tested[0]}.{tested[1]}, and this is {version}. "
            "Check that a resumed run sees the same batches as one that was not interrupted.",
            stacklevel=1,
        )


def _version_of(module: str) -> str:
    if version := getattr(sys.modules.get(module), "__version__", None):
        return str(version)
    from importlib import metadata

    return metadata.version(module)
