import base64
import codecs
import os
import pickle
import subprocess
import sys
import types

import numpy as np
import pytest
import torch

import twinset as ts
from contract import check_iterable, check_map_style, load, plain


class Trap:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return os.mkdir, (str(self.marker),)


def wrapped(features, path):
    path.write_bytes(
        b"".join(codecs.encode(pickle.dumps(f, 2), "base64") + b"\n" for f in features)
    )


FORMS = {
    "zip": torch.save,
    "older": lambda features, path: torch.save(
        features, path, _use_new_zipfile_serialization=False
    ),
    "lines": lambda features, path: path.write_bytes(
        b"\n".join(base64.b64encode(pickle.dumps(f)) for f in features)
    ),
    "wrapped": wrapped,
}


@pytest.fixture(params=FORMS)
def file(request, tmp_path, monkeypatch):
    """Features whose class cannot be imported, and whose lengths pass every multiple of 76."""
    module = types.ModuleType("gone")
    module.Feature = type("Feature", (), {"__module__": "gone"})
    features = [module.Feature() for _ in range(60)]
    for n, feature in enumerate(features):
        vars(feature).update(
            input_ids=[101, n, 0],
            input_mask=np.array([1, 1, 0]),
            segment_ids=torch.tensor([9, 0, 1, 0])[1:]
            if request.param in ("zip", "older")
            else (0, 1, 0),
            is_selected=np.int64(n % 2),
            start_position=n or None,
            end_position=2,
            is_impossible=n == 0,
            tokens="x" * n,
            trap=Trap(tmp_path / "sprung"),
        )
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "gone", module)
        FORMS[request.param](features, tmp_path / "features")
    yield tmp_path / "features"
    assert not (tmp_path / "sprung").exists()


def test_both_readers_yield_the_same_named_tuples(file):
    mapped = ts.read_features(file, "train")
    assert [plain(item) for item in ts.stream_features(file, "train")] == [plain(i) for i in mapped]
    assert plain(mapped[0]) == ([101, 0, 0], [1, 1, 0], [0, 1, 0], 0, 0, 0, 2, 1)
    batch = load(ts.stream_features(file, "train"), 60).peek()
    assert batch._fields[3:] == (
        "index",
        "is_selected",
        "start_position",
        "end_position",
        "is_impossible",
    )
    assert [field.dtype.name for field in batch] == ["int64"] * 4 + ["float32"] + ["int64"] * 3
    assert batch.index.tolist() == batch.start_position.tolist() == list(range(60))
    assert len(ts.read_features(file, os_cache=False)[5]) == 4


def test_contract_saving_and_caching(file, tmp_path):
    check_map_style(ts.read_features(file).subset(slice(7)))
    check_iterable(ts.stream_features(file))
    for copy in (
        ts.read_features(file).save(tmp_path / "a"),
        ts.stream_features(file).cache(tmp_path / "b"),
    ):
        assert (copy[7].input_ids.tolist(), copy[7].index) == ([101, 7, 0], 7)


def test_pytorch_is_not_needed(tmp_path):
    torch.save(
        [dict.fromkeys(("input_ids", "input_mask", "segment_ids"), torch.ones(2))], tmp_path / "f"
    )
    code = "import sys, twinset; item = twinset.read_features(sys.argv[1])[0]"
    code += "; print(item.input_ids, 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "f"]) == b"[1 1] False\n"


def test_a_bad_record_has_its_line(tmp_path):
    good = {"input_ids": [1], "input_mask": [1], "segment_ids": [0]}
    FORMS["lines"]([good, good | {"input_ids": Trap(tmp_path / "sprung")}], tmp_path / "f")
    with pytest.raises(ts.DataError, match=r"line 2.*it is a mkdir"):
        ts.read_features(tmp_path / "f")
    with pytest.raises(ts.DataError, match=r"line 1.*no `is_selected`"):
        ts.read_features(tmp_path / "f", "train")
