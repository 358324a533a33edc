"""An analysis beside that of the same model without its learning."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple, SupportsIndex

import numpy as np
from torch import Tensor, nn

from gbias.analysis._analyzer import Analyzer
from gbias.analysis._results import SECTIONS, Analysis, Measurement, Result
from gbias.common import whole_number
from gbias.models import Batch, Model, Options, Replica, Runner, check_can_shuffle

Control = bool | SupportsIndex | Model | None
"""True or a seed for shuffled weights, or an untrained twin."""


class Other(NamedTuple):
    """The control: a model, whose weights are shuffled if there is a `seed`."""

    model: Model
    seed: int | None

    @property
    def kind(self) -> str:
        return "an untrained twin" if self.seed is None else f"shuffled weights, seed {self.seed}"

    def prepare(self, other: Runner, own: Runner) -> None:
        """`other` is to run it, and `own` runs the model."""
        other.shuffle_seed = self.seed
        if self.seed is not None:
            check_can_shuffle(other.modules.values())
        elif _weight_ids(other.root) <= _weight_ids(own.root):
            raise ValueError(
                "The control has no weights of its own. Build the model again and pass that, or control=True."
            )


def read_control(model: Model, control: Control) -> Other | None:
    is_flag = isinstance(control, bool | np.bool_)
    if control is None or (is_flag and not control):
        return None
    if not (is_flag or callable(control) or isinstance(control, Integral)) or isinstance(control, type):
        raise TypeError(
            "control must be True or a seed, for shuffled weights, or an untrained twin of the model, "
            f"received {type(control).__name__}."
        )
    if callable(control):
        return Other(control, None)
    return Other(model, 0 if is_flag else whole_number(control, "control", minimum=0))


def analyzer_for(model: Model, options: Options, control: Control) -> Analyzer:
    other = read_control(model, control)
    return Analyzer(model, options) if other is None else Controlled(model, options, other)


class Controlled(Analyzer):
    """Does all its work twice on each batch: on the model, and on `other`."""

    reads_data = True

    def __init__(self, model: Model, options: Options, other: Other) -> None:
        super().__init__(model, options)
        self._other, self._kind = Analyzer(other.model, options), other.kind
        if any(type(each) is tuple and isinstance(each[0], Tensor) for each in options.watch.values()):
            raise ValueError("watch: the control has no such tensor. Give a name, or a function of the model.")
        other.prepare(self._other, self)

    def analyse(self, replica: Replica) -> Analysis:
        return super().analyse(replica) if replica.subject is self else self._other.analyse(replica)

    def passes(self, work: Callable[[Replica], Any], is_linked: bool = False) -> Callable[[Batch], Any]:
        return in_turn(super().passes(work, is_linked), self._other.passes(work, is_linked), self._kind)


def in_turn(own: Callable[[Batch], Any], other: Callable[[Batch], Any], kind: str) -> Callable[[Batch], Any]:
    """The model's result, with that of its control."""

    def both(batch: Batch) -> Any:
        result = own(batch)
        try:
            control = other(batch)
        except (TypeError, ValueError, RuntimeError) as error:
            raise ValueError(f"The control failed where the model did not. {error}") from error
        return _with_control(result, control, kind)

    return both


def _with_control(result: Result, control: Result, kind: str) -> Result:
    ours, theirs = _outline(result), _outline(control)
    if ours != theirs:
        raise ValueError(
            f"The control must be built as the model is. The model has {ours}, and the control {theirs}."
        )
    parts: dict[str, Any] = {section: {} for section in SECTIONS}
    for section, name, part in result._parts():
        if (other := getattr(control, section).get(name)) is None:
            raise ValueError(f"The control must be built as the model is. It lacks the {part.subject}.")
        parts[section][name] = _with_control(part, other, kind)
    alone: dict[str, Any] = {section: {} for section in SECTIONS}
    return replace(result, **parts, _control=replace(control, **alone, _control_kind=kind))


def _outline(part: Measurement) -> str:
    return (
        f"{part.subject} on {part.space.name}, of full rank {part.spectrum.full_rank:,}, at depth {part.depth}"
    )


def _weight_ids(root: nn.Module) -> set[int]:
    return set(map(id, root.parameters()))
