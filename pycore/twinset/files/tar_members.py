"""The files in a tar archive. Python's `tarfile` takes ten times as long for each."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from twinset.errors import DataError

_BLOCK = 512
_END = bytes(_BLOCK)
_LONGEST_EXTENSION = 2**20
_FILES, _LONG_NAME, _EXTENDED = b"0\x007", ord("L"), ord("x")
#: Folders, and headers that say nothing that is needed here.
_IGNORED = b"5gKV"

#: Gives so many bytes from an offset on, or fewer at the end. The offsets never go back.
ReadAt = Callable[[int, int], bytes]


class Member(NamedTuple):
    name: str
    #: Where its first header is, and its content.
    start: int
    offset: int
    size: int


def members(read: ReadAt, at: int = 0) -> Iterator[Member]:
    start, extended = at, dict[bytes, bytes]()
    while (header := read(_BLOCK, at)) != _END:
        if len(header) < _BLOCK:
            raise DataError(f"this tar file is cut short, at or before byte {at + len(header):,}.")
        try:
            kind, size = header[156], int(extended.get(b"size", 0)) or _number(header[124:136])
            if _number(header[148:156]) != sum(header) - sum(header[148:156]) + 8 * 32 or size < 0:
                raise ValueError
            if kind in (_LONG_NAME, _EXTENDED):
                content = read(min(size, _LONGEST_EXTENSION), at + _BLOCK)
                extended |= _records(content) if kind == _EXTENDED else {b"path": _text(content)}
        except ValueError:
            raise DataError(f"this is not a tar file, or it is damaged at byte {at:,}.") from None
        offset, at = at + _BLOCK, at + _BLOCK + size + -size % _BLOCK
        if kind in (_LONG_NAME, _EXTENDED):
            continue
        prefix = _text(header[345:500]) if header[257:263] == b"ustar\0" else b""
        path = extended.get(b"path") or (prefix and prefix + b"/") + _text(header[:100])
        name = path.decode(errors="backslashreplace")
        if kind in _FILES and not any(key.startswith(b"GNU.sparse") for key in extended):
            yield Member(name, start, offset, size)
        elif kind not in _IGNORED:
            raise DataError(
                f"{name} is a link or a special file. Pack it with `tar --dereference "
                "--hard-dereference`."
            )
        start, extended = at, {}


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _number(field: bytes) -> int:
    if field[0] == 0x80:
        return int.from_bytes(field[1:], "big")
    return int(_text(field).strip() or b"0", 8)


def _records(content: bytes) -> dict[bytes, bytes]:
    """Those of a pax header, each of which is "<length> <key>=<value>" and a newline."""
    found, at = {}, 0
    while at < len(content):
        space = content.index(b" ", at)
        end = at + int(content[at:space])
        if end <= space:
            raise ValueError
        key, _, value = content[space + 1 : end - 1].partition(b"=")
        found[key], at = value, end
    return found
