"""Folders of JPEGs by class, cut from the photos that scikit-image and scikit-learn ship.

Real photos matter, since noise decodes at another speed. Run as a script, it prints the folder of
the small ones.
"""

import time
from pathlib import Path

import numpy as np
import simplejpeg
from PIL import Image

HOME = Path(__file__).parents[1] / "build" / "photos"


def originals() -> dict[str, np.ndarray]:
    import skimage.data
    import sklearn.datasets

    names = ("astronaut", "chelsea", "coffee", "immunohistochemistry", "rocket")
    found = {name: getattr(skimage.data, name)() for name in names}
    china, flower = sklearn.datasets.load_sample_images().images
    return found | {"china": china, "flower": flower, "bike": skimage.data.stereo_motorcycle()[0]}


def photos(count: int = 1024, long_side: int = 500) -> Path:
    """They are made once. A quarter are upright, as in ImageNet."""
    folder = HOME / f"{count}-of-{long_side}"
    if folder.exists():
        return folder
    draft, random = folder.with_suffix(".draft"), np.random.default_rng(0)
    sources = [(name, Image.fromarray(pixels)) for name, pixels in originals().items()]
    for number in range(count):
        name, source = sources[number % len(sources)]
        kept = source.size * random.uniform(0.75, 1, 2)
        corner = (source.size - kept) * random.random(2)
        size = (long_side, round(long_side * random.uniform(0.66, 0.8)))
        size = size[::-1] if random.random() < 0.25 else size
        (draft / name).mkdir(parents=True, exist_ok=True)
        photo = source.resize(size, Image.Resampling.BICUBIC, (*corner, *(corner + kept)))
        photo.save(draft / name / f"{number}.jpg", quality=90)
    return draft.rename(folder)


def decoding_time(folder: Path) -> float:
    """Microseconds of CPU to read and decode a photo, with no crop and no resize."""
    files, start = list(Path(folder).glob("*/*.jpg")), time.process_time()
    for file in files:
        simplejpeg.decode_jpeg(file.read_bytes(), fastupsample=True)
    return (time.process_time() - start) / len(files) * 1e6


if __name__ == "__main__":
    print(photos())
