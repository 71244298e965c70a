"""Images whose pixels are at hand, and what all images have in common."""

from __future__ import annotations

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from twinset.images.framing import Box, Size

#: Height x width x 1, 3 or 4. Unless 4 channels were asked for, a fourth holds nothing.
Pixels = NDArray[np.uint8]

_MOST_CHANNELS = 4
#: The weights of red, green and blue in grey, in 65,536ths, as ITU-R BT.601 has them.
_LUMA = np.array([19595, 38470, 7471], np.uint32)


class BadImageError(Exception):
    """Its message goes on from the name of the image, as in "is cut short"."""


class Picture(Protocol):
    """An image, the right way up."""

    @property
    def size(self) -> Size: ...

    def resized(self, box: Box, size: Size, rough: bool = False) -> Pixels:
        """The result may be overwritten when this thread next resizes any image."""


def check_pixel_count(height: int, width: int, limit: int) -> None:
    if not height or not width:
        raise BadImageError("has no pixels")
    if height * width > limit:
        raise BadImageError(
            f"has {width:,} x {height:,} pixels, which is more than `max_pixels` ({limit:,})"
        )


def channels_last(images: NDArray[np.generic]) -> Pixels:
    """A batch of pixel arrays as N x H x W x C bytes, without a copy if they are bytes."""
    shape = " x ".join(map(str, images.shape[1:])) or "no dimensions"
    if images.ndim == 3:
        images = images[..., None]
    elif images.ndim != 4 or min(images.shape[1], images.shape[3]) > _MOST_CHANNELS:
        raise BadImageError(f"is an array of {shape}, and not of H x W, H x W x C or C x H x W")
    elif max(images.shape[1], images.shape[3]) <= _MOST_CHANNELS:
        raise BadImageError(f"is an array of {shape}, whose channels may come first or last")
    elif images.shape[1] <= _MOST_CHANNELS:
        images = images.transpose(0, 2, 3, 1)
    if images.dtype.kind not in "iu":
        raise BadImageError(
            f"is an array of {images.dtype}. Convert its pixels to integers from 0 to 255"
        )
    pixels = images.astype(np.uint8, copy=False)
    if images.dtype != np.uint8 and not np.array_equal(pixels, images):
        raise BadImageError("has pixels outside the range from 0 to 255")
    return pixels


def with_channels(pixels: Pixels, channels: int) -> Pixels:
    """Grey, RGB or RGBA, along the last axis. Grey is not repeated for RGB, since it broadcasts."""
    count = pixels.shape[-1]
    if count == channels:
        return pixels
    colour = pixels[..., : 1 if count < 3 else 3]
    if channels == 4:
        result = np.full((*pixels.shape[:-1], 4), 255, np.uint8)
        result[..., :3] = colour
        if count == 2:
            result[..., 3] = pixels[..., 1]
        return result
    if channels == 1 and count >= 3:
        return ((colour @ _LUMA + 2**15) >> 16).astype(np.uint8)[..., None]
    return colour
