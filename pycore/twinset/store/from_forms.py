"""A value from its stored data and its form.

This imports only PIL and torchvision, and takes a user's classes only from the caller.
"""

from __future__ import annotations

import datetime as dt
import functools
import importlib
import itertools
import json
import pathlib
import sys
import zoneinfo
from collections.abc import Sequence
from typing import Any

import numpy as np

from twinset.store.forms import (
    AS_STORED,
    VISION,
    Classes,
    Form,
    as_nested,
    dtype_from_text,
    fits_arrow,
    literal,
    maker,
)
from twinset.values.categories import labelled
from twinset.values.column import Column, Kind, as_column
from twinset.values.strides import Array
from twinset.values.tree import Tree

_NUMBERS: dict[Form, type] = {"bool": bool, "int": int, "float": float}


def restore(data: Tree, form: Form, classes: Classes) -> Tree:
    """The value that `reduce` took apart, from its data as a stored column gives it."""
    if form == AS_STORED:
        return data
    if isinstance(data, Column) and not (isinstance(form, tuple) and form[0] == "column"):
        gaps = data.missing is not None and data.missing.any()
        data = as_nested(data) if gaps else data.values
    if isinstance(form, tuple) and form[0] == "NaT":
        pandas = sys.modules.get("pandas")
        return getattr(pandas, form[1], None) if form[1] in ("NaT", "NA") else _nat(form[1])
    if data is None or form is None:
        return data
    if form in _NUMBERS:
        return _NUMBERS[form](data)
    match form:
        case ("list", part) if part in _NUMBERS and isinstance(data, np.ndarray):
            return data.astype(_NUMBERS[part], copy=False).tolist()
        case ("list", *parts):
            return [restore(*pair, classes) for pair in zip(data, itertools.cycle(parts))]
        case ("fields", text, *parts):
            about = _about(text)
            keys = zip(about.get("keys", range(len(parts))), parts, strict=True)
            return maker(about, classes)(restore(data[str(k)], f, classes) for k, f in keys)
        case ("array", dtype, empty):
            return _restore_array(data, dtype_from_text(dtype), empty)
        case ("scalar", dtype):
            packed = isinstance(data, list | np.ndarray)
            data = getattr(data, "asm8", data)
            return (
                _restore_array(data, dtype_from_text(dtype)) if packed else np.array(data, dtype)
            )[()]
        case ("column", kind, inner):
            values = as_column(data).values
            if fits_arrow(dtype_from_text(inner[1])) and np.size(values):
                return data
            return Column(restore(values, inner, classes)[()], None, Kind(*literal(kind)))
        case ("masked", inner):
            cells = np.array(data, object)
            gaps = np.equal(cells, np.array(None))
            return np.ma.MaskedArray(restore(np.where(gaps, 0, cells), inner, classes), gaps)
        case ("objects", shape, inner):
            values = restore(data, inner, classes)
            return np.fromiter(values, object, len(values)).reshape(literal(shape))
        case ("datetime", zone):
            moment = data if data.tzinfo else data.replace(tzinfo=dt.UTC)
            named = zone and zone[0] not in "+-"
            offset = dt.timedelta(seconds=0 if named else float(zone or 0))
            moment = moment.astimezone(zoneinfo.ZoneInfo(zone) if named else dt.timezone(offset))
            return moment if zone else moment.replace(tzinfo=None)
        case (name, *details, inner):
            return _wrap(restore(data, inner, classes), name, details, classes)
        case "complex":
            return complex(*data)
        case "path":
            return pathlib.Path(data)
        case "str" if isinstance(data, bytes):
            return data.decode()
    return data


_about = functools.lru_cache(256)(json.loads)


def _nat(dtype: str) -> Tree:
    return np.array("NaT", dtype)[()]


def _restore_array(data: Tree, dtype: np.dtype[Any], empty: str | None = None) -> Array:
    if empty and isinstance(data, list | np.ndarray) and not len(data):
        return np.empty(literal(empty), dtype)
    if fits_arrow(dtype) or dtype.kind in "UST":
        return np.array(data, dtype)
    packed = np.array(data, np.uint8, order="C")
    return packed.view(dtype).reshape(packed.shape[:-1])


def _wrap(value: Tree, name: str, details: Sequence[str], classes: Classes) -> Tree:
    """`value` in its class. It stays bare in a process that has not loaded PyTorch or pandas."""
    torch, pandas = sys.modules.get("torch"), sys.modules.get("pandas")
    match name, *details:
        case "codes", levels:
            return labelled(value[()], literal(levels))
        case "enum", cls if cls in classes:
            return classes[cls](value)
        case "pandas", "Timestamp" | "Timedelta" as cls if pandas:
            return getattr(pandas, cls)(value)
        case "tensor", dtype if torch and isinstance(vars(torch).get(dtype), torch.dtype):
            return torch.from_numpy(value).to(getattr(torch, dtype))
        case "torchvision", cls, options if torch and cls in VISION:
            tensors = importlib.import_module("torchvision.tv_tensors")
            return getattr(tensors, cls)(value, **literal(options))
        case "image", about:
            images, (mode, palette, info) = importlib.import_module("PIL.Image"), literal(about)
            pixels = np.packbits(value, axis=1) if mode == "1" else value
            image = images.frombytes(mode, value.shape[1::-1], pixels.tobytes())
            if palette:
                image.putpalette(palette[1], palette[0])
            image.info = dict(info)
            return image
    return value
