"""Makes the images of one batch."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from twinset import resources
from twinset.arguments import RowKeys, whole_number
from twinset.errors import ArgumentError
from twinset.graph.node import FieldKey
from twinset.images.cells import Cells
from twinset.images.framing import FLIP, Box, Cut, Framing
from twinset.images.memory import BatchMemory
from twinset.images.options import Scaling
from twinset.images.painting import Planes, cropped_together, normalise, paint
from twinset.images.pixels import BadImageError, Picture, channels_last, with_channels
from twinset.images.threads import each_on_threads

#: Beyond about so many threads, they mostly wait for the interpreter's lock.
_USUAL_THREADS = 16
#: Arrays with sides up to this that need no resizing are cropped together, in blocks of this size.
_SMALL_SIDE, _BLOCK_BYTES = 128, 2**19
#: A thread opens images with up to so many pixels in all before it decodes them.
_OPEN_PIXELS = 2**21


@dataclass(frozen=True)
class Settings:
    field: FieldKey | None
    framing: Framing
    scaling: Scaling | None
    channels: int
    #: An absolute path, or "" for the working directory.
    folder: str
    max_pixels: int
    threads: int | None

    def __post_init__(self) -> None:
        if not isinstance(self.field, str | int | None):
            raise ArgumentError("`field` must be the name or the position of one field.")
        whole_number("max_pixels", self.max_pixels, 1)
        if self.threads is not None:
            whole_number("threads", self.threads, 1)


@dataclass
class FailedImageError(Exception):
    #: None if the fault is in the type of the whole field.
    position: int | None
    problem: BadImageError | OSError


def decoder() -> Callable[[object, int, int], Picture]:
    """The codecs are an extra, and so are imported only when they are needed."""
    try:
        module = importlib.import_module("twinset.images.decoding")
    except ImportError as error:
        raise ArgumentError(
            "Preparing images needs three more Python packages, and {name} cannot be imported. "
            "Run: pip install pillow simplejpeg cykooz.resizer",
            name=error.name or "one",
        ) from error
    picture_of: Callable[[object, int, int], Picture] = module.picture_of
    return picture_of


def prepared(
    cells: Cells, keys: RowKeys, settings: Settings, memory: BatchMemory
) -> Planes | list[Planes]:
    """N x C x H x W, or one array for each image if they may differ in size."""
    return _Batch(cells, keys, settings).make(memory)


class _Batch:
    def __init__(self, cells: Cells, keys: RowKeys, settings: Settings) -> None:
        self._cells, self._settings, self._framing = cells, settings, settings.framing
        self._count, self._draws = len(keys), settings.framing.draws(keys)
        self._dtype = np.uint8 if settings.scaling is None else np.float32
        self._picture_of = decoder()

    def make(self, memory: BatchMemory) -> Planes | list[Planes]:
        own, size, shared = self._settings, self._framing.size, None
        if self._cells.together is not None:
            try:
                shared = channels_last(self._cells.together(slice(0))).shape[1:3]
            except BadImageError as problem:
                raise FailedImageError(None, problem) from None
            size = size or (self._framing.scaled(*shared) if all(shared) else shared)
        whole = memory.empty((self._count, own.channels, *(size or (0, 0))), self._dtype)
        if shared and self._only_crops(*shared):
            try:
                return self._together(whole, _BLOCK_BYTES // (shared[0] * shared[1] * own.channels))
            except BadImageError:
                pass  # Going row by row finds the one to blame.
        # Without a size, each image gets an array of its own once its header is read.
        self._targets, self._sized = list(whole), size is not None
        threads = own.threads or min(_USUAL_THREADS, resources.own_processors())
        each_on_threads(self._each, self._count, threads)
        return whole if size else self._targets

    def _only_crops(self, height: int, width: int) -> bool:
        framing = self._framing
        is_small = max(height, width, framing.padding, *(framing.size or ())) <= _SMALL_SIDE
        if not (is_small and 0 < height * width <= self._settings.max_pixels):
            return False
        if framing.crop is None:
            return framing.size in (None, (height, width))
        return framing.crop != "random_resized" and framing.scaled(height, width) == (height, width)

    def _together(self, whole: Planes, step: int) -> Planes:
        own, together = self._settings, self._cells.together
        assert together is not None
        for part in (slice(start, start + step) for start in range(0, self._count, step)):
            images = with_channels(channels_last(together(part)), own.channels)
            planes = cropped_together(images, self._framing, self._draws[part])
            if own.scaling is None:
                whole[part] = planes
            else:
                normalise(planes, own.scaling, whole[part])
        return whole

    def _each(self, positions: range) -> None:
        """Decoding empties the processor's caches, so several headers are read in one go."""
        own, opened, pixels = self._settings, list[tuple[int, Picture, Cut, bool]](), 0
        for at, draws in zip(positions, self._draws[positions].tolist(), strict=True):
            try:
                picture = self._picture_of(self._cells.value(at), own.channels, own.max_pixels)
                cut = self._framing.cut(*picture.size, draws)
                if not self._sized and cut.canvas[0] * cut.canvas[1] > own.max_pixels:
                    raise BadImageError("would have more than `max_pixels` pixels once resized")
            except (BadImageError, OSError) as problem:
                self._paint(opened)
                raise FailedImageError(at, problem) from None
            opened.append((at, picture, cut, draws[FLIP] < self._framing.flip))
            if (pixels := pixels + picture.size[0] * picture.size[1]) > _OPEN_PIXELS:
                self._paint(opened)
                opened, pixels = [], 0
        self._paint(opened)

    def _paint(self, opened: list[tuple[int, Picture, Cut, bool]]) -> None:
        own = self._settings
        for at, picture, cut, flip in opened:
            try:
                # A crop of nothing but padding must still show that the file is damaged.
                box, size = (cut.box, cut.size) if all(cut.size) else (Box(0, 0, 1, 1), (1, 1))
                pixels = picture.resized(box, size, cut.rough)[: cut.size[0], : cut.size[1]]
            except BadImageError as problem:
                raise FailedImageError(at, problem) from None
            if not self._sized:
                self._targets[at] = np.empty((own.channels, *cut.canvas), self._dtype)
            paint(self._targets[at], pixels, cut, flip, own.scaling)
