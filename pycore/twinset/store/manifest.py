"""The JSON file that makes a folder of shards a dataset."""

from __future__ import annotations

import base64
import json
import zlib
from pathlib import Path
from typing import Any

import pyarrow as pa

from twinset.errors import StorageError

#: Arrow's dataset readers skip names that start with "_" or ".".
NAME = "_manifest.json"
FORMAT = "twinset dataset"
VERSION = 1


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
    content = {"format": FORMAT, "version": VERSION, **content}
    return content | {"checksum": _checksum(content)}


def read(folder: Path) -> dict[str, Any]:
    file = folder / NAME
    try:
        content = json.loads(file.read_bytes())
    except ValueError as error:
        raise StorageError(f"{file} is damaged: {error}") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise StorageError(f"{file} is not the manifest of a twinset dataset.")
    if content.get("version") != VERSION:
        raise StorageError(
            f"{folder} has format version {content.get('version')}, and this twinset reads version "
            f"{VERSION}. Upgrade twinset."
        )
    if content.pop("checksum", None) != _checksum(content):
        raise StorageError(f"{file} was altered: it does not match its checksum.")
    if any(Path(entry["file"]).name != entry["file"] for entry in files(content)):
        raise StorageError(f"{file} names a file outside its folder.")
    return content


def files(content: dict[str, Any]) -> list[dict[str, Any]]:
    """The entry, with `file` and `bytes`, of everything that a manifest refers to."""
    return [*content["shards"], content["pages"], *filter(None, [content.get("indices")])]
