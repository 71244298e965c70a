"""FFCV and DALI, which need a Python of their own. docs/images.md shows how to make one.

For each name that it reads, it runs an epoch and prints the microseconds of CPU time an image.
"""

import sys
import time
from pathlib import Path

import numpy as np
from ffcv.fields import IntField, RGBImageField
from ffcv.fields.decoders import IntDecoder, RandomResizedCropRGBImageDecoder
from ffcv.loader import Loader, OrderOption
from ffcv.transforms import RandomHorizontalFlip, ToTensor, ToTorchImage
from ffcv.writer import DatasetWriter
from nvidia import dali
from PIL import Image

BATCH, SIZE = 64, 224
folder, pixels, scratch = map(Path, sys.argv[1:])
files = sorted(folder.glob("*/*.jpg"))


def ffcv(images, mode: str):
    file, rows = str(scratch / f"{mode}.beton"), [(image, 0) for image in images]
    fields = {"image": RGBImageField(mode, jpeg_quality=90), "label": IntField()}
    DatasetWriter(file, fields, num_workers=1).from_indexed_dataset(rows)
    steps = [RandomResizedCropRGBImageDecoder((SIZE, SIZE)), RandomHorizontalFlip()]
    pipelines = {"image": [*steps, ToTensor(), ToTorchImage()], "label": [IntDecoder(), ToTensor()]}
    loader = Loader(file, BATCH, num_workers=1, order=OrderOption.RANDOM, pipelines=pipelines)
    return lambda: sum(len(labels) for _, labels in loader)


def dali_on_cpu():
    @dali.pipeline_def(batch_size=BATCH, num_threads=1, device_id=None)
    def define():
        data, labels = dali.fn.readers.file(file_root=str(folder), random_shuffle=True)
        crops = dali.fn.decoders.image_random_crop(data, random_area=[0.08, 1.0])
        resized = dali.fn.resize(crops, size=[SIZE, SIZE])
        return dali.fn.flip(resized, horizontal=dali.fn.random.coin_flip()), labels

    pipeline = define()
    pipeline.build()
    return lambda: sum(len(pipeline.run()[0]) for _ in range(len(files) // BATCH))


epochs = {
    "FFCV": ffcv([np.asarray(Image.open(file)) for file in files], "jpg"),
    "FFCV, raw": ffcv(np.load(pixels), "raw"),
    "DALI": dali_on_cpu(),
}
for line in sys.stdin:
    start = time.process_time()
    count = epochs[line.strip()]()
    print("TIME", (time.process_time() - start) / count * 1e6, flush=True)
