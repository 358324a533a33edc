"""The linear networks beside a dense peer and beside the optimum, on one thread."""

import json
import resource
import time
from collections.abc import Callable
from pathlib import Path

import torch
from timing import median_seconds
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


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def print_step_times(group: groups.FiniteGroup) -> None:
    (x, y), model = gaussian_task(group, SAMPLES), linear.GCNN(group)
    jobs = [lambda: linear.train(linear.GCNN(group), x, y, STEPS, progress=False), sgd_step(model, x, y)]
    median_seconds(jobs, rounds=1)
    ours, dense = peak_megabytes(), Gathered(model)
    error = torch.dist(dense(x), model(x)) / model(x).norm()
    whole_run, own_loop, peer = median_seconds([*jobs, sgd_step(dense, x, y)], rounds=5)
    print(f"A step on {group!r} with {SAMPLES} samples. The outputs differ by {error:.0e}.")
    print("| Step | Time | Gathered / this | Peak memory of the process |\n|---|---|---|---|")
    for name, seconds, memory in (
        ("`train`, with its checks and 100 records", whole_run / STEPS, ours),
        ("`GCNN` under torch's SGD", own_loop, ours),
        ("Gathered matrices under torch's SGD", peer, peak_megabytes()),
    ):
        print(f"| {name} | {seconds * 1e3:.1f} ms | {peer / seconds:.0f} | {memory:,.0f} MB |", flush=True)


def print_solver_times(cases: list[groups.FiniteGroup]) -> None:
    print("\n| `solve`, 10 points | Depth | Time | Residual |\n|---|---|---|---|")
    for group in cases:
        x, y = gaussian_task(group, 10)
        for depth in (2, 3):
            start = time.perf_counter()
            model = linear.solve(group, x, y, depth).model
            seconds, residual = time.perf_counter() - start, linear.certify(model, x, y).residual
            print(f"| {group!r} | {depth} | {seconds:.1f} s | {residual:.0e} |", flush=True)


def print_convergence() -> None:
    entries = [entry for entry in map(json.loads, REFERENCE_GROUPS.open()) if 2 <= entry["order"] <= 24]
    rules = {"Default": {}, "`momentum=0`": {"momentum": 0}}
    gaps: dict[str, list[Tensor]] = {name: [] for name in rules}
    for entry in entries:
        group = groups.from_permutations(entry["generators"])
        x, y = gaussian_task(group, int(torch.randint(2, min(group.order, 12) + 1, ())))
        optimum = linear.solve(group, x, y).norm
        for name, options in rules.items():
            models = [linear.GCNN(group, 2, seed=seed) for seed in range(SEEDS)]
            history = linear.train(models, x, y, 3000, every=3000, progress=False, **options)
            gaps[name].append(history.norm[-1] / optimum - 1)
    print(f"\nAbove the optimum after 3,000 steps at depth 2: {len(entries)} groups, {SEEDS} seeds each.")
    print("| Steps | Median | Largest | Runs above 0.1% | Runs above 2% |\n" + "|---" * 5 + "|")
    for name, parts in gaps.items():
        gap = torch.cat(parts)
        print(
            f"| {name} | {gap.median():.4%} | {gap.max():.2%} | {(gap > 1e-3).sum()} | {(gap > 0.02).sum()} |"
        )


def print_initial_gaps() -> None:
    print("\n| Group | Depth | Of 4,000 Gaussian starts | Expected |\n|---|---|---|---|")
    for order, depth in ((2, 2), (4, 2), (8, 2), (8, 3), (28, 3)):
        group = groups.cyclic(order)
        met = sum(linear.initial_gap(linear.GCNN(group, depth, seed=seed)) > 0 for seed in range(4000))
        print(f"| {group.name} | {depth} | {met} | {4000 / depth ** (order // 2 + 1):.4g} |", flush=True)


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    large = groups.direct_product(groups.cyclic(28), groups.cyclic(28), groups.dihedral(4))
    plane = groups.direct_product(groups.cyclic(5), groups.cyclic(5))
    print_step_times(large)
    order_200 = groups.semidirect_product(plane, groups.quaternion(), [[[2, 0], [0, 3]], [[0, 1], [4, 0]]])
    print_solver_times([order_200, large])
    print_initial_gaps()
    print_convergence()


if __name__ == "__main__":
    main()
