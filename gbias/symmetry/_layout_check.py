"""Whether each layer's output moves as its space says, when the input is transformed."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from gbias.models import Call, Place, Replica
from gbias.spaces import Action, Element, Mover, SpaceLike, by_channel, matching_move
from gbias.symmetry._fit import is_change_of_channels
from gbias.symmetry._lengths import length, pass_round_off, wide
from gbias.symmetry._loop import Loop
from gbias.symmetry._motion import Motion

_SAMPLES = 4


class LayoutCheck(NamedTuple):
    """With `moves_channels` the model has the symmetry, and the space is wrong to leave the channels alone."""

    error: float
    is_equivariant: bool
    moves_channels: bool

    @staticmethod
    def refusal(layer: str) -> str:
        return (
            "its channels move with the group, as in an exported escnn model, and its space leaves them alone. "
            f"Pass its field type as its space, as in layers={{{layer!r}: field_type}}"
        )


def check_layouts(
    replica: Replica, call: Call, wanted: Mapping[Place, tuple[SpaceLike, Action]]
) -> dict[Place, LayoutCheck | None]:
    """Each tensor comes with the input's space and its own action. Its runner keeps the result for later
    batches.

    A tensor to which no transformation of the input can be followed has None.
    """
    known, count, calls = replica.runner.layout_checks, call.samples.count, [call]
    by_space: dict[int, tuple[SpaceLike, dict[Place, Action]]] = {}
    for place in (place for place in wanted if place not in known):
        space, action = wanted[place]
        by_space.setdefault(id(space), (space, {}))[1][place], known[place] = action, None
    if by_space and call.is_one_tensor and count > _SAMPLES and call.leaves[0].tensor.is_cpu:
        calls.insert(0, call.of_samples(torch.arange(count, device="cpu") < _SAMPLES))
    for space, actions in by_space.values():
        replica.prepare()  # The trial comes first, and its refusal must not pass for a failed check.
        for each in calls:
            with suppress(Exception):  # A model may insist on the size of its batch, or on untouched inputs.
                motion = Motion(each, space, replica.runner, lead=each.input)
                known |= _check(replica, motion, actions)
                break
    return known


def _check(replica: Replica, motion: Motion, actions: Mapping[Place, Action]) -> dict[Place, LayoutCheck]:
    loop, found = Loop(replica, motion.start(), has_output=False), dict[Place, LayoutCheck]()
    loop.refuse_unplaced(motion)
    tolerance = max(1e-3, pass_round_off(loop.precision([])))

    def compare(element: Element, place: Place, y: Tensor) -> None:
        target = actions[place]._mover
        with suppress(ValueError):  # The groups do not match, or a shift is no whole one after a stride.
            expected = matching_move(motion.mover, target)(element, wide(loop.first[place].tensor))
            actual = target.in_band(wide(y))
            if size := length(expected):
                error, earlier = length(actual - expected) / size, found.get(place, LayoutCheck(0, True, False))
                is_mixed = error > tolerance and is_change_of_channels(
                    *(by_channel(target.action, each) for each in (expected, actual))
                )
                error = max(earlier.error, error) if error == error else torch.inf
                found[place] = LayoutCheck(error, error <= tolerance, earlier.moves_channels or is_mixed)

    elements = _few_elements(motion.mover)
    for element, arguments in zip(elements, motion.along(elements), strict=True):
        loop.run(arguments, actions.keys() & loop.first.keys(), partial(compare, element))
    return found


def _few_elements(source: Mover) -> list[Element]:
    """A grid's generators begin with all of its turns and mirrors, and end with the shifts."""
    if source.lie is not None:
        return source.trials(2)
    found = source.generators()
    return list(found if len(found) <= 4 else dict.fromkeys([found[1], *found[-3:]]))
