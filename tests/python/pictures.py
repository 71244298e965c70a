"""Small images for the tests, and the files that hold them."""

import io
import tarfile

import numpy as np
from PIL import Image, ImageFilter


def photo(width=96, height=64, seed=0):
    """Soft colours with fine detail in the brightness, as a photo has."""
    random = np.random.default_rng(seed)
    colours = Image.fromarray(random.integers(40, 215, (4, 5, 3), dtype=np.uint8))
    base = np.asarray(colours.resize((width, height), Image.Resampling.BICUBIC), float)
    noise = Image.fromarray(random.integers(256, size=(height, width), dtype=np.uint8))
    detail = np.asarray(noise.filter(ImageFilter.GaussianBlur(1)), float)[..., None] - 128
    return Image.fromarray((base + detail).clip(0, 255).astype(np.uint8))


def encoded(image, format="JPEG", **options):
    image.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def planes(image):
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def distance(a, b):
    assert np.shape(a) == np.shape(b)
    return np.abs(np.asarray(a, float) - np.asarray(b, float)).mean()


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def by_class(folder, count=12):
    names = [f"{['cat', 'dog', 'owl'][i * 3 // count]}/{i:02}.jpg" for i in range(count)]
    return write(folder, {name: encoded(photo(90 + i, 70, i)) for i, name in enumerate(names)})


def write_tar(path, files, mode="w", format=tarfile.PAX_FORMAT):
    with tarfile.open(path, mode, format=format) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path
