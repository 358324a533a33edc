"""How long the `gbias` command keeps its user waiting, beside Python alone and the import of torch."""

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
    floors = [("-c", "pass"), ("-c", "import torch")]
    ours = [("-m", "gbias", *words) for words in (["--help"], ["group", "D4"], ["show", RUN])]
    seconds = median_seconds([partial(python, *arguments) for arguments in floors + ours], rounds=3)
    bare, torch, usage, group, show = (Cost(each, 0) for each in seconds)
    time = Figure("Time", usage.seconds, " s", at_most=0.1)
    yield row("`gbias --help`", None, time, slowdown(usage, bare, "starting Python"))
    for name, cost in (("`gbias group D4`", group), ("`gbias show`", show)):
        yield row(name, None, Figure("Time", cost.seconds, " s"), slowdown(cost, torch, "importing torch"))
