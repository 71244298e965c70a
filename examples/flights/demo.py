"""Python trains on a dataset that is prepared in R, and stops. R then finishes the same epoch."""

import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import torch
from tqdm import tqdm

import twinset as ts
import twinset_r

HERE = Path(__file__).parent
STEPS = 800


def minutes_off(model: torch.nn.Module, test: ts.Dataset) -> float:
    """The root mean squared error."""
    [batch] = ts.DataLoader(test, len(test))
    with torch.no_grad():
        return 60 * (model(batch["x"]).squeeze(1) - batch["y"]).square().mean().item() ** 0.5


def train(model: torch.nn.Module, loader: ts.DataLoader) -> list[int]:
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
    rows = []
    start = time.perf_counter()
    for batch in tqdm(islice(loader, STEPS), total=STEPS, desc="Python trains", unit="batch"):
        loss = torch.nn.functional.mse_loss(model(batch["x"]).squeeze(1), batch["y"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        rows += batch["row"].tolist()
    speed = len(rows) / (time.perf_counter() - start)
    print(f"Python trained on {len(rows):,} rows at {speed:,.0f} rows a second.")
    return rows


def main() -> None:
    torch.manual_seed(0)
    parts = twinset_r.source(HERE / "flights.R")["flights_parts"]()
    flights, test = parts["train"], parts["test"]
    width = len(flights[0]["x"])
    print(f"R prepared {len(flights):,} flights with {width} features, and held {len(test):,} out.")
    layers = torch.nn.Linear(width, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1)
    model = torch.nn.Sequential(*layers)
    before = minutes_off(model, test)
    loader = ts.DataLoader(flights, batch_size=256, shuffle=True, seed=2013)
    seen = train(model, loader)
    print(f"Held-out error: {before:.1f} minutes at first, {minutes_off(model, test):.1f} now.")
    with tempfile.TemporaryDirectory() as folder:
        state, rest = Path(folder, "state.json"), Path(folder, "rows.txt")
        loader.save_state(state)
        sys.stdout.flush()
        subprocess.run(["Rscript", HERE / "finish.R", HERE / "flights.R", state, rest], check=True)
        seen += map(int, rest.read_text().split())

    whole = ts.DataLoader(flights, batch_size=256, shuffle=True, seed=2013)
    once = sorted(seen) == flights.column("row").tolist()
    in_order = seen == [row for batch in whole for row in batch["row"].tolist()]
    print(f"Together they saw all {len(seen):,} rows exactly once: {once}")
    print(f"In the order of an uninterrupted run: {in_order}")
    sys.exit(not (once and in_order))


if __name__ == "__main__":
    main()
