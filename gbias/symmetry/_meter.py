"""The invariance meter: how each tensor should move, and how far it is from that."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gbias.models import POSITIONS, Call, Leaf, Place, Replica, Runner, copied, is_users, leaves
from gbias.plugin import first_answer
from gbias.spaces import (
    STILL,
    Element,
    GridMover,
    Match,
    Mover,
    SpaceLike,
    cannot_match,
    image,
    is_trivial,
    matches,
    read_mover,
)
from gbias.symmetry._errors import Spread, Track
from gbias.symmetry._lengths import is_inexact, length, offset_round_off, pass_round_off, round_off, wide
from gbias.symmetry._loop import Loop, subject

Rule = Callable[[Any], object] | SpaceLike | Mapping[Any, Any]
"""How a batch or an output moves. A dict has a rule for each part of an output."""

_NO_ROWS = "it holds no tensor with a row for each sample"
_NOISE = 1e-4  # Less may come from the order in which a GPU adds.


class Meter:
    """`rules` has the user's for the output, under "", and for each pattern of layers.

    `tracks` has each tensor that is followed, in the order in which the model makes them, and `left_out` says
    why a layer has none. With `needs_space`, a tensor that has no space is not held to invariance.
    """

    def __init__(self, rules: Mapping[str, Rule], fits: bool = False, needs_space: bool = False) -> None:
        self._rules, self._fits, self._needs_space = rules, fits, needs_space
        self.tracks: dict[Place, Track] = {}
        self.left_out: dict[str, str] = {}
        self.untyped: set[Place] = set()
        self.unreadable: set[str] = set()  # the layers that are left out since their space cannot be followed
        self._uncounted: set[Place] = set()
        self._presumed: set[Place] = set()  # held to invariance only since nothing says how they move
        self._floors: dict[Place, tuple[float, float]] = {}
        self._swings: dict[Place, float] = {}  # in the place of a spread

    def start(self, replica: Replica, loop: Loop, source: Mover | None, trials: int, space: SpaceLike) -> None:
        """On each batch. `source` moves the input, unless a function does, and `space` is what it came from."""
        runner = replica.runner
        patterns = {layer.name: layer.pattern for layer in runner.layers} | {"": ""}
        optional = {
            each.name for each in runner.layers if not each.is_named and self._rules[each.pattern] is None
        }
        if "" not in self._rules:
            del patterns[""]
        if replica.is_first:
            self._choose(loop, patterns, optional)
        types = partial(_declared_types, runner, space, loop.call)
        for place, track in list(self.tracks.items()):
            if place not in loop.first:
                raise ValueError(f"Not every batch has {subject(place)}. Leave that layer out.")
            leaf, rule = loop.first[place], _rule_for(self._rules.get(patterns[place.layer]), place)
            expected = _mapped(replica.copy_of(rule), loop, place) if is_function(rule) else leaf.tensor
            try:
                target, ways = self._follow(place, leaf, rule, source, types)
            except ValueError as error:
                if place.layer not in optional and not (self._needs_space and rule is None):
                    raise
                self.left_out[place.layer] = str(error).rstrip(".")
                self.unreadable.add(place.layer)
                continue
            self._check_finite(place, expected)
            is_fitted = self._fits and (rule is not None or target is None)
            track.start(expected, target, ways, trials if is_fitted else 0)
            precision, own = loop.precision([place]), 100 * target.action._round_off if target else 0
            self._floors[place] = max(pass_round_off(precision), own), max(offset_round_off(precision), own)
            if track.spread is None:
                self._swings[place] = math.hypot(self._swings.get(place, 0), _swing(loop, place))
            if rule is None and target is None:
                self._presumed.add(place)
        self.tracks = {place: track for place, track in self.tracks.items() if place.layer not in self.left_out}

    def add(self, trial: int, element: Element, place: Place, y: Tensor) -> None:
        if place not in self.tracks:
            return
        self._check_finite(place, y)
        try:
            self.tracks[place].add(trial, element, y)
        except ValueError as error:  # As for a shift by less than a stride. An orbit does without the figure.
            if not self._needs_space:
                raise
            self.left_out[place.layer] = str(error).rstrip(".")
            del self.tracks[place]

    def measured(self, name: str) -> dict[Place, Track]:
        """The layer's tensors that have a figure."""
        own = (place for place in self.tracks if place.layer == name and place not in self._uncounted)
        return {place: self.tracks[place] for place in own}

    def counted(self, runner: Runner) -> dict[str, dict[Place, Track]]:
        """By layer, the tensors whose worst error is that layer's."""
        found: dict[str, dict[Place, Track]] = {}
        for name in dict.fromkeys(place.layer for place in self.tracks):
            own = self.measured(name)
            if not all(track.changes for track in own.values()):
                raise ValueError(
                    f"No element that was tried is in the group of {subject(name)}. Try more elements."
                )
            telling = {place: track for place, track in own.items() if track.varies or self._has_changed(place)}
            found[name] = telling or {place: track for place, track in own.items() if track.spread} or own
            if all(place in self.untyped for place in own) and self.is_broken(own) and _is_inner(runner, name):
                self.left_out[name] = "it works inside a module that declares its types, in a layout of its own"
                del found[name]
        return found

    def errors(self) -> dict[str, float]:
        """Of each tensor by its name, and of the model's result as a whole."""
        found: dict[str, float] = {}
        for place, track in self.tracks.items():
            if place not in self._uncounted and track.changes:
                name = place.name if place.layer else ""
                found[name] = max(
                    found.get(name, 0.0), track.error if track.varies or not track.spread else 0.0
                )
        return found

    def passed_over(self) -> list[Place]:
        """Those that change, and that no figure counts."""
        return [place for place in self.tracks if place in self._uncounted and self._has_changed(place)]

    def is_broken(self, tracks: Mapping[Place, Track]) -> bool:
        """Whether any has changed by more than the round-off of a whole pass."""
        return any(track.change > self._round_off(place, track) for place, track in tracks.items())

    def with_a_rule(self, tracks: Mapping[Place, Track]) -> dict[Place, Track]:
        """Those of which the user or a type says how they move."""
        return {place: track for place, track in tracks.items() if place not in self._presumed}

    def _round_off(self, place: Place, track: Track) -> float:
        """An offset, such as a reference energy, has not been through the pass, and is rounded far less."""
        of_pass, of_offset = self._floors[place]
        varying = self._swings[place] if track.spread is None else track.spread.length()
        return max(of_pass * min(track.length, 10 * varying), of_offset * track.length)

    def _choose(self, loop: Loop, patterns: Mapping[str, str], optional: set[str]) -> None:
        may_be_one = may_be_one_sample(loop.call)
        for name, pattern in patterns.items():
            rule = self._rules.get(pattern)
            places = _chosen_by(rule, [place for place in loop.first if place.layer == name], name)
            if not isinstance(rule, Mapping):
                own = [place for place in places if place not in loop.passed_on]
                places = own if own or name in optional else places
            main = [place for place in places if is_inexact(loop.first[place].tensor)] or places
            axes = {place: _axis_of_samples(loop, place, name in optional) for place in main}
            # A tensor without rows may be the result of one sample, or of all together as a loss is.
            whole = [place for place in main if may_be_one or loop.first[place].tensor.shape[:1].numel() == 1]
            counted = [place for place in main if axes[place] is not None or place in whole]
            if any(axis is not None for axis in axes.values()) or (counted and name not in optional):
                for place in places:
                    axis = axes.get(place)
                    spread = None if axis is None else Spread(axis, _follows_input(loop, place))
                    self.tracks[place] = Track(spread, is_function(rule), is_layer=bool(name))
                self._uncounted |= {*places} - {*counted}
            elif name in optional or self._needs_space:
                self.left_out |= {name: _NO_ROWS} if places else {}
            else:
                cause = _NO_ROWS if (name, 1) in loop.values else "it is never called"
                raise ValueError(f"There is nothing to measure in {subject(name)}: {cause}.")
        self.tracks = {place: self.tracks[place] for place in loop.first if place in self.tracks}

    def _follow(
        self,
        place: Place,
        leaf: Leaf,
        rule: Rule,
        source: Mover | None,
        types: Callable[[], Iterable[SpaceLike]],
    ) -> tuple[Mover | None, list[Match]]:
        """The space in which the tensor should move, and the ways in which that may match the input's."""
        has_rows, shape = self.tracks[place].spread is not None, tuple(leaf.tensor.shape)
        if source is None or is_invariant(rule):
            return None, [STILL]
        if rule is None and leaf.feature_type is None:
            self.untyped.add(place)
            if self._needs_space and place not in self._uncounted:
                raise ValueError("it has no space")
            if place.layer and has_rows and _may_be_tokens(shape, source):
                raise ValueError(
                    f"The shape of {subject(place)} is {shape}. If it holds tokens, pass layers={{name: "
                    'spaces.tokens(group, prefix=...)}, and if it should stay as it is, "invariant" there.'
                )
            return None, [STILL]
        space = leaf.feature_type if rule is None else rule
        try:
            is_plain = rule is not None and leaf.feature_type is None
            target = read_mover(space, shape if has_rows else (1, *shape), source, is_plain)
        except ValueError:
            if has_rows or place.is_alone:
                raise
            return None, [STILL]  # The space may be meant for the other tensors.
        if not (ways := matches(source, target, types)):
            raise cannot_match(source, target)
        # A model that ends invariant to a subgroup alone must not pass for invariant.
        return target, [STILL] if not place.layer and is_trivial(target) else ways

    def _has_changed(self, place: Place) -> bool:
        """A sum may be zero but for the round-off of its terms, which may be the output's other tensors."""
        track, others = self.tracks[place], (t.spread for p, t in self.tracks.items() if p[:2] == place[:2])
        floor = 8 * math.hypot(*(spread.round_off for spread in others if spread))
        least = _NOISE if place in self._uncounted else 8 * round_off(track.expected)
        return track.spread is None and track.change > max(floor, least * track.length)

    def _check_finite(self, place: Place, y: Tensor) -> None:
        is_read = self.tracks[place].spread is not None or place.is_alone
        if is_read and not math.isfinite(length(wide(y))):
            raise ValueError(
                f"There are NaN or infinite values in {subject(place)}. Check x and the transform."
            )


def may_be_one_sample(call: Call) -> bool:
    """Whether the rows may be the atoms of one molecule, or the nodes of graphs that gbias does not know."""
    if call.samples.nodes is not None:
        return call.samples.count == 1
    found = [leaf.tensor for leaf in call.leaves]
    has_edges = any(not is_inexact(y) and y.shape[:1] != (call.samples.count,) and y.ndim for y in found)
    has_positions = any(leaf.tensor.shape[1:] == (3,) or leaf.name in POSITIONS for leaf in call.leaves)
    return has_edges or has_positions or any(y.layout != torch.strided for y in found)


def _axis_of_samples(loop: Loop, place: Place, is_optional: bool) -> int | None:
    """A graph's nodes and edges count as samples. A pattern passes over other rows, such as patches."""
    y, samples = loop.first[place].tensor, loop.call.samples
    if y.shape[:1].numel() == 1 and y.ndim < 2:
        return None
    if samples.nodes is not None:
        may_be_edges = samples.count > 1 or (y.ndim > 1 and len(y) > 3)
        has_rows = samples.owners_of(y) is not None or (may_be_edges and not is_optional)
        return 0 if has_rows and len(y) > 1 else None
    if (rows := loop.rows(place)) is not None and samples.count > 1:
        return rows.axis if rows.owners is None or not is_optional else None
    # The rows may be graphs that gbias does not know. Then one node reaches some of them, and not all.
    touched = loop.touched(place, torch.arange(samples.count, device="cpu") == 0) if samples.count > 1 else None
    is_by_graph = touched is not None and touched.any() and not touched.reshape(len(y), -1).any(dim=1).all()
    return 0 if is_by_graph and not is_optional else None


def _swing(loop: Loop, place: Place) -> float:
    """How much of one molecule's result varies with its size, from a pass in which it is 2% smaller."""
    samples = loop.call.samples
    if samples.nodes is None or samples.count > 1:
        return math.inf
    other = loop.altered(place, torch.ones(1, dtype=torch.bool, device="cpu"))
    return math.inf if other is None else 50 * length((wide(other) - loop.first[place].tensor).nan_to_num(0))


def _follows_input(loop: Loop, place: Place) -> bool:
    """A constant may differ along the batch, and must not pass for invariant by that."""
    count = loop.call.samples.count
    if place.layer or not loop.call.is_one_tensor or count < 2:
        return True
    touched = loop.touched(place, torch.arange(count, device="cpu") > 0, at_all=True)
    return touched is None or bool(touched.any())


def _chosen_by(rule: Rule, places: list[Place], name: str) -> list[Place]:
    """A dict of rules measures only the parts that it names."""
    if not isinstance(rule, Mapping):
        return places
    keys = dict.fromkeys(place.path[0] for place in places if place.path)
    if unknown := [key for key in rule if key not in keys]:
        has = f"Its tensors are {', '.join(map(repr, keys))}" if keys else "It is one tensor"
        raise ValueError(f"There is no {unknown[0]!r} in {subject(name)}. {has}.")
    return [place for place in places if place.path[0] in rule]


def _rule_for(rule: Rule, place: Place) -> Rule:
    if not isinstance(rule, Mapping):
        return rule
    own = rule[place.path[0]]
    return partial(_on_part, own, place.path[0]) if is_function(own) else own


def _on_part(function: Callable[[Any], object], key: Any, value: Any) -> object:
    parts = dict(enumerate(value)) if isinstance(value, Sequence) else {k: value[k] for k in value.keys()}  # noqa: SIM118
    return parts | {key: function(parts[key])}


def _mapped(function: Any, loop: Loop, place: Place) -> Tensor:
    """What the function makes of that tensor. It goes by key, or by order where the keys have changed."""
    value = loop.values[place[:2]]
    before, after = (
        {leaf.path: leaf.tensor for leaf in leaves(each)} for each in (value, function(copied(value)))
    )
    if before.keys() != after.keys() and len(before) == len(after):
        after = dict(zip(before, after.values(), strict=True))
    shapes = [[tuple(each[path].shape) for path in before if path in each] for each in (before, after)]
    if shapes[0] != shapes[1]:
        raise ValueError(
            f"output_transform changes the shapes of {subject(place.layer)} from {shapes[0]} to {shapes[1]}, "
            "so they cannot be compared. It must map a batch to a batch of the same samples."
        )
    return after[place.path]


def _is_inner(runner: Runner, name: str) -> bool:
    """Whether a pattern found it inside a library's typed module, like the batch norm in escnn's."""
    if not any(layer.name == name and not layer.is_named for layer in runner.layers):
        return False
    parts = name.split(".")
    outer = (runner.root.get_submodule(".".join(parts[:depth])) for depth in range(len(parts)))
    return any(
        plugin.input_types(each) for each in outer if not is_users(type(each)) for plugin in runner.plugins
    )


def _declared_types(runner: Runner, space: SpaceLike, call: Call) -> list[SpaceLike]:
    inner = (
        kind
        for each in runner.modules.values()
        for plugin in runner.plugins
        for kind in plugin.input_types(each)
    )
    found = [space, *(leaf.feature_type for leaf in call.leaves), *inner]
    return list({id(kind): kind for kind in found if kind is not None}.values())


def _may_be_tokens(shape: tuple[int, ...], source: Mover) -> bool:
    is_of_image = isinstance(source, GridMover) and len(source.grid) == 2
    return is_of_image and len(shape) == 3 and image("D4")._ambiguity(shape) is not None


def is_invariant(rule: object) -> bool:
    return isinstance(rule, str) and rule == "invariant"


def is_function(value: object) -> bool:
    """escnn's field types and representations can be called too, and so can e3nn's grids."""
    return callable(value) and first_answer("as_space", value) is None
