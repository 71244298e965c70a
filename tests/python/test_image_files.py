import json
import os
import pickle
import tarfile
from itertools import islice

import pyarrow.fs
import pytest

import twinset as ts
from pictures import encoded, photo, write, write_tar

JPEG = encoded(photo(16, 16))


def listed(path, **options):
    batch = ts.read(path, columns=["path"], **options)[:]
    return [os.path.basename(each) for each in batch["path"]]


def labels(dataset):
    found = dataset.__twinset__.fetch(dataset.subset(slice(None)).indices).batch()["label"]
    return found.kind.levels, found.values.tolist()


def files(*names):
    return dict.fromkeys(names, JPEG)


@pytest.mark.linux
def test_classes_are_sorted_by_code_point(tmp_path):
    write(tmp_path, files("b/2.JPG", "b/10.png", "B/deep/x.jpeg", "é/_DSC1.jpg", "_rest/no-suffix"))
    write(tmp_path, files("b/.hidden.jpg", ".git/x.jpg", "__MACOSX/b/x.jpg"))
    write(tmp_path, dict.fromkeys(["README.md", "b/Thumbs.db", "boxes/x.xml", "classes.txt"], b"x"))
    (tmp_path / "c").mkdir()
    dataset = ts.read(tmp_path)
    assert labels(dataset) == (("B", "_rest", "b", "c", "é"), [0, 1, 2, 2, 4])
    assert listed(tmp_path) == ["x.jpeg", "no-suffix", "10.png", "2.JPG", "_DSC1.jpg"]
    assert dataset[0] == {"image": JPEG, "label": 0}
    dataset.cache(tmp_path / "cache")
    assert labels(ts.read(tmp_path)) == labels(pickle.loads(pickle.dumps(dataset)))
    elsewhere = pyarrow.fs.SubTreeFileSystem(str(tmp_path.parent), pyarrow.fs.LocalFileSystem())
    assert ts.read(tmp_path.name, filesystem=elsewhere)[4] == dataset[4]


def test_flat_folders_globs_and_lists(tmp_path):
    write(tmp_path, files("a/1.jpg", "a/2.png", "b/3.jpg"))
    assert list(ts.read(tmp_path / "a")) == [{"image": JPEG}] * 2
    assert labels(ts.read(tmp_path / "*/*.jpg")) == (("a", "b"), [0, 1])
    assert listed([tmp_path / "b/3.jpg", tmp_path / "a/2.png"]) == ["3.jpg", "2.png"]
    assert listed([tmp_path / "b", tmp_path / "a"]) == ["3.jpg", "1.jpg", "2.png"]
    write(tmp_path, files("loose.jpg"))
    with pytest.raises(ts.ArgumentError, match=r"loose\.jpg has no class"):
        ts.read(tmp_path)
    with pytest.raises(ts.ArgumentError, match="`delimiter` does not apply"):
        ts.read(tmp_path / "a", delimiter=";")
    with pytest.raises(ts.DataError, match="no field `label`"):
        ts.read(tmp_path / "a", columns=["label"])


def test_splits_are_not_classes_and_share_their_codes(tmp_path):
    write(tmp_path, files("train/cat/1.jpg", "train/dog/2.jpg", "val/dog/3.jpg", "test/4.jpg"))
    assert labels(ts.read(tmp_path, split="validation")) == (("cat", "dog"), [1])
    assert list(ts.read(tmp_path, split="test")) == [{"image": JPEG}]
    with pytest.raises(ts.ArgumentError, match="has the splits test, train, val"):
        ts.read(tmp_path)
    with pytest.raises(ts.ArgumentError, match="splits train, val, which are not classes"):
        ts.read(tmp_path / "*/*/*.jpg")
    with pytest.raises(ts.ArgumentError, match=r"no `split` .extra."):
        ts.read(tmp_path, split="extra")
    vehicles = write(tmp_path / ".vehicles", files("bus/1.jpg", "train/2.jpg"))
    assert labels(ts.read(vehicles)) == (("bus", "train"), [0, 1])


def test_a_table_beside_images_is_read_unless_the_format_says_otherwise(tmp_path):
    write(tmp_path, files("1.jpg", "2.jpg") | {"table.csv": b"a\n5\n"})
    assert list(ts.read(tmp_path)) == [{"a": 5}]
    assert listed(tmp_path, format="images") == ["1.jpg", "2.jpg"]
    with pytest.raises(FileNotFoundError, match="no image"):
        ts.read(write(tmp_path / "none", {"a.csv": b"a"}), format="images")


@pytest.mark.linux
def test_links_pipes_and_odd_names(tmp_path):
    write(tmp_path, files("a/1.jpg", os.fsdecode(b"a/caf\xe9.jpg")))
    (tmp_path / "b").symlink_to("a")
    os.mkfifo(tmp_path / "a/pipe")
    os.mkfifo(tmp_path / "a/x.jpg")
    dataset = ts.read(tmp_path)
    assert (len(dataset), dataset[4]) == (6, {"image": JPEG, "label": 1})
    with pytest.raises(ts.DataError, match=r"x\.jpg cannot be read: it is not a regular file"):
        dataset[2]
    with pytest.raises(ts.DataError, match="not UTF-8"):
        listed(tmp_path)
    (tmp_path / "a/up").symlink_to("..")
    with pytest.raises(ts.DataError, match="link to a folder that it lies in"):
        ts.read(tmp_path)


def test_a_stratified_split_and_a_state_need_no_readable_file(tmp_path):
    dataset = ts.read(write(tmp_path, files("a/1.jpg", "a/2.jpg", "b/3.jpg", "b/4.jpg")))
    (tmp_path / "a/1.jpg").unlink()
    for source in (dataset, dataset.prepare_images(size=8).skip_errors(1)):
        parts = source.split([0.5, 0.5], seed=0, stratify="label")
        assert [sorted(part.indices // 2) for part in parts] == [[0, 1]] * 2
    assert ts.DataLoader(ts.concat([dataset, dataset]), output="numpy").state_dict()["rows"] == 8


def sample_files(numbers):
    return {
        f"./{'long/' * 25 * (n == 3)}{n}.{suffix}": data
        for n in numbers
        for suffix, data in [
            ("cls", b"%d\n" % (n % 3)),
            ("png" if n % 2 else "JPG", JPEG + bytes(n)),
            ("json", b'{"n": %d}' % n),
            ("mask.png", bytes([n % 256])),
        ]
        if (n, suffix) != (2, "json")
    }


def sample_rows(numbers):
    return [
        {
            "image": JPEG + bytes(n),
            "label": n % 3,
            "json": None if n == 2 else f'{{"n": {n}}}',
            "mask.png": bytes([n % 256]),
            "key": f"{'long/' * 25 * (n == 3)}{n}",
        }
        for n in numbers
    ]


@pytest.mark.parametrize("format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT])
@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_tar_shards_by_random_access_and_as_a_stream(tmp_path, format, mode):
    suffix = "tar" + mode[1:].replace(":", ".")
    for name, numbers in [("2", range(5)), ("3", ()), ("10", range(5, 9))]:
        write_tar(tmp_path / f"shard-{name}.{suffix}", sample_files(numbers), mode, format)
    dataset = ts.read(tmp_path)
    assert list(dataset) == list(ts.stream(tmp_path)) == sample_rows(range(9))
    assert dataset[[7, 0]]["key"] == ["7", "0"]
    assert ts.read(tmp_path, columns=["key", "label"])[4] == {"key": "4", "label": 1}
    assert dataset.prepare_images(size=8)[:]["image"].shape == (9, 3, 8, 8)
    assert list(dataset.save(tmp_path / ".saved")) == sample_rows(range(9))


def test_a_stream_of_shards_resumes_at_any_row(tmp_path):
    write_tar(tmp_path / "0.tar", sample_files(range(300)))
    write_tar(tmp_path / "1.tar", sample_files(range(300, 330)))
    keys = [row["key"] for row in sample_rows(range(330))]
    for size, steps in [(7, 1), (128, 2), (100, 3), (31, 10)]:
        first, second = (ts.DataLoader(ts.stream(tmp_path), size, output="numpy") for _ in "ab")
        seen = list(islice(first, steps))
        second.load_state_dict(json.loads(json.dumps(first.state_dict())))
        assert [key for batch in [*seen, *second] for key in batch["key"]] == keys


def test_local_shards_are_read_in_place_and_must_not_change(tmp_path):
    shard = write_tar(tmp_path / "0.tar", sample_files(range(4)))
    dataset = ts.read(shard, os_cache=False)
    assert not os.path.exists(os.environ["TWINSET_CACHE_DIR"])
    write_tar(shard, sample_files(range(1, 9)))
    with pytest.raises(ts.DataError, match="has changed"):
        dataset[0]


@pytest.mark.parametrize("open_shards", [ts.read, ts.stream])
def test_bad_shards_are_named(tmp_path, open_shards):
    whole = write_tar(tmp_path / "0.tar", sample_files(range(3))).read_bytes()
    for data, message in [
        (whole[:1024], "cut short"),
        (whole[:1800], "cut short"),
        (whole[:1030] + b"x" + whole[1031:], "damaged at byte 1,024"),
        (b"text" * 500, "not a tar file"),
    ]:
        write(tmp_path, {"0.tar": data})
        with pytest.raises(ts.DataError, match=rf"0\.tar: .*{message}"):
            list(open_shards(tmp_path))
    write_tar(tmp_path / "0.tar", {"a.cls": b"cat"})
    with pytest.raises(ts.DataError, match="row a is not a class number"):
        list(open_shards(tmp_path))
    write_tar(tmp_path / "0.tar", {"a.jpg": JPEG, "a.png": b"no"})
    with pytest.raises(ts.DataError, match="two values for `image`"):
        list(open_shards(tmp_path))
    pair = open_shards(tmp_path, columns=["jpg", "png", "key"])
    assert list(pair) == [{"jpg": JPEG, "png": b"no", "key": "a"}]
    with pytest.raises(ts.DataError, match=r"The image a\b.* is not a JPEG"):
        list(pair.prepare_images("png"))


def test_the_files_of_a_row_must_be_neighbours(tmp_path):
    write_tar(tmp_path / "0.tar", {"a.jpg": JPEG, "b.jpg": JPEG, "a.cls": b"0", "b.cls": b"1"})
    for open_shards in (ts.read, ts.stream):
        with pytest.raises(ts.DataError, match="not next to each other"):
            list(open_shards(tmp_path))


def test_a_stream_refuses_a_field_that_comes_late(tmp_path):
    write_tar(tmp_path / "0.tar", {f"{n}.cls": b"0" for n in range(600)} | {"599.txt": b"late"})
    with pytest.raises(ts.DataError, match="`txt`, which the first rows lack"):
        list(ts.stream(tmp_path, infer="first"))
    assert list(ts.stream(tmp_path))[-1]["txt"] == "late"
    assert (
        list(ts.stream(tmp_path, columns=["label", "txt"]))[-1]
        == ts.read(tmp_path, columns=["label", "txt"])[-1]
    )


@pytest.mark.parametrize("spelling", ["seg_{}", "{}2017", "{}Set"])
def test_splits_with_longer_names_are_not_classes(tmp_path, spelling):
    train, test = spelling.format("train"), spelling.format("test")
    write(tmp_path, files(f"{train}/cat/1.jpg", f"{train}/dog/2.jpg", f"{test}/dog/3.jpg"))
    assert labels(ts.read(tmp_path, split=test)) == (("cat", "dog"), [1])
    with pytest.raises(ts.ArgumentError, match=f"has the splits {test}, {train}"):
        ts.read(tmp_path)
    with pytest.raises(ts.ArgumentError, match="which are not classes"):
        ts.read(tmp_path / "*/*/*.jpg")


def test_classes_may_have_the_words_of_splits(tmp_path):
    names = ("bullet_train", "freight_train", "test_tube")
    assert labels(ts.read(write(tmp_path, files(*(f"{name}/1.jpg" for name in names)))))[0] == names


def test_a_folder_above_the_classes_is_not_the_only_class(tmp_path):
    write(tmp_path, files("pets/cat/1.jpg", "pets/dog/2.jpg"))
    with pytest.raises(ts.ArgumentError, match="pets, so they would have one label"):
        ts.read(tmp_path)
    assert labels(ts.read(tmp_path / "pets")) == (("cat", "dog"), [0, 1])


def test_a_table_hides_a_split_of_images_only_if_it_is_one_too(tmp_path):
    write(tmp_path, files("train/a/1.jpg", "train/b/2.jpg", "val/b/3.jpg") | {"x.csv": b"a\n5\n"})
    assert labels(ts.read(tmp_path, split="val")) == (("a", "b"), [1])
    (tmp_path / "x.csv").rename(tmp_path / "val.csv")
    assert list(ts.read(tmp_path, split="val")) == [{"a": 5}]


def test_a_glob_needs_no_suffix(tmp_path):
    write(tmp_path, files("a/1.jpg", "a/2.png", "b/3.jpeg") | {"table.csv": b"a\n5\n"})
    assert labels(ts.read(tmp_path / "*/*")) == (("a", "b"), [0, 0, 1])
    assert listed(tmp_path / "*/*.jp*g") == ["1.jpg", "3.jpeg"]
    assert list(ts.read(tmp_path / "t*")) == [{"a": 5}]


def test_a_glob_finds_photos_whose_names_start_with_an_underscore(tmp_path):
    write(tmp_path, files("_a/1.jpg", "b/2.jpg", "b/_DSC3.jpg", "b/._2.jpg"))
    assert listed(tmp_path / "*/*.jpg") == ["1.jpg", "2.jpg", "_DSC3.jpg"]
    write(tmp_path, files("__MACOSX/b/._2.jpg"))
    assert labels(ts.read(tmp_path / "**/*.jpg")) == (("_a", "b"), [0, 1, 1])
