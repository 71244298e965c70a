"""The usual kinds of JPEG, decoded by libjpeg-turbo no further and no finer than a crop needs."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import simplejpeg

from twinset.images.framing import Box, Size
from twinset.images.pixels import BadImageError, Picture, Pixels
from twinset.images.resizing import Bitmap, rows_read

_BASELINE, _EXTENDED, _PROGRESSIVE, _SCAN, _APP1 = 0xC0, 0xC1, 0xC2, 0xDA, 0xE1
#: How finely the components may be sampled: 4:4:4, 4:2:2, 4:2:0 and 4:4:0.
_SAMPLINGS = {bytes([luma, 0x11, 0x11]) for luma in (0x11, 0x21, 0x22, 0x12)}
_EXIF, _ORIENTATION_TAG = b"Exif\0\0", 0x0112
#: For each EXIF orientation: whether the stored pixels are to be transposed, and then mirrored
#: left to right, and top to bottom.
_TURNS = {
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}
#: Smaller images are never scaled in the decoder, where a size would not identify the factor.
_LEAST_SCALED = 64
#: Some cameras leave up to so many stray bytes after the last block.
_STRAY_BYTES = 8

#: The sums of files that have been decoded to their end without a fault, each at the place that
#: it hashes to. Only those are cut short, so damage is found whatever the crop. A lost entry
#: costs one whole decode. The memory is taken as it is used.
_intact = np.zeros(2**22 - 3, np.uint64)


class _UnusualJpegError(Exception):
    """The file bends the standard in a way that harms no pixel, and is left to Pillow."""


class Header(NamedTuple):
    height: int
    width: int
    #: Where in the file the height is. None if several scans each cover all rows.
    height_at: int | None
    orientation: int


def read_header(data: memoryview) -> Header | None:
    """None unless it is a grey or colour JPEG of 8 bits, with a header that keeps to the rules."""
    if bytes(data[:2]) != b"\xff\xd8":
        return None
    at, frame, orientation = 2, None, 0
    try:
        while (marker := data[at + 1]) != _SCAN and data[at] == 0xFF:
            end = at + 2 + (data[at + 2] << 8 | data[at + 3])
            if marker in (_BASELINE, _EXTENDED, _PROGRESSIVE):
                frame = at
            elif marker == _APP1 and not orientation and bytes(data[at + 4 : at + 10]) == _EXIF:
                orientation = _orientation(data[at + 10 : end])
            at = end
        if frame is None or data[at] != 0xFF:
            return None
        bits, height, width, count = struct.unpack_from(">BHHB", data, frame + 4)
        one_scan = data[frame + 1] != _PROGRESSIVE and data[at + 4] == count
    except (IndexError, struct.error):
        return None
    if bits != 8 or not (
        count == 1 or bytes(data[frame + 11 : frame + 10 + 3 * count : 3]) in _SAMPLINGS
    ):
        return None
    return Header(height, width, frame + 5 if one_scan else None, orientation)


def _orientation(exif: memoryview) -> int:
    order = "<" if bytes(exif[:2]) == b"II" else ">"
    try:
        (first,) = struct.unpack_from(f"{order}I", exif, 4)
        (count,) = struct.unpack_from(f"{order}H", exif, first)
        for at in range(first + 2, first + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(f"{order}HH", exif, at)
            if tag == _ORIENTATION_TAG:
                return int(struct.unpack_from(order + ("I" if kind == 4 else "H"), exif, at + 8)[0])
    except struct.error:
        pass
    return 1


class Jpeg:
    """A `Picture`. Only decoding shows whether a file is unusual, and then `whole` decodes it."""

    def __init__(
        self, data: memoryview, header: Header, channels: int, whole: Callable[[], Picture]
    ) -> None:
        self._data, self._header, self._whole = data, header, whole
        self._channels, self._sum = 1 if channels == 1 else 4, _word_sum(data)
        self._is_intact = _intact.item(self._sum % len(_intact)) == self._sum
        self._turn = _TURNS.get(header.orientation)
        stored = header.height, header.width
        self.size: Size = stored[::-1] if self._turn and self._turn[0] else stored

    def resized(self, box: Box, size: Size, rough: bool = False) -> Pixels:
        try:
            return (self._turned if self._turn else self._stored)(box, size, rough)
        except _UnusualJpegError:
            whole = self._whole()
        if whole.size != self.size:
            raise BadImageError("is damaged (its headers disagree on its size)")
        return whole.resized(box, size)

    def _turned(self, box: Box, size: Size, rough: bool) -> Pixels:
        """The crop is made as the image is stored, so that only the small result is turned."""
        transposed, across, down = _TURNS[self._header.orientation]
        left, top, right, bottom = box
        if across:
            left, right = self.size[1] - right, self.size[1] - left
        if down:
            top, bottom = self.size[0] - bottom, self.size[0] - top
        if transposed:
            pixels = self._stored(Box(top, left, bottom, right), size[::-1], rough).swapaxes(0, 1)
        else:
            pixels = self._stored(Box(left, top, right, bottom), size, rough)
        return pixels[:: -1 if down else 1, :: -1 if across else 1]

    def _stored(self, box: Box, size: Size, rough: bool) -> Pixels:
        height, width, _, _ = self._header
        shrinks = min((box.bottom - box.top) / size[0], (box.right - box.left) / size[1])
        # Colours that are stored at half size are repeated, and not interpolated, unless that
        # would show.
        coarse = shrinks > (0.5 if rough else 2)
        # The decoder only averages blocks, so the last halving is best left to the filter.
        step, most = 1, min(8, shrinks if rough else shrinks / 2)
        while 2 * step <= most and min(height, width) >= _LEAST_SCALED:
            step, box = 2 * step, box.scaled(0.5)
        # Interpolated colours depend on the next two rows as well.
        needed = (rows_read(box, size)[1] + (0 if coarse else 2)) * step
        return Bitmap(self._decoded(needed, step, coarse)).resized(box, size)

    def _decoded(self, rows: int, step: int, coarse: bool) -> Pixels:
        """At least the first `rows` rows, with `step` pixels a side averaged into one."""
        height, width, height_at, _ = self._header
        source: memoryview | bytearray = self._data
        if self._is_intact and height_at is not None and rows < height:
            # The decoder stops after as many rows as the header states.
            source, height = bytearray(source), rows
            source[height_at : height_at + 2] = rows.to_bytes(2, "big")
        tall, wide, count = -(-height // step), -(-width // step), self._channels
        # libjpeg-turbo writes aligned rows past the processor's cache, and the resizer would have
        # to fetch them from memory. So the pixels start 4 bytes into theirs.
        memory = np.empty(tall * wide * count + 4, np.uint8)
        pixels: Pixels = np.ndarray((tall, wide, count), np.uint8, memory, 4)
        colours, least = "GRAY" if count == 1 else "RGBA", (tall, wide) if step > 1 else (0, 0)
        strict = not self._is_intact
        try:
            simplejpeg.decode_jpeg(source, colours, False, coarse, *least, 1, pixels, strict)
        except ValueError as error:
            if not _is_padding(str(error), self._data):
                raise _fault(str(error)) from None
        if strict:
            _intact[self._sum % len(_intact)] = self._sum
        return pixels


def _word_sum(data: memoryview) -> int:
    """A checksum against accidents, in a tenth of the time of a CRC."""
    words = np.frombuffer(data, np.uint64, len(data) // 8)
    tail = int.from_bytes(data[8 * len(words) :], "little")
    return (int(np.add.reduce(words)) + tail + len(data)) % 2**64


def _is_padding(message: str, data: memoryview) -> bool:
    """Whether all rows were decoded, and only filler lies between them and the end marker."""
    found = re.search(r"(\d+) extraneous bytes before marker 0xd9", message)
    if found is None:
        return False
    end, count = bytes(data).rfind(b"\xff\xd9"), int(found[1])
    return len(set(data[end - count + _STRAY_BYTES : end])) <= 1


def _fault(message: str) -> Exception:
    if re.search("JFIF revision|Adobe color transform|SOS parameters|subsampling", message):
        return _UnusualJpegError()
    if "Premature end of JPEG file" in message:
        return BadImageError("is cut short")
    return BadImageError(f"is damaged ({message.removeprefix('Corrupt JPEG data: ')})")
