"""The meter on one model under one transform, over all batches, and what it finds in words."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gbias.common import as_tensor, whole_number
from gbias.models import (
    Arguments,
    Batch,
    Call,
    Names,
    Place,
    Replica,
    Runner,
    by_name,
    check_some,
    copied,
    leaves,
)
from gbias.spaces import Element, Mover, channel_irreps, describe_element, reversed_axes
from gbias.symmetry._errors import Track
from gbias.symmetry._lengths import is_close
from gbias.symmetry._loop import Loop, subject
from gbias.symmetry._meter import Meter, Rule, is_function, is_invariant, may_be_one_sample
from gbias.symmetry._motion import Inputs, Motion
from gbias.symmetry._result import Equivariance
from gbias.symmetry._strides import axes_reversed, explain_strides, has_stride


def run_checks(
    runner: Runner,
    x: object,
    transform: Rule,
    rule: Rule,
    layers: Names | None,
    elements: int,
    moves: Inputs,
    fits: bool,
) -> tuple["SymmetryCheck", "SymmetryCheck | None"]:
    """Of the model, and of its control."""
    rules, most = {"": rule} | by_name(layers, "layers"), whole_number(elements, "elements")
    for each in (
        part for own in rules.values() for part in (own.values() if isinstance(own, Mapping) else [own])
    ):
        if each is not None and not is_invariant(each) and is_function(each) != is_function(transform):
            raise TypeError(
                "transform and the output's transform must both be functions, or both be spaces: a function "
                "does not say which element of a group it is."
            )
    if moves is not None and is_function(transform):
        raise TypeError(
            "moves= names the inputs that a space moves. With a function as the transform, leave it out."
        )

    def attempt(inputs: object, is_whole: bool) -> tuple[SymmetryCheck, SymmetryCheck | None]:
        runners = filter(None, (runner, runner.control))
        checks = {
            each: SymmetryCheck(each, Meter(rules, fits), transform, moves, most, is_whole) for each in runners
        }
        check_some(runner.map(lambda replica: checks[replica.runner].add(replica), inputs))
        for check in checks.values():
            check.finish()
        return checks[runner], None if runner.control is None else checks[runner.control]

    if runner.signature.takes_apart(x):  # Some models take it whole, and that comes first.
        with suppress(Exception):
            return attempt([Batch(x)], is_whole=True)
    return attempt(x, is_whole=False)


class SymmetryCheck:
    """One model under one transform, over all batches. Shuffled weights may fail, and then give a `failure`."""

    def __init__(
        self, runner: Runner, meter: Meter, transform: Any, moves: Inputs, most: int, is_whole: bool
    ) -> None:
        self.runner, self.meter, self.failure = runner, meter, ""
        self._transform, self._moves, self._most, self._is_whole = transform, moves, most, is_whole
        self._mover: Mover | None = None
        self._elements: list[Element] = [0]
        self._notes: list[str] = []
        self._axes: list[int] = []

    def add(self, replica: Replica) -> None:
        try:
            if not self.failure:
                self._add(replica)
        except ValueError as error:
            if self.runner.shuffle_seed is None:
                raise
            self.failure = str(error)

    def finish(self) -> None:
        counted = {} if self.failure else self.meter.counted(self.runner)
        self.counted = {
            name: counted[name] for name in [*(each.name for each in self.runner.layers), ""] if name in counted
        }

    def is_broken(self, name: str) -> bool:
        return self.meter.is_broken(self.counted.get(name, {}))

    def breaks_at(self) -> str | None:
        """A layer with no space may well move in one that gbias does not know, if the output is exact."""
        for name in dict.fromkeys(place.layer for place in self.meter.tracks):
            tracks = self.counted.get(name, {})
            if self.meter.is_broken(tracks if self.is_broken("") else self.meter.with_a_rule(tracks)):
                return name
        return None

    def warnings(self) -> list[str]:
        findings = defaultdict[str, list[str]](list)
        for name, tracks in self.counted.items():
            worst = max(tracks.values(), key=lambda track: track.error)
            if math.isinf(worst.error):
                findings["The error is infinite for {}: it is the same for every sample of x."].append(name)
            if len(worst.changes) < len(self._elements):
                findings["The group is restricted for {}: only the elements that remain count there."].append(
                    name
                )
            if worst.moves_channels and worst.fit is None and self.is_broken(name):
                findings[
                    "A change of channels would explain the error of {}, whose space leaves the channels "
                    "alone. Pass the layer's field type as its space, or fit one with gbias.equivariance(..., "
                    "fit=True)."
                ].append(name)
        for name, cause in self.meter.left_out.items():
            if name in self.meter.unreadable:
                findings[f"Left out is {{}}: {cause}."].append(name)
        lost = [
            f"The transform changes {subject(place)}, which the figure leaves out: it holds whole numbers, or "
            "has no row for each sample. If it should stay, the model lacks the symmetry."
            for place in self.meter.passed_over()
        ]
        return [*self._notes, *_worded(findings), *lost]

    def remarks(self) -> list[str]:
        """What needs no warning, but belongs beside the figures."""
        findings, first = defaultdict[str, list[str]](list), self.breaks_at()
        for name, tracks in self.counted.items():
            is_presumed = (
                name and self.is_broken(name) and not self.meter.is_broken(self.meter.with_a_rule(tracks))
            )
            if is_presumed and name == first:
                findings["No space is declared for {}, so it is tested for invariance."].append(name)
            elif is_presumed and not self.is_broken(""):
                findings[
                    "No space is declared for {}, so the error there is that of invariance. It is not counted "
                    "as a break, since the model's output is exact."
                ].append(name)
            if any(track.ways[1:] for track in tracks.values()):
                findings[
                    "For {}, the two spaces' elements can be matched in several ways. The best match counts."
                ].append(name)
            if (worst := max(tracks.values(), key=lambda track: track.error)).is_by_length:
                kind = "that is the same for every sample" if worst.spread else "with no row for each sample"
                findings[f"The error of {{}} is that of a tensor {kind}, relative to its own length."].append(
                    name
                )
            if any(track.fit and track.fit.lacks_data for track in tracks.values()):
                findings[
                    "The fit for {} saw fewer than four sites a channel, and may do worse than none. Use more "
                    "samples."
                ].append(name)
        for name, cause in self.meter.left_out.items():
            findings[f"Left out is {{}}: {cause}."].append(name)
        return _worded(findings)

    def results(self, controls: Mapping[str, Equivariance]) -> dict[str, Equivariance]:
        found = {
            name: self._result(subject(name), tracks, controls.get(name))
            for name, tracks in self.counted.items()
        }
        parts = defaultdict[object, dict[Place, Track]](dict)
        for place, track in self.meter.measured("").items():
            if not place.is_alone:
                parts[place.path[0]][place] = track
        others = controls[""].outputs if controls else {}
        outputs = {
            key: self._result(f"{subject('')}[{key}]", each, others.get(key)) for key, each in parts.items()
        }
        return found | {"": replace(found[""], outputs=outputs)}

    def _add(self, replica: Replica) -> None:
        x = _as_tensors(replica)
        call = Call(
            self.runner, Arguments((x,), self.runner.options.kwargs) if self._is_whole else replica.arguments(x)
        )
        may_be_one = may_be_one_sample(call)
        if (
            replica.is_first
            and call.samples.count < 2
            and not any(leaf.tensor.shape[:1].numel() > 1 for leaf in call.leaves)
        ):
            raise ValueError(
                "x needs two samples or more, since the error is relative to their outputs' spread."
            )
        motion = None if is_function(self._transform) else self._motion(call)
        loop = Loop(replica, motion.start() if motion else call, has_output=True)
        loop.try_assumptions(may_interact=may_be_one)
        if motion is not None:
            loop.refuse_unplaced(motion)
        self.meter.start(replica, loop, self._mover, len(self._elements), self._transform)
        variants = motion.along(self._elements) if motion else self._transformed(replica, x, call)
        before, is_moved = leaves(loop.call.arguments()), False
        for trial, (element, arguments) in enumerate(zip(self._elements, variants, strict=True)):
            pairs = zip(before, leaves(arguments), strict=False)
            is_moved = is_moved or not all(is_close(a.tensor, b.tensor) for a, b in pairs)
            loop.run(arguments, self.meter.tracks, partial(self.meter.add, trial, element))
        if not replica.is_first:
            return
        if not is_moved:
            self._notes.append("The transform leaves x as it is, so any model would pass.")
        has_strides = len(before) == 1 and self._axes and any(map(has_stride, replica.modules.values()))
        if (
            has_strides
            and self.runner.shuffle_seed is None
            and any(map(self.meter.is_broken, self.meter.counted(self.runner).values()))
        ):
            self._notes += explain_strides(replica, loop.call.arguments(), self._axes)

    def _motion(self, call: Call) -> Motion:
        try:
            motion = Motion(call, self._transform, self.runner, self._moves)
        except TypeError as error:
            raise TypeError(
                f"transform must be a function from a batch to a batch, or else: {error}"
            ) from error
        if self._mover is None:
            self._notes += motion.mover.action.notes
        self._mover, self._elements, self._axes = (
            motion.mover,
            motion.mover.trials(self._most),
            reversed_axes(motion.mover),
        )
        return motion

    def _transformed(self, replica: Replica, x: object, call: Call) -> Iterator[Arguments]:
        result, before = replica.copy_of(self._transform)(copied(x)), leaves(x)
        if isinstance(result, np.ndarray):
            result = as_tensor(result, "The transform's result").to(before[0].tensor)
        if len(after := leaves(result)) != len(before):
            raise TypeError(f"transform must return a batch such as x, and returned {type(result).__name__}.")
        if len(before) == 1:
            self._axes = axes_reversed(before[0].tensor, after[0].tensor)
        arguments = (
            Arguments((result,), self.runner.options.kwargs) if self._is_whole else replica.arguments(result)
        )
        yield Call(self.runner, arguments).arguments()

    def _result(self, of: str, tracks: Mapping[Place, Track], control: Equivariance | None) -> Equivariance:
        from scipy import stats  # It takes a second to import.

        mover, worst = self._mover, max(tracks.values(), key=lambda track: track.error)
        names = [describe_element(mover, each) for each in self._elements] if mover else ["the function"]
        counts, errors = Counter(names), [track.errors() for track in tracks.values()]
        names = [name if counts[name] == 1 else f"{name} #{trial}" for trial, name in enumerate(names)]
        deviation, count = max(worst.changes.values(), key=lambda each: each.length).deviation()
        margin = stats.t.ppf(0.975, max(count - 1, 1)) * deviation
        low, high = (0, math.inf) if margin > 100 else worst.error * np.exp([-margin, margin])
        fitted, irreps = max((t for t in tracks.values() if t.fit), key=Track.fitted, default=None), {}
        if mover is not None and fitted is not None and fitted.fit is not None:
            traces = fitted.fit.traces()
            tried = [self._elements[trial] for trial in traces]
            irreps = channel_irreps(mover, tried, np.array(list(traces.values())), fitted.fit.rank)
        return Equivariance(
            error=worst.error,
            absolute=worst.change / math.sqrt(worst.entries),
            interval=(float(low), float(high)),
            elements={names[trial]: max(each.get(trial, 0) for each in errors) for trial in worst.changes},
            fitted=None if fitted is None else math.inf if math.isinf(worst.error) else fitted.fitted(),
            irreps=irreps,
            control=control,
            _title=f"Error of {of} under {mover.action.name if mover else 'a function'}",
        )


def _as_tensors(replica: Replica) -> object:
    """The batch as a function that transforms it gets it."""
    x, read = replica.inputs, partial(replica.runner.as_input, name="x", may_be_indices=True)
    if isinstance(x, tuple) and not hasattr(x, "_fields"):
        return tuple(read(part) if isinstance(part, np.ndarray) else part for part in x)
    return x if leaves(x) else read(x)


def _worded(findings: Mapping[str, Sequence[str]]) -> list[str]:
    """Each text that is about some outputs, with their names in the place of {}."""

    def listed(names: Sequence[str]) -> str:
        return ", ".join(map(subject, names[:5])) + (f" and {len(names) - 5} more" if names[5:] else "")

    return [text.replace("{}", listed(names), 1) for text, names in findings.items()]
