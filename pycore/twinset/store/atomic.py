"""Small files that are never seen half written."""

from __future__ import annotations

import contextlib
import json
import os
import secrets
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any


def write_json(content: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    """Replace the file in one step, so that a crash leaves the old content or the new."""
    target = Path(path).expanduser()
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
    try:
        with draft.open("w", encoding="utf-8") as file:
            json.dump(content, file, indent=2)
            file.flush()
            os.fsync(file.fileno())
        once_closed(lambda: draft.replace(target))
    except OSError as error:
        raise type(error)(error.errno, error.strerror, str(target)) from None
    finally:
        draft.unlink(missing_ok=True)


def once_closed(change: Callable[[], object]) -> object:
    """Replace or delete a file. Windows refuses while it is open, so wait up to 2 s for that."""
    for _ in range(100 if sys.platform == "win32" else 0):
        with contextlib.suppress(PermissionError):
            return change()
        time.sleep(0.02)
    return change()
