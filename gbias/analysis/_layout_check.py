"""Whether each layer's output moves as its space says, when the input is transformed."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import Tensor

from gbias.models import ASSUMED, Layer, Output, Replica, Tap, Trace
from gbias.spaces import Element, Mover, matching_move

_SAMPLES = 4
_MOVES = "Its output moves as its space says"
_DOES_NOT_MOVE = "Its output does not move as its space says"
_UNCHECKED = "Its space could not be checked"
_MARKS = {ASSUMED: "assumed", _MOVES: "equivariant", _DOES_NOT_MOVE: "not equivariant", _UNCHECKED: "unchecked"}
LEGEND = (
    "An assumed space is the input's, since the layer declares none. Equivariant means that the output moved "
    "as the space says on a few transformed inputs. If not, its layout is another, or it lacks the symmetry."
)


def marks_in(notes: Sequence[str]) -> str:
    """In a word each, for a table."""
    return ", ".join(mark for lead, mark in _MARKS.items() if any(note.startswith(lead) for note in notes))


def check_layouts(replica: Replica, trace: Trace, taps: Sequence[Tap]) -> dict[Tap, list[str]]:
    """A note for each tap."""
    if not taps or trace.x is None:
        if taps and replica.subject.options.check:
            raise ValueError(
                "check=True transforms the model's input, and none is differentiated. Leave it out."
            )
        return {}
    source, x, errors = trace.input_action(trace.x)[0]._mover, trace.x.detach(), dict[Tap, float]()
    for batch in [x[:_SAMPLES], x] if trace.call.is_one_tensor and len(x) > _SAMPLES else [x]:
        with suppress(Exception):  # A model may insist on the size of its batch, or on untouched inputs.
            errors = errors or _errors(replica, trace, taps, source, source.in_band(batch))
    tolerance = max(1e-3, 16 * torch.finfo(trace.precision.dtype).eps)
    return {
        tap: [
            f"{_UNCHECKED}: no transformation of the input could be followed to it."
            if tap not in errors
            else f"{_MOVES}."
            if errors[tap] <= tolerance
            else f"{_DOES_NOT_MOVE}: the relative error is {errors[tap]:.2g}."
        ]
        for tap in taps
    }


def _errors(replica: Replica, trace: Trace, taps: Sequence[Tap], source: Mover, x: Tensor) -> dict[Tap, float]:
    reference, errors = _outputs(replica, trace, taps, x), dict[Tap, float]()
    for element in _few_elements(source):
        moved = _outputs(replica, trace, taps, source(element, x))
        for tap in reference.keys() & moved.keys():
            with suppress(ValueError):  # The groups do not match, or a shift is no whole one after a stride.
                target = tap.action._mover
                expected = matching_move(source, target)(element, reference[tap])
                error = (target.in_band(moved[tap]) - expected).norm() / expected.norm().clamp_min(1e-300)
                errors[tap] = max(errors.get(tap, 0.0), float(error.nan_to_num(torch.inf)))
    return errors


def _few_elements(source: Mover) -> list[Element]:
    """A grid's generators begin with all of its turns and mirrors, and end with the shifts."""
    if source.lie is not None:
        return source.trials(2)
    found = source.generators()
    return list(found if len(found) <= 4 else dict.fromkeys([found[1], *found[-3:]]))


def _outputs(replica: Replica, trace: Trace, taps: Sequence[Tap], x: Tensor) -> dict[Tap, Tensor]:
    wanted, calls, found = {(tap.layer, *tap.place): tap for tap in taps}, Counter[Layer](), {}

    def keep(layer: Layer, output: Output) -> None:
        calls[layer] += 1
        for leaf in output.leaves:
            if (tap := wanted.get((layer, calls[layer], leaf.path))) is not None:
                found[tap] = leaf.tensor.detach().to(torch.float64, copy=True)

    replica.run(trace.call.arguments(x), keep)
    return found
