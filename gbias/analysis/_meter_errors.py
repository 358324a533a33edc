"""The error of one output: its change under a transformation, over its spread between inputs."""

import math
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from gbias.analysis._meter_rows import Rows, length, round_off, wide
from gbias.analysis._meter_runs import Output, copied
from gbias.models import Path, leaves
from gbias.plugin import first_answer
from gbias.spaces import Move, Mover, matching_move, read_mover


class Tally:
    """The worst error so far of the tensors in one output. `rule` says how they should move."""

    def __init__(
        self, subject: str, reference: Output, rule: Any, source: Mover | None, rows: Mapping[Path, Rows]
    ) -> None:
        self._subject, found = subject, {leaf.path: leaf.tensor for leaf in leaves(reference.value)}
        inexact = [path for path in rows if found[path].is_floating_point() or found[path].is_complex()]
        self._reference, self._targets, self._rows = found, dict(found), {p: rows[p] for p in inexact or rows}
        self._moves: dict[Path, tuple[Mover, Move]] = {}
        if is_function(rule):
            self._targets = self._tensors(rule(copied(reference.value)), "output_transform")
        elif source is not None and not is_invariant(rule):
            types = dict(zip(found, reference.types, strict=True))
            for path in self._rows:
                if (space := types[path] if rule is None else rule) is not None:
                    target = read_mover(space, tuple(found[path].shape), source)
                    self._moves[path] = target, matching_move(source, target)
                    self._targets[path] = target.in_band(found[path])
        self._spreads = {path: self._spread(path) for path in self._rows}
        self._changes = dict.fromkeys(self._rows, 0.0)

    @property
    def is_empty(self) -> bool:
        return not self._rows

    def add(self, element: Any, output: Output) -> None:
        tensors = self._tensors(output.value, "The transform")
        for path in self._rows:
            actual, expected = wide(tensors[path]), wide(self._targets[path])
            if path in self._moves:
                target, move = self._moves[path]
                actual, expected = target.in_band(actual), move(element, expected)
            self._changes[path] = max(self._changes[path], self._length(path, actual - expected))

    def error(self) -> float:
        """A constant tensor beside others that vary counts only if the transformation changes it."""
        errors = [
            change / self._spreads[path] if self._spreads[path] else math.inf
            for path, change in self._changes.items()
            if self._spreads[path] or change > self._floor(path, self._targets[path])
        ]
        return max(errors, default=math.inf)

    def noise(self, again: Output) -> float:
        """The error of a second run on the same input."""
        tensors = self._tensors(again.value, "A second run on x")
        errors = [
            self._length(path, wide(tensors[path]) - wide(self._reference[path])) / spread
            for path, spread in self._spreads.items()
            if spread
        ]
        return max(errors, default=0.0)

    def _tensors(self, value: Any, cause: str) -> dict[Path, Tensor]:
        """By key where the keys are the same, since a dict may come back in another order."""
        found = {leaf.path: leaf.tensor for leaf in leaves(value)}
        tensors = [found[path] for path in (self._targets if found.keys() == self._targets.keys() else found)]
        before, after = ([tuple(y.shape) for y in each] for each in (self._targets.values(), tensors))
        if before != after:
            raise ValueError(
                f"{cause} changes the shapes of {self._subject} from {before} to {after}, so they cannot be "
                "compared. It must map a batch to a batch of the same samples."
            )
        return dict(zip(self._targets, tensors, strict=True))

    def _spread(self, path: Path) -> float:
        """The root mean square distance between the outputs of two different samples, or 0 for round-off."""
        y, (axis, follows_x) = self._targets[path], self._rows[path]
        shifted, count = wide(y) - wide(y.narrow(axis, 0, 1)), y.shape[axis]
        spread = self._length(path, shifted - shifted.mean(axis, True)) * math.sqrt(2 * count / (count - 1))
        # An entry that never changes has no round-off, however large it is.
        return spread if follows_x and spread > self._floor(path, y * (shifted != 0).any(axis, True)) else 0.0

    def _floor(self, path: Path, y: Tensor) -> float:
        return round_off(y) * self._length(path, wide(y))

    def _length(self, path: Path, y: Tensor) -> float:
        """The root mean square of the samples' lengths."""
        if not math.isfinite(total := length(y)):
            raise ValueError(f"There are NaN or infinite values in {self._subject}. Check x and the transform.")
        return total / math.sqrt(y.shape[self._rows[path].axis])


def is_invariant(rule: Any) -> bool:
    return isinstance(rule, str) and rule == "invariant"


def is_function(value: Any) -> bool:
    """escnn's field types and representations can be called too, and so can e3nn's grids."""
    return callable(value) and first_answer("as_space", value) is None
