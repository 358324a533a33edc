"""The invariance meter."""

import math
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, overload

import numpy as np

from gbias.analysis._meter_errors import Tally, is_invariant
from gbias.analysis._meter_inputs import Shuffled, Variants, is_function
from gbias.common import GbiasWarning, whole_number
from gbias.models import (
    Arguments,
    Batch,
    Layer,
    Model,
    Names,
    Options,
    Output,
    Replica,
    Runner,
    by_name,
    check_some,
    copied,
    leaves,
)
from gbias.spaces import SpaceLike

_NOISE = 1e-4  # Less may come from the order in which a GPU adds.

Rule = Callable[[Any], object] | SpaceLike
"""How a batch moves."""


@overload
def invariance_error(
    model: Model,
    x: object,
    transform: Rule,
    *,
    output_transform: Rule = ...,
    layers: None = ...,
    elements: int = ...,
) -> float: ...


@overload
def invariance_error(
    model: Model,
    x: object,
    transform: Rule,
    *,
    output_transform: Rule = ...,
    layers: Names,
    elements: int = ...,
) -> dict[str, float]: ...


def invariance_error(
    model: Model,
    x: object,
    transform: Rule,
    *,
    output_transform: Rule = None,
    layers: Names | None = None,
    elements: int = 64,
) -> float | dict[str, float]:
    """How far the outputs move when x is transformed, in units of the distance between two samples' outputs.

    Args:
        model: As for `analyze`.
        x: What `analyze` takes as its inputs, with at least two samples.
        transform: A function from a batch to a batch, or a space, of whose group the worst element counts. An
            output that declares a space is then expected to move with it.
        output_transform: Overrides that expectation, with a function, a space or "invariant".
        layers: Modules to measure too, as for `analyze`.
        elements: The most elements of the group to try.

    Returns:
        0 if it is invariant, and 1 if the outputs move as far as another input would move them. With `layers`,
        a dict by module name, with the model's own output under "".

    Examples:
        >>> import torch, gbias
        >>> x = torch.randn(8, 5)
        >>> gbias.invariance_error(lambda x: x.amax(1), x, lambda x: x.flip(1))
        0.0
    """
    rules = by_name(layers, "layers")
    runner, most = Runner(model, Options(layers=list(rules))), whole_number(elements, "elements")
    for rule in (output_transform, *rules.values()):
        if rule is not None and not is_invariant(rule) and is_function(rule) != is_function(transform):
            raise TypeError(
                "transform and what moves an output must both be functions, or both be spaces: a function does "
                "not say which element of a group it is."
            )
    new_meter = partial(_Meter, transform, output_transform, rules, most)
    meter = None
    if runner.signature.takes_apart(x):  # Some models take it whole, and that comes first.
        with suppress(Exception):
            meter = runner.passes(new_meter(is_whole=True).add)(Batch(x))
    if meter is None:
        check_some(runner.map((meter := new_meter(is_whole=False)).add, x))
    errors = meter.errors()
    for note in meter.notes:
        warnings.warn(note, GbiasWarning, stacklevel=2)
    return errors[""] if layers is None else errors


class _Meter:
    """The first batch shows which outputs have a row for each sample, and whether the model is random."""

    def __init__(
        self, transform: Rule, rule: Rule, rules: Mapping[str, Rule], most: int, is_whole: bool
    ) -> None:
        self._transform, self._rule, self._rules, self._most, self._is_whole = (
            transform,
            rule,
            rules,
            most,
            is_whole,
        )
        self._tallies: dict[str, list[Tally]] = {}
        self._noise = 0.0
        self.notes: list[str] = []

    def add(self, replica: Replica) -> "_Meter":
        for weight in replica.root.parameters():  # Gradients stay on, for a model that takes its own.
            weight.requires_grad_(False)
        replica.sites.follow_types(replica.root)
        x, run, is_first = _read_input(replica), partial(self._run, replica), not self._tallies
        rules = {layer.name: self._rules[layer.pattern] for layer in replica.subject.layers} | {"": self._rule}
        rules = {name: replica.twin(rule) if is_function(rule) else rule for name, rule in rules.items()}
        transform = replica.twin(self._transform) if is_function(self._transform) else self._transform
        if is_first and not any(rows > 1 for rows in _rows(x)):
            raise ValueError(
                "x needs two samples or more, since the error is relative to their outputs' spread."
            )
        variants = Variants(x, transform, self._most, replica.subject.input_type())
        reference = run(variants.original)
        again = run(variants.original)[""][0] if is_first else None
        if is_first:
            self._choose(replica.subject.layers, reference, Shuffled(variants.original, run), _rows(x))
        for name, tally, output in self._paired(reference):
            tally.start(output, rules[name], variants.mover)
        if again is not None:
            self._noise = self._tallies[""][0].noise(again)
        for trial, (element, variant) in enumerate(variants):
            for _, tally, output in self._paired(run(variant)):
                tally.add(trial, element, output)
        self.notes += variants.notes if is_first else []
        return self

    def errors(self) -> dict[str, float]:
        errors = {
            name: max(call.error() for call in calls if not call.is_empty)
            for name, calls in self._tallies.items()
        }
        if constant := [_subject(name) for name, error in errors.items() if math.isinf(error)]:
            self.notes.append(
                f"The error is infinite for {', '.join(constant)}: it is the same for every sample of x."
            )
        if self._noise > max(_NOISE, errors[""] / 10):
            self.notes.append(
                f"The model is random: two runs on the same x differ by an error of {self._noise:.2g}, and the "
                "figure includes that. Turn off its sampling or dropout."
            )
        return errors

    def _run(self, replica: Replica, x: object) -> dict[str, list[Output]]:
        """Each layer's outputs, by name. The model's own are under ""."""
        outputs: dict[str, list[Output]] = {}

        def keep(name: str, output: Output) -> None:
            value = copied(output.value)
            typed = [
                replace(leaf, tensor=copy.tensor)
                for leaf, copy in zip(output.leaves, leaves(value), strict=True)
            ]
            outputs.setdefault(name, []).append(Output(value, typed, {}))

        arguments = Arguments((x,), {}) if self._is_whole else replica.arguments(x)
        result = replica.run(arguments, lambda layer, output: keep(layer.name, output) if layer.name else None)
        keep("", replica.sites.output(replica.root if replica.model is replica.root else None, result))
        return outputs

    def _choose(
        self, layers: list[Layer], first: Mapping[str, list[Output]], shuffled: Shuffled, rows: set[int]
    ) -> None:
        # A pattern passes over modules that see something else than samples, such as a stack of patches.
        rows, required = (
            rows | _rows(first[""][0].value),
            ["", *(layer.name for layer in layers if layer.is_named)],
        )
        for name in dict.fromkeys([*(layer.name for layer in layers if layer.name), ""]):
            calls = first.get(name, [])
            tallies = [
                Tally(_subject(name), *pair) for pair in zip(calls, shuffled.rows(name, calls), strict=True)
            ]
            if not all(tally.is_empty for tally in tallies):
                if name in required or rows & _rows([call.value for call in calls]):
                    self._tallies[name] = tallies
            elif name in required:
                cause = "it holds no tensor with a row for each sample" if calls else "it is never called"
                raise ValueError(f"There is nothing to measure in {_subject(name)}: {cause}.")

    def _paired(self, outputs: Mapping[str, list[Output]]) -> list[tuple[str, Tally, Output]]:
        for name, calls in self._tallies.items():
            if len(outputs.get(name, [])) != len(calls):
                raise ValueError(f"The transform changes how often {name!r} is called. Leave that layer out.")
        return [
            (name, *pair)
            for name, calls in self._tallies.items()
            for pair in zip(calls, outputs[name], strict=True)
        ]


def _read_input(replica: Replica) -> object:
    x, read = replica.inputs, partial(replica.subject.as_input, name="x", may_be_indices=True)
    if isinstance(x, tuple) and not hasattr(x, "_fields"):
        return copied(tuple(read(part) if isinstance(part, np.ndarray) else part for part in x))
    return copied(x) if leaves(x) else read(x)


def _rows(value: object) -> set[int]:
    return {len(leaf.tensor) for leaf in leaves(value) if leaf.tensor.ndim}


def _subject(name: str) -> str:
    return f"the output of {name!r}" if name else "the model's output"
