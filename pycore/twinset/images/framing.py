"""Which part of an image becomes which part of the output. The rules are torchvision's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twinset.hashing import hash_each

CROPS = ("center", "random", "random_resized", None)
#: A random resized crop is drawn so often before it falls back on the centre.
_ATTEMPTS = 10
#: Each row has these uniform numbers: for the flip, the top and the left, and two for each attempt.
FLIP, TOP, LEFT, _FIRST_ATTEMPT = range(4)

#: A height and a width.
Size = tuple[int, int]


class Box(NamedTuple):
    """A rectangle whose edges may lie within pixels."""

    left: float
    top: float
    right: float
    bottom: float

    def scaled(self, factor: float) -> Box:
        left, top, right, bottom = self
        return Box(left * factor, top * factor, right * factor, bottom * factor)


class Cut(NamedTuple):
    """`box` is resized to `size`, and laid at `top` and `left` on black of the size `canvas`."""

    box: Box
    size: Size
    canvas: Size
    top: int = 0
    left: int = 0
    #: Whether a decoder may do all of the shrinking. That costs about a grey level of accuracy.
    rough: bool = False


@dataclass(frozen=True)
class Framing:
    size: Size | None
    crop: str | None
    resize: int | None
    padding: int
    flip: float
    scale: tuple[float, float]
    ratio: tuple[float, float]

    @property
    def is_random(self) -> bool:
        return self.crop in ("random", "random_resized") or 0 < self.flip < 1

    def draws(self, keys: NDArray[np.uint64]) -> NDArray[np.float64]:
        """A row of uniform numbers for each key."""
        count = _FIRST_ATTEMPT + (2 * _ATTEMPTS if self.crop == "random_resized" else 0)
        hashed = hash_each(0, keys[:, None] + np.arange(count, dtype=np.uint64))
        return (hashed >> np.uint64(11)).astype(np.float64) * 2.0**-53

    def scaled(self, height: int, width: int) -> Size:
        """An image's size before it is padded and cropped."""
        if self.resize is None and self.size is None:
            return height, width
        least_height, least_width = self.size or (0, 0)
        if self.resize is not None:
            least_height = least_width = self.resize
        if least_height * width >= least_width * height:
            return least_height, least_height * width // height
        return least_width * height // width, least_width

    def offsets(self, scaled: int, wanted: int) -> range:
        """Where along one axis the crop may start, counted from the scaled image's first pixel."""
        spare = scaled + 2 * self.padding - wanted
        if self.crop == "random" and spare >= 0:
            return range(-self.padding, spare + 1 - self.padding)
        start = (round(spare / 2) if spare >= 0 else -(-spare // 2)) - self.padding
        return range(start, start + 1)

    def cut(self, height: int, width: int, draws: Sequence[float]) -> Cut:
        if self.crop is None:
            size = self.size or (height, width)
            return Cut(Box(0, 0, width, height), size, size)
        if self.crop == "random_resized":
            assert self.size is not None
            return Cut(self._random_box(height, width, draws), self.size, self.size, rough=True)
        tall, wide = self.scaled(height, width)
        canvas = self.size or (tall, wide)
        tops, lefts = self.offsets(tall, canvas[0]), self.offsets(wide, canvas[1])
        top, left = tops[int(draws[TOP] * len(tops))], lefts[int(draws[LEFT] * len(lefts))]
        y0, y1 = (min(max(y, 0), tall) for y in (top, top + canvas[0]))
        x0, x1 = (min(max(x, 0), wide) for x in (left, left + canvas[1]))
        box = Box(x0 * width / wide, y0 * height / tall, x1 * width / wide, y1 * height / tall)
        return Cut(box, (y1 - y0, x1 - x0), canvas, y0 - top, x0 - left)

    def _random_box(self, height: int, width: int, draws: Sequence[float]) -> Box:
        (smallest, largest), (narrowest, widest) = self.scale, self.ratio
        for at in range(_FIRST_ATTEMPT, len(draws), 2):
            area = height * width * (smallest + (largest - smallest) * draws[at])
            ratio = narrowest * (widest / narrowest) ** draws[at + 1]
            wide, tall = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if 0 < wide <= width and 0 < tall <= height:
                top = int(draws[TOP] * (height - tall + 1))
                left = int(draws[LEFT] * (width - wide + 1))
                return Box(left, top, left + wide, top + tall)
        wide = max(1, min(width, round(height * widest)))
        tall = max(1, min(height, round(width / narrowest)))
        top, left = (height - tall) // 2, (width - wide) // 2
        return Box(left, top, left + wide, top + tall)
