"""Copies of irreps, as other libraries lay out their features, as the coefficients of a signal on the group.

The copies become the middle columns of √(d / |G|) f̂(ρ). The signal then turns as they do, and has their length
and their spectrum. One copy of each degree gives a function on the sphere, and d copies give any function.
"""

import math
from collections.abc import Mapping

import torch
from jaxtyping import Inexact
from torch import Tensor

from gbias.fourier._coefficients import Coefficients
from gbias.groups import Irrep, SampledGroup

Columns = Mapping[int, Inexact[Tensor, "... dim copies"]]
"""By the irrep's position in the group."""

_TOLERANCE = 1e-5


def from_columns(group: SampledGroup, columns: Columns, is_real: bool) -> Coefficients:
    first = next(iter(columns.values()))
    blocks = []
    for position, irrep in enumerate(group.irreps):
        given = columns.get(position, first.new_zeros(*first.shape[:-2], irrep.dim, 0))
        start, end = _middle(irrep, given.shape[-1])
        scaled = given.to(first.dtype.to_complex()) * math.sqrt(group._mass / irrep.dim)
        blocks.append(torch.nn.functional.pad(scaled, (start, irrep.dim - end)))
    bounds = zip(group._starts[:-1], group._starts[1:], strict=True)
    return Coefficients(group, tuple(torch.stack(blocks[a:b], dim=-3) for a, b in bounds), is_real)


def to_columns(coefficients: Coefficients, copies: Mapping[int, int], layout: str) -> Columns:
    """Refused if the signal has a part for which `layout` has no place."""
    group = coefficients.group
    columns, lost, total = {}, [], []
    for position, (irrep, block) in enumerate(zip(group.irreps, coefficients, strict=True)):
        start, end = _middle(irrep, copies.get(position, 0))
        scaled = block * math.sqrt(irrep.dim / group._mass)
        energies = scaled.detach().abs().double().square().sum(dim=-2)
        lost.append(energies[..., :start].sum(dim=-1) + energies[..., end:].sum(dim=-1))
        total.append(energies.sum(dim=-1))
        if position in copies:
            columns[position] = scaled[..., start:end]
    shares = (torch.stack(lost).sum(dim=0) / torch.stack(total).sum(dim=0)).nan_to_num(0)
    if (shares > _TOLERANCE**2).any():
        raise ValueError(
            f"{layout} has no place for {shares.max():.2g} of the energy. A signal on {group.name} needs as "
            "many copies of each irrep as its dimension."
        )
    return columns


def _middle(irrep: Irrep, copies: int) -> tuple[int, int]:
    if copies > irrep.dim:
        raise ValueError(
            f"A signal on the group holds at most {irrep.dim} of the irrep {irrep.label}, received {copies} "
            "copies. Move the channels to an axis of their own."
        )
    start = (irrep.dim - copies) // 2
    return start, start + copies
