"""Each job at ten times its usual size, beside the same job at that size."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
from linear import gaussian_task, train_anew
from measuring import Job, costs, first_call
from models import Digits, bare_gradient, potential
from runs import record
from spectra import norms
from table import Figure, row, slowdown
from torch import Tensor, nn

import gbias
from gbias import groups, linear, spaces

Scaled = Callable[[int], Job]
"""The job at 1 or 10 times the usual size."""


def growth_row(name: str, job: Scaled, floor: Scaled | None = None, floor_name: str = "") -> str:
    usual, large, *floors = costs([each(times) for each in (job, floor) if each for times in (1, 10)], rounds=3)
    figures = [slowdown(large, usual, "a tenth of that")]
    if floors:
        figures.append(Figure(f"The growth of {floor_name}", floors[1].seconds / floors[0].seconds, "×"))
    return row(name, large, *figures)


def norms_row(name: str, space: Callable[[int], object], shape: Callable[[int], tuple[int, ...]]) -> str:
    data = {times: torch.randn(shape(times)) for times in (1, 10)}
    return growth_row(
        f"Norms, {name}",
        lambda times: partial(norms, data[times], space(times)),
        lambda times: partial(torch.fft.fft, data[times]),
        "`fft`",
    )


def analyze_row(name: str, model: nn.Module, inputs: Callable[[int], object]) -> str:
    model.requires_grad_(False).eval()
    return growth_row(
        f'`analyze(layers="all")`, {name}',
        lambda times: partial(gbias.analyze, model, inputs(times), layers="all"),
        lambda times: partial(bare_gradient, model, inputs(times)),
        "the bare pass",
    )


def samples() -> Iterator[str]:
    group, small = groups.from_name("C28 x C28 x D4"), groups.from_name("C5 x C5 x Q8")
    yield norms_row("640 signals at order 6,272", lambda _: group, lambda times: (64 * times, group.order))
    yield analyze_row("escnn, 320 images", Digits((2, 4, 8)), lambda times: torch.randn(32 * times, 1, 28, 28))
    yield growth_row(
        "100 steps of `train`, 640 samples at order 6,272",
        lambda times: partial(train_anew, group, *gaussian_task(group, 64 * times), 100),
    )
    yield growth_row(
        "`solve`, 100 points at order 200",
        lambda times: partial(linear.solve, small, *gaussian_task(small, 10 * times)),
    )


def channels() -> Iterator[str]:
    space = spaces.image("p4m")
    yield norms_row("64 images of 28×28, 160 channels", lambda _: space, lambda times: (64, 16 * times, 28, 28))


def records() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        runs, page = {times: Path(folder, f"{times}.gbias") for times in (1, 10)}, Path(folder, "run.html")
        record(1, None)
        usual, large = (first_call(partial(record, 1000 * times, run, 8)) for times, run in runs.items())
        yield row(
            "Making and saving 10,000 records of 8 images", large, slowdown(large, usual, "a tenth of that")
        )
        yield growth_row("`gbias.load` of those", lambda times: partial(gbias.load, runs[times]))
        yield growth_row("Their page", lambda times: partial(gbias.report.write_page, runs[times], page))


def chains(count: int, nodes: int) -> dict[str, Tensor]:
    """Along a line, so that a node has as many neighbours at any size."""
    along = torch.arange(nodes).repeat(count)[:, None] * torch.tensor([0.7, 0, 0])
    batch = torch.arange(count).repeat_interleave(nodes)
    return {"pos": along + 0.3 * torch.randn(len(batch), 3), "x": torch.randn(len(batch), 4), "batch": batch}


def graph_nodes() -> Iterator[str]:
    yield analyze_row("e3nn, 16 graphs of 120 nodes", potential(8, 2), lambda times: chains(16, 12 * times))
    yield analyze_row("e3nn, 160 graphs of 12 nodes", potential(8, 2), lambda times: chains(16 * times, 12))


def group_order() -> Iterator[str]:
    for usual, large in (("C28 x C28 x D4", "C80 x C98 x D4"), ("C6272", "C62720"), ("D3136", "D31360")):
        pair = {1: groups.from_name(usual), 10: groups.from_name(large)}
        yield norms_row(f"64 signals on {large}", pair.get, lambda times: (64, 6272 * times))
    space, sides = spaces.image("p4m"), {1: 28, 10: 88}
    yield norms_row("64 images of 88×88", lambda _: space, lambda times: (64, sides[times], sides[times]))
    products = {1: groups.from_name("C28 x C28 x D4"), 10: groups.from_name("C80 x C98 x D4")}
    yield growth_row(
        "100 steps of `train`, 64 samples at order 62,720",
        lambda times: partial(train_anew, products[times], *gaussian_task(products[times], 64), 100),
    )
