"""What a network's weights pay for each irrep.

The least squared length of the weights that give β is L Σ_ρ w_ρ Σ_i σ_i(B_ρ)^(2/L). Any prices w_ρ are the
paper's once each irrep is measured in a unit of its own, so one solver and one certificate serve them all.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from gbias.common import real_number
from gbias.fourier import RealTransform
from gbias.groups import Group, find_irreps


@dataclass(frozen=True, eq=False)
class Prices:
    """`units` is, for each block, how much β these weights buy for what buys 1 in the paper's G-CNN."""

    fourier: RealTransform
    depth: int
    units: Float[np.ndarray, " blocks"]

    @staticmethod
    def of_the_paper(fourier: RealTransform, depth: int) -> "Prices":
        return Prices(fourier, depth, np.ones(len(fourier.irreps)))

    @staticmethod
    def from_labels(prices: Mapping[str, float], group: Group, fourier: RealTransform, depth: int) -> "Prices":
        if not isinstance(prices, Mapping):
            raise TypeError(
                f"prices must be a dict by label, as certify gives, received {type(prices).__name__}."
            )
        given = np.full(len(group.irreps), np.nan)
        for index, (label, price) in zip(find_irreps(group, prices), prices.items(), strict=True):
            if not real_number(price, f"The price of {label}") > 0:
                raise ValueError(
                    f"The price of {label} must be positive, or inf to leave it out: it is {price}."
                )
            given[index] = price
        pairs = given[fourier.irreps]
        if len(missing := fourier.irreps[np.isnan(pairs)]):
            raise ValueError(f"prices has none for {group.irreps[missing[0]].label}. Give one for each irrep.")
        if len(unequal := fourier.irreps[~np.isclose(pairs[:, 0], pairs[:, 1], 1e-6, 0)]):
            one, other = (group.irreps[index].label for index in unequal[0])
            raise ValueError(f"{one} and {other} are conjugate, so a real network has one price for both.")
        return Prices(fourier, depth, (_paper_prices(fourier, depth) / pairs[:, 0]) ** (depth / 2))

    def by_label(self, group: Group) -> dict[str, float]:
        """An irrep that the network cannot reach costs inf."""
        with np.errstate(divide="ignore"):
            prices = _paper_prices(self.fourier, self.depth) / self.units ** (2 / self.depth)
        found = dict(zip(self.fourier.irreps.ravel().tolist(), prices.repeat(2).tolist(), strict=True))
        return {group.irreps[index].label: found[index] for index in sorted(found)}

    def times_units(self, coordinates: Float[Tensor, "... size"]) -> Tensor:
        return coordinates * torch.from_numpy(self.units[self.fourier.owners()]).to(coordinates)

    def over_units(self, coordinates: Float[Tensor, "... size"]) -> Tensor:
        """It drops what the network cannot reach."""
        units = torch.from_numpy(self.units[self.fourier.owners()]).to(coordinates)
        return (coordinates / units).where(units > 0, 0)


def _paper_prices(fourier: RealTransform, depth: int) -> Float[np.ndarray, " blocks"]:
    """Each hidden layer applies √(|G| / d_ρ) times its weights."""
    dims = np.concatenate([np.full(section.count, section.dim) for section in fourier.sections])
    return (dims / fourier.mass) ** (1 - 1 / depth)
