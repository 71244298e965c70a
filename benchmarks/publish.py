"""Write the results of the last `make bench` into the docs, and draw their chart."""

import json
import re

import matplotlib.pyplot as plt

from run import HERE, RESULTS, number

DOCS = HERE.parent / "docs"
#: For each job: its workload, and the names there of twinset and the usual way. The floor is
#: the contender "bare", and the best peer is the fastest of all others.
JOBS = {
    "Python, a table in memory": ("Python, table", "twinset", "torch"),
    "Python, 200 mixed columns": ("Python, 200 mixed columns", "twinset", "torch"),
    "Python, the same, first epoch with its copy": (
        "Python, 200 mixed columns, first epoch",
        "twinset",
        "torch, tuned",
    ),
    "Python, pixels in memory": ("Python, images", "twinset", "torch"),
    "Python, padded tokens": ("Python, tokens", "twinset", "torch with pad_sequence"),
    "R, a table as tensors": ("R, table as tensors, 10 epochs in a row", "from tensors", "R torch"),
    "R, pixels as tensors": ("R, images as tensors, 10 epochs in a row", "from tensors", "R torch"),
    **{
        f"R, {shown} from an array, first epoch with its copy": (
            f"R, {data} from an array, first epoch",
            "twinset",
            "R torch",
        )
        for shown, data in (("a table", "table"), ("pixels", "images"))
    },
    "Python, your `__getitem__` of numpy values": (
        "Python, `__getitem__` of numpy values",
        "twinset at 64",
        "torch at 64",
    ),
    "Python, your `__getitem__` of tensors": (
        "Python, `__getitem__` of tensors",
        "twinset at 64",
        "torch at 64",
    ),
    **{
        f"Python, your `__getitem__` that {does}": (
            f"Python, `__getitem__` that {does}",
            "twinset at 64",
            "torch at 64",
        )
        for does in ("tests its index", "draws")
    },
    **{
        f"Python, {which} with {given}": (f"Python, {given}{way}", "twinset at 64", "torch at 64")
        for given in ("a `collate_fn`", "torch's sampler")
        for which, way in (("the simple one", ""), ("the one that tests", ", row by row"))
    },
    "Python, your iterable of tensors": ("Python, an iterable", "twinset at 64", "torch at 64"),
    "Python, that iterable with a `collate_fn`": (
        "Python, an iterable and a `collate_fn`",
        "twinset at 64",
        "torch at 64",
    ),
    "Python, the first batch of 2 workers": (
        "Python, first batch from 2 workers",
        "twinset",
        "torch",
    ),
    "R, your `.getitem`": ("R, table by `.getitem`", "twinset", "R torch"),
    "R, your `.getbatch` that computes": ("R, `.getbatch` that computes", "twinset", "R torch"),
    "R, your `.getbatch` that adds noise": ("R, `.getbatch` that draws", "twinset", "R torch"),
    "R, your batch sampler": ("R, an own batch sampler", "twinset", "R torch"),
    "R, your iterable of tensors": ("R, an iterable of tensors", "twinset", "R torch"),
    "R, a new loader for each fold": ("R, a new loader for each fold", "twinset", "R torch"),
    "Python, reading a CSV file": ("Reading a CSV of flights", "twinset", "pandas"),
    "Python, a CSV file to a first epoch": (
        "Python, flights from CSV to the end of a first epoch",
        "twinset",
        "pandas, scikit-learn and torch",
    ),
    "R, a CSV file to a first epoch": (
        "R, flights from CSV to the end of a first epoch",
        "twinset",
        "readr, model.matrix() and R torch",
    ),
    "Python, windows of a series": (
        "Python, windows of 96 + 24 steps of 7 series",
        "twinset",
        "torch",
    ),
    "Python, a folder of JPEGs": ("JPEGs of 500 pixels, from a folder", "twinset", "PIL, floats"),
    "Python, a folder of large JPEGs": (
        "JPEGs of 2,000 pixels, from a folder",
        "twinset",
        "torchvision's best",
    ),
    "Python, saved JPEGs": ("JPEGs of 500 pixels, from a saved dataset", "twinset", "DALI"),
    "R, a folder of JPEGs": ("R, JPEGs of 500 pixels to float tensors", "twinset", "R torchvision"),
    "Python, tokenise and cache": (
        "Tokenise and cache 2 million tokens",
        "twinset",
        "Hugging Face",
    ),
    "Python, streaming JSON Lines": ("Streaming JSON Lines", "twinset", "Hugging Face"),
    **{
        f"Python, packed tokens, {rest}": (f"Packed tokens, {rest}", "twinset", "MosaicML")
        for place in ("local", "from a store with 20 ms of delay")
        for rest in (f"{place}, first epoch", f"{place}, later epoch")
    },
}
CHARTED = (
    *("Python, table", "Python, images", "Python, tokens"),
    *("R, table as tensors", "R, images as tensors", "R, table by `.getitem`"),
)
OURS = ("twinset", "two subsets", "32 Arrow columns", "from tensors", "from arrays", "from a file")

rows = [row for file in sorted(RESULTS.glob("*.json")) for row in json.loads(file.read_text())]


def job_line(job: str, workload: str, ours: str, usual: str) -> str:
    row = next(row for row in rows if row["workload"] == workload)
    values = row["values"]
    # Some workloads also have twinset's variants, and another batch size.
    peers = [name for name in values if not re.search("twinset|^bare$| at 8", name)]
    best = min((name for name in peers if name not in OURS), key=values.get)

    def cell(name: str) -> str:
        return f"{name.removesuffix(' at 64')}: {number(values[name])}" if name in values else ""

    cells = [f"{job} ({row['unit']})", number(values[ours]), cell(usual)]
    cells += [cell(best) if best != usual else "the same", number(values["bare"])]
    return f"| {' | '.join(cells)} | **{values[best] / values[ours]:.2f}** |"


def replace_table(name: str, text: str) -> None:
    """Put `text` in place of the page's table that starts with the same heading."""
    page, heading = DOCS / name, re.escape(text.split(" |")[0])
    page.write_text(
        re.sub(rf"(?m)^{heading} .*\n(\|.*\n)*", lambda _: text + "\n", page.read_text())
    )


[modes] = [row for row in rows if row["workload"] == "1 GB by mode and order"]
lines = ["| order | `os_cache=True` | `os_cache=False` |", "|---|---|---|"]
for order in ("sequential", "quasi_random", "random"):
    sizes = (number(modes["values"][f"{order}, os_cache={mode}"]) for mode in (True, False))
    lines.append(f"| `{order}` | {' MB | '.join(sizes)} MB |")
replace_table("files.md", "\n".join(lines))
lines = [
    "| job | twinset | the usual way | the best peer | floor | times as fast |",
    "|---" * 6 + "|",
]
lines += [job_line(job, *names) for job, names in JOBS.items()]
replace_table("performance.md", "\n".join(lines))

figure, axes = plt.subplots(2, 3, figsize=(13, 5.5), height_ratios=[2, 1], layout="constrained")
for panel, name in zip(axes.flat, CHARTED, strict=True):
    values = next((row["values"] for row in rows if row["workload"] == name), {})
    labels = sorted(values, key=values.get, reverse=True)
    colours = ["#1f6fb2" if label in OURS else "#b0b0b0" for label in labels]
    bars = panel.barh(labels, [values[label] for label in labels], color=colours)
    panel.bar_label(bars, fmt="{:,.0f}", padding=3)
    panel.set(title=name.replace("`", ""), xscale="log", xlim=(8, 20_000))
    panel.spines[["top", "right"]].set_visible(False)
figure.supxlabel("microseconds a batch, on a log scale; twinset is blue")
figure.savefig(DOCS / "performance.png", dpi=80)
