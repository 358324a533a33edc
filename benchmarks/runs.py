"""Saving, opening and reporting a run, beside plain file operations."""

import shutil
import statistics
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import plotly.io
import torch
from command import python
from measuring import Cost, costs, first_call
from playwright.sync_api import sync_playwright
from table import Figure, row, slowdown
from torch import nn

import gbias

MOVE_THE_STEP = """async value => {
    const start = performance.now();
    Object.assign(document.getElementById("step"), { value }).dispatchEvent(new Event("input"));
    while (document.querySelector("main").ariaBusy === "true") await new Promise(requestAnimationFrame);
    return performance.now() - start;
}"""


def record(count: int, path: Path | None, samples: int = 64) -> None:
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 32), nn.ReLU(), nn.Linear(32, 2))
    with gbias.attach(model, "p4m", every=1, path=path):
        for _ in range(count):
            model(torch.randn(samples, 28, 28))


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
        size = Figure("The page", page.stat().st_size / 1e6, " MB", at_most=10)
        yield row("Opening the run and writing its page", report, size)
        time = Figure("Time", command.seconds, " s", at_most=5)
        yield row("`gbias report`", None, time, slowdown(command, torch_alone, "importing torch"))
        yield from in_a_browser(page)


def in_a_browser(path: Path) -> Iterator[str]:
    """Each opening is in a new tab of a new profile, so that no script is compiled already."""
    floor = path.with_name("floor.html")
    plotly.io.write_html({"data": [{"y": [1, 2]}]}, floor)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))

        def opening(file: Path, selector: str) -> float:
            with browser.new_context() as context:
                tab = context.new_page()
                tab.goto(file.as_uri(), wait_until="commit")
                script = "selector => document.querySelector(selector) && performance.now() / 1000"
                return tab.wait_for_function(script, arg=selector).json_value()

        ends = [
            (floor, ".scatterlayer .trace"),
            (path, "#lead p"),
            (path, "#rank .trace"),
            (path, "main[aria-busy=false]"),
        ]
        rounds = [[opening(*end) for end in ends] for _ in range(5)]
        alone, text, first, whole = (Cost(statistics.median(times), 0) for times in zip(*rounds, strict=True))
        yield row("Opening the page in Chromium, to its finding", None, Figure("Time", text.seconds, " s"))
        time = Figure("Time", first.seconds, " s", at_most=1)
        yield row(
            "To its first chart",
            None,
            time,
            slowdown(first, alone, "Plotly with one line"),
        )
        yield row("To its last chart", None, Figure("Time", whole.seconds, " s"))
        tab = browser.new_page()
        tab.goto(path.as_uri())
        tab.wait_for_selector("main[aria-busy=false]")
        moves = [tab.evaluate(MOVE_THE_STEP, step) for step in range(100, 1000, 100)]
        yield row(
            "Moving the step, until all is drawn anew", None, Figure("Time", statistics.median(moves), " ms")
        )
