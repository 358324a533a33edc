"""The error of one output: its change under a transformation, over its spread between inputs."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np
from torch import Tensor

from gbias.spaces import Element, Match, Mover, by_channel, has_plain_channels
from gbias.symmetry._fit import ChannelFit, is_change_of_channels
from gbias.symmetry._lengths import length, lengths, round_off, wide


class Spread:
    """How far the samples of one tensor lie apart, over any number of batches."""

    def __init__(self, axis: int, follows_input: bool) -> None:
        self.axis, self._follows_input = axis, follows_input
        self.count, self.round_off = 0, 0.0
        self._scatter = self._floor = 0.0  # roots of sums of squares

    def add(self, y: Tensor) -> np.ndarray:
        """Each sample's distance from the mean so far."""
        axis, count = self.axis, y.shape[self.axis]
        if not self.count:
            self._origin = wide(y.narrow(axis, 0, 1))
            self._mean = 0 * self._origin
        if y.narrow(axis, 0, 1).shape != self._origin.shape:
            raise ValueError(
                "The batches' outputs differ in shape, so they have no spread. Measure each size separately."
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
        return lengths((shifted - self._mean).movedim(axis, 0))

    def length(self) -> float:
        """That of a change which takes each sample as far as to another, or 0 if they differ by round-off."""
        spread = self._scatter * math.sqrt(2 * self.count / (self.count - 1))
        return spread if self._follows_input and spread > self._floor else 0.0


class Changes:
    """The samples' changes under one transformation, and how their squares vary with those of the distances."""

    def __init__(self) -> None:
        self.length, self._units = 0.0, np.zeros(2)
        self._moments = np.zeros((3, 3))  # of 1, change² and distance², in `_units`

    def add(self, changes: np.ndarray, distances: np.ndarray) -> None:
        self.length = math.hypot(self.length, *changes)
        pair = np.stack([changes, distances])
        self._units = np.where(self._units > 0, self._units, pair.max(axis=1))
        rows = np.vstack(
            [np.ones(len(changes)), (pair / np.where(self._units > 0, self._units, 1)[:, None]) ** 2]
        )
        with np.errstate(over="ignore", invalid="ignore"):
            self._moments += rows @ rows.T

    def deviation(self) -> tuple[float, int]:
        """By the delta method, as the error is the root of a ratio of two means. And the count of samples."""
        count, sums = self._moments[0, 0], self._moments[0, 1:]
        if count < 2 or not sums.all():
            return (math.inf if count < 2 else 0.0), int(count)
        weights = np.array([1, -1]) / sums
        return math.sqrt(max(weights @ self._moments[1:, 1:] @ weights, 0) * count / (count - 1)) / 2, int(
            count
        )


class Track:
    """One tensor of an output. `start` each batch, and `add` each variant.

    Without a `spread`, a change is relative to its own length. So is that of a layer that is the same for every
    sample, while a model's own result must not pass for invariant by that.
    """

    def __init__(self, spread: Spread | None, channels_come_first: bool, is_layer: bool) -> None:
        self.spread, self._is_layer = spread, is_layer
        self.fit: ChannelFit | None = None
        self.length, self.entries, self.moves_channels = 0.0, 0, False
        self._changes: dict[int, dict[int, Changes]] = defaultdict(partial(defaultdict, Changes))
        self._channels_come_first = channels_come_first

    def start(self, expected: Tensor, target: Mover | None, ways: Sequence[Match], trials_to_fit: int) -> None:
        """It should move by one of the `ways`, in the space of `target` if it has one."""
        self.target, self.ways = target, ways
        self.expected = expected if target is None else target.in_band(expected)
        self.length = math.hypot(self.length, length(wide(self.expected).nan_to_num(0)))
        self.entries += expected.numel()
        self._distances = np.ones(1) if self.spread is None else self.spread.add(self.expected)
        if trials_to_fit and self.spread is not None:
            self.fit = self.fit or ChannelFit(self._by_channel(self.expected), trials_to_fit)
            self.fit.start(self._by_channel(self.expected))

    def add(self, trial: int, element: Element, y: Tensor) -> None:
        actual = wide(y) if self.target is None else self.target.in_band(wide(y))
        for index, match in enumerate(self.ways):
            if not match.has(element):
                continue
            expected = match.move(element, wide(self.expected))
            change = actual - expected
            rows = change.nan_to_num(0)[None] if self.spread is None else change.movedim(self.spread.axis, 0)
            self._changes[index][trial].add(lengths(rows), self._distances)
            if self.fit is not None and not index:
                self.fit.add(trial, self._by_channel(expected), self._by_channel(actual))
            is_worst = self._changes[index][trial].length == self.change
            if is_worst and self.target is not None and has_plain_channels(self.target):
                self.moves_channels = is_change_of_channels(
                    self._by_channel(expected), self._by_channel(actual)
                )

    @property
    def changes(self) -> dict[int, Changes]:
        """By trial, in the way that fits best."""
        return min(self._changes.values(), key=lambda each: max(c.length for c in each.values()), default={})

    @property
    def change(self) -> float:
        return max((each.length for each in self.changes.values()), default=0.0)

    @property
    def varies(self) -> bool:
        """A constant tensor beside others counts only if the transformation changes it."""
        return self.spread is not None and bool(self.spread.length() or self.change > self.spread.round_off)

    @property
    def is_by_length(self) -> bool:
        return self.spread is None or (self._is_layer and not self.spread.length())

    def errors(self) -> dict[int, float]:
        """By trial."""
        if scale := self.spread.length() if self.spread and not self.is_by_length else self.length:
            return {trial: each.length / scale for trial, each in self.changes.items()}
        is_constant = not self.change and not self.is_by_length
        return {trial: math.inf if each.length or is_constant else 0.0 for trial, each in self.changes.items()}

    @property
    def error(self) -> float:
        return max(self.errors().values())

    def fitted(self) -> float:
        """The worst error that is left after a fit, or 0 without one."""
        if self.fit is None or self.spread is None or not self.spread.length():
            return 0.0
        return max(self.fit.changes().values()) / self.spread.length()

    def _by_channel(self, y: Tensor) -> Tensor:
        """Where no space says, an image's channels are axis 1, and any other tensor's are its last."""
        if self.target is not None:
            return by_channel(self.target.action, y)
        y = y.movedim(self.spread.axis if self.spread else 0, 0)
        y = y.movedim(1, -1) if y.ndim > 3 or (self._channels_come_first and y.ndim == 3) else y
        return y.reshape(len(y), -1, y.shape[-1] if y.ndim > 1 else 1)
