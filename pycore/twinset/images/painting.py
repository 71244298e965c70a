"""Writes cropped images into their places in a batch, channel by channel."""

from __future__ import annotations

import functools
import math

import numpy as np
from numpy.typing import NDArray

from twinset.images.framing import FLIP, LEFT, TOP, Cut, Framing, Size
from twinset.images.options import Scaling
from twinset.images.pixels import Pixels

#: Channels x height x width, or a batch of those.
Planes = NDArray[np.uint8] | NDArray[np.float32]


def paint(target: Planes, pixels: Pixels, cut: Cut, flip: bool, scaling: Scaling | None) -> None:
    """`pixels` are those of the cut's box, already resized."""
    if cut.size != cut.canvas:
        canvas = np.zeros((*cut.canvas, pixels.shape[2]), np.uint8)
        canvas[cut.top : cut.top + cut.size[0], cut.left : cut.left + cut.size[1]] = pixels
        pixels = canvas
    planes = target if scaling is None and not flip else np.empty(target.shape, np.uint8)
    _separate(pixels, planes)
    if flip:
        planes = _mirror(planes, target if scaling is None else np.empty_like(planes))
    if scaling is not None:
        normalise(planes, scaling, target)


def _separate(pixels: Pixels, planes: Planes) -> None:
    if pixels.shape[2] != 4 or pixels.strides[2] != 1:
        planes[...] = pixels.transpose(2, 0, 1)
        return
    # numpy narrows 32-bit numbers to bytes several times faster than it gathers every fourth byte.
    # So each channel is read as the low bytes of numbers that start at its own offset. Those of
    # the last pixel would reach past the end.
    words, flat = np.ascontiguousarray(pixels.view("<u4")), planes.reshape(len(planes), -1)
    flat[:, :-1] = np.ndarray((len(flat), words.size - 1), "<u4", words, 0, (1, 4))
    flat[:, -1] = pixels[-1, -1, : len(flat)]


def _mirror(planes: Planes, target: Planes) -> Planes:
    """Eight pixels at a time, as words whose bytes are swapped, is several times faster."""
    if rest := planes.shape[-1] % 8:
        target[..., -rest:] = planes[..., rest - 1 :: -1]
    target[..., : -rest or None].view("<u8")[...] = planes[..., rest:].view(">u8")[..., ::-1]
    return target


def normalise(planes: Planes, scaling: Scaling, target: Planes) -> None:
    target[...] = planes
    np.multiply(target, scaling[0], out=target)
    np.add(target, scaling[1], out=target)


def cropped_together(images: Pixels, framing: Framing, draws: NDArray[np.float64]) -> Pixels:
    """N x H x W x C images that need no resizing, as N x C x H x W, in a few calls for all.

    Nothing is padded. A crop that starts outside its image reads the neighbouring bytes, which are
    then blacked out. So a crop of the image's own size is one contiguous copy.
    """
    count, height, width, channels = images.shape
    tall, wide = framing.size or (height, width)
    tops, lefts = framing.offsets(height, tall), framing.offsets(width, wide)
    top = (draws[:, TOP] * len(tops)).astype(np.intp)
    left = (draws[:, LEFT] * len(lefts)).astype(np.intp)
    slack = (framing.padding + tall + 1) * width + framing.padding + wide
    flat = np.empty(images.size + 2 * slack, np.uint8)
    flat[slack:-slack].reshape(count, channels, height, width)[...] = images.transpose(0, 3, 1, 2)
    starts = slack + np.arange(count) * images[0].size + (tops.start + top) * width
    starts += lefts.start + left
    shape, strides = (starts.max() + 1, channels, tall, wide), (1, height * width, width, 1)
    cropped: Pixels = np.ascontiguousarray(np.ndarray(shape, np.uint8, flat, 0, strides)[starts])
    # The rows are handled as words of up to 8 pixels, which is so many times faster.
    word = np.dtype(f"u{math.gcd(wide, 8)}")
    words = cropped.view(word).reshape(count, channels, -1)
    if min(tops.start, lefts.start) < 0 or tall > height or wide > width:
        for offsets, chosen, axis in ((tops, top, 0), (lefts, left, 1)):
            masks = _inside(offsets, (height, width)[axis], (tall, wide), axis).view(word)
            words &= masks.take(chosen, 0)
    flipped = np.flatnonzero(draws[:, FLIP] < framing.flip)
    unflipped = cropped[flipped]
    cropped[flipped] = _mirror(unflipped, np.empty_like(unflipped))
    return cropped


@functools.lru_cache(8)
def _inside(offsets: range, length: int, size: Size, axis: int) -> Pixels:
    """For each offset along an axis, a flat crop that is 255 within the image and 0 outside."""
    places = np.array(offsets)[:, None, None] + np.indices(size)[axis]
    inside: Pixels = ((places >= 0) & (places < length)).astype(np.uint8) * np.uint8(255)
    return inside.reshape(len(offsets), 1, -1)
