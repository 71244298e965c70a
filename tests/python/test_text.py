"""Shuffled files, `flat_map`, flat files of tokens, and batches of streams by a budget."""

import io
import json
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import twinset as ts


def loader(dataset, *arguments, **options):
    return ts.DataLoader(dataset, *arguments, **{"seed": 1, "output": "numpy"} | options)


def column(batches, name="x"):
    return [batch[name].tolist() for batch in batches]


def joined(batches):
    return [row for batch in batches for row in batch]


def assert_resumes_at_every_step(make, name="x"):
    first = make()
    steps = [(batch[name].tolist(), json.dumps(first.state_dict())) for batch in first]
    for done, (_, state) in enumerate(steps[:-1], 1):
        resumed = make()
        resumed.load_state_dict(json.loads(state))
        assert column(resumed, name) == [batch for batch, _ in steps[done:]]


def shards(folder, suffix, sizes):
    """File k has the labels from 1000 k."""
    for number, size in enumerate(sizes):
        path, values = folder / f"{number}.{suffix}", range(1000 * number, 1000 * number + size)
        if suffix == "parquet":
            pq.write_table(pa.table({"label": pa.array(values, pa.int64())}), path, 3)
        elif suffix == "tar":
            with tarfile.open(path, "w") as archive:
                for value in values:
                    member = tarfile.TarInfo(f"{value}.cls")
                    member.size = len(str(value))
                    archive.addfile(member, io.BytesIO(str(value).encode()))
        else:
            head, line = ("label\n", "{}\n") if suffix == "csv" else ("", '{{"label": {}}}\n')
            path.write_text(head + "".join(map(line.format, values)))
    return ts.stream(folder / f"*.{suffix}")


BETWEEN = {
    "nothing": lambda rows: rows,
    "map and filter": lambda rows: rows.map(dict).filter(lambda row: row["label"] % 7 != 0),
    "skip_errors": lambda rows: rows.map(dict).skip_errors(1),
}


@pytest.mark.parametrize("between", BETWEEN)
@pytest.mark.parametrize("suffix", ["jsonl", "tar", "saved"])
def test_sorted_shards_are_mixed_anew_in_each_epoch(tmp_path, suffix, between):
    rows = shards(tmp_path, suffix.replace("saved", "csv"), [200] * 10)
    if suffix == "saved":
        rows.save(tmp_path / "saved")
        rows = ts.stream(tmp_path / "saved")
    rows = BETWEEN[between](rows)
    batches = loader(rows.shuffle(100), 50)
    epochs = [column(batches, "label") for _ in range(2)]
    for epoch in epochs:
        assert sorted(joined(epoch)) == joined(column(loader(rows, 50), "label"))
        assert np.mean([len({x // 1000 for x in batch}) for batch in epoch]) > 7
    batches = loader(rows.shuffle(1, interleave=1), 50)
    assert column(batches, "label") != column(batches, "label")
    in_order = column(loader(rows.shuffle(100, interleave=0), 50), "label")
    assert max(in_order[0]) < 1000


@pytest.mark.parametrize("interleave", [1, 3, 16])
@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet", "tar"])
def test_interleaved_files_resume_at_every_step(tmp_path, suffix, interleave):
    sizes = [7, 0, 1, 12, 3, 3, 0, 9]
    rows = shards(tmp_path, suffix, sizes).shuffle(4, interleave)
    assert len(set(joined(column(loader(rows, 3), "label")))) == sum(sizes)
    assert_resumes_at_every_step(lambda: loader(rows, 3), "label")


def test_a_state_knows_how_files_were_interleaved(tmp_path):
    rows = shards(tmp_path, "csv", [5, 5])
    with pytest.raises(ts.StateError, match="interleave=16"):
        loader(rows.shuffle(4, 0)).load_state_dict(loader(rows.shuffle(4)).state_dict())
