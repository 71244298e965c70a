"""Python trains on a dataset that is defined in R, and stops. R then finishes the same epoch."""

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


def train(loader: ts.DataLoader) -> list[int]:
    model = torch.nn.Sequential(torch.nn.Linear(4, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
    rows, losses = [], []
    start = time.perf_counter()
    for batch in tqdm(islice(loader, STEPS), total=STEPS, desc="Python trains", unit="batch"):
        loss = torch.nn.functional.mse_loss(model(batch["x"]).squeeze(1), batch["y"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        rows += batch["row"].tolist()
        losses.append(loss.item())
    speed = len(rows) / (time.perf_counter() - start)
    print(f"Python trained on {len(rows):,} rows at {speed:,.0f} rows a second.")
    print(f"Loss: {sum(losses[:20]) / 20:.3f} at first, {sum(losses[-20:]) / 20:.3f} at the end.")
    return rows


def main() -> None:
    torch.manual_seed(0)
    flights = twinset_r.source(HERE / "flights.R")["flights_dataset"]()
    print(f"{len(flights):,} flights have both delays.")
    loader = ts.DataLoader(flights, batch_size=256, shuffle=True, seed=2013)
    seen = train(loader)
    with tempfile.TemporaryDirectory() as folder:
        state, rest = Path(folder, "state.json"), Path(folder, "rows.txt")
        loader.save_state(state)
        sys.stdout.flush()
        subprocess.run(["Rscript", HERE / "finish.R", HERE / "flights.R", state, rest], check=True)
        seen += map(int, rest.read_text().split())

    whole = ts.DataLoader(flights, batch_size=256, shuffle=True, seed=2013)
    once = sorted(seen) == flights.row.tolist()
    in_order = seen == [row for batch in whole for row in batch["row"].tolist()]
    print(f"Together they saw all {len(seen):,} rows exactly once: {once}")
    print(f"In the order of an uninterrupted run: {in_order}")
    sys.exit(not (once and in_order))


if __name__ == "__main__":
    main()
