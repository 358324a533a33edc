"""The order in which units are removed.

A linear map with weights W reads features whose second moment is A, and the gradients in its outputs have the
second moment L Lᵀ. Remove the features S and refit the others, and the model's squared error grows by about

    tr(C_Sᵀ (P_SS)⁻¹ C_S),    where P = A⁻¹ and C = W L.

That is zero for a unit that repeats others, and for one that is not used. Then S is eliminated from P and C,
and the next unit to go is again the one with the least such loss for the cost that it saves.
"""

import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gbias.rules import RadialRule
from gbias.widths.shrinking._moments import Moments
from gbias.widths.shrinking._running import refresh
from gbias.widths.shrinking._units import Family, Mask, Units

_RIDGE, _ROUND_OFF = 1e-9, 1e-10
_COSTS_RENEWED = 24
"""How often, on the way from all units to none, the cost of a unit is estimated again."""


def _correlations(moments: Moments) -> tuple[Tensor, Tensor]:
    """A with a unit diagonal and a ridge, and the features' sizes."""
    features = moments.features.cpu() / moments.rows
    scale = features.diagonal().clamp_min(1e-12 * features.diagonal().max() + 1e-300).sqrt()
    correlations, ridge = features / scale / scale[:, None], _RIDGE
    if moments.rows < 20 * len(scale):
        # If the features span nearly as many directions as there are rows, any seems to be a sum of the others.
        ridge += (int(torch.linalg.matrix_rank(correlations, atol=1e-8, hermitian=True)) / moments.rows) ** 6
    return correlations + ridge * torch.eye(len(scale), dtype=scale.dtype), scale


def calibrated(
    units: Units, moments: Mapping[str, Sequence[Moments]], mask: Mask, judged: Callable[[], Tensor]
) -> dict[str, list[Moments]]:
    """Scales each map's gradients so that its loss under a mask is the model's true squared error.

    The formula takes the errors at a sample's sites to be independent, which they are not, and least of all in
    the first layers. So each map of the large model in turn gets the weights that it would have, and is tried.
    """
    alive, expected, factors = units.alive(mask), judged().double(), {}
    for name, rule in units.linear.items():
        weights, predicted = [each.weights for each in moments[name]], 0.0
        for place, (block, each) in enumerate(zip(rule.blocks, moments[name], strict=True)):
            stays = alive[units.numbers_of(units.layers[name], block)[0]].all(1)
            if each.rows and not stays.all():
                ridged, scale = _correlations(each)
                projection = torch.zeros_like(ridged)
                projection[stays] = torch.linalg.solve(ridged[stays][:, stays], ridged[stays])
                weights[place] = projection @ (scale[:, None] * each.weights) / scale[:, None]
                effects = scale[:, None] * each.effects()
                lost = effects - projection @ effects
                predicted += float((lost * (ridged @ lost)).sum())
        if predicted and not isinstance(rule, RadialRule):
            saved = [parameter.detach().clone() for parameter in rule.module.parameters()]
            rule.set_weights(weights)
            refresh(rule.module)
            if (measured := float((judged() - expected).square().sum())) > _ROUND_OFF * expected.square().sum():
                factors[name] = measured / predicted
            for parameter, value in zip(rule.module.parameters(), saved, strict=True):
                parameter.data.copy_(value)
            refresh(rule.module)
    usual = statistics.median(factors.values() or [1.0])
    return {
        name: [
            replace(each, gradients=each.gradients * min(factors.get(name, usual) / usual, 1e3))
            for each in blocks
        ]
        for name, blocks in moments.items()
    }


class _Reader:
    """P and C of one block, on the features that can be removed. `owners` has the two units of each."""

    def __init__(self, moments: Moments, owners: NDArray[np.int_], is_free: Mask) -> None:
        ridged, scale = _correlations(moments)
        free = torch.from_numpy(is_free[owners].any(1))
        self.inverse = torch.cholesky_inverse(torch.linalg.cholesky(ridged))[free][:, free]
        self.effects = (scale[:, None] * moments.effects())[free]
        self.owners = owners[free.numpy()]
        self.columns: defaultdict[int, list[int]] = defaultdict(list)
        for column, pair in enumerate(self.owners.tolist()):
            for unit in set(pair):
                if is_free[unit]:
                    self.columns[unit].append(column)

    def losses(self) -> tuple[list[int], NDArray[np.float64]]:
        by_size = defaultdict(list)
        for unit, columns in self.columns.items():
            by_size[len(columns)].append(unit)
        inverse, effects, found = self.inverse.numpy(), self.effects.numpy(), [np.zeros(0)]
        for units in by_size.values():
            places = np.array([self.columns[unit] for unit in units], int)
            own = effects[places]
            squares = own @ own.transpose(0, 2, 1)
            found.append(np.linalg.solve(inverse[places[:, :, None], places[:, None]], squares).trace(0, 1, 2))
        return [unit for units in by_size.values() for unit in units], np.concatenate(found)

    def remove(self, unit: int) -> None:
        columns = self.columns.pop(unit)
        for other in self.columns.keys() & self.owners[columns].flat:  # A product goes with either factor.
            self.columns[other] = sorted(set(self.columns[other]) - set(columns))
        rows = self.inverse[columns]
        factor = torch.linalg.solve(rows[:, columns], rows).T
        self.effects.addmm_(factor, self.effects[columns], alpha=-1)
        self.inverse.addmm_(factor, rows, alpha=-1)


class _Losses:
    """What the removal of each unit would now cost, summed over the maps that read it."""

    def __init__(self, units: Units, moments: Mapping[str, Sequence[Moments]]) -> None:
        self.readers = []
        for name, rule in units.linear.items():
            for block, each in zip(rule.blocks, moments[name], strict=True):
                owners = units.unit[units.numbers_of(units.layers[name], block)[0]]
                if each.rows and units.is_free[owners].any():
                    self.readers.append(_Reader(each, owners, units.is_free))
        self._by_reader = np.zeros((len(self.readers), units.count))
        self._readers_of = defaultdict(list)
        for index, reader in enumerate(self.readers):
            self._renew(index)
            for unit in reader.columns:
                self._readers_of[unit].append(index)
        self.values = self._by_reader.sum(0)

    def _renew(self, index: int) -> None:
        units, losses = self.readers[index].losses()
        self._by_reader[index, units] = losses.clip(0)

    def remove(self, unit: int) -> None:
        for index in self._readers_of[unit]:
            self.readers[index].remove(unit)
            self._renew(index)
        changed = list({other for index in self._readers_of[unit] for other in self.readers[index].columns})
        self.values[changed] = self._by_reader[:, changed].sum(0)


def removals(
    units: Units, moments: Mapping[str, Sequence[Moments]], prices: Sequence[float]
) -> list[list[int]]:
    """The units that go in each step.

    `prices` are those of all the work, all the weights and all the channels.
    """
    losses, mask = _Losses(units, moments), np.ones(units.count, bool)
    units.keep_every_tensor(losses.values)
    rates = np.array(prices) / units.cost(mask)
    left = {id(width): list(width.units) for width in units.widths}
    levels = {id(family): family.top for family in units.families}
    period = max(1, sum(levels.values()) // _COSTS_RENEWED)

    def saving(family: Family, cost: float) -> float:
        """A width's last unit takes with it the paths that lead there."""
        total = 0.0
        for width in family.widths:
            without = mask.copy()
            without[left[id(width)][:1]] = False
            total += width.rate * (cost - rates @ units.cost(without))
        return max(total, 1e-12)

    def loss(family: Family) -> float:
        return sum(w.rate * losses.values[left[id(w)]].min() for w in family.widths if left[id(w)])

    steps: list[list[int]] = []
    savings: dict[int, float] = {}
    while families := [family for family in units.families if levels[id(family)] > family.bottom]:
        if len(steps) % period == 0:
            savings.clear()
        if stale := [family for family in families if id(family) not in savings]:
            cost = rates @ units.cost(mask)
            savings |= {id(family): saving(family, cost) for family in stale}
        family = min(families, key=lambda family: loss(family) / savings[id(family)])
        levels[id(family)] -= 1
        steps.append([])
        for width, count in zip(family.widths, family.counts(levels[id(family)]), strict=True):
            remaining = left[id(width)]
            while len(remaining) > count:
                steps[-1].append(unit := remaining.pop(int(losses.values[remaining].argmin())))
                losses.remove(unit)
                mask[unit] = False
        if levels[id(family)] == 1:
            del savings[id(family)]
    return steps
