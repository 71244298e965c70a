"""From what a row holds to a `Picture`. A file's format is told by its content."""

from __future__ import annotations

import io
from functools import partial

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from twinset.images.jpeg import Jpeg, read_header
from twinset.images.pixels import (
    BadImageError,
    Picture,
    Pixels,
    channels_last,
    check_pixel_count,
    with_channels,
)
from twinset.images.resizing import Bitmap

#: Pillow knows more, but for some of those it would start another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def picture_of(value: object, channels: int, max_pixels: int) -> Picture:
    """`value` is a file's bytes, an array of pixels or a Pillow image."""
    if isinstance(value, memoryview) and (header := read_header(value)):
        check_pixel_count(header.height, header.width, max_pixels)
        return Jpeg(value, header, channels, partial(_by_pillow, value, channels, max_pixels))
    if isinstance(value, np.ndarray):
        pixels = channels_last(value[None])[0]
        check_pixel_count(pixels.shape[0], pixels.shape[1], max_pixels)
        return Bitmap(with_channels(pixels, channels), channels == 4)
    if isinstance(value, memoryview | Image.Image):
        return _by_pillow(value, channels, max_pixels)
    raise BadImageError(
        "is missing" if value is None else "is not a file's bytes, a path or an array of pixels"
    )


def _by_pillow(source: memoryview | Image.Image, channels: int, max_pixels: int) -> Bitmap:
    try:
        image = _opened(source) if isinstance(source, memoryview) else source
        check_pixel_count(image.height, image.width, max_pixels)
        if isinstance(source, memoryview) and image.format == "PNG":
            # Decoding alone does not compare the checksums of the pixels.
            image.verify()
            image = _opened(source)
        if image.format == "PPM" and image.mode == "I":
            # Pillow holds the 16 bits of such a file in 32.
            image = image.convert("I;16")
        return Bitmap(_pixels(ImageOps.exif_transpose(image), channels), channels == 4)
    except (BadImageError, MemoryError):
        raise
    except UnidentifiedImageError:
        raise BadImageError(
            "is not a JPEG, PNG, WebP, BMP, TIFF, GIF or PNM image, or its header is damaged"
        ) from None
    except Image.DecompressionBombError:
        limit = min(max_pixels, 2 * (Image.MAX_IMAGE_PIXELS or 0))
        raise BadImageError(f"has more than {limit:,} pixels. See `max_pixels`") from None
    except Exception as error:
        # Pillow reports damage by exceptions of many classes.
        raise BadImageError(f"is damaged or cut short ({str(error).rstrip('.')})") from None


def _opened(data: memoryview) -> Image.Image:
    return Image.open(io.BytesIO(data), formats=_FORMATS)


def _pixels(image: Image.Image, channels: int) -> Pixels:
    if image.mode.startswith("I;16"):
        # Pillow's own conversion would make every value above 255 white.
        grey = (np.asarray(image) >> 8).astype(np.uint8)
        return with_channels(grey[..., None], channels)
    if image.mode in ("I", "F"):
        raise BadImageError("has 32-bit or signed pixels, which have no fixed white")
    if image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")
    mode = "L" if image.mode in ("1", "L") and channels == 3 else _MODES[channels]
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))
