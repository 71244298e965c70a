import json
import os
import random
import subprocess
import sys
from itertools import islice, product
from pathlib import Path

import numpy as np
import pytest

import twinset as ts
from pictures import by_class, write

BAD = {0, 5, 6, 7, 8, 9, 19}
GOOD = [row for row in range(20) if row not in BAD]


def checked(row):
    if int(row) in BAD:
        raise OSError(f"no {row}")
    return int(row)


class ByItem(ts.Dataset):
    def __len__(self):
        return 20

    def getitem(self, index):
        return checked(index)


class ByBatch(ByItem):
    def getbatch(self, indices):
        return np.array([checked(index) for index in indices])


class Counting(ts.IterableDataset):
    def __iter__(self):
        return iter(range(20))


def in_place(batch):
    batch += 100
    return np.array([checked(row - 100) for row in batch])


KINDS = {
    "items": lambda limit: ByItem().skip_errors(limit),
    "batches": lambda limit: ByBatch().skip_errors(limit),
    "then a map": lambda limit: ByItem().skip_errors(limit).map_batches(np.copy),
    "concat": lambda limit: ts.concat(
        [
            ByItem().subset(range(15)).skip_errors(limit),
            ByBatch().subset(range(15, 20)).skip_errors(0),
        ]
    ),
    "stream": lambda limit: Counting().map(checked).skip_errors(limit),
    "stream, in place": lambda limit: Counting().map_batches(in_place).skip_errors(limit),
    "before a shuffle": lambda limit: Counting().map(checked).skip_errors(limit).shuffle(1),
    "after a shuffle": lambda limit: Counting().map(checked).shuffle(1).skip_errors(limit),
}


def loader(dataset, size=4, **options):
    return ts.DataLoader(dataset, size, **{"output": "numpy", "seed": 1} | options)


def lists(batches):
    return [np.atleast_1d(batch).tolist() for batch in batches]


def rows(batches):
    return [row for batch in lists(batches) for row in batch]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("options", [{}, {"size": 1}, {"size": None}, {"num_workers": 2}])
def test_bad_rows_are_left_out_and_listed_in_each_epoch(kind, options):
    made = loader(KINDS[kind](7), **options)
    assert rows([made.peek()])[0] == 1
    assert made.skipped == []
    for epoch in (1, 2):
        assert rows(made) == GOOD
        assert made.skipped == [(row, f"OSError: no {row}") for row in sorted(BAD)]
        assert made.epoch == epoch


@pytest.mark.parametrize("kind", KINDS)
def test_passing_the_limit_is_an_error_that_stays(kind):
    batches = iter(loader(KINDS[kind](6)))
    for _ in range(2):
        with pytest.raises(
            ts.DataError, match=r"skip 6 rows .* 7 failed .* row 19: OSError: no 19"
        ):
            list(batches)


@pytest.mark.parametrize("kind", ["items", "stream", "before a shuffle"])
def test_a_fraction_is_of_all_rows(kind):
    assert rows(loader(KINDS[kind](0.35))) == GOOD
    with pytest.raises(ts.DataError, match="may skip 6 rows"):
        list(loader(KINDS[kind](0.34)))


@pytest.mark.parametrize(("kind", "size"), list(product(KINDS, (1, 3))))
def test_a_resume_is_exact_and_keeps_the_count(kind, size):
    expected = lists(loader(KINDS[kind](7), size))
    for steps in range(1, len(expected) - 1):
        first, second, strict = (loader(KINDS[kind](limit), size) for limit in (7, 7, 6))
        seen = lists(islice(first, steps))
        for each in (second, strict):
            each.load_state_dict(json.loads(json.dumps(first.state_dict())))
        assert seen + lists(second) == expected
        assert rows(second) == GOOD
        if "shuffle" not in kind:
            with pytest.raises(ts.DataError, match="7 failed"):
                list(strict)


@pytest.mark.parametrize(("kind", "size", "world"), list(product(KINDS, (1, 2, 5), (2, 3))))
def test_ranks_get_equally_many_batches_and_every_good_row(kind, size, world):
    loaders = [loader(KINDS[kind](7), size, rank=rank, world_size=world) for rank in range(world)]
    batches = [lists(each) for each in loaders]
    assert len({len(each) for each in batches}) == 1
    assert all(batch for each in batches for batch in each)
    assert {row for each in batches for row in rows(each)} == set(GOOD)
    assert {row for each in loaders for row, _ in each.skipped} == BAD
    uneven = [loader(KINDS[kind](7), size, rank=r, world_size=2, even_ranks=False) for r in (0, 1)]
    assert sorted(rows(uneven[0]) + rows(uneven[1])) == GOOD


def test_a_zip_loses_the_whole_row():
    zipped = ts.round_robin_zip({"a": ByItem().skip_errors(7), "b": ts.as_dataset(range(20))})
    assert [row for batch in loader(zipped) for row in batch["b"]] == GOOD


def test_only_the_steps_before_it_are_covered():
    for source in (ts.as_dataset(range(20)), Counting()):
        with pytest.raises(OSError, match="no 0"):
            list(loader(source.skip_errors(9).map(checked)))
    with pytest.raises(OSError, match="no 0"):
        list(loader(ts.as_dataset(checked(row) for row in range(9)).skip_errors(9)))


def test_an_error_of_the_whole_batch_is_not_put_on_a_row():
    def fussy(batch):
        if len(batch) > 2:
            raise ValueError("too many")
        return batch

    with pytest.raises(ValueError, match="too many"):
        list(loader(ts.as_dataset(range(8)).map_batches(fussy).skip_errors(8)))


def test_rows_that_fail_by_chance_or_only_once():
    def risky(row):
        return row // (random.random() > 0.2)

    made = [loader(ts.as_dataset(range(200)).map(risky).skip_errors(150), 8) for _ in "ab"]
    assert (found := rows(made[0])) == rows(made[1])
    assert sorted(found + [row for row, _ in made[0].skipped]) == list(range(200))
    faults = [3]

    def flaky(row):
        if row in faults:
            raise ConnectionError(faults.pop())
        return row

    assert rows(loader(ts.as_dataset(range(8)).map(flaky).skip_errors(0))) == list(range(8))


def test_an_interrupt_is_not_skipped():
    def interrupted(row):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(loader(ts.as_dataset(range(3)).map(interrupted).skip_errors(3)))


@pytest.mark.parametrize("limit", [-1, 1.5, True, None, "3", float("inf"), float("nan")])
def test_bad_limits(limit):
    with pytest.raises(ts.ArgumentError, match="`limit`"):
        ByItem().skip_errors(limit)


@pytest.mark.parametrize("kind", ["items", "stream", "before a shuffle"])
def test_saving_caching_and_iterating_skip_too(kind, tmp_path):
    assert list(KINDS[kind](7)) == GOOD
    assert list(KINDS[kind](7).save(tmp_path / "saved")) == GOOD
    for _ in range(2):
        cached = KINDS[kind](7).cache(tmp_path / "cache", lambda row: row != 2)
        assert list(cached) == [row for row in GOOD if row != 2]
        assert kind != "items" or cached.indices.tolist() == list(cached)
    for use in (list, lambda dataset: dataset.save(tmp_path / "too many")):
        with pytest.raises(ts.DataError, match="7 failed"):
            use(KINDS[kind](6))


@pytest.mark.parametrize("open_folder", [ts.read, ts.stream])
@pytest.mark.parametrize("workers", [0, 2])
def test_a_bad_image_changes_no_other_rows_augmentation(tmp_path, open_folder, workers):
    def epoch():
        dataset = open_folder(tmp_path).prepare_images(size=16, crop="random_resized")
        made = loader(dataset.skip_errors(1).map(dict), num_workers=workers)
        return np.concatenate([batch["image"] for batch in made]), made.skipped

    by_class(tmp_path)
    whole, _ = epoch()
    write(tmp_path, {"dog/05.jpg": b"broken"})
    rest, [(row, cause)] = epoch()
    assert np.array_equal(rest, np.delete(whole, 5, 0))
    assert row == 5
    assert "dog/05.jpg" in cause


def test_a_map_style_member_of_a_mix_of_streams():
    for skips_first in (True, False):
        others = ts.as_dataset(iter(range(100, 200)))
        member = ByItem().skip_errors(7) if skips_first else ByItem()
        mixed = ts.mix({"a": member, "b": others}, [1, 1], stop="first")
        made = loader(mixed if skips_first else mixed.skip_errors(7))
        assert [row for row in rows(made) if row < 100] == GOOD
        assert {row for row, _ in made.skipped} == BAD


@pytest.mark.parametrize("open_folder", [ts.read, ts.stream])
def test_a_file_that_is_gone(tmp_path, open_folder):
    dataset = open_folder(by_class(tmp_path))
    (tmp_path / "cat/01.jpg").unlink()
    for each in (dataset, dataset.prepare_images(size=8)):
        made = loader(each.skip_errors(1))
        assert sum(len(batch["label"]) for batch in made) == 11
        assert "01.jpg" in made.skipped[0].cause


@pytest.mark.slow
def test_ranks_in_a_process_group_never_hang(tmp_path):
    code = """
import json, sys, torch, torch.distributed as dist, twinset as ts
from test_skipping import ByItem, Counting, checked
class Own(ts.IterableDataset):
    def __iter__(self):
        return iter(range(dist.get_rank(), 20, 2))
dist.init_process_group("gloo", sys.argv[1], rank=int(sys.argv[2]), world_size=2)
found = []
for source in (ByItem(), Counting().map(checked), Own().map(checked)):
    found.append([])
    for batch in ts.DataLoader(source.skip_errors(7)):
        dist.all_reduce(torch.ones(1))
        found[-1] += batch.tolist()
print(json.dumps(found))
"""
    command = [sys.executable, "-c", code, (tmp_path / "meeting").as_uri()]
    options = {"cwd": Path(__file__).parent, "stdout": subprocess.PIPE}
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    ranks = [subprocess.Popen([*command, rank], env=env, **options) for rank in "01"]
    try:
        first, second = (json.loads(rank.communicate(timeout=120)[0]) for rank in ranks)
    finally:
        for rank in ranks:
            rank.kill()
    assert list(map(len, first)) == list(map(len, second))
    assert {*first[0], *second[0]} == {*first[1], *second[1]} == set(GOOD)
    assert second[2] == [1, 3, 11, 13, 15, 17]


@pytest.mark.parametrize("kind", ["items", "stream", "shuffled stream"])
def test_it_can_be_added_to_resume_a_run_that_failed(kind, tmp_path):
    def late(row):
        number = int(row["text"])
        return number // (number != 17)

    (tmp_path / "rows.txt").write_text("\n".join(map(str, range(20))))
    dataset = (ts.read if kind == "items" else ts.stream)(tmp_path / "rows.txt").map(late)
    dataset = dataset.shuffle(3) if "shuffled" in kind else dataset
    first, second, seen = loader(dataset), loader(dataset.skip_errors(1)), []
    with pytest.raises(ZeroDivisionError):
        seen.extend(first)
    second.load_state_dict(first.state_dict())
    assert seen
    assert sorted(rows([*seen, *second])) == [*range(17), 18, 19]


def two(row):
    return 1 // (int(row) - 2)


@pytest.mark.parametrize("then", [lambda same: same, lambda stream: stream.shuffle(2)])
def test_rows_of_two_streams_that_fail_alike_both_count(then):
    both = ts.concat([Counting(), Counting()]).map(two)
    made = loader(then(both.skip_errors(2)))
    assert (len(rows(made)), [row for row, _ in made.skipped]) == (38, [2, 2])
    with pytest.raises(ts.DataError, match="2 failed"):
        list(loader(then(both.skip_errors(1))))


@pytest.mark.parametrize("steps", [0, 1])
def test_a_row_counts_each_time_that_it_is_drawn_with_or_without_a_resume(steps):
    def rest(limit):
        first, second = (loader(KINDS["items"](limit), 3, sampler=[5, 5, 1] * 2) for _ in "12")
        seen = rows(islice(first, steps))
        second.load_state_dict(first.state_dict())
        return seen + rows(second)

    assert rest(4) == [1, 1]
    with pytest.raises(ts.DataError, match="4 failed"):
        rest(3)


def test_saving_says_which_rows_it_left_out(tmp_path, capsys):
    ByItem().skip_errors(7).save(tmp_path / "saved")
    assert "Row 19: OSError: no 19" in capsys.readouterr().err


def test_a_stream_promises_no_length_that_it_may_not_reach():
    class Sized(Counting):
        def __len__(self):
            return 20

    assert len(loader(Sized().map(checked))) == 5
    with pytest.raises(TypeError):
        len(loader(Sized().map(checked).skip_errors(7)))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["items", "stream"])
def test_lightning_ends_each_epoch_and_resumes_with_the_count(kind, tmp_path):
    import lightning
    import torch

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

        def training_step(self, batch, _):
            self.seen.append(batch.tolist())
            return self.weight * 1

        def validation_step(self, batch, _):
            self.seen.append("validated")

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    def fit(checkpoint=None):
        saver = lightning.pytorch.callbacks.ModelCheckpoint(
            tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1
        )
        model, train = Model(), ts.DataLoader(KINDS[kind](7), 2, seed=1)
        options = {"max_epochs": 1, "logger": False, "num_sanity_val_steps": 0}
        lightning.Trainer(callbacks=[saver], **options).fit(model, train, [0], ckpt_path=checkpoint)
        return model.seen

    whole = fit()
    assert whole[-1] == "validated"
    assert fit(tmp_path / "step=2.ckpt") == whole[2:]


@pytest.mark.parametrize("kind", ["items", "batches", "concat", "stream"])
def test_scans_skip_too(kind):
    dataset = KINDS[kind](7).map(lambda row: {"x": row})
    assert dataset.fields() == ["x"]
    assert dataset.statistics("x")["x"]["mean"] == pytest.approx(np.mean(GOOD))
    odd = dataset.filter(lambda item: item["x"] % 2 == 1)
    assert [item["x"] for item in odd] == [1, 3, 11, 13, 15, 17]
    with pytest.raises(ts.DataError, match="7 failed"):
        KINDS[kind](6).statistics()


def test_a_field_that_is_left_out_still_decides_which_rows_are_skipped(tmp_path):
    write(by_class(tmp_path, 3), {"dog/01.jpg": b"no"})
    photos, crops = (ts.read(tmp_path).prepare_images(size=n).skip_errors(1) for n in (None, 8))
    for labels in (crops.select(label="label"), crops.drop("image")):
        assert [batch["label"].tolist() for batch in loader(labels)] == [[0, 2]]
    assert photos.filter(lambda item: item["image"].shape[2] > 90).indices.tolist() == [2]
