"""Saving, opening and reporting a run of 1,000 records, on one thread, beside plain file operations."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from timing import median_seconds
from torch import nn

import gbias

RECORDS, SAMPLES = 1000, 64


def seconds_to_record(path: Path | None) -> float:
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 32), nn.ReLU(), nn.Linear(32, 2))
    start = time.perf_counter()
    with gbias.attach(model, "p4m", every=1, path=path):
        for _ in range(RECORDS):
            model(torch.randn(SAMPLES, 28, 28))
    return time.perf_counter() - start


def main() -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        run, page = Path(folder, "run.gbias"), Path(folder, "run.html")
        unsaved, saved = seconds_to_record(None), seconds_to_record(run)
        jobs = [
            run.read_bytes,
            lambda: gbias.load(run),
            lambda: gbias.report.write_page(run, page),
            lambda: subprocess.run(
                [sys.executable, "-m", "gbias", "report", run], check=True, capture_output=True
            ),
            lambda: subprocess.run([sys.executable, "-c", "import torch"], check=True),
        ]
        read, load, report, command, torch_alone = median_seconds(jobs, rounds=3)
        print(f"{RECORDS:,} records of {SAMPLES} images under p4m.\n| Job | Measured |\n|---|---|")
        print(
            f"| A record, saved | {saved / RECORDS * 1e3:.1f} ms, {saved / unsaved:.1f} times one that is not |"
        )
        size = run.stat().st_size / 1e6
        print(f"| `gbias.load` | {load:.2f} s, {load / read:.0f} times reading its {size:.0f} MB |")
        print(f"| Opening it and writing its page | {report:.1f} s, {page.stat().st_size / 1e6:.1f} MB |")
        print(f"| `gbias report` | {command:.1f} s, of which importing torch takes {torch_alone:.1f} s |")


if __name__ == "__main__":
    main()
