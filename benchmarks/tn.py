"""Nested pooling against flat pooling over the whole wreath product, as the patches grow in number."""

import itertools
import math
from collections.abc import Iterator
from functools import partial

import torch
from measuring import costs, relative_error
from table import Figure, row, speedup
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


def patches_row(count: int) -> str:
    template, weights = torch.randn(SIDE, SIDE).double(), torch.rand(count).double()
    network, x = nested(template, weights), torch.randn(BATCH, SIDE, SIDE * count).double()
    job, elements = f"{count} patches", Figure("Elements, as a power of 10", math.log10(network.order))
    if count > MOST_FLAT:
        return row(job, *costs([partial(network, x)], ROUNDS), elements)
    orbit = whole_orbit(template, weights)
    ours, peer = costs([partial(network, x), partial(flat, orbit, x)], ROUNDS)
    figure = speedup(ours, peer, f"{network.order:,} flat elements")
    return row(job, ours, figure, error=relative_error(network(x), flat(orbit, x)))


@torch.no_grad()
def wreath_product() -> Iterator[str]:
    yield from map(patches_row, (2, 4, 5, 6, 8, 16, 64))
