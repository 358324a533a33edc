"""Second moments of what each linear map reads, and of the gradients in what it writes."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gbias.rules import LinearRule
from gbias.widths.shrinking._running import Arguments, Task, hooks_on, tapped, tensors_in

_ROWS_A_FEATURE, _FEWEST_ROWS = 24, 8192
_MOST_STORED = 2**25
_NUDGE_WEIGHT = 12.0
"""The weight of a feature's change under a nudge of the input, beside the feature itself."""

Sites = dict[str, list[Tensor]]
"""For each layer and each of its calls in one run, the sites that are used."""
Rows = dict[str, list[Tensor]]
"""For each layer and block, (rows, features)."""


class Sample(NamedTuple):
    """Of one batch. The large model's rows are stored while there is room, which saves the refit a pass."""

    sites: Sites
    rows: Rows | None


@dataclass
class Moments:
    """A block's weights, XᵀX, the number of rows in X, and GᵀG of the gradients on its narrower side."""

    weights: Tensor
    features: Any = 0
    rows: int = 0
    gradients: Any = 0

    @property
    def is_wide(self) -> bool:
        return self.weights.shape[1] > len(self.weights)

    def effects(self) -> Tensor:
        """A matrix C for which C Cᵀ is the second moment of the gradients in the features."""
        values, vectors = torch.linalg.eigh(self.gradients.cpu())
        root = vectors * values.clamp_min(0).sqrt()
        return root if self.is_wide else self.weights @ root


class _Done(Exception):
    """The rest of the run is not needed."""


def _choose_sites(rules: Sequence[LinearRule], output: Tensor, batches: int) -> Tensor:
    blocks = [block for rule in rules for block in rule.blocks]
    wanted = max(
        (max(_FEWEST_ROWS, _ROWS_A_FEATURE * len(b.inputs)) // b.channels.shape[1] for b in blocks), default=0
    )
    count = output.numel() // output.shape[rules[0].output_axis]
    return torch.randperm(count, device="cpu")[: wanted // batches + 1].to(output.device)


def _rows(
    task: Task, model: nn.Module, arguments: Arguments, rules: Mapping[str, LinearRule], sites: Sites
) -> Rows:
    found: defaultdict[str, list[list[Tensor]]] = defaultdict(list)

    def read(name: str, inputs: list[Tensor]) -> None:
        with torch.no_grad():
            found[name].append(rules[name].features(inputs, sites[name][len(found[name])]))
        if all(len(found[each]) == len(sites[each]) for each in rules):
            raise _Done

    with hooks_on({name: rule.module for name, rule in rules.items()}, read), suppress(_Done):
        task.run(model, arguments)
    return {
        name: [torch.cat(calls).flatten(0, 1) for calls in zip(*each, strict=True)]
        for name, each in found.items()
    }


def rows_of(task: Task, model: nn.Module, index: int, rules: Mapping[str, LinearRule], sites: Sites) -> Rows:
    """The features in one batch, and below them their change under its nudge, if it has one."""
    rules = {name: rule for name, rule in rules.items() if sites[name]}
    rows = _rows(task, model, task.batches[index], rules, sites)
    return _with_nudge(rows, task, model, index, rules, sites)


def _with_nudge(
    rows: Rows, task: Task, model: nn.Module, index: int, rules: Mapping[str, LinearRule], sites: Sites
) -> Rows:
    if not task.nudged:
        return rows
    moved = _rows(task, model, task.nudged[index], rules, sites)
    return {
        name: [torch.cat([x, _NUDGE_WEIGHT * (y - x)]) for x, y in zip(blocks, moved[name], strict=True)]
        for name, blocks in rows.items()
    }


def product(left: Tensor, right: Tensor) -> Tensor:
    return left.double().T @ right.double()


def measure(
    task: Task, rules: Mapping[str, LinearRule], addends: Mapping[str, str], step: Callable[[], object]
) -> tuple[dict[str, list[Moments]], list[Sample]]:
    """One pass forward and back. A random sum of the outputs stands for them all."""
    moments = {name: [Moments(weights) for weights in rule.weights()] for name, rule in rules.items()}
    samples, size = [], 0
    for index in range(len(task.batches)):
        sites, rows = _add_batch(task, index, rules, addends, moments)
        size += sum(x.numel() for blocks in rows.values() for x in blocks)
        samples.append(Sample(sites, rows if size <= _MOST_STORED else None))
        step()
    for name, blocks in moments.items():
        if not all(each.features.isfinite().all() and each.gradients.isfinite().all() for each in blocks):
            raise ValueError(f"The features or gradients of {name!r} are NaN or infinite on these inputs.")
    return moments, samples


def _add_batch(
    task: Task,
    index: int,
    rules: Mapping[str, LinearRule],
    addends: Mapping[str, str],
    moments: Mapping[str, Sequence[Moments]],
) -> tuple[Sites, Rows]:
    sites: Sites = {name: [] for name in rules}
    calls: list[tuple[str, list[Tensor], Tensor, Tensor]] = []

    def tap(name: str, inputs: list[Tensor], output: object) -> object:
        zero = torch.zeros_like(tensors_in(output)[0], requires_grad=True)
        if name in addends:  # Maps whose outputs are added are fitted together, on the same sites.
            sites[name] = sites[addends[name]]
        else:
            partners = [rules[second] for second, first in addends.items() if first == name]
            sites[name].append(_choose_sites([rules[name], *partners], zero, len(task.batches)))
        calls.append((name, [x.detach().clone() for x in inputs], sites[name][-1], zero))
        return tapped(output, zero)

    with hooks_on({name: rule.module for name, rule in rules.items()}, after=tap):
        outputs, _ = task.run(task.model, task.batches[index], with_graph=True)
    with torch.enable_grad():
        total = sum((y * (2 * torch.randint(2, y.shape) - 1).to(y)).sum() for y in outputs if y.requires_grad)
    if not isinstance(total, Tensor):
        raise ValueError("The output has no gradient. Pass output= a function that picks the model's numbers.")
    gradients = torch.autograd.grad(total, [call[-1] for call in calls], materialize_grads=True)
    features = defaultdict(list)
    for (name, inputs, chosen, _), gradient in zip(calls, gradients, strict=True):
        rule = rules[name]
        flat = gradient.movedim(rule.output_axis, -1).reshape(-1, gradient.shape[rule.output_axis])
        features[name].append(rule.features(inputs, chosen))
        for each, part in zip(moments[name], rule.gradients(inputs, chosen, flat[chosen]), strict=True):
            rows = part.flatten(0, 1)
            if each.is_wide:
                rows = rows @ each.weights.to(rows).T
            each.gradients = each.gradients + product(rows, rows) * len(flat) / max(len(chosen), 1)
    found = {
        name: [torch.cat(x).flatten(0, 1) for x in zip(*each, strict=True)] for name, each in features.items()
    }
    found = _with_nudge(found, task, task.model, index, {name: rules[name] for name in found}, sites)
    for name, blocks in found.items():
        for each, rows in zip(moments[name], blocks, strict=True):
            each.features, each.rows = each.features + product(rows, rows), each.rows + len(rows)
    return sites, found
