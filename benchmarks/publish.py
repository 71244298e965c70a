"""Write the results of the last `make bench` into the docs, and draw their chart."""

import json
import re

import matplotlib.pyplot as plt

from run import HERE, RESULTS, number, table

DOCS = HERE.parent / "docs"
ORDER = (
    "memory",
    "drop_in",
    "sequences",
    "scale",
    "remote",
    "files",
    "readers",
    "bridge",
    "workers",
    "images",
    "tables",
    "training",
)
CHARTED = (
    *("Python, table", "Python, images", "Python, tokens"),
    *("R, table as tensors", "R, images as tensors", "R, table by `.getitem`"),
)
OURS = ("twinset", "two subsets", "32 Arrow columns", "from tensors", "from arrays", "from a file")

files = sorted(
    RESULTS.glob("*.json"), key=lambda f: (ORDER.index(f.name.split(".")[0]), f.name.lower())
)
rows = [row for file in files for row in json.loads(file.read_text())]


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
replace_table("performance.md", table([row for row in rows if row is not modes]))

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
