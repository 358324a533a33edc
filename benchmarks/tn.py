"""Nested pooling against flat pooling over the whole wreath product, as the patches grow in number.

Usage: python benchmarks/tn.py
"""

import itertools
from functools import partial

import torch
from timing import median_seconds
from torch import Tensor

from gbias import groups, spaces, tn

SIDE, BATCH, ROUNDS = 3, 64, 5
MOST_FLAT = 8  # Patches. The orbit for one more would take 1.5 GB.


def nested(template: Tensor, weights: Tensor) -> tn.Network:
    """Each of k patches in a row turns by itself, and the row shifts cyclically."""
    return tn.Network(
        tn.Layer(spaces.image("C4"), SIDE, template[None], activation=None),
        tn.Layer(groups.cyclic(len(weights)), (1, len(weights)), weights.view(1, 1, -1), activation=None),
    )


def whole_orbit(template: Tensor, weights: Tensor) -> Tensor:
    """The 4ᵏ·k images of the template whose patch i is weights[i] · template."""
    count, turns = len(weights), torch.stack([template.rot90(k) for k in range(4)])
    patches = turns[torch.tensor(list(itertools.product(range(4), repeat=count)))].transpose(1, 2)
    return torch.cat([(patches * weights.roll(shift)[:, None]).flatten(1) for shift in range(count)])


def flat(orbit: Tensor, x: Tensor) -> Tensor:
    return (x.flatten(1) @ orbit.T).amax(1, keepdim=True)


def row(count: int) -> str:
    template, weights = torch.randn(SIDE, SIDE).double(), torch.rand(count).double()
    network, x = nested(template, weights), torch.randn(BATCH, SIDE, SIDE * count).double()
    jobs, flat_time, difference = [partial(network, x)], "", ""
    if count <= MOST_FLAT:
        jobs.append(partial(flat, whole_orbit(template, weights), x))
    seconds = median_seconds(jobs, ROUNDS)
    if jobs[1:]:
        flat_time = f"{1e3 * seconds[1]:.3g} ms"
        difference = f"{(jobs[0]() - jobs[1]()).abs().max() / jobs[1]().abs().max():.0e}"
    elements = f"{network.order:,}" if network.order < 1e9 else f"{network.order:.1e}"
    return f"| {count} | {5 * count} | {elements} | {1e3 * seconds[0]:.3g} ms | {flat_time} | {difference} |"


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print("| Patches | Products, nested | Products, flat | Nested | Flat | Difference |")
    print("|---|---|---|---|---|---|")
    with torch.no_grad():
        for count in (2, 3, 4, 5, 6, 7, 8, 16, 64):
            print(row(count))
