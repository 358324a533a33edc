"""The linear networks beside a dense peer and beside the optimum."""

import itertools
import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
from measuring import Cost, costs, first_call, peak_megabytes, relative_error
from table import Figure, row, speedup
from torch import Tensor, nn

from gbias import groups, linear

SAMPLES, STEPS, SEEDS = 64, 300, 5
REFERENCE_GROUPS = Path(__file__).parents[1] / "tests/data/small_groups.jsonl"


class Gathered(nn.Module):
    """The same network, with each layer gathered into the matrix w(u⁻¹t)."""

    def __init__(self, model: linear.GCNN) -> None:
        super().__init__()
        self.filters = nn.ParameterList(w.detach().flatten().clone() for w in model.signals())
        self.quotients = model.group.table().argsort(dim=1)

    def forward(self, x: Tensor) -> Tensor:
        *hidden, last = self.filters
        for w in hidden:
            x = x @ w[self.quotients].T
        return x @ last


def gaussian_task(group: groups.FiniteGroup, samples: int) -> tuple[Tensor, Tensor]:
    return torch.randn(samples, group.order), torch.arange(samples) % 2 * 2 - 1


def sgd_step(model: nn.Module, x: Tensor, y: Tensor) -> Callable[[], None]:
    optimizer = torch.optim.SGD(model.parameters(), 1e-6)

    def step() -> None:
        optimizer.zero_grad()
        (-y * model(x)).exp().sum().backward()
        optimizer.step()

    return step


def train_anew(group: groups.FiniteGroup, x: Tensor, y: Tensor, steps: int = STEPS) -> None:
    linear.train(linear.GCNN(group), x, y, steps, progress=False)


def training_step() -> Iterator[str]:
    group = groups.from_name("C28 x C28 x D4")
    (x, y), model = gaussian_task(group, SAMPLES), linear.GCNN(group)
    jobs = [partial(train_anew, group, x, y), sgd_step(model, x, y)]
    costs(jobs, rounds=1)
    memory, dense = Figure("Whole process", peak_megabytes(), " MB", at_most=1000), Gathered(model)
    error = relative_error(model(x), dense(x))
    whole_run, own_loop, peer = costs([*jobs, sgd_step(dense, x, y)], rounds=5)
    step = Cost(whole_run.seconds / STEPS, whole_run.megabytes)
    yield row("A step of `train`, with its records", step, speedup(step, peer, "gathered", 100), memory)
    yield row("A step of torch's SGD", own_loop, speedup(own_loop, peer, "gathered", 100), error=error)


def solver() -> Iterator[str]:
    action = [[[2, 0], [0, 3]], [[0, 1], [4, 0]]]
    order_200 = groups.semidirect_product(groups.from_name("C5 x C5"), groups.quaternion(), action)
    for group in (order_200, groups.from_name("C28 x C28 x D4")):
        x, y = gaussian_task(group, 10)
        for depth in (2, 3):
            solve = partial(linear.solve, group, x, y, depth)
            residual = linear.certify(solve().model, x, y).residual
            yield row(f"`solve`, order {group.order:,}, depth {depth}", first_call(solve), error=residual)


def against_descent() -> Iterator[str]:
    names, ratios = ("S4", "D8", "C16", "D12", "C24", "Q8 x C3", "A4", "C2^4", "D6", "C32"), []
    for name, samples in itertools.product(names, (6, 10)):
        group = groups.from_name(name)
        x, y = gaussian_task(group, samples)
        models = [linear.GCNN(group, seed=seed) for seed in range(40)]
        norms = linear.train(models, x, y, 3000, every=3000, progress=False).norm[-1]
        ratios.append(linear.solve(group, x, y, depth=3).norm / norms.min().item())
    yield row(
        f"`solve` at depth 3 beside the best of 40 runs of descent, {len(ratios)} tasks",
        None,
        Figure("Tasks lost", sum(ratio > 1 + 1e-6 for ratio in ratios), at_most=0),
        Figure("Tasks won by over 0.1%", sum(ratio < 0.999 for ratio in ratios)),
    )


def convergence() -> Iterator[str]:
    entries = [entry for entry in map(json.loads, REFERENCE_GROUPS.open()) if 2 <= entry["order"] <= 24]
    gaps: dict[float | None, list[Tensor]] = {None: [], 0: []}
    for entry in entries:
        group = groups.from_permutations(entry["generators"])
        x, y = gaussian_task(group, int(torch.randint(2, min(group.order, 12) + 1, ())))
        optimum = linear.solve(group, x, y).norm
        for momentum, found in gaps.items():
            models = [linear.GCNN(group, 2, seed=seed) for seed in range(SEEDS)]
            history = linear.train(models, x, y, 3000, every=3000, progress=False, momentum=momentum)
            found.append(100 * (history.norm[-1] / optimum - 1))
    for momentum, found in gaps.items():
        gap, is_default = torch.cat(found), momentum is None
        yield row(
            f"Above the optimum, {len(gap)} runs" + ("" if is_default else " with `momentum=0`"),
            None,
            Figure("Median", gap.median().item(), "%"),
            Figure("Largest", gap.max().item(), "%", at_most=2 if is_default else None),
            Figure("Runs above the aim of 0.1%", int((gap > 0.1).sum()), at_most=0 if is_default else None),
        )
