"""The one loop: it runs a model's copy on transformed inputs, and hands each layer's value to a reader."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Bool
from torch import Tensor

from gbias.models import (
    Arguments,
    Call,
    FirstPass,
    Layer,
    Leaf,
    Output,
    Place,
    Precision,
    Replica,
    Rows,
    copied,
    find_rows,
    leaves,
    weights_of,
    with_bit,
    with_rounded_constants,
)
from gbias.symmetry._lengths import is_close, is_inexact, lengths, offset_round_off, pass_round_off, wide
from gbias.symmetry._motion import Motion

Reader = Callable[[Place, Tensor], object]
Changes = dict[Place, np.ndarray]


def _other(y: Tensor) -> Tensor:
    """Whole numbers only change places, since others might be out of range."""
    if not y.is_floating_point():
        return y.roll(1)
    return (y * torch.linspace(0.5, 0.9, y.numel(), device=y.device).view(y.shape)).to(y.dtype)


def _rows(y: Tensor) -> np.ndarray:
    return lengths(torch.atleast_1d(wide(y)).nan_to_num(0))


class Loop:
    """`first` has each tensor of the pass on the batch as it is, in the order in which they were made.

    `values` has what each call of a layer returned, whole. The model's own result is read if `has_output`.
    `passed_on` has the entries of a dict that a layer got and left as they were.
    """

    def __init__(self, replica: Replica, call: Call, has_output: bool) -> None:
        self._replica, self.call, self._has_output = replica, call, has_output
        self.first, self.values = dict[Place, Leaf](), dict[tuple[str, int], object]()
        self.passed_on: set[Place] = set()
        self._altered: dict[tuple[bool, ...], dict[Place, Tensor]] = {}

        def keep(name: str, number: int, output: Output) -> None:
            value = self.values[name, number] = copied(output.value)
            copies = {leaf.path: leaf.tensor for leaf in leaves(value)} if output.leaves else {}
            for place, leaf in _placed(name, number, output):
                self.first[place] = replace(leaf, tensor=copies[leaf.path])
                if output.aliases.get(leaf.path) is False and leaf.path and isinstance(leaf.path[-1], str):
                    self.passed_on.add(place)

        self._visit(call.arguments(), keep)
        tensors = [*(leaf.tensor for leaf in call.leaves), *weights_of(replica.modules.values())]
        self._dtypes = [torch.float64, *(each.dtype.to_real() for each in tensors if is_inexact(each))]
        self._dtypes.append(with_rounded_constants(Precision(torch.float64), replica.runner).dtype)

    def precision(self, places: Collection[Place]) -> torch.dtype:
        """The lowest of the inputs, the weights and these tensors."""
        own = [self.first[place].tensor for place in places]
        dtypes = [*self._dtypes, *(each.dtype.to_real() for each in own if is_inexact(each))]
        return max(dtypes, key=lambda dtype: torch.finfo(dtype).eps)

    def try_assumptions(self, may_interact: bool = False) -> None:
        observed = {place: leaf.tensor for place, leaf in self.first.items()}
        self._replica.plan_trial(
            FirstPass(self.call, observed, self.observe, self.precision(observed), may_interact)
        )

    def refuse_unplaced(self, motion: Motion) -> None:
        """An input that may be geometric does no harm if the model does not read it, as with a label.

        One that goes straight into a module that declares its type moves by that.
        """
        if motion.unplaced and self._replica.runner.has_types:
            self._move_by_type(motion)
        changes = {leaf: self._changes([leaf]) for leaf in motion.unplaced}
        read = [leaf for leaf in changes if changes[leaf]]
        if doubtful := [leaf for leaf in read if not self._is_scalars(motion, leaf, changes[leaf])]:
            raise motion.cannot_place(doubtful)

    def run(self, arguments: Arguments, places: Collection[Place], read: Reader) -> None:
        """One pass, in which each of these tensors must turn up in the shape that it had."""
        missing = set(places)

        def hand_over(name: str, number: int, output: Output) -> None:
            for place, leaf in _placed(name, number, output):
                if place in missing and leaf.tensor.shape == self.first[place].tensor.shape:
                    missing.remove(place)
                    read(place, leaf.tensor.detach())

        self._visit(arguments, hand_over)
        if missing:
            place = next(each for each in self.first if each in missing)
            remedy = (
                "Leave that layer out."
                if place.layer
                else "It must map a batch to a batch of the same samples."
            )
            raise ValueError(
                f"The transform changes the shapes of {subject(place)}, which was "
                f"{tuple(self.first[place].tensor.shape)}, or how often it is computed. {remedy}"
            )

    def observe(self, call: Call) -> dict[Place, Tensor]:
        found: dict[Place, Tensor] = {}

        def keep(name: str, number: int, output: Output) -> None:
            found.update((place, leaf.tensor.detach().clone()) for place, leaf in _placed(name, number, output))

        self._visit(call.arguments(), keep)
        return found

    def rows(self, place: Place) -> Rows | None:
        """Where the samples lie in that tensor. In doubt, they are the entries that follow each sample."""
        count = self.call.samples.count
        return find_rows(
            self.first[place].tensor.shape,
            self.call.samples,
            lambda bit, value: self.touched(place, with_bit(count, bit, value)),
            any_axis=True,
        )

    def touched(
        self, place: Place, samples: Bool[Tensor, " batch"], at_all: bool = False
    ) -> Bool[Tensor, "..."] | None:
        """The entries that change with those samples, by more than round-off or `at_all`. None if the shape
        does."""
        y, other = wide(self.first[place].tensor), self.altered(place, samples)
        if other is None:
            return None
        spread = 0 if at_all else (y - y.flatten()[0]).abs().max()
        return (wide(other) - y).abs() > min(100 * torch.finfo(self.precision([place])).eps, 0.02) * spread

    def altered(self, place: Place, samples: Bool[Tensor, " batch"]) -> Tensor | None:
        """That tensor with other values in those samples. None if its shape changes."""
        if (key := tuple(samples.tolist())) not in self._altered:
            self._altered[key] = self.observe(self.call.altered(samples))
        other = self._altered[key].get(place)
        return other if other is not None and other.shape == self.first[place].tensor.shape else None

    def _move_by_type(self, motion: Motion) -> None:
        real = {leaf.path for leaf in motion.unplaced if leaf.tensor.is_floating_point()}
        # An arrival is noted if it needs a gradient.
        marked = self.call.changed(lambda leaf: leaf.tensor.detach().requires_grad_(leaf.path in real))
        self._replica.run(marked)
        for leaf in motion.unplaced:
            arrivals = (each for each in self._replica.sites.arrivals if each.tensor.requires_grad)
            if arrival := next(
                (each for each in arrivals if is_close(each.tensor.detach(), leaf.tensor)), None
            ):
                motion.move_as(leaf, arrival.feature_type)

    def _changes(self, inputs: Collection[Leaf], other: Callable[[Tensor], Tensor] = _other) -> Changes:
        """By how much each row of a tensor changes with other values in those inputs, if any does."""
        given = {leaf.path: other(leaf.tensor.detach()) for leaf in inputs}
        after = self.observe(self.call.with_leaves(lambda leaf: given.get(leaf.path, leaf.tensor)))
        found: Changes = {}
        for place, y in after.items():
            before = self.first[place].tensor if place in self.first else None
            if before is None or before.shape != y.shape:
                found[place] = np.full(1, np.inf)
            # A model may hand its inputs back, as SevenNet does.
            elif not is_close(y, before) and not any(is_close(y, each) for each in given.values()):
                found[place] = _rows(wide(y) - wide(before))
        return found

    def _is_scalars(self, motion: Motion, leaf: Leaf, changes: Changes) -> bool:
        """Whether the model shows, by how it uses that input, that it has no direction."""
        if leaf not in motion.likely_scalars or not changes.keys() <= self.first.keys():
            return False
        if leaf.tensor.shape == (self.call.samples.count,) != (1,) and self._is_by_sample(leaf):
            return True
        # What it makes with the points keeps its length, in whatever space, only if it is right to stay.
        if not changes.keys() & self._changes(motion.moved).keys():
            return False
        after: dict[Place, Tensor] = {}
        for arguments in motion.along(motion.mover.trials(2)):
            self.run(arguments, changes, after.__setitem__)
            for place, y in after.items():
                before, precision = _rows(self.first[place].tensor), self.precision([place])
                floor = (
                    10 * pass_round_off(precision) * changes[place].max()
                    + offset_round_off(precision) * before.max()
                )
                if not np.abs(_rows(y) - before).max() <= floor:
                    return False
        return True

    def _is_by_sample(self, leaf: Leaf) -> bool:
        """Three samples' numbers, such as volumes or times, look like a vector. But each reaches one sample."""
        sample, samples = int(leaf.tensor.abs().argmax()), self.call.samples
        changes = self._changes(
            [leaf], lambda y: torch.where(torch.arange(len(y), device=y.device) == sample, 0.7 * y, y)
        )
        for place, rows in changes.items():
            owners = samples.owners_of(self.first[place].tensor) if place in self.first else None
            if (
                owners is None
                or len(rows) != len(owners)
                or (rows[owners.cpu().numpy() != sample] > 1e-3 * rows.max()).any()
            ):
                return False
        return bool(changes)

    def _visit(self, arguments: Arguments, take: Callable[[str, int, Output], None]) -> None:
        replica, calls = self._replica, Counter[str]()

        def visit(layer: Layer, output: Output) -> None:
            if layer.name:
                calls[layer.name] += 1
                take(layer.name, calls[layer.name], output)

        replica.prepare()
        if self._has_output and replica.runner.has_types:
            replica.sites.follow_types(replica.root)
        result = replica.run(arguments, visit)
        if self._has_output:
            take("", 1, replica.sites.output(replica.root if replica.model is replica.root else None, result))


def _placed(name: str, number: int, output: Output) -> list[tuple[Place, Leaf]]:
    """Whole numbers beside real ones, such as indices, do not count towards a tensor's name."""
    found = [leaf for leaf in output.leaves if leaf.tensor.layout == torch.strided and leaf.tensor.numel()]
    main = [leaf for leaf in found if is_inexact(leaf.tensor)] or found
    return [(Place(name, number, leaf.path, main == [leaf]), leaf) for leaf in found]


def subject(place: Place | str) -> str:
    if isinstance(place, str):
        return f"the output of {place!r}" if place else "the model's output"
    return subject(place.name) if place.layer else subject("") + place.keys
