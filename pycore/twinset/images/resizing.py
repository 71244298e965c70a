"""Antialiased bilinear resizing, with the same weights as Pillow's."""

from __future__ import annotations

import math
import platform
import threading
from dataclasses import dataclass

import numpy as np
from PIL import Image

from twinset.images.framing import Box, Size
from twinset.images.pixels import Pixels

#: cykooz.resizer is three times as fast as Pillow, but has no wheels for Linux or Windows on Arm.
_USES_PILLOW = platform.machine() in ("aarch64", "ARM64")

if not _USES_PILLOW:
    import cykooz_resizer as fast


@dataclass
class Bitmap:
    """A `Picture` whose pixels are at hand. With `has_alpha`, they count by their opacity."""

    pixels: Pixels
    has_alpha: bool = False

    @property
    def size(self) -> Size:
        return self.pixels.shape[0], self.pixels.shape[1]

    def resized(self, box: Box, size: Size, rough: bool = False) -> Pixels:
        left, top, right, bottom = box
        if (bottom - top, right - left) == size and not (left % 1 or top % 1):
            return self.pixels[int(top) : int(bottom), int(left) : int(right)]
        x0, y0, x1, y1 = pixels_read(box, size)
        part, within = self.pixels[y0:y1, x0:x1], Box(left - x0, top - y0, right - x0, bottom - y0)
        return _resize(_interleaved(part), within, size, self.has_alpha)


def pixels_read(box: Box, size: Size) -> tuple[int, int, int, int]:
    """The box with all that the filter reads around it. It may reach past the far edges."""
    left, top, right, bottom = box
    across, down = (right - left) / size[1] / 2 + 1, (bottom - top) / size[0] / 2 + 1
    return (
        max(0, int(left - across)),
        max(0, int(top - down)),
        math.ceil(right + across),
        math.ceil(bottom + down),
    )


def _interleaved(pixels: Pixels) -> Pixels:
    """Separate planes are joined as the bytes of 32-bit numbers, which numpy does fastest."""
    count = pixels.shape[2]
    if count == 1 or pixels.strides[1:] == (count, 1):
        return pixels
    planes = np.ascontiguousarray(pixels.transpose(2, 0, 1))
    low, words = planes[1].astype(np.uint16), planes[2].astype("<u4")
    low <<= 8
    low |= planes[0]
    if count == 4:
        words |= planes[3].astype(np.uint16) << 8
    words <<= 16
    words |= low
    joined: Pixels = words[..., None].view(np.uint8)
    return joined


class _FastResizer(threading.local):
    """Each thread keeps its buffers from one image to the next."""

    def __init__(self) -> None:
        self._resizer, self._made_for = fast.Resizer(), (0, 0, 0, False)

    def __call__(self, pixels: Pixels, box: Box, size: Size, has_alpha: bool) -> Pixels:
        height, width, count = pixels.shape
        if self._made_for != (wanted := (*size, count, has_alpha)):
            bilinear = fast.ResizeAlg.convolution(fast.FilterType.bilinear)
            self._type = getattr(fast.PixelType, {1: "U8", 3: "U8x3", 4: "U8x4"}[count])
            self._options = fast.ResizeOptions(bilinear, has_alpha)
            self._target, self._made_for = fast.ImageData(size[1], size[0], self._type), wanted
        left, top, right, bottom = box
        # Rounding in a difference could put the far edge outside the image, which is refused.
        wide, tall = min(right, width - 1e-9) - left, min(bottom, height - 1e-9) - top
        self._options.crop_box = fast.CropBox(left, top, wide, tall)
        source = fast.ImageData(width, height, self._type, pixels.tobytes())
        self._resizer.resize(source, self._target, self._options)
        return np.ndarray((*size, count), np.uint8, self._target.get_buffer())


def resize_by_pillow(pixels: Pixels, box: Box, size: Size, has_alpha: bool) -> Pixels:
    height, width, count = pixels.shape
    mode = "RGBA" if has_alpha else {1: "L", 3: "RGB", 4: "RGBX"}[count]
    image = Image.frombytes(mode, (width, height), pixels.tobytes())
    resized = image.resize((size[1], size[0]), Image.Resampling.BILINEAR, box)
    return np.asarray(resized).reshape(*size, count)


_resize = resize_by_pillow if _USES_PILLOW else _FastResizer()
