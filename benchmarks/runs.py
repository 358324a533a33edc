"""Saving, opening and reporting a run, beside plain file operations."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from measuring import costs, first_call
from table import Figure, row, slowdown
from torch import nn

import gbias


def record(count: int, path: Path | None, samples: int = 64) -> None:
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 32), nn.ReLU(), nn.Linear(32, 2))
    with gbias.attach(model, "p4m", every=1, path=path):
        for _ in range(count):
            model(torch.randn(samples, 28, 28))


def python(*arguments: object) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def thousand_records() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        run, page = Path(folder, "run.gbias"), Path(folder, "run.html")
        record(1, None)
        unsaved, saved = (first_call(partial(record, 1000, path)) for path in (None, run))
        yield row("Making and saving 1,000 records", saved, slowdown(saved, unsaved, "not saving them"))
        jobs = [
            run.read_bytes,
            partial(gbias.load, run),
            partial(gbias.report.write_page, run, page),
            partial(python, "-m", "gbias", "report", run),
            partial(python, "-c", "import torch"),
        ]
        read, load, report, command, torch_alone = costs(jobs, rounds=3)
        yield row("`gbias.load`", load, slowdown(load, read, f"reading its {run.stat().st_size / 1e6:.0f} MB"))
        size = Figure("The page", page.stat().st_size / 1e6, " MB", at_most=5)
        yield row("Opening the run and writing its page", report, size)
        time = Figure("Time", command.seconds, " s", at_most=5)
        yield row("`gbias report`", None, time, slowdown(command, torch_alone, "importing torch"))
