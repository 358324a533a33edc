"""Least squares for each linear map, from the small model's own features to the large model's outputs."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gbias.rules import Kept, LinearRule, RadialRule
from gbias.widths.shrinking._moments import Sample, product, rows_of
from gbias.widths.shrinking._running import Task, refresh
from gbias.widths.shrinking._units import Units

_RIDGES = (1e-11, 1e-8, 1e-6, 1e-4, 1e-2, 1.0, 100.0)


def refit(
    task: Task,
    units: Units,
    small: nn.Module,
    kept: Mapping[str, Kept],
    samples: Sequence[Sample],
    step: Callable[[], object],
) -> None:
    """From the input on, so that each map makes up for the errors before it."""
    rules = {name: type(rule)(small.get_submodule(name)) for name, rule in units.linear.items()}
    sources = units.radial_sources()
    rules = {
        n: rule
        for n, rule in rules.items()
        if rule.blocks and (n in sources or not isinstance(rule, RadialRule))
    }
    aims = {
        name: _aims(units.linear[name], kept[name], name in sources or name in sources.values())
        for name in rules
    }
    targets = []
    for index, (sites, stored) in enumerate(samples):
        rows = stored or rows_of(task, task.model, index, units.linear, sites)
        targets.append(
            {
                name: [rows[name][at] @ aim.to(rows[name][at]) for at, (aim, _) in aims[name].items()]
                for name in rules.keys() & rows
            }
        )
    weights = {name: [aim[features] for aim, features in each.values()] for name, each in aims.items()}
    all_groups = _groups(units, rules)
    for stage in stages(units):
        groups = [group for group in all_groups if units.layers[group[-1][0]].stage == stage]
        now = {name: rules[name] for group in groups for name, _ in group}
        # XᵀX and Xᵀ(Y - X W), apart for the batches on which the ridge is chosen.
        sums: defaultdict[int, list[list[Any]]] = defaultdict(lambda: [[0, 0], [0, 0]])
        for index, (sites, _) in enumerate(samples if now else ()):
            rows = rows_of(task, small, index, now, sites)
            for place, group in enumerate(groups):
                if all(name in rows for name, _ in group):
                    x = torch.cat([rows[name][block] for name, block in group], dim=1)
                    start = torch.cat([weights[name][block] for name, block in group]).to(x)
                    part = sums[place][index % 3 == 1]
                    part[0] += product(x, x)
                    part[1] += product(x, sum(targets[index][name][block] for name, block in group) - x @ start)
        for place, parts in sums.items():
            own = [weights[name][block] for name, block in groups[place]]
            for weight, change in zip(own, _correction(*parts).cpu().split(list(map(len, own))), strict=True):
                weight += change
        for name, rule in now.items():
            if isinstance(large := units.linear[name], RadialRule):
                source = sources[name]
                radial = weights[source][0] @ units.linear[source].weights()[0]
                rules[source].set_weights([large.folded(radial, weights[name], kept[name])])
            elif name not in sources.values():
                rule.set_weights(weights[name])
                refresh(rule.module)
        step()


def _groups(units: Units, rules: Mapping[str, LinearRule]) -> list[list[tuple[str, int]]]:
    """The blocks that are fitted together: each alone, or two whose outputs are added."""
    groups: defaultdict[object, list[tuple[str, int]]] = defaultdict(list)
    for name, rule in rules.items():
        for place, block in enumerate(rule.blocks):
            channels = block.channels.shape, tuple(block.channels.flatten().tolist())
            groups[units.addends.get(name, name), channels].append((name, place))
    return list(groups.values())


def stages(units: Units) -> list[int]:
    return sorted({units.layers[name].stage for name in units.linear})


def _aims(rule: LinearRule, kept: Kept, is_mixing: bool) -> dict[int, tuple[Tensor, list[int]]]:
    """For each block that stays, the matrix from its features to what is fitted, and the features that stay.

    That is the outputs that stay. For a radial network and the layer that it feeds, it is all the features.
    """
    aims = {}
    for place, (block, weights) in enumerate(zip(rule.blocks, rule.weights(), strict=True)):
        features, outputs = block.select(kept)
        if features and outputs:
            aims[place] = torch.eye(len(weights)).double() if is_mixing else weights[:, outputs], features
    return aims


def _correction(most: Sequence, rest: Sequence) -> Tensor:
    """Ridge regression towards the large model's weights, with the ridge that does best on other batches."""

    def solve(moment: Tensor, cross: Tensor, ridge: float) -> Tensor:
        squares = moment.diagonal()
        # A feature that is only round-off, as a symmetry can make it, must get no weight.
        ridged = moment + torch.diag(ridge * squares + 1e-12 * squares.max() + 1e-300)
        return torch.cholesky_solve(cross, torch.linalg.cholesky(ridged))

    def error(ridge: float) -> float:
        change = solve(most[0], most[1], ridge)
        return float((change * (rest[0] @ change - 2 * rest[1])).sum())

    is_split = isinstance(most[0], Tensor) and isinstance(rest[0], Tensor)
    return solve(most[0] + rest[0], most[1] + rest[1], min(_RIDGES, key=error) if is_split else 1e-4)
