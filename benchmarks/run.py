"""Run the suites, each in its own process, and print one table. Arguments choose suites."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
RESULTS = HERE.parent / "build" / "benchmarks"


def run(script: Path) -> list[dict[str, Any]]:
    print(f"Running {script.name}", file=sys.stderr)
    program = "Rscript" if script.suffix == ".R" else sys.executable
    env = {**os.environ, "PYTHONPATH": str(HERE), "HF_HUB_OFFLINE": "1"}
    output = subprocess.check_output([program, script], cwd=HERE, env=env, text=True)
    return [json.loads(line[7:]) for line in output.splitlines() if line.startswith("RESULT ")]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def ratio(values: dict[str, float], top: str, bottom: str, sign: str = "", bound: float = 0) -> str:
    value = values[top] / values[bottom]
    text = f"{top} / {bottom} = **{number(value)}**"
    if not sign:
        return text
    met = value <= bound if sign == "<=" else value >= bound
    return f"{text} ({'≤' if sign == '<=' else '≥'} {bound:g}{'' if met else ', **missed**'})"


def table(rows: list[dict[str, Any]]) -> str:
    lines = ["| workload | measured | ratio (target) |", "|---|---|---|"]
    for row in rows:
        values = "<br>".join(f"{name}: {number(value)}" for name, value in row["values"].items())
        ratios = "<br>".join(ratio(row["values"], *target) for target in row["targets"])
        lines.append(f"| {row['workload']} ({row['unit']}) | {values} | {ratios} |")
    return "\n".join(lines)


def main() -> None:
    scripts = sorted((HERE / "suites").glob("*.*"))
    chosen = [s for s in scripts if not sys.argv[1:] or {s.stem, s.name} & set(sys.argv[1:])]
    if not chosen:
        sys.exit(f"Choose among: {', '.join(script.name for script in scripts)}")
    RESULTS.mkdir(parents=True, exist_ok=True)
    rows = []
    for script in chosen:
        results = run(script)
        (RESULTS / f"{script.name}.json").write_text(json.dumps(results))
        rows += results
    print(table(rows))


if __name__ == "__main__":
    main()
