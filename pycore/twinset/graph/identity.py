"""How a saved state recognises its data, in a way that both languages agree on."""

from __future__ import annotations

import json
import zlib
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from twinset.arguments import Indices
from twinset.graph import walk
from twinset.graph.indexed import Indexed, Source
from twinset.graph.node import Node
from twinset.graph.stream import Stream
from twinset.hashing import checksum
from twinset.values.digest import portable_checksum

_SAMPLED_ROWS = 32
_LONGEST_TEXT = 120


def identity(node: Node) -> dict[str, str]:
    """The entries `data`, `steps` and `views` of a state, as docs/formats.md describes them."""
    steps, views = [], defaultdict(list)
    for label, reorders, given in (each for below in walk.nodes(node) for each in below.steps()):
        arguments = ", ".join(f"{name}={json.dumps(value)}" for name, value in given.items())
        if reorders:
            steps.append(f"{label}({arguments})")
        elif arguments:
            views[label].append(arguments)
    sources = [each.whole or each for each in walk.nodes(node) if isinstance(each, Source)]
    if len(sources) > 1 and all(source.traits.pure for source in sources):
        # The sampled rows may miss most of them.
        views["members"] = [source.first_row() for source in sources]
    listed = ", ".join(steps) or "none"
    return {
        "data": _data(node),
        "steps": listed if len(listed) <= _LONGEST_TEXT else f"{listed[:60]}... {_short(listed)}",
        "views": " ".join(f"{label}:{_short(repr(found))}" for label, found in views.items()),
    }


def sampled(node: Indexed) -> Iterator[tuple[Source, Indices]]:
    """Evenly spaced rows, as the rows of each source."""
    last = len(node) - 1
    spread = {last * i // (_SAMPLED_ROWS - 1) for i in range(_SAMPLED_ROWS)} if last >= 0 else ()
    for source, rows in walk.routed(node, np.array(sorted(spread), np.int64)):
        yield source.whole or source, rows


def _data(node: Node) -> str:
    """The first word says what the checksum is of. Only like kinds can be compared."""
    if isinstance(node, Stream):
        parts = [node.checksum(), *map(_data, node.inputs)]
        own = node.reorders or not node.inputs or isinstance(node.inputs[0], Indexed)
        return f"stream {_short(repr(parts))}" if own else parts[1]
    assert isinstance(node, Indexed)
    samples = [(source.sample(rows), rows) for source, rows in sampled(node)]
    known = [values is not None for values, _ in samples]
    if not any(known):
        return f"rows {checksum(np.concatenate([rows for _, rows in samples]))}"
    each = tuple(rows if values is None else values for values, rows in samples)
    return f"{'values' if all(known) else 'mixed'} {portable_checksum(each):08x}"


def _short(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"
