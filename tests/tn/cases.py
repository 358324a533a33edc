"""Inputs, and transformations that are written without gbias."""

import itertools

import torch

from gbias import groups, spaces, tn

TURNS = spaces.image("C4")
DOUBLE = {"dtype": torch.float64}


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64)


def quarter_turn(x, times=1):
    return x.rot90(times, (-2, -1))


def turn_patches(x, size):
    """Each size x size patch by a random number of quarter turns."""
    x = x.clone()
    for row, column in itertools.product(range(0, x.shape[-2], size), range(0, x.shape[-1], size)):
        patch = x[..., row : row + size, column : column + size]
        patch.copy_(quarter_turn(patch, int(torch.randint(4, ()))).clone())
    return x


def planar_turns(order):
    angles = torch.arange(order, dtype=torch.float64) * (2 * torch.pi / order)
    return torch.stack([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], dim=1).view(-1, 2, 2)


def dense_action(order, size):
    """C_order on vectors, by matrices that are far from any permutation."""
    basis = torch.linalg.qr(randn(size, size))[0]
    turns = planar_turns(order)
    blocks = [[turns[g * (k + 1) % order] for k in range(size // 2)] for g in range(order)]
    matrices = torch.stack([basis @ torch.block_diag(*each, torch.eye(size % 2)) @ basis.T for each in blocks])
    return spaces.from_matrices(groups.cyclic(order), matrices), matrices


def stack(*layers, **options):
    """Each layer as (space, patch, templates, options), in float64 and with its channels filled in."""
    built = []
    for space, patch, templates, own in layers:
        channels = {"in_channels": built[-1].out_channels} if built else {}
        built.append(tn.Layer(space, patch, templates, **channels, **DOUBLE, **own))
    return tn.Network(*built, **options)


@torch.no_grad()
def assert_invariant(model, x, moved):
    """To 1e-12, under a transformation that does something, by a model that tells all the inputs apart."""
    y = model(x).flatten(1)
    assert (moved - x).norm() > 0.05 * x.norm()
    assert (model(moved).flatten(1) - y).abs().max() <= 1e-12 * y.abs().max()
    assert torch.pdist(y).min() > 1e-8 * y.abs().max()


@torch.no_grad()
def assert_not_invariant(model, x, moved):
    assert (model(moved) - model(x)).abs().max() > 1e-3 * model(x).abs().max()


def unexplained(x, y):
    """The share of y's variation that the best affine map of x leaves."""
    x, y = (each.flatten(1) - each.flatten(1).mean(0) for each in (x, y))
    return float((x @ torch.linalg.lstsq(x, y).solution - y).norm() / y.norm())
