"""A tensor as channels at sites, and the irreps of an action on those channels that is known by its traces."""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from jaxtyping import Inexact
from torch import Tensor

from gbias import groups
from gbias.spaces._base import Action
from gbias.spaces._motions import describe_motion
from gbias.spaces._movers import Element, GridMover, Mover
from gbias.spaces._point_groups import identify
from gbias.spaces._relaid import Relaid
from gbias.spaces._sets import SetMover

_TOP_DEGREE = 6


def by_channel(action: Action, y: Tensor) -> Inexact[Tensor, "batch sites channels"]:
    """The sites are what the action moves."""
    if not isinstance(action, Relaid):
        if action._weights is not None:  # So that a move keeps the sums over sites.
            y = y * (action._weights.like(y.real) * math.prod(action.shape)).sqrt()
        return y.reshape(len(y), -1, math.prod(action.shape)).mT
    flat = y.flatten(-len(action.shape))
    moved = by_channel(action.inner, action._moved(flat))
    return (
        torch.cat([moved, action._fixed(flat).reshape(len(y), -1, moved.shape[-1])], dim=1)
        if action._has_fixed
        else moved
    )


def has_plain_channels(mover: Mover) -> bool:
    """Whether it moves a grid's cells and nothing else."""
    if isinstance(mover.action, Relaid):
        return has_plain_channels(mover.action.inner._mover)
    return isinstance(mover, GridMover) and not mover._fibre


def channel_irreps(
    mover: Mover, elements: Sequence[Element], traces: np.ndarray, size: float
) -> dict[str, float]:
    """The copies m_ρ that best give tr M(g) = Σ m_ρ χ_ρ(g), or none if these elements cannot tell.

    `size` is the identity's trace. A grid's translations leave the channels alone.
    """
    if isinstance(mover.action, Relaid):
        inner = mover.action.inner._mover
        return channel_irreps(inner, list(map(inner.own, elements)), traces, size)
    if isinstance(mover, SetMover):
        return {}
    group: groups.FiniteGroup | groups.LieGroup
    if mover.lie is not None:
        bands = map(mover.lie.smallest_grid, range(_TOP_DEGREE, -1, -1))
        group = next(each for each in bands if 2 * len(each.irreps) <= len(elements) or not each.max_degree)
        given = torch.stack([*cast(Sequence[Tensor], elements), group.identity])
    elif isinstance(mover, GridMover):
        group, turns, _ = identify(mover.symmetries)
        given = torch.tensor(
            [*turns.argsort()[np.array(elements) // mover.shifts], group.identity], device="cpu"
        )
    else:
        group, given = mover.finite, torch.tensor([*elements, mover.finite.identity], device="cpu")
    traces = np.append(traces, size)
    if mover.lie is None:  # Each element counts once.
        distinct, owners = np.unique(given.numpy(), return_inverse=True)
        given, traces = (
            torch.from_numpy(distinct),
            (owners == np.arange(len(distinct))[:, None]) @ traces / np.bincount(owners),
        )
    if len(group.irreps) > len(given):
        return {}
    characters = np.stack([cast(groups.FiniteIrrep, each).character(given).numpy() for each in group.irreps], 1)
    copies, _, rank, _ = np.linalg.lstsq(characters, traces, rcond=1e-6)
    labels = [irrep.label for irrep in group.irreps]
    return dict(zip(labels, copies.real.tolist(), strict=True)) if rank == len(labels) else {}


def describe_element(mover: Mover, element: Element) -> str:
    if isinstance(mover.action, Relaid):
        inner = mover.action.inner._mover
        return describe_element(inner, inner.own(element))
    if isinstance(mover, GridMover):
        turn, shift = mover.parts(int(element))
        words = [describe_motion(mover.symmetries[turn]), *([f"shift by {shift}"] if any(shift) else [])]
        return ", then ".join(words).removeprefix("identity, then ")
    if isinstance(mover, SetMover):
        return f"permutation {cast(Tensor, element).tolist()!s:.40}"
    if mover.lie is None:
        return "identity" if element == mover.finite.identity else f"element {element}"
    return "element" if mover.lie.symbol == "SU(2)" else describe_motion(np.asarray(element))
