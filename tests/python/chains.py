"""Random chains of verbs over random sources, each as code to run and as its model.

A source joins by a line in `SOURCES`, and a verb by a function under `@verb`. That function asks
the chain for its inputs, and returns its line of code and what the line means in `chain_model`.
"""

import contextlib
import functools
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import chain_model as model
import chain_sources
import twinset as ts
from chain_sources import add_one, not_multiple_of, record, repeated, size_of

MOST_ROWS = 60
WORLD_SIZES = (1, 2, 3)


class Place(NamedTuple):
    """What a stream's rows may depend on."""

    epoch: int = 0
    rank: int = 0
    world_size: int = 1


PLACES = [Place(e, rank, size) for e in (0, 1) for size in WORLD_SIZES for rank in range(size)]


@dataclass(frozen=True)
class Want:
    """The sort of dataset that a step must give."""

    stream: bool
    #: Those of `chain_sources.record`, or "id x" for a matrix, or "t" for packed tokens.
    fields: str
    #: Whether `c` is marked as codes.
    coded: bool = False
    #: Whether a row is {"a": row, "b": row}.
    zipped: bool = False
    #: Whether a zip will take it. A collater would then replace the batch that is compared.
    in_zip: bool = False
    depth: int = 0

    def has(self, name):
        return name in self.fields.split() and not self.zipped

    @property
    def is_record(self):
        return self.fields not in ("id x", "t") and not (self.coded or self.zipped)


@dataclass(frozen=True)
class Step:
    name: str
    #: The entry of `SOURCES` or `VERBS` that it comes from.
    maker: object
    code: str
    want: Want
    inputs: tuple
    #: The model's data at a `Place`.
    at: Callable

    def __str__(self):
        return self.name

    @property
    def data(self):
        return self.at(Place())

    def lineage(self):
        return [*(step for each in self.inputs for step in each.lineage()), self]


@dataclass(frozen=True)
class Source:
    #: `{rows}` stands for the ids and the fields, `{path}` for a new path, `{name}` for its name.
    code: str
    stream: bool = False
    #: How it gives tokens: in "items", in a list "column", as a batch's "list", or not at all.
    tokens: str | None = "items"
    #: Whether it has a `sizes` of its own.
    sizes: bool = False
    collater: str | None = None
    ordered: bool = True
    one_shot: bool = False
    splits_by_rank: bool = False
    rotates: bool = False
    #: Whether the dataset itself holds its position.
    holds_state: bool = False

    @property
    def demanding(self):
        return bool(self.collater or self.splits_by_rank or self.holds_state or not self.ordered)

    def fits(self, want):
        holds = want.is_record and (self.tokens or not want.has("t"))
        return holds and self.stream == want.stream and not (self.collater and want.in_zip)

    def data(self, ids, want, place):
        ids = list(ids[place.rank :: place.world_size] if self.splits_by_rank else ids)
        ids = ids[place.epoch :] + ids[: place.epoch] if self.rotates else ids
        sized = self.sizes or (self.tokens == "column" and want.has("t"))
        return model.source(
            [record(number, want.fields) for number in ids],
            sizes=[size_of(number) for number in ids] if sized else None,
            collaters=frozenset([self.collater]),
            splits_by_rank=frozenset([self.splits_by_rank]),
            ordered=self.ordered,
            uneven=self.tokens == "items" and want.has("t"),
            one_shot=self.one_shot,
        )


SOURCES = [
    Source("ts.TensorDataset(**arrays({rows}))", tokens=None),
    Source("ts.TensorDataset(**tensors({rows}))", tokens=None),
    Source("ts.TableDataset(table({rows}))", tokens="column"),
    Source("ts.TableDataset(table({rows}, chunk=3))", tokens="column"),
    Source("ts.as_dataset(items({rows}))"),
    Source("ByItem({rows})", sizes=True),
    Source("ByBatch({rows})", tokens="list", sizes=True),
    Source("Collating({rows})", sizes=True, collater="Collating"),
    Source("ts.as_dataset({name}_source := Foreign({rows}))", sizes=True),
    Source(
        "ts.as_dataset({name}_source := ForeignCollating({rows}))",
        sizes=True,
        collater="ForeignCollating",
    ),
    Source("ts.as_dataset(torch_subset({rows}))"),
    Source("ts.as_dataset(torch_tensor_dataset({rows})).select({by_position})", tokens=None),
    Source("ts.read(files({rows}, {path}, 'parquet', 8))", tokens="column"),
    Source("ts.read(files({rows}, {path}, 'arrow', 8), os_cache=False)", tokens="column"),
    Source("ts.read(files({rows}, {path}, 'jsonl', 8))", tokens="column"),
    Source("ts.read(files({rows}, {path}, 'csv', 8))", tokens=None),
    Source("ts.read(saved({rows}, {path}))", tokens="column"),
    Source("ts.read(saved({rows}, {path}), os_cache=False)", tokens="column"),
    Source("ts.stream(files({rows}, {path}, 'parquet', 8))", stream=True, tokens="column"),
    Source("ts.stream(files({rows}, {path}, 'arrow', 8))", stream=True, tokens="column"),
    Source("ts.stream(files({rows}, {path}, 'jsonl', 8))", stream=True, tokens="column"),
    Source("ts.stream(files({rows}, {path}, 'csv', 8))", stream=True, tokens=None),
    Source("ts.stream(saved({rows}, {path}))", stream=True, tokens="column"),
    Source("Generating({rows})", stream=True),
    Source("Sized({rows})", stream=True),
    Source("IteratorWithState({rows})", stream=True),
    Source("DatasetWithState({rows})", stream=True, holds_state=True),
    Source("SelfShuffling({rows})", stream=True, ordered=False),
    Source("Rotating({rows})", stream=True, rotates=True),
    Source("Shard({share})", stream=True, splits_by_rank=True),
    Source("GeneratedShard({share})", stream=True, splits_by_rank=True),
    Source("ts.as_dataset(torch_chain({rows}))", stream=True),
    Source("ts.as_dataset(row for row in items({rows}))", stream=True, one_shot=True),
]


class Verb(NamedTuple):
    grow: Callable
    fits: Callable
    #: Whether it makes what no source has, and so may also come where a chain is to end.
    makes: Callable
    weight: int


VERBS = {}


def verb(fits, makes=lambda want: False, weight=1):
    def register(grow):
        VERBS[grow.__name__] = Verb(grow, fits, makes, weight)
        return grow

    return register


class Line(NamedTuple):
    code: str
    #: A function from the inputs' data to the result's.
    meaning: Callable
    inputs: list


class Chain:
    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        stream = self.random.random() < 0.6
        fields = self.random.choice(["id v c", "id v c", "id v c t", "id v c t", "id v", "id x"])
        fields = "t" if self.random.random() < (0.25 if stream else 0.1) else fields
        coded = "c" in fields and self.random.random() < 0.2
        zipped = not stream and self.random.random() < 0.25 and fields != "t"
        want = Want(stream, fields, coded, zipped, depth=self.random.randint(2, 5))
        self.count, self.root = 0, None
        while self.root is None:
            # Many chains dwell on one demanding source, since hooks need members that agree.
            self.favourites = self.random.sample(SOURCES, len(SOURCES))
            self.favourites.sort(key=lambda source: not source.demanding)
            self.loyalty = self.random.choice([0, 0, 0, 0.6, 1, 1])
            with contextlib.suppress(model.UnspecifiedError):
                self.root = self.grow(want)
        self.steps = self.root.lineage()

    def __str__(self):
        return "\n".join(f"{step} = {step.code}" for step in self.steps)

    def grow(self, want, **changes):
        """A step that gives `want` with these changes, and is nearer the sources."""
        count = self.count
        # A second try spares the rest of the tree, so that large trees are not rare.
        for _ in range(2):
            with contextlib.suppress(model.UnspecifiedError, model.RefusedError):
                return self._grow(replace(want, **changes))
            self.count = count
        raise model.UnspecifiedError

    def _grow(self, want):
        depth = want.depth - self.random.choice([1, 1, 2])
        want = replace(want, depth=depth)
        if depth < 0 and want.is_record:
            return self._source(want)
        verbs = [v for v in VERBS.values() if v.fits(want) and (depth >= 0 or v.makes(want))]
        [chosen] = self.random.choices(verbs, [each.weight for each in verbs])
        line = chosen.grow(self, want)
        return self._step(
            chosen,
            line.code,
            want,
            line.inputs,
            lambda place: line.meaning(*(step.at(place) for step in line.inputs)),
        )

    def path(self):
        return f"tmp / 'd{self.count + 1}'"

    def _source(self, want):
        fitting = [source for source in self.favourites if source.fits(want)]
        source = fitting[0] if self.random.random() < self.loyalty else self.random.choice(fitting)
        first = 100 * (self.count + 1)
        ids = range(first, first + self.random.randint(3 if source.splits_by_rank else 1, 14))
        code = source.code.format(
            rows=f"{ids}, {want.fields!r}",
            share=f"{ids}[rank::world_size], {want.fields!r}",
            path=self.path(),
            name=f"d{self.count + 1}",
            by_position=", ".join(f"{name}={i}" for i, name in enumerate(want.fields.split())),
        )
        return self._step(source, code, want, [], functools.partial(source.data, ids, want))

    def _step(self, maker, code, want, inputs, at):
        self.count += 1
        known = {place: at(place) for place in (PLACES if want.stream else [Place()])}
        if any(len(data.rows) > MOST_ROWS for data in known.values()):
            raise model.UnspecifiedError
        return Step(
            f"d{self.count}",
            maker,
            code,
            want,
            tuple(inputs),
            lambda place: known[place if want.stream else Place()],
        )


class Built:
    """Runs a chain's code. Map-style steps run once, and streams are new for each use."""

    def __init__(self, chain, folder):
        self.chain = chain
        self.names = {**vars(chain_sources), "__name__": "chain", "tmp": folder}
        self._run(chain.steps, 0, 1)

    def _run(self, steps, rank, world_size):
        self.names.update(rank=rank, world_size=world_size)
        for step in steps:
            self.names[step.name] = eval(step.code, self.names)

    def dataset(self, rank=0, world_size=1):
        if self.chain.root.want.stream:
            self._run([step for step in self.chain.steps if step.want.stream], rank, world_size)
        return self.names[self.chain.root.name]


def cutter(fractions, seed):
    """Which positions go to which part is twinset's choice, so it is asked, on a bare range."""

    def cut(n):
        parts = [part.indices.tolist() for part in ts.as_dataset(range(n)).split(fractions, seed)]
        assert sorted(i for part in parts for i in part) == list(range(n))
        assert all(abs(len(p) - n * f) < 1 for p, f in zip(parts, fractions, strict=True))
        return parts

    return cut


def is_mapped(want):
    return not want.stream


def keeping(want, test):
    return functools.partial(model.keep_streamed if want.stream else model.keep, test=test)


@verb(is_mapped, weight=2)
def subset(chain, want):
    d = chain.grow(want)
    n = len(d.data.rows)
    rows = chain.random.sample(range(n), chain.random.randint(n // 2, n))
    index, rows = chain.random.choice(
        [
            (f"np.array({[i - n if i % 2 else i for i in rows]}, int)", rows),
            (f"np.isin(np.arange({n}), {rows})", sorted(rows)),
            ("slice(1, None)", range(n)[1:]),
            ("slice(None, None, -2)", range(n)[::-2]),
        ]
    )
    return Line(f"{d}.subset({index})", lambda data: model.subset(data, rows), [d])


@verb(is_mapped, weight=2)
def split(chain, want):
    d = chain.grow(want)
    fractions = chain.random.choice([[0.5, 0.5], [0.7, 0.3], [0.5, 0.25, 0.25]])
    seed, part = chain.random.randrange(9), chain.random.randrange(len(fractions))
    return Line(
        f"{d}.split({fractions}, seed={seed})[{part}]",
        lambda data: model.split(data, cutter(fractions, seed))[part],
        [d],
    )


@verb(is_mapped)
def folds(chain, want):
    d, k, seed = chain.grow(want), chain.random.randint(2, 3), chain.random.randrange(9)
    fold, side = chain.random.randrange(k), chain.random.randrange(2)

    def cut(n):
        parts = cutter([1 / k] * k, seed)(n)
        return [sorted(set(range(n)) - set(parts[fold])), parts[fold]]

    def meaning(data):
        if len(data.rows) < k:
            raise model.RefusedError
        # Every fold is made at once, and a zip's or a mix's needs rows of each member.
        model.split(data, cutter([1 / k] * k, seed))
        return model.split(data, cut)[side]

    return Line(f"{d}.folds({k}, seed={seed})[{fold}][{side}]", meaning, [d])


@verb(lambda want: is_mapped(want) and want.is_record and not want.has("t"))
def windows(chain, want):
    d, length, horizon = chain.grow(want), chain.random.randint(1, 2), chain.random.randint(0, 1)
    span = length + horizon
    step = span + chain.random.randint(0, 1)
    code = f"{d}.windows({length}, {step}, {horizon}).map_batches(last_step)"
    return Line(code, lambda data: model.window_ends(data, span, step), [d])


@verb(lambda want: want.has("id"))
def filter_batches(chain, want):
    d, divisor = chain.grow(want), chain.random.randint(2, 5)
    keep = keeping(want, not_multiple_of(divisor))
    code = f"{d}.filter(lambda batch: batch['id'] % {divisor} != 0, batched=True)"
    return Line(code, lambda data: keep(model.in_batches(data)), [d])


@verb(lambda want: want.fields != "t", weight=3)
def filter_rows(chain, want):
    d, divisor = chain.grow(want), chain.random.randint(2, 5)
    meaning = keeping(want, not_multiple_of(divisor))
    return Line(f"{d}.filter(not_multiple_of({divisor}))", meaning, [d])


@verb(lambda want: want.has("id"))
def drop_missing(chain, want):
    d = chain.grow(want)
    fields = chain.random.sample(want.fields.split(), chain.random.randint(0, 2))
    keep = keeping(want, lambda row: model.is_complete(row, fields))
    code = f"{d}.drop_missing({', '.join(map(repr, fields))})"
    return Line(code, lambda data: keep(model.in_batches(data)), [d])


def batch_wise(d, call, change):
    return Line(f"{d}.{call}", lambda data: model.each_row(model.in_batches(data), change), [d])


@verb(lambda want: want.has("id"))
def fill_missing(chain, want):
    value = chain.random.choice([0.25, {"v": 0.25}]) if want.has("v") else 0.25
    return batch_wise(chain.grow(want), f"fill_missing({value})", lambda r: model.filled(r, 0.25))


@verb(lambda want: want.has("v"))
def standardize(chain, want):
    fields = chain.random.choice(["", "'v', "])
    call = f"standardize({fields}statistics={{'v': {{'mean': 1, 'sd': 0.5}}}})"
    return batch_wise(chain.grow(want), call, lambda row: model.scaled(row, "v", 1, 0.5))


@verb(lambda want: want.has("c") and not want.coded)
def encode(chain, want):
    call = "encode('c', statistics={'c': {'levels': [4, 3, 2, 1]}})"
    call += ".with_columns(c=lambda batch: batch['c'] + 1)"
    return batch_wise(chain.grow(want), call, lambda row: {**row, "c": 5 - row["c"]})


@verb(lambda want: want.has("v"))
def computed_column(chain, want):
    return batch_wise(chain.grow(want), "with_columns(v=lambda batch: batch['v'] + 1)", add_one)


@verb(lambda want: is_mapped(want) and want.has("v"))
def given_column(chain, want):
    d = chain.grow(want)
    values = [position + 0.25 for position in range(len(d.data.rows))]
    code = f"{d}.with_columns(v=np.array({values}))"
    return Line(code, lambda data: model.with_values(data, "v", values), [d])


@verb(lambda want: want.fields in ("id v", "id v c") and not want.zipped)
def drop(chain, want):
    wider, names = "id v c" if want.fields == "id v" else "id v c t", want.fields.split()
    d, call = chain.grow(want, fields=wider), f"drop({wider[-1]!r})"
    line = batch_wise(d, call, lambda row: {name: row[name] for name in names})
    return line._replace(meaning=lambda data: replace(line.meaning(data), sizes=None))


@verb(lambda want: want.has("id"), makes=lambda want: want.fields == "id x")
def select(chain, want):
    if want.fields == "id x":
        d = chain.grow(want, fields="id v c")
        call = "select(id='id', x=['c', 'v'], dtype='float64')"
        line = batch_wise(d, call, lambda r: {"id": r["id"], "x": (float(r["c"]), r["v"])})
    else:
        names = want.fields.split()
        d = chain.grow(want, fields=chain.random.choice([want.fields, "id v c t"]))
        call = f"select({', '.join(f'{n}={n!r}' for n in chain.random.sample(names, len(names)))})"
        line = batch_wise(d, call, lambda row: {name: row[name] for name in names})
    if want.has("t"):
        return line
    return line._replace(meaning=lambda data: replace(line.meaning(data), sizes=None))


@verb(lambda want: want.coded and not want.zipped, makes=lambda want: True)
def as_index(chain, want):
    d, base = chain.grow(want, coded=False), chain.random.randint(0, 1)
    return batch_wise(d, f"as_index('c', base={base})", lambda row: {**row, "c": row["c"] - base})


@verb(lambda want: True, weight=3)
def map_items(chain, want):
    d, uneven = chain.grow(want), "t" in want.fields.split()

    def meaning(data):
        return replace(model.each_row(data, add_one), uneven=uneven)

    return Line(f"{d}.map(draw_and_add_one)", meaning, [d])


@verb(lambda want: want.stream and want.has("id"), weight=2)
def flat_map(chain, want):
    d = chain.grow(want, stream=chain.random.random() < 0.7)

    def meaning(data):
        return replace(model.flat_map(data, repeated), uneven=want.has("t"))

    return Line(f"{d}.flat_map(repeated)", meaning, [d])


@verb(lambda want: True)
def map_batches(chain, want):
    return batch_wise(chain.grow(want), "map_batches(draw_and_add_one)", add_one)


@verb(is_mapped, weight=2)
def sort_by_size(chain, want):
    d = chain.grow(want)
    return Line(f"{d}.sort_by_size()", model.sort_by_size, [d])


@verb(is_mapped, weight=2)
def filter_by_size(chain, want):
    d, limit = chain.grow(want), chain.random.randint(2, 4)
    return Line(f"{d}.filter_by_size({limit})", lambda data: model.filter_by_size(data, limit), [d])


@verb(lambda want: want.stream, weight=3)
def shuffle(chain, want):
    d, buffer = chain.grow(want), chain.random.choice([1, 3, 5, 100])
    interleave = chain.random.choice([0, 1, 2, 16]) if buffer > 1 else 0
    return Line(
        f"{d}.shuffle({buffer}, {interleave})", lambda data: model.shuffle(data, buffer), [d]
    )


@verb(lambda want: want.stream and want.fields == "t", makes=lambda want: True, weight=3)
def pack(chain, want):
    d = chain.grow(want, fields="id v c t")
    length, drop_last = chain.random.randint(2, 7), chain.random.random() < 0.3
    code = f"{d}.pack({length}, drop_last={drop_last})"
    return Line(code, lambda data: model.pack(data, length, drop_last), [d])


@verb(lambda want: is_mapped(want) and want.fields == "t", makes=lambda want: True, weight=3)
def pack_by_sizes(chain, want):
    d = chain.grow(want, fields="id v c t")
    length, drop_last = chain.random.randint(2, 7), chain.random.random() < 0.3
    code = f"{d}.pack({length}, drop_last={drop_last})"
    return Line(code, lambda data: model.pack_by_sizes(data, length, drop_last), [d])


@verb(lambda want: True, weight=4)
def concat(chain, want):
    members = [chain.grow(want) for _ in range(chain.random.choice([1, 2, 2, 3]))]
    code = f"ts.concat([{', '.join(map(str, members))}])"
    return Line(code, lambda *data: model.concat(data), members)


@verb(lambda want: want.zipped, makes=lambda want: True, weight=4)
def round_robin_zip(chain, want):
    a, b = (chain.grow(want, zipped=False, in_zip=True) for _ in "ab")
    code = f"ts.round_robin_zip({{'a': {a}, 'b': {b}}})"
    return Line(code, lambda a, b: model.zipped({"a": a, "b": b}), [a, b])


@verb(lambda want: not (want.stream or want.zipped))
def zip_with_eval_key(chain, want):
    a, b = (chain.grow(want, in_zip=True) for _ in "ab")
    code = f"ts.round_robin_zip({{'a': {a}, 'b': {b}}}, eval_key='b')"
    return Line(code, lambda a, b: model.evaluated({"a": a, "b": b}, "b"), [a, b])


@verb(lambda want: True, weight=4)
def mix(chain, want):
    names = "pqr"[: chain.random.choice([2, 2, 3])]
    # A mix of streams also takes map-style members.
    streams = [
        want.stream and (name == "p" or want.fields == "t" or chain.random.random() < 0.8)
        for name in names
    ]
    members = [chain.grow(want, stream=stream) for stream in streams]
    stop = chain.random.choice(["all", "first"])
    weights = [chain.random.choice([1, 1, 2, 3]) for _ in names]
    temperature = None if want.stream else chain.random.choice([None, None, 1, 2])

    def meaning(*data):
        named = dict(zip(names, data, strict=True))
        shares = model.shares(named, weights, temperature)
        if not want.stream:
            return model.mix(named, shares, stop)
        streamed = {name: model.as_stream(member) for name, member in named.items()}
        return model.mix_streamed(streamed, shares, stop)

    listed = ", ".join(f"{name!r}: {d}" for name, d in zip(names, members, strict=True))
    how = f"temperature={temperature}" if temperature else f"weights={weights}"
    return Line(f"ts.mix({{{listed}}}, {how}, stop={stop!r})", meaning, members)


def to_store(chain, want):
    return chain.grow(want, stream=not want.zipped and chain.random.random() < 0.4)


@verb(is_mapped)
def save(chain, want):
    d = to_store(chain, want)
    return Line(f"{d}.save({chain.path()})", model.stored, [d])


@verb(is_mapped)
def cache(chain, want):
    d, divisor = to_store(chain, want), chain.random.choice([None, 3])
    divisor = None if want.fields == "t" else divisor
    test = divisor and not_multiple_of(divisor)
    options = f", not_multiple_of({divisor})" if divisor else ""
    options += ", key='generator'" if d.data.one_shot else ""
    options += chain.random.choice(["", ", os_cache=False"])
    return Line(f"{d}.cache({chain.path()}{options})", lambda data: model.stored(data, test), [d])


@verb(lambda want: want.has("id"))
def prepare_images(chain, want):
    d, uneven = chain.grow(want), want.has("t")
    steps = "map(id_as_image).prepare_images('id', 6, 'random_resized', flip=0.5).map(id_of_image)"

    def meaning(data):
        return replace(model.each_row(data, dict), uneven=uneven)

    return Line(f"{d}.{steps}", meaning, [d])


@verb(lambda want: True)
def skip_errors(chain, want):
    """Rows that do fail change the sizes of batches, and are left to test_skipping.py."""
    d = chain.grow(want)
    return Line(f"{d}.skip_errors(0)", lambda data: replace(data, members={}), [d])
