"""The error of one output: its change under a transformation, over its spread between inputs."""

import math
from typing import Any

import torch
from torch import Tensor

from gbias.plugin import _first_answer
from gbias.probe._trees import leaves
from gbias.tn._meter_pairs import Move, matching_move, read_mover
from gbias.tn._meter_runs import Output, copied
from gbias.tn._movers import Mover

_ROUND_OFF = 4  # Outputs that differ by no more than this many last digits do not vary.


class Tally:
    """The worst error so far of the tensors in one output. `rule` says how they should move."""

    def __init__(self, subject: str, reference: Output, rule: Any, source: Mover | None) -> None:
        self._subject, found = subject, leaves(reference.value)
        self._targets = [leaf.tensor for leaf in found]
        rows = [index for index, y in enumerate(self._targets) if y.ndim and len(y) > 1 and y.numel()]
        inexact = [
            index
            for index in rows
            if found[index].tensor.is_floating_point() or found[index].tensor.is_complex()
        ]
        self._measured = inexact or rows
        self._moves: dict[int, tuple[Mover, Move]] = {}
        if is_function(rule):
            self._targets = self._tensors(rule(copied(reference.value)), "output_transform")
        elif source is not None and not is_invariant(rule):
            for index in self._measured:
                if (space := reference.types[index] if rule is None else rule) is not None:
                    target = read_mover(space, tuple(self._targets[index].shape))
                    self._moves[index] = target, matching_move(source, target)
                    self._targets[index] = target.in_band(self._targets[index])
        self._spreads = {index: self._spread(self._targets[index]) for index in self._measured}
        self._changes = dict.fromkeys(self._measured, 0.0)

    @property
    def is_empty(self) -> bool:
        return not self._measured

    def add(self, element: Any, output: Output) -> None:
        tensors = self._tensors(output.value, "The transform")
        for index in self._measured:
            actual, expected = _wide(tensors[index]), _wide(self._targets[index])
            if index in self._moves:
                target, move = self._moves[index]
                actual, expected = target.in_band(actual), move(element, expected)
            self._changes[index] = max(self._changes[index], self._length(actual - expected))

    def error(self) -> float:
        """A constant tensor beside others that vary counts only if the transformation changes it."""
        errors = [
            change / self._spreads[index] if self._spreads[index] else math.inf
            for index, change in self._changes.items()
            if self._spreads[index] or change > self._floor(self._targets[index])
        ]
        return max(errors, default=math.inf)

    def _tensors(self, value: Any, cause: str) -> list[Tensor]:
        tensors = [leaf.tensor for leaf in leaves(value)]
        before, after = ([tuple(y.shape) for y in each] for each in (self._targets, tensors))
        if before != after:
            raise ValueError(
                f"{cause} changes the shapes of {self._subject} from {before} to {after}, so they cannot be "
                "compared. It must map a batch to a batch of the same samples."
            )
        return tensors

    def _spread(self, y: Tensor) -> float:
        """The root mean square distance between the outputs of two different samples, or 0 for round-off."""
        wide = _wide(y)
        spread = self._length(wide - wide.mean(0)) * math.sqrt(2 * len(y) / (len(y) - 1))
        return spread if spread > self._floor(y) else 0.0

    def _floor(self, y: Tensor) -> float:
        precision = torch.finfo(y.dtype if y.is_floating_point() or y.is_complex() else torch.float64).eps
        return _ROUND_OFF * precision * self._length(_wide(y))

    def _length(self, y: Tensor) -> float:
        """The root mean square of the samples' lengths."""
        largest = float(y.abs().max())
        if not math.isfinite(largest):
            raise ValueError(f"There are NaN or infinite values in {self._subject}. Check x and the transform.")
        return largest and largest * float(torch.linalg.vector_norm(y / largest)) / math.sqrt(len(y))


def is_invariant(rule: Any) -> bool:
    return isinstance(rule, str) and rule == "invariant"


def is_function(value: Any) -> bool:
    """escnn's field types and representations can be called too, and so can e3nn's grids."""
    return callable(value) and _first_answer("as_space", value) is None


def _wide(y: Tensor) -> Tensor:
    return y.to(torch.promote_types(y.dtype, torch.float64))
