"""Keeps the secrets of a URI out of everything that is pickled or serialised.

Objects hold the URI with its secrets masked. The whole URI is in an environment variable, which
worker processes inherit and which ends with the process.
"""

from __future__ import annotations

import hashlib
import os
import re

from twinset.errors import ArgumentError

_MASK, _PREFIX = "***", "TWINSET_URI_"
#: Over HTTP, a lone user name is a token.
_PASSWORD = re.compile(
    r"((?:^|::)(?:[a-z][a-z0-9+]+://[^:/@]*:(?!:)|https?://(?=[^:/@?]+@)))[^@?]+(?=@)"
)
_PARAMETER = re.compile(
    r"(?i)([?&][^=&]*(?:sig|token|secret|pass|pwd|key|auth|credential)[^=&]*=)[^&]+"
)


def conceal(uri: str) -> str:
    masked = _PARAMETER.sub(rf"\1{_MASK}", _PASSWORD.sub(rf"\1{_MASK}", uri))
    if masked != uri:
        os.environ[_variable(masked)] = uri
    return masked


def reveal(uri: str) -> str:
    if not (_PASSWORD.search(uri) or _PARAMETER.search(uri)):
        return uri
    if _variable(uri) not in os.environ:
        raise ArgumentError(
            f"The secrets of {uri} were not saved with this dataset. Open the address again, or "
            "leave them out of it and give them in the environment."
        )
    return os.environ[_variable(uri)]


def known() -> dict[str, str]:
    """The variables, for a worker that does not inherit them."""
    return {name: value for name, value in os.environ.items() if name.startswith(_PREFIX)}


def _variable(masked: str) -> str:
    return f"{_PREFIX}{hashlib.sha256(masked.encode()).hexdigest()[:16].upper()}"
