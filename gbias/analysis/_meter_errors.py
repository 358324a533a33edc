"""The error of one output: its change under a transformation, over its spread between inputs."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from gbias.analysis._meter_inputs import Rows, is_function, length, round_off, wide
from gbias.models import Output, Path, copied, leaves
from gbias.spaces import Element, Move, Mover, matching_move, read_mover


class Spread:
    """How far the samples of one tensor lie apart, over any number of batches."""

    def __init__(self, rows: Rows) -> None:
        self.axis, self._follows_x = rows
        self.count, self.round_off = 0, 0.0
        self._scatter = self._floor = 0.0  # roots of sums of squares

    def add(self, y: Tensor) -> None:
        axis, count = self.axis, y.shape[self.axis]
        if not self.count:
            self._origin = wide(y.narrow(axis, 0, 1))
            self._mean = 0 * self._origin
        if y.narrow(axis, 0, 1).shape != self._origin.shape:
            raise ValueError(
                "The batches' outputs differ in shape, so they have no spread. Measure each size apart."
            )
        shifted, share = wide(y) - self._origin, count / (self.count + count)
        step = (mean := shifted.mean(axis, True)) - self._mean
        self._scatter = math.hypot(
            self._scatter, length(shifted - mean), length(step) * math.sqrt(self.count * share)
        )
        self._mean, self.count = self._mean + share * step, self.count + count
        self.round_off = math.hypot(self.round_off, round_off(y) * length(wide(y)))
        # An entry that never changes has no round-off, however large it is.
        self._floor = math.hypot(self._floor, round_off(y) * length(wide(y) * (shifted != 0).any(axis, True)))

    def length(self) -> float:
        """That of a change which takes each sample as far as to another, or 0 if they differ by round-off."""
        spread = self._scatter * math.sqrt(2 * self.count / (self.count - 1))
        return spread if self._follows_x and spread > self._floor else 0.0


class Tally:
    """The errors so far of the tensors in one output. `start` each batch, and `add` each of its variants."""

    def __init__(self, subject: str, first: Output, rows: Mapping[Path, Rows]) -> None:
        self._subject, found = subject, {leaf.path: leaf.tensor for leaf in first.leaves}
        inexact = [path for path in rows if found[path].is_floating_point() or found[path].is_complex()]
        self._spreads = {path: Spread(rows[path]) for path in inexact or rows}
        self._changes = {path: defaultdict[int, float](float) for path in self._spreads}

    @property
    def is_empty(self) -> bool:
        return not self._spreads

    def start(self, reference: Output, rule: Any, source: Mover | None) -> None:
        """`rule` says how the tensors should move."""
        self._reference = {leaf.path: leaf.tensor for leaf in reference.leaves}
        self._targets, self._moves = dict(self._reference), dict[Path, tuple[Mover, Move]]()
        if is_function(rule):
            self._targets = self._tensors(rule(copied(reference.value)), "output_transform")
        elif source is not None and not is_invariant(rule):
            for leaf in reference.leaves:
                if (
                    leaf.path in self._spreads
                    and (space := leaf.feature_type if rule is None else rule) is not None
                ):
                    target = read_mover(space, tuple(leaf.tensor.shape), source)
                    self._moves[leaf.path] = target, matching_move(source, target)
                    self._targets[leaf.path] = target.in_band(leaf.tensor)
        for path, spread in self._spreads.items():
            self._length(wide(self._targets[path]))
            spread.add(self._targets[path])

    def add(self, trial: int, element: Element, output: Output) -> None:
        tensors = self._tensors(output.value, "The transform")
        for path, changes in self._changes.items():
            actual, expected = wide(tensors[path]), wide(self._targets[path])
            if path in self._moves:
                target, move = self._moves[path]
                actual, expected = target.in_band(actual), move(element, expected)
            changes[trial] = math.hypot(changes[trial], self._length(actual - expected))

    def error(self) -> float:
        """A constant tensor beside others that vary counts only if the transformation changes it."""
        worst = [(max(self._changes[path].values()), spread) for path, spread in self._spreads.items()]
        errors = [
            change / spread.length() if spread.length() else math.inf
            for change, spread in worst
            if spread.length() or change > spread.round_off
        ]
        return max(errors, default=math.inf)

    def noise(self, again: Output) -> float:
        """The error of a second run on the first batch."""
        tensors = self._tensors(again.value, "A second run on x")
        errors = [
            self._length(wide(tensors[path]) - wide(self._reference[path])) / spread.length()
            for path, spread in self._spreads.items()
            if spread.length()
        ]
        return max(errors, default=0.0)

    def _tensors(self, value: object, cause: str) -> dict[Path, Tensor]:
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

    def _length(self, y: Tensor) -> float:
        if not math.isfinite(total := length(y)):
            raise ValueError(f"There are NaN or infinite values in {self._subject}. Check x and the transform.")
        return total


def is_invariant(rule: object) -> bool:
    return isinstance(rule, str) and rule == "invariant"
