"""The error of one output: its change under a transformation, over its spread between inputs."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gbias.analysis._meter_fit import ChannelFit
from gbias.analysis._meter_inputs import Rows, is_function, length, lengths, round_off, wide
from gbias.models import Leaf, Output, Path, copied, leaves
from gbias.spaces import (
    STILL,
    Element,
    GridMover,
    Match,
    Mover,
    SpaceLike,
    by_channel,
    cannot_match,
    doubts_about,
    has_plain_channels,
    image,
    is_trivial,
    matches,
    read_mover,
)

NOISE = 1e-4  # Less may come from the order in which a GPU adds.
BROKEN = 1e-3  # More is worth an explanation.


class NoMatchError(ValueError):
    """An output's group has nothing in common with the input's that gbias can find."""


@dataclass(frozen=True)
class Setting:
    """What the outputs of one batch share. `types` gives those that the model declares."""

    source: Mover | None
    types: Callable[[], Iterable[SpaceLike]]
    trials: int
    fits: bool


@dataclass(frozen=True)
class Figure:
    """The errors by trial, and the standard error of the worst one's logarithm over `count` samples."""

    errors: dict[int, float]
    deviation: float = math.nan
    count: int = 0

    @property
    def error(self) -> float:
        return max(self.errors.values())


class Spread:
    """How far the samples of one tensor lie apart, over any number of batches."""

    def __init__(self, rows: Rows) -> None:
        self.axis, self._follows_x = rows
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
        return lengths((shifted - self._mean).movedim(axis, 0))

    def length(self) -> float:
        """That of a change which takes each sample as far as to another, or 0 if they differ by round-off."""
        spread = self._scatter * math.sqrt(2 * self.count / (self.count - 1))
        return spread if self._follows_x and spread > self._floor else 0.0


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
    """One tensor of an output. Without `rows` it has no spread, and a change is relative to its own length."""

    def __init__(self, rows: Rows | None) -> None:
        self.spread = None if rows is None else Spread(rows)
        self.fit: ChannelFit | None = None
        self.doubts: list[str] = []
        self.length, self.ways = 0.0, 1
        self._changes: dict[int, dict[int, Changes]] = defaultdict(partial(defaultdict, Changes))
        self._change_of_lengths = 0.0

    def start(self, leaf: Leaf, expected: Tensor, rule: Any, setting: Setting, is_own: bool) -> None:
        """`rule` says how the tensor should move. With `is_own` it is of the model's result."""
        self._target: Mover | None = None
        self._matches, space = [STILL], leaf.feature_type if rule is None else rule
        if setting.source is not None and space is not None and not is_invariant(rule):
            with suppress(*[ValueError] * (self.spread is None)):  # The space may be meant for the others.
                self._follow(space, leaf, setting.source, setting.types, is_own)
        self.expected = expected if self._target is None else self._target.in_band(expected)
        self.length = math.hypot(self.length, length(wide(self.expected).nan_to_num(0)))
        self._distances = np.ones(1) if self.spread is None else self.spread.add(self.expected)
        self._is_given, self._is_function = rule is not None and self._target is not None, is_function(rule)
        if self._is_given:
            self.doubts = doubts_about(rule, tuple(leaf.tensor.shape))
        elif space is None and not is_own and _may_be_tokens(leaf.tensor, setting.source):
            self.doubts = [
                f"Its shape is {tuple(leaf.tensor.shape)}, and with no space it is expected to stay. If it "
                'holds tokens, pass layers={name: spaces.tokens(group, prefix=...)}, and otherwise "invariant".'
            ]
        if setting.fits and self.spread is not None and (rule is not None or self._target is None):
            self.fit = self.fit or ChannelFit(self._by_channel(self.expected), setting.trials)
            self.fit.start(self._by_channel(self.expected))

    def add(self, trial: int, element: Element, y: Tensor) -> None:
        actual = wide(y) if self._target is None else self._target.in_band(wide(y))
        for index, match in enumerate(self._matches):
            if not match.has(element):
                continue
            expected = match.move(element, wide(self.expected))
            change = actual - expected
            by_sample = (
                change.nan_to_num(0)[None] if self.spread is None else change.movedim(self.spread.axis, 0)
            )
            self._changes[index][trial].add(lengths(by_sample), self._distances)
            if self.fit is not None and not index:
                self.fit.add(trial, self._by_channel(expected), self._by_channel(actual))
            if self._is_given and self._target is not None and has_plain_channels(self._target):
                sizes = [self._by_channel(each).norm(dim=-1) for each in (actual, expected)]
                self._change_of_lengths = max(self._change_of_lengths, length(sizes[0] - sizes[1]))

    @property
    def changes(self) -> dict[int, Changes]:
        """By trial, in the reading that fits best."""
        return min(self._changes.values(), key=lambda each: max(c.length for c in each.values()), default={})

    @property
    def change(self) -> float:
        return max((each.length for each in self.changes.values()), default=0.0)

    def figure(self) -> Figure:
        scale = self.length if self.spread is None else self.spread.length()
        errors = {
            trial: each.length / scale if scale else math.inf if each.length or not self.change else 0.0
            for trial, each in self.changes.items()
        }
        return Figure(errors, *self.changes[max(errors, key=errors.__getitem__)].deviation())

    def fitted(self) -> float:
        """The worst error that is left after a fit, or 0 without one."""
        if self.fit is None or self.spread is None or not self.spread.length():
            return 0.0
        return max(self.fit.changes().values()) / self.spread.length()

    @property
    def changes_channels(self) -> bool:
        """Whether each site keeps its length, and so could differ by an orthogonal matrix alone."""
        is_watched = self._is_given and self._target is not None and has_plain_channels(self._target)
        return is_watched and self._change_of_lengths < BROKEN * self.change

    def _follow(
        self,
        space: SpaceLike,
        leaf: Leaf,
        source: Mover,
        types: Callable[[], Iterable[SpaceLike]],
        is_own: bool,
    ) -> None:
        shape = (1,) * (self.spread is None) + tuple(leaf.tensor.shape)
        try:
            target = read_mover(space, shape, source)
        except ValueError as error:
            raise ValueError(" ".join([str(error), *doubts_about(space, shape)])) from None
        found: list[Match] = matches(source, target, types)
        if not found:
            raise NoMatchError(*cannot_match(source, target).args)
        # A model that ends invariant to a subgroup alone must not pass for invariant.
        self._target, self._matches = target, [STILL] if is_own and is_trivial(target) else found
        self.ways = len(self._matches)

    def _by_channel(self, y: Tensor) -> Tensor:
        """Where no space says, an image's channels are axis 1, and any other tensor's are its last."""
        if self._target is not None:
            return by_channel(self._target.action, y)
        y = y.movedim(self.spread.axis if self.spread else 0, 0)
        y = y.movedim(1, -1) if y.ndim > 3 or (self._is_function and y.ndim == 3) else y
        return y.reshape(len(y), -1, y.shape[-1] if y.ndim > 1 else 1)


class Tally:
    """The errors so far of the tensors in one output. `start` each batch, and `add` each of its variants.

    Those with a row for each sample are measured. Any other counts only if it changes and may be a result of
    one sample: it has a single row, or x `may_be_one` molecule, whose rows are atoms.
    """

    def __init__(self, name: str, first: Output, rows: Mapping[Path, Rows], may_be_one: bool) -> None:
        self._name, self._subject = name, subject(name)
        found = {leaf.path: leaf.tensor for leaf in first.leaves}
        inexact = [path for path, y in found.items() if y.is_floating_point() or y.is_complex()]
        measured = [path for path in rows if path in inexact] or rows
        self._measured = {path: Track(rows[path]) for path in measured}
        others = [path for path, y in found.items() if y.numel() and y.layout == torch.strided]
        self._others = {path: Track(None) for path in others if measured and path not in measured}
        self._counted = [path for path in inexact if may_be_one or found[path].shape[:1].numel() == 1]
        self._tracks = self._measured | self._others
        self.is_typed = any(leaf.feature_type is not None for leaf in first.leaves)

    @property
    def is_empty(self) -> bool:
        return not self._measured

    def start(self, reference: Output, rule: Any, setting: Setting) -> None:
        """`rule` says how the tensors should move."""
        self._reference = self._targets = {leaf.path: leaf.tensor for leaf in reference.leaves}
        if is_function(rule):
            self._targets = self._tensors(rule(copied(reference.value)), "output_transform")
        for leaf in reference.leaves:
            if leaf.path in self._measured:
                self._length(wide(self._targets[leaf.path]))
            if leaf.path in self._tracks:
                self._tracks[leaf.path].start(leaf, self._targets[leaf.path], rule, setting, not self._name)

    def add(self, trial: int, element: Element, output: Output) -> None:
        tensors = self._tensors(output.value, "The transform")
        for path, track in self._tracks.items():
            if path in self._measured:
                self._length(tensors[path])
            track.add(trial, element, tensors[path])

    def worst(self) -> tuple[Figure, Track]:
        """A constant tensor beside others that vary counts only if the transformation changes it."""
        tracks = [
            *(
                t
                for t in self._measured.values()
                if t.spread and (t.spread.length() or t.change > t.spread.round_off)
            ),
            *(self._others[path] for path in self._changed() if path in self._counted),
        ]
        if not all(track.changes for track in self._measured.values()):
            raise ValueError(
                f"No element that was tried is in the group of {self._subject}. Try more elements."
            )
        pairs = [(track.figure(), track) for track in tracks or self._measured.values()]
        worst = max(pairs, key=lambda pair: pair[0].error)
        errors = {trial: max(figure.errors.get(trial, 0) for figure, _ in pairs) for trial in worst[0].errors}
        return Figure(errors, worst[0].deviation, worst[0].count), worst[1]

    @property
    def tracks(self) -> Iterable[Track]:
        return self._measured.values()

    def warnings(self) -> list[str]:
        """With {} for the outputs that each is about."""
        lost = ["".join(f"[{key!r}]" for key in path) for path in self._changed() if path not in self._counted]
        passed_over = (
            f"The transform changes {', '.join(lost)} of {{}}, which the figure leaves out: it holds whole "
            "numbers, or has no row for each sample. If it should stay, the model lacks the symmetry."
        )
        return [f"In {{}}: {doubt}" for track in self.tracks for doubt in track.doubts] + [passed_over] * bool(
            lost
        )

    def noise(self, again: Output) -> float:
        """The error of a second run on the first batch."""
        tensors = self._tensors(again.value, "A second run on x")
        errors = [
            self._length(wide(tensors[path]) - wide(self._reference[path])) / track.spread.length()
            for path, track in self._measured.items()
            if track.spread and track.spread.length()
        ]
        return max(errors, default=0.0)

    def _changed(self) -> list[Path]:
        """A sum may be zero but for the round-off of its terms, which may be the other tensors."""
        floor = 8 * math.hypot(*(each.spread.round_off for each in self._measured.values() if each.spread))
        return [
            path
            for path, track in self._others.items()
            if track.change > max(floor, 8 * round_off(track.expected) * track.length)
            and (path in self._counted or track.change > NOISE * track.length)
        ]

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
        if not math.isfinite(total := length(wide(y))):
            raise ValueError(f"There are NaN or infinite values in {self._subject}. Check x and the transform.")
        return total


def _may_be_tokens(y: Tensor, source: Mover | None) -> bool:
    is_of_image = isinstance(source, GridMover) and len(source.grid) == 2
    return is_of_image and y.ndim == 3 and bool(doubts_about(image("D4"), tuple(y.shape)))


def subject(name: str) -> str:
    return f"the output of {name!r}" if name else "the model's output"


def is_invariant(rule: object) -> bool:
    return isinstance(rule, str) and rule == "invariant"
