"""The type "category", which a file's reader sees as text."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def without_categories(options: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """A reader's options with text in place of each category, and the columns that are such."""
    types = options.get("types")
    if not isinstance(types, Mapping):
        return dict(options), []
    names = [name for name, given in types.items() if str(given) == "category"]
    return {**options, "types": {**types, **dict.fromkeys(names, "string")}}, names
