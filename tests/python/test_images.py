import io
import json
import os
import pickle
import struct
import subprocess
import sys
import threading
import zlib
from itertools import islice, product

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import torch
from PIL import Image, ImageOps
from torchvision import transforms
from torchvision.transforms import v2

import twinset as ts
from pictures import by_class, distance, encoded, photo, planes, write
from twinset.images import resizing
from twinset.images.cells import cells_of_batch
from twinset.images.framing import Box
from twinset.images.options import checked_framing

AUGMENT = {"size": 24, "crop": "random_resized", "flip": 0.5}


def one(value, **options):
    return np.asarray(ts.as_dataset([{"image": value}]).prepare_images(**options)[0]["image"])


def opened(data):
    return Image.open(io.BytesIO(data))


def loader(dataset, size=4, **options):
    return ts.DataLoader(dataset, size, **{"output": "numpy", "seed": 3} | options)


def images(batches):
    return np.concatenate([batch["image"] for batch in batches])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return by_class(tmp_path_factory.mktemp("photos"))


def translucent():
    image = photo().convert("RGBA")
    image.putalpha(photo(seed=1).convert("L"))
    return image


FILES = {
    "baseline": encoded(photo()),
    "4:4:4": encoded(photo(), subsampling=0),
    "4:2:2": encoded(photo(), subsampling=1),
    "progressive": encoded(photo(), progressive=True),
    "restarts": encoded(photo(), restart_marker_blocks=3),
    "grey": encoded(photo().convert("L")),
    "cmyk": encoded(photo().convert("CMYK")),
    "stray bytes in the header": encoded(photo())[:20] + b"\1\2" + encoded(photo())[20:],
    "unknown revision": encoded(photo()).replace(b"JFIF\0\1", b"JFIF\0\7"),
    "padded": encoded(photo())[:-2] + bytes(99) + b"\xff\xd9",
    "with a trailer": encoded(photo()) + b"more",
    "png": encoded(photo(), "PNG"),
    "palette": encoded(photo().quantize(16), "PNG"),
    "alpha": encoded(translucent(), "PNG"),
    "grey and alpha": encoded(translucent().convert("LA"), "PNG"),
    "1 bit": encoded(photo().convert("1"), "PNG"),
    **{name: encoded(photo(), name) for name in ("WEBP", "BMP", "TIFF", "GIF", "PPM")},
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(("channels", "mode"), [(3, "RGB"), (1, "L"), (4, "RGBA")])
def test_every_format_decodes_as_pillow_does(name, channels, mode):
    expected = opened(FILES[name]).convert(mode)
    assert distance(one(FILES[name], channels=channels), planes(expected)) <= 0.1 * (mode == "L")
    small = planes(expected.resize((30, 20), Image.Resampling.BILINEAR))
    assert distance(one(FILES[name], channels=channels, size=(20, 30), crop=None), small) < 2


def test_16_bits_are_scaled_and_not_clipped():
    grey = np.arange(0, 2**16, 2**8, dtype=np.uint16).reshape(16, 16)
    for format in ("PNG", "TIFF", "PPM"):
        assert (one(encoded(Image.fromarray(grey), format)) == grey >> 8).all()
    with pytest.raises(ts.DataError, match="32-bit"):
        one(encoded(Image.fromarray(grey.astype(np.float32)), "TIFF"))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(photo(), format, exif=exif)
    upright = ImageOps.exif_transpose(opened(data))
    assert upright.size == ((64, 96) if orientation > 4 else (96, 64))
    assert np.array_equal(one(data), planes(upright))
    both = [ts.as_dataset([{"image": x}] * 4) for x in (data, np.asarray(upright))]
    for options in (AUGMENT, {"size": (20, 30), "crop": "random", "padding": 3, "flip": 0.5}):
        assert distance(*(images(loader(each.prepare_images(**options))) for each in both)) < 2


@pytest.mark.parametrize(
    ("shape", "size", "resize"),
    [((500, 375), 224, 256), ((333, 517), 64, None), ((1301, 900), 99, 110), ((40, 31), 64, 50)],
)
def test_a_centre_crop_is_torchvisions(shape, size, resize):
    data = encoded(photo(*shape), quality=90)
    expected = transforms.CenterCrop(size)(transforms.Resize(resize or size)(opened(data)))
    assert distance(one(data, size=size, resize=resize), planes(expected)) < 1.5
    pixels = np.asarray(opened(data))
    assert np.abs(one(pixels, size=size, resize=resize) - planes(expected).astype(int)).max() <= 2


def test_resizing_is_antialiased_by_either_resizer():
    stripes = np.tile(np.array([0, 255], np.uint8), (300, 150))
    assert np.abs(one(stripes, size=41)[..., 1:-1] - 127.5).max() < 4
    box = Box(3.5, 2.25, 90, 64)
    for pixels in (np.asarray(photo()), np.asarray(photo().convert("L"))[..., None]):
        by_pillow = resizing.resize_by_pillow(resizing.as_image(pixels), box, (20, 31))
        assert distance(resizing.Bitmap(pixels).resized(box, (20, 31))[..., :3], by_pillow) < 0.5


@pytest.mark.skipif(resizing._USES_PILLOW, reason="Pillow resizes here")
def test_the_resizers_for_a_later_pillow_and_for_arm_agree_with_the_usual_one(monkeypatch):
    def crops():
        files = ts.as_dataset([{"image": FILES[name]} for name in ("baseline", "alpha", "grey")])
        sources = files, files.prepare_images(channels=4)
        each = (x.prepare_images(**AUGMENT, channels=n) for x in sources for n in (1, 3, 4))
        return np.concatenate([images(loader(dataset)) for dataset in each], 1)

    expected = crops()
    monkeypatch.setattr(resizing, "_IN_PLACE", False)
    monkeypatch.setattr(resizing, "_resize", resizing._FastResizer())
    assert np.array_equal(crops(), expected)
    monkeypatch.setattr(resizing, "_resize", resizing.resize_by_pillow)
    assert distance(crops(), expected) < 0.5


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_a_flip_mirrors_any_width(channels):
    for height, width in [(1, 1), *((5, width) for width in range(1, 20))]:
        data = encoded(photo(width, height))
        plain, flipped = (one(data, flip=flip, channels=channels) for flip in (0, 1))
        assert np.array_equal(flipped, plain[..., ::-1])
        assert channels != 3 or np.array_equal(plain, planes(opened(data)))


@pytest.mark.parametrize("size", [30, 100, 200, 700])
def test_a_random_resized_crop_of_a_jpeg_is_close_to_that_of_its_pixels(size):
    data = encoded(photo(400, 300), quality=90)
    both = [ts.as_dataset([{"image": x}] * 4) for x in (data, np.asarray(opened(data)))]
    crops = (images(loader(each.prepare_images(**AUGMENT | {"size": size}))) for each in both)
    assert distance(*crops) < 2


@pytest.mark.parametrize(
    "keep",
    [lambda x: x[1:, 0], torch.from_numpy, lambda x: pa.array(x.reshape(-1)), memoryview],
)
def test_a_batchs_memory_is_used_again_only_once_nothing_refers_to_it(folder, keep):
    dataset = ts.read(folder).prepare_images(**AUGMENT)
    expected = [np.array(np.asarray(keep(batch["image"]))) for batch in loader(dataset, 2)]
    kept = [keep(batch["image"]) for batch in loader(dataset, 2)]
    images(loader(dataset, 2, seed=4))
    assert all(map(np.array_equal, kept, expected))


@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary(), pa.binary_view()])
def test_bytes_are_read_from_any_part_of_an_arrow_array(kind):
    cells = pa.array([b"skipped", FILES["png"], None, b""], kind)[1:]
    value = cells_of_batch(cells, "image", "").value
    assert [value(at) for at in range(3)] == [FILES["png"], None, b""]


@pytest.mark.parametrize(("height", "width"), [(375, 500), (40, 900)])
def test_random_resized_crops_follow_torchvisions_distribution(height, width):
    count, scale, ratio = 3000, (0.08, 1), (3 / 4, 4 / 3)
    framing = checked_framing(224, "random_resized", None, 0, 0, scale, ratio)
    draws = framing.draws(np.random.default_rng(0).integers(2**63, size=count, dtype=np.uint64))
    boxes = [framing.cut(height, width, row).box for row in draws.tolist()]
    ours = np.array([(b.top, b.left, b.bottom - b.top, b.right - b.left) for b in boxes])
    torch.manual_seed(0)
    image, draw = torch.empty(0, height, width), transforms.RandomResizedCrop.get_params
    theirs = np.array([draw(image, scale, ratio) for _ in range(count)])
    for a, b in zip(np.sort(ours.T), np.sort(theirs.T), strict=True):
        # The Kolmogorov-Smirnov distance, of which 0.05 has a chance of 1 in 1,000.
        assert np.abs(a.searchsorted(a, "right") - b.searchsorted(a, "right")).max() < 0.05 * count


def test_a_padded_crop_takes_every_place_and_flips_as_often_as_asked():
    pixels = np.asarray(photo(8, 8))
    padded = np.pad(planes(pixels), ((0, 0), (2, 2), (2, 2)))
    known = {
        padded[:, y : y + 8, x : x + 8][..., ::step].tobytes(): (y, x, step)
        for y, x, step in product(range(5), range(5), (1, -1))
    }
    same = ts.TensorDataset(image=np.tile(pixels, (3000, 1, 1, 1)))
    crops = images(loader(same.prepare_images(size=8, crop="random", padding=2, flip=0.25), 500))
    found = [known[crop.tobytes()] for crop in crops]
    assert len(set(found)) == 50
    assert 0.22 < np.mean([step == -1 for _, _, step in found]) < 0.28


def test_small_arrays_are_cropped_together_as_they_are_one_by_one():
    random = np.random.default_rng(0)
    for _ in range(120):
        height, width, count = *random.integers(5, 18, 2).tolist(), int(random.integers(1, 5))
        pixels = random.integers(256, size=(5, height, width, count), dtype=np.uint8)
        crop, padding = str(random.choice(["center", "random"])), int(random.integers(0, 7))
        room = min(height, width) + 2 * padding + 4 * (crop == "center")
        options = {"size": random.integers(1, room + 1, 2), "resize": min(height, width)}
        options |= {"crop": crop, "padding": padding, "flip": 0.5}
        options |= {"channels": int(random.choice([1, 3, 4]))}
        options |= {"mean": 0.5, "std": 0.25} if random.random() < 0.3 else {}
        sources = [
            ts.TensorDataset(image=pixels),
            ts.TensorDataset(image=pixels.transpose(0, 3, 1, 2).astype(np.int32)),
            ts.as_dataset([{"image": each} for each in pixels]),
        ]
        first, *others = (images(loader(each.prepare_images(**options))) for each in sources)
        assert all(np.array_equal(first, other) for other in others), (pixels.shape, options)


def test_normalising():
    mean, std = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
    floats = one(FILES["png"], size=32, mean=mean, std=std)
    expected = (one(FILES["png"], size=32) / 255 - mean[:, None, None]) / std[:, None, None]
    assert floats.dtype == np.float32
    assert np.allclose(floats, expected, atol=1e-6)


def test_every_source_gives_the_same_pixels(folder, tmp_path):
    files = ts.read(folder, columns=["image", "path"])[:]
    data, paths = files["image"], files["path"]
    hub = [{"bytes": None if i % 2 else data[i], "path": paths[i]} for i in range(12)]
    pyarrow.parquet.write_table(pa.table({"image": hub}), tmp_path / "hub.parquet")
    relative = [path.removeprefix(f"{folder}/") for path in paths]
    sources = [
        ts.stream(folder),
        ts.read(folder).save(tmp_path / "saved"),
        ts.read(tmp_path / "saved", os_cache=False),
        ts.read(folder).cache(tmp_path / "cached"),
        ts.concat([ts.read(folder).subset(range(5)), ts.read(folder).subset(range(5, 12))]),
        ts.read(tmp_path / "hub.parquet"),
        ts.stream(tmp_path / "hub.parquet"),
        ts.TableDataset({"image": paths}),
        ts.TableDataset({"image": pa.array(relative).dictionary_encode()}),
        ts.as_dataset([{"image": folder / path} for path in relative]),
        ts.as_dataset([{"image": each} for each in hub]),
    ]
    expected = images(loader(ts.read(folder).prepare_images(**AUGMENT)))
    for source in sources:
        found = images(loader(source.prepare_images(**AUGMENT, folder=folder)))
        assert np.array_equal(found, expected), source


def test_decoded_pixels_of_any_form_give_the_same(folder, tmp_path):
    whole = ts.read(folder).prepare_images()
    pictures = [opened(data) for data in ts.read(folder)[:]["image"]]
    expected = images(loader(whole.prepare_images(**AUGMENT)))
    cached = whole.cache(tmp_path / "unequal")
    assert torch.equal(cached[1]["image"], whole[1]["image"])
    assert np.array_equal(images(loader(cached.prepare_images(**AUGMENT))), expected)
    for form in (lambda x: x, np.asarray, lambda x: torch.tensor(planes(x))):
        pairs = ts.as_dataset([(form(picture), 1) for picture in pictures])
        found = [batch[0] for batch in loader(pairs.prepare_images(0, **AUGMENT))]
        assert np.array_equal(np.concatenate(found), expected)
    square = ts.read(folder).prepare_images(size=48)
    pair = [each.prepare_images(**AUGMENT) for each in (square, square.cache(tmp_path / "equal"))]
    assert np.array_equal(*(images(loader(each, shuffle=True)) for each in pair))


@pytest.mark.parametrize("kind", ["shuffled", "sampler", "stream", "stream, then shuffled", "mix"])
def test_augmentation_follows_from_the_seed_the_epoch_and_the_position(folder, kind):
    def make(size, threads=None, **options):
        source = (ts.stream if "stream" in kind else ts.read)(folder)
        dataset = source.prepare_images(**AUGMENT, threads=threads)
        if kind == "mix":
            dataset = ts.mix({"a": dataset.subset(range(3)), "b": dataset.map(dict)}, [1, 1])
        options |= {"shuffle": True} if kind in ("shuffled", "mix") else {}
        options |= {"sampler": [0, 5] * 6} if kind == "sampler" else {}
        return loader(dataset.shuffle(5) if "then" in kind else dataset, size, **options)

    first = make(4)
    expected, later = images(first), images(first)
    assert len({image.tobytes() for image in [*expected, *later]}) == 2 * len(expected)
    assert not np.array_equal(images(make(4, seed=4)), expected)
    for other in (make(1), make(5, threads=1), make(12, threads=5), make(3, num_workers=2)):
        assert np.array_equal(images(other), expected)
    ranks = [make(2, rank=rank, world_size=3) for rank in range(3)]
    assert np.array_equal(images(b for step in zip(*ranks, strict=True) for b in step), expected)
    assert np.array_equal(make(4).peek()["image"], expected[:4])
    stopped, resumed = make(4), make(3)
    stopped.set_epoch(1)
    list(islice(stopped, 2))
    resumed.load_state_dict(json.loads(json.dumps(stopped.state_dict())))
    assert np.array_equal(images(pickle.loads(pickle.dumps(resumed))), later[8:])


def test_steps_and_members_draw_independently():
    same = ts.TensorDataset(image=np.tile(np.asarray(photo(8, 8)), (64, 1, 1, 1)))
    flipped = same.prepare_images(flip=0.5)
    assert len({x.tobytes() for x in images(loader(flipped.prepare_images(flip=0.5)))}) == 2
    [batch] = loader(ts.round_robin_zip({"a": flipped, "b": flipped}), 64)
    assert not np.array_equal(batch["a"]["image"], batch["b"]["image"])


def test_without_a_seed_or_our_loader_each_pass_differs(folder):
    dataset = ts.read(folder).prepare_images(**AUGMENT)
    assert not np.array_equal(*(images(loader(dataset, seed=None)) for _ in "ab"))
    assert not np.array_equal(*(images(torch.utils.data.DataLoader(dataset, 4)) for _ in "ab"))
    stream = ts.stream(folder).prepare_images(**AUGMENT)
    assert not np.array_equal(*([item["image"] for item in stream] for _ in "ab"))
    wrapped = torch.utils.data.Subset(dataset, range(8))
    again = loader(wrapped)
    assert np.array_equal(images(loader(wrapped)), first := images(again))
    assert not np.array_equal(first, images(again))


def test_a_jpeg_gives_the_same_pixels_once_it_is_known_to_be_intact():
    for seed, options in enumerate([{}, {"subsampling": 0}, {"restart_marker_rows": 1}] * 12):
        data = encoded(photo(301, 403, 1000 + seed), **options)
        row = ts.as_dataset([{"image": data}])
        dataset = row.prepare_images(size=(20, 50, 300, 90)[seed % 4], crop="random_resized")
        assert np.array_equal(*(images(loader(dataset, seed=seed)) for _ in "ab"))


def test_a_map_of_torchvisions_transforms_may_follow(folder):
    def inverted(item):
        return {**item, "image": v2.RandomInvert(1)(item["image"])}

    dataset = ts.read(folder).prepare_images(**AUGMENT)
    batches = list(loader(dataset.map(inverted), output="torch"))
    assert np.array_equal(images(batches), 255 - images(loader(dataset)))
    assert torch.cat([batch["label"] for batch in batches]).tolist() == [0] * 4 + [1] * 4 + [2] * 4


def test_the_next_batch_is_made_while_the_user_works(folder, monkeypatch):
    source, second = ts.read(folder), threading.Event()
    node = source.__twinset__
    read = node.read
    monkeypatch.setattr(
        node, "read", lambda name, row: (row == 7 and second.set(), read(name, row))[1]
    )
    batches = iter(loader(source.prepare_images(**AUGMENT).map(dict)))
    next(batches)
    assert second.wait(10)


def damaged_files():
    jpeg, png = encoded(photo(200, 300)), encoded(photo(), "PNG")
    yield from ((FILES[name][: len(FILES[name]) * 9 // 10]) for name in FILES if "pad" not in name)
    yield from (b"", b"<html>", jpeg[:100], jpeg[:-2], jpeg[:-600] + jpeg[-200:])
    yield jpeg[:-900] + b"\xff\xd9"
    yield png[:-40] + bytes([png[-40] ^ 1]) + png[-39:]


def test_a_damaged_file_is_named_whatever_the_crop(tmp_path):
    for number, data in enumerate(damaged_files()):
        place = write(tmp_path / str(number), {"a.jpg": FILES["png"], "b.jpg": data})
        dataset = ts.read(place).prepare_images(size=8, crop="random_resized", scale=(0.01, 0.02))
        for seed in range(3):
            with pytest.raises(ts.DataError, match=rf"{number}/b\.jpg, in row 1, is "):
                list(loader(dataset, seed=seed))


def test_the_name_of_a_bad_file_survives_views(folder, tmp_path):
    bad = write(
        tmp_path, {"cat/bad.jpg": b"no", "dog/a.jpg": FILES["png"], "owl/a.jpg": FILES["png"]}
    )
    sources = [
        ts.concat([ts.read(folder), ts.read(bad)]),
        ts.read(bad).map(dict),
        ts.stream(bad).shuffle(2),
        ts.TableDataset({"image": [str(bad / "cat/bad.jpg")]}),
        ts.TableDataset({"image": [{"bytes": b"no", "path": "bad.jpg"}]}),
        ts.read(bad, columns=["image", "path"]).save(tmp_path / ".saved"),
    ]
    for source in sources:
        with pytest.raises(ts.DataError, match=r"bad\.jpg, in row 0, is not a JPEG"):
            list(loader(source.prepare_images(size=8), 20))
    with pytest.raises(ts.DataError, match=r"gone\.jpg, in row 0, cannot be read"):
        one(tmp_path / "gone.jpg")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [10_000, 60_000])
def test_a_huge_image_is_refused_from_its_header(side):
    jpeg, png = bytearray(FILES["baseline"]), bytearray(FILES["png"])
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, side, side)
    struct.pack_into(">II", png, 16, side, side)
    struct.pack_into(">I", png, 29, zlib.crc32(png[12:29]))
    for data in (jpeg, png):
        with pytest.raises(ts.DataError, match="max_pixels"):
            one(bytes(data), size=8)
    with pytest.raises(ts.DataError, match="96 x 64 pixels"):
        one(FILES["baseline"], max_pixels=6000)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (None, "is missing"),
        (3, "is not a file's bytes"),
        (np.zeros((8, 8, 3)), "array of float64"),
        (np.full((8, 8), 256), "outside the range"),
        (np.zeros((3, 8, 3), np.uint8), "first or last"),
        (np.zeros((8, 8, 8), np.uint8), "8 x 8 x 8"),
        (np.zeros((0, 8), np.uint8), "no pixels"),
    ],
)
def test_what_is_no_image_is_refused(value, message):
    with pytest.raises(ts.DataError, match=message):
        one(value, size=4)
    if isinstance(value, np.ndarray):
        with pytest.raises(ts.DataError, match=message):
            ts.TensorDataset(image=value[None]).prepare_images()[:]


@pytest.mark.parametrize(
    "options",
    [
        *({"size": size} for size in (0, 2.5, "8", (1, 2, 3), 10**6, True)),
        *({"flip": flip} for flip in (True, 2, None, float("nan"))),
        {"crop": "centre"},
        {"crop": "random_resized"},
        {"crop": None, "size": 8, "resize": 8},
        {"crop": "random", "size": 32, "resize": 8},
        {"mean": 0.5},
        {"mean": 127, "std": 60},
        {"mean": (0.5, 0.5), "std": 0.5},
        {"channels": 2},
        {"scale": (0.5, 0.1)},
        {"threads": 0},
        {"field": 224.5},
    ],
)
def test_bad_arguments_are_refused_at_once(folder, options):
    with pytest.raises(ts.ArgumentError):
        ts.read(folder).prepare_images(**options)


def test_a_wrong_field_is_refused_at_once(folder):
    with pytest.raises(ts.DataError, match="no field `photo`"):
        ts.read(folder).prepare_images("photo")
    with pytest.raises(ts.DataError, match="`label` holds"):
        ts.TableDataset({"label": [1]}).prepare_images("label")


def test_a_cache_follows_the_files_and_the_arguments(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    place = write(tmp_path / "photos", {"a.png": FILES["png"]})
    table = ts.TableDataset({"image": ["a.png"]})

    def cached(size):
        sources = {"folder": ts.read(place), "table": table}
        prepared = {
            n: each.prepare_images(size=size, folder="photos") for n, each in sources.items()
        }
        return [each.cache(tmp_path / name)[0]["image"] for name, each in prepared.items()]

    for size, data in [(8, FILES["png"]), (9, FILES["png"]), (9, FILES["1 bit"])]:
        write(place, {"a.png": data})
        assert all(np.array_equal(found, one(data, size=size)) for found in cached(size))


def test_a_cache_that_skipped_large_images_follows_the_limit(tmp_path):
    sizes = {f"{n:02}.png": encoded(photo(9 + (n == 37), 9), "PNG") for n in range(60)}
    photos = ts.read(write(tmp_path / "photos", sizes))
    for most, rows in [(81, 59), (90, 60)]:
        prepared = photos.prepare_images(size=8, max_pixels=most).skip_errors(1)
        assert len(prepared.cache(tmp_path / "cache")) == rows


def test_no_torch_is_needed_and_a_missing_codec_is_named(folder):
    code = f"""
import sys, twinset as ts
photos = ts.read({str(folder)!r})
sys.modules["simplejpeg"] = None
try:
    photos.prepare_images()
except ts.ArgumentError as error:
    print(error)
del sys.modules["simplejpeg"]
loader = ts.DataLoader(photos.prepare_images(size=8), 4, output="numpy")
print(len(list(loader)), "torch" in sys.modules)
"""
    lines = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert "pip install pillow simplejpeg" in lines[0]
    assert lines[1] == "3 False"


def test_table_verbs_go_before_and_after(folder):
    names = [
        os.path.relpath(path, folder) for path in ts.read(folder, columns="path").column("path")
    ]
    table = ts.TableDataset({"file": names}).with_columns(image=lambda batch: batch["file"])
    dataset = table.prepare_images(**AUGMENT, folder=folder).with_columns(n=np.arange(12))
    expected = images(loader(ts.read(folder).prepare_images(**AUGMENT)))
    assert np.array_equal(images(loader(dataset.drop("file"), 5)), expected)
    clips = ts.read(folder).prepare_images(size=24).windows(3, step=3)
    assert images(loader(clips)).shape == (4, 3, 3, 24, 24)
    flipped = ts.read(folder).prepare_images(**AUGMENT).windows(3, step=3)
    assert np.array_equal(images(loader(flipped, 1)), images(loader(flipped, 3)))
    same = ts.read(folder).subset([0] * 6).prepare_images(**AUGMENT).windows(3, step=3)
    assert [len({frame.tobytes() for frame in clip}) for clip in images(loader(same))] == [1, 1]
