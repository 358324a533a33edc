"""How long the `gbias` command keeps its user waiting, beside Python alone and the imports that it needs."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from measuring import Cost, median_seconds
from table import Figure, row, slowdown

RUN = Path(__file__).parents[1] / "tests/data/format-1.gbias"


def python(*arguments: object) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def commands() -> Iterator[str]:
    floors = [("-c", "pass"), ("-c", "import numpy"), ("-c", "import torch")]
    lines = (["--help"], ["group", "D4"], ["show", RUN], ["compare", RUN, RUN])
    ours = [("-m", "gbias", *words) for words in lines]
    seconds = median_seconds([partial(python, *arguments) for arguments in floors + ours], rounds=3)
    bare, numpy, torch, usage, group, show, compare = (Cost(each, 0) for each in seconds)
    time = Figure("Time", usage.seconds, " s", at_most=0.1)
    yield row("`gbias --help`", None, time, slowdown(usage, bare, "starting Python"))
    for name, cost, floor, library in (
        ("`gbias group D4`", group, numpy, "numpy"),
        ("`gbias show`", show, torch, "torch"),
        ("`gbias compare`", compare, torch, "torch"),
    ):
        yield row(name, None, Figure("Time", cost.seconds, " s"), slowdown(cost, floor, f"importing {library}"))
