"""The arguments of `prepare_images`, checked."""

from __future__ import annotations

import os

import numpy as np
from numpy.typing import NDArray

from twinset.arguments import whole_number
from twinset.errors import ArgumentError
from twinset.images.framing import CROPS, Framing, Size

#: The most pixels of an image by default. Decoding one takes 4 bytes for each.
MAX_PIXELS = 80_000_000
_LONGEST_SIDE = 2**14

#: What each channel's bytes are multiplied by, and what is then added, shaped channels x 1 x 1.
Scaling = tuple[NDArray[np.float32], NDArray[np.float32]]


def checked_framing(
    size: object,
    crop: str | None,
    resize: object,
    padding: object,
    flip: object,
    scale: object,
    ratio: object,
) -> Framing:
    if not isinstance(crop, str | None) or crop not in CROPS:
        raise ArgumentError('`crop` must be "center", "random", "random_resized" or none at all.')
    if isinstance(flip, bool) or not 0 <= _numbers("flip", flip, 1)[0] <= 1:
        raise ArgumentError("`flip` must be a probability, such as 0.5.")
    framing = Framing(
        None if size is None else _size(size),
        crop,
        None if resize is None else _side("resize", resize),
        _side("padding", padding, 0),
        _numbers("flip", flip, 1)[0],
        _range("scale", scale),
        _range("ratio", ratio),
    )
    if crop in (None, "random_resized") and (framing.resize or framing.padding):
        raise ArgumentError('`resize` and `padding` apply only to the crops "center" and "random".')
    if framing.size is None and crop == "random_resized":
        raise ArgumentError('The crop "random_resized" needs a `size`.')
    if framing.size is None and crop == "center" and framing.padding:
        raise ArgumentError('`padding` needs a `size`, or the crop "random".')
    if crop == "random" and framing.size and framing.resize:
        room = framing.resize + 2 * framing.padding
        if room < min(framing.size):
            raise ArgumentError(
                f"A random crop of {min(framing.size)} pixels does not fit in the {room} that "
                "`resize` and `padding` give."
            )
    return framing


def checked_scaling(mean: object, std: object, channels: int) -> Scaling | None:
    if whole_number("channels", channels) not in (1, 3, 4):
        raise ArgumentError(f"`channels` must be 1, 3 or 4, not {channels}.")
    if mean is None and std is None:
        return None
    if mean is None or std is None:
        raise ArgumentError("Give both `mean` and `std`. For values from 0 to 1, they are 0 and 1.")
    means, stds = (
        np.resize(_numbers(name, value, 1, channels), (channels, 1, 1))
        for name, value in (("mean", mean), ("std", std))
    )
    if means.max() > 1 or stds.max() > 1 or stds.min() <= 0:
        raise ArgumentError(
            "`mean` and `std` are on a scale from 0 to 1, and `std` must be above 0. Divide those "
            "of bytes by 255."
        )
    return (1 / (255 * stds)).astype(np.float32), (-means / stds).astype(np.float32)


def checked_folder(folder: object) -> str:
    if not isinstance(folder, str | os.PathLike):
        raise ArgumentError("`folder` must be a path.")
    return os.path.abspath(os.path.expanduser(folder)) if folder else ""


def _numbers(name: str, value: object, *counts: int) -> list[float]:
    numbers = np.asarray(value, object).reshape(-1).tolist()
    real = all(isinstance(n, int | float | np.integer | np.floating) for n in numbers)
    if (
        not real
        or bool in map(type, numbers)
        or len(numbers) not in counts
        or not np.isfinite(numbers).all()
    ):
        wanted = " or ".join(map(str, sorted(set(counts))))
        raise ArgumentError(f"`{name}` must be {wanted} number{'s' * (max(counts) > 1)}.")
    return list(map(float, numbers))


def _side(name: str, value: object, least: int = 1) -> int:
    side = whole_number(name, value, least)
    if side > _LONGEST_SIDE:
        raise ArgumentError(f"`{name}` can be at most {_LONGEST_SIDE:,} pixels, not {side:,}.")
    return side


def _size(value: object) -> Size:
    sides = [_side("size", int(n) if n.is_integer() else n) for n in _numbers("size", value, 1, 2)]
    return sides[0], sides[-1]


def _range(name: str, value: object) -> tuple[float, float]:
    low, high = _numbers(name, value, 2)
    if not 0 < low <= high or (name == "scale" and high > 1):
        limit = " and at most 1" if name == "scale" else ""
        raise ArgumentError(f"`{name}` must be a lower and an upper bound, above 0{limit}.")
    return low, high
