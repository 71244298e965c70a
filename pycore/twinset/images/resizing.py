"""Antialiased bilinear resizing, with the same weights as Pillow's."""

from __future__ import annotations

import math
import mmap
import platform
import threading
from dataclasses import dataclass

import numpy as np
import PIL
from PIL import Image

from twinset.images.framing import Box, Size
from twinset.images.pixels import Pixels

#: cykooz.resizer is three times as fast as Pillow, but has no wheels for Linux or Windows on Arm.
_USES_PILLOW = platform.machine() in ("aarch64", "ARM64")
#: It finds the rows of a Pillow image through Pillow's private C structure. A later Pillow may
#: change that, and so its pixels are copied instead.
_IN_PLACE = int(PIL.__version__.partition(".")[0]) <= 13
#: By the number of channels. CMYK stands for any four of which none is alpha.
_MODES = {1: "L", 3: "RGB", 4: "CMYK"}

if not _USES_PILLOW:
    import cykooz_resizer as fast
    from cykooz_resizer.rust_lib import PilImageWrapper, RustResizer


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
        first, end = rows_read(box, size)
        image = as_image(self.pixels[first:end], self.has_alpha)
        return _resize(image, Box(left, top - first, right, bottom - first), size)


def rows_read(box: Box, size: Size) -> tuple[int, int]:
    """The box's rows and those that the filter reads around it. They may end past the image."""
    reach = (box.bottom - box.top) / size[0] / 2 + 1
    return max(0, int(box.top - reach)), math.ceil(box.bottom + reach)


def as_image(pixels: Pixels, has_alpha: bool = False) -> Image.Image:
    """Contiguous pixels of 1 or 4 channels are not copied."""
    height, width, count = pixels.shape
    mode = "RGBA" if has_alpha else _MODES[count]
    if count > 1 and pixels.strides[1:] != (count, 1):
        # Pillow keeps the interpreter's lock, so numpy is the one to wait for a mapped file.
        pixels[:, :: mmap.PAGESIZE].copy("K")
        return Image.merge(mode, [as_image(pixels[..., at : at + 1]) for at in range(count)])
    return Image.frombuffer(mode, (width, height), np.ascontiguousarray(pixels), "raw", mode, 0, 1)


class _FastResizer(threading.local):
    """Each thread writes all its results into one array, so a result lasts until the next."""

    def __init__(self) -> None:
        self._resizer, self._made_for = RustResizer(), ((0, 0), "")

    def __call__(self, image: Image.Image, box: Box, size: Size) -> Pixels:
        (width, height), mode = image.size, image.mode
        if self._made_for != (size, mode):
            bilinear = fast.ResizeAlg.convolution(fast.FilterType.bilinear)
            self._options = fast.ResizeOptions(bilinear, mode == "RGBA").rust_options
            self._result = np.empty((*size, 1 if mode == "L" else 4), np.uint8)
            self._target = PilImageWrapper(as_image(self._result)) if _IN_PLACE else None
            self._made_for = size, mode
        left, top, right, bottom = box
        # Rounding in a difference could put the far edge outside the image, which is refused.
        wide, tall = min(right, width - 1e-9) - left, min(bottom, height - 1e-9) - top
        options = self._options.set_crop_box(left, top, wide, tall)
        if self._target is not None:
            self._resizer.resize_pil(PilImageWrapper(image), self._target, options)
            return self._result
        kind = getattr(fast.PixelType, {"L": "U8", "RGB": "U8x3"}.get(mode, "U8x4"))
        source = fast.ImageData(width, height, kind, image.tobytes())
        target = fast.ImageData(size[1], size[0], kind)
        self._resizer.resize(source.rust_image, target.rust_image, options)
        return np.frombuffer(target.get_buffer(), np.uint8).reshape(*size, -1)


def resize_by_pillow(image: Image.Image, box: Box, size: Size) -> Pixels:
    return np.atleast_3d(np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR, box)))


_resize = resize_by_pillow if _USES_PILLOW else _FastResizer()
