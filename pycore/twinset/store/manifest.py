"""The JSON file that makes a folder of shards a dataset."""

from __future__ import annotations

import base64
import json
import re
import zlib
from pathlib import Path
from typing import Any

import pyarrow as pa

from twinset.errors import StorageError

#: Arrow's dataset readers skip names that start with "_" or ".".
NAME = "_manifest.json"
FORMAT = "twinset dataset"
VERSION = 2
_OUTSIDE = re.compile(r"[/\\:]|^\.*$")


def encode_model(model: pa.RecordBatch) -> str:
    """An empty record batch, with its types and levels, as text."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, model.schema) as writer:
        writer.write_batch(model)
    return base64.b64encode(sink.getvalue()).decode()


def decode_model(text: str) -> pa.RecordBatch:
    return pa.ipc.open_stream(base64.b64decode(text)).read_next_batch()


def _checksum(content: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True, separators=(",", ":")).encode())


def sealed(content: dict[str, Any]) -> dict[str, Any]:
    """A dataset that needs nothing of version 2 is marked 1, so that older releases read it."""
    version = VERSION if content.get("forms") or content.get("inputs") else 1
    content = {"format": FORMAT, "version": version, **content}
    return content | {"checksum": _checksum(content)}


def read(folder: Path) -> dict[str, Any]:
    return parse((folder / NAME).read_bytes(), str(folder))


def parse(data: bytes, folder: str) -> dict[str, Any]:
    file = f"{folder}/{NAME}"
    try:
        content = json.loads(data)
    except ValueError as error:
        raise StorageError(f"{file} is damaged: {error}") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise StorageError(f"{file} is not the manifest of a twinset dataset.")
    if content.get("version") not in range(1, VERSION + 1):
        raise StorageError(
            f"{folder} has format version {content.get('version')}, and this twinset reads up to "
            f"version {VERSION}. Upgrade twinset."
        )
    if content.pop("checksum", None) != _checksum(content):
        raise StorageError(f"{file} was altered: it does not match its checksum.")
    if any(_OUTSIDE.search(entry["file"]) for entry in files(content)):
        raise StorageError(f"{file} names a file outside its folder.")
    return content


def files(content: dict[str, Any]) -> list[dict[str, Any]]:
    """The entry, with `file` and `bytes`, of everything that a manifest refers to."""
    optional = filter(None, map(content.get, ("sizes", "columns", "indices", "inputs")))
    return [*content["shards"], content["pages"], *optional]
