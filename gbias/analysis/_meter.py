"""The invariance meter."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, overload

import numpy as np

from gbias.analysis._controls import Other
from gbias.analysis._meter_errors import BROKEN, NOISE, NoMatchError, Setting, Tally, is_invariant, subject
from gbias.analysis._meter_inputs import Shuffled, Variants, is_function
from gbias.analysis._meter_strides import explain_strides, has_stride
from gbias.common import GbiasWarning, whole_number
from gbias.models import (
    POSITIONS,
    Arguments,
    Batch,
    Layer,
    Model,
    Names,
    Options,
    Output,
    Replica,
    Runner,
    Subject,
    by_name,
    check_some,
    copied,
    leaves,
)
from gbias.spaces import SpaceLike

_POSITIONS = [(name,) for name in POSITIONS]
_NO_ROWS = "it holds no tensor with a row for each sample"
_NO_MATCH = "its group cannot be matched with the input's"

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
    meter = run_meter(model, x, transform, output_transform, layers, elements)
    for note in meter.warnings:
        warnings.warn(note, GbiasWarning, stacklevel=2)
    errors = {name: figure.error for name, (figure, _) in meter.results.items()}
    return errors[""] if layers is None else errors


def run_meter(
    model: Model,
    x: object,
    transform: Rule,
    output_transform: Rule,
    layers: Names | None,
    elements: int,
    fits: bool = False,
    control: Other | None = None,
) -> "Meter":
    rules = by_name(layers, "layers")
    runner, most = Runner(model, Options(layers=list(rules))), whole_number(elements, "elements")
    if control is not None:
        runner, own = Runner(control.model, runner.options), runner
        control.prepare(runner, own)
    for rule in (output_transform, *rules.values()):
        if rule is not None and not is_invariant(rule) and is_function(rule) != is_function(transform):
            raise TypeError(
                "transform and what moves an output must both be functions, or both be spaces: a function does "
                "not say which element of a group it is."
            )
    new_meter = partial(Meter, transform, output_transform, rules, most, fits)
    meter = None
    if runner.signature.takes_apart(x):  # Some models take it whole, and that comes first.
        with suppress(Exception):
            meter = runner.passes(new_meter(is_whole=True).add)(Batch(x))
    if meter is None:
        check_some(runner.map((meter := new_meter(is_whole=False)).add, x))
    meter.finish(runner)
    return meter


class Meter:
    """The first batch shows which outputs have a row for each sample, and whether the model is random.

    After `finish`, `results` has each output's figure, with the tensor that it is of.
    """

    def __init__(
        self, transform: Rule, rule: Rule, rules: Mapping[str, Rule], most: int, fits: bool, is_whole: bool
    ) -> None:
        self._transform, self._rule, self._rules = transform, rule, rules
        self._most, self._fits, self._is_whole = most, fits, is_whole
        self.tallies: dict[str, list[Tally]] = {}
        self._optional: set[str] = set()  # what a pattern matched, and was given no space
        self._noise = 0.0
        self.warnings: list[str] = []
        self.left_out: dict[str, str] = {}

    def add(self, replica: Replica) -> "Meter":
        for weight in replica.root.parameters():  # Gradients stay on, for a model that takes its own.
            weight.requires_grad_(False)
        replica.sites.follow_types(replica.root)
        x, run, is_first = _read_input(replica), partial(self._run, replica), not self.tallies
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
            self.variants = variants
            self._choose(replica.subject.layers, reference, Shuffled(variants.original, run), x)
        types = partial(_declared_types, replica.subject, transform, x)
        setting = Setting(variants.mover, types, len(variants.elements), self._fits)
        for name, tally, output in self._paired(reference):
            try:
                tally.start(output, rules[name], setting)
            except NoMatchError as error:
                if name not in self._optional:
                    raise ValueError(*error.args) from None
                self.left_out[name] = _NO_MATCH
                self.tallies.pop(name, None)
        if again is not None:
            self._noise = self.tallies[""][0].noise(again)
        for trial, (element, variant) in enumerate(variants):
            for _, tally, output in self._paired(run(variant)):
                tally.add(trial, element, output)
        self.warnings += variants.notes if is_first else []
        return self

    def finish(self, runner: Runner) -> None:
        self.results = {
            name: max((call.worst() for call in calls if not call.is_empty), key=lambda pair: pair[0].error)
            for name, calls in self.tallies.items()
        }
        for name in self._inner_workings(runner):
            self.left_out[name] = "it works inside a module that declares its types, in a layout of its own"
            del self.results[name]
        errors = {name: figure.error for name, (figure, _) in self.results.items()}
        trials = len(self.variants.elements)
        findings = {
            "The error is infinite for {}: it is the same for every sample of x.": [
                name for name in errors if math.isinf(errors[name])
            ],
            "The group is restricted for {}: only the elements that remain count there.": [
                name for name, (figure, _) in self.results.items() if len(figure.errors) < trials
            ],
            "A change of channels would explain the error of {}: each site keeps its length, and the space "
            "leaves the channels alone. Pass the layer's field type as its space, or fit one with "
            "gbias.equivariance(..., fit=True).": [
                name
                for name, (figure, track) in self.results.items()
                if figure.error > BROKEN and track.changes_channels and not self._fits
            ],
            f"Left out is {{}}: {_NO_MATCH}.": [
                name for name in self.left_out if self.left_out[name] == _NO_MATCH
            ],
        }
        for name in errors:
            for text in dict.fromkeys(text for call in self.tallies[name] for text in call.warnings()):
                findings.setdefault(text, []).append(name)
        self.warnings += worded(findings)
        if self._noise > max(NOISE, errors[""] / 10):
            self.warnings.append(
                f"The model is random: two runs on the same x differ by an error of {self._noise:.2g}, and the "
                "figure includes that. Turn off its sampling or dropout."
            )
        x, axes = self.variants.original, self.variants.reversed_axes
        if axes and max(errors.values()) > BROKEN and any(map(has_stride, runner.modules.values())):
            self.warnings += runner.passes(lambda replica: explain_strides(replica, x, axes))(Batch(x))

    def _inner_workings(self, runner: Runner) -> list[str]:
        """Untyped children of a typed module, such as the batch norm in escnn's, unless they stay still."""

        def is_inside(name: str) -> bool:
            parent = runner.root.get_submodule(name.rpartition(".")[0])
            return any(plugin.input_types(parent) for plugin in runner.plugins)

        untyped = (name for name in self._optional & self.results.keys() if not self.tallies[name][0].is_typed)
        return sorted(name for name in untyped if self.results[name][0].error > BROKEN and is_inside(name))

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
        self, layers: list[Layer], first: Mapping[str, list[Output]], shuffled: Shuffled, x: object
    ) -> None:
        # A pattern passes over modules that see something else than samples, such as a stack of patches.
        rows = _rows(x) | _rows(first[""][0].value)
        required = ["", *(layer.name for layer in layers if layer.is_named)]
        self._optional = {layer.name for layer in layers if self._rules[layer.pattern] is None} - {*required}
        may_be_one = any(leaf.tensor.shape[1:] == (3,) or leaf.path[-1:] in _POSITIONS for leaf in leaves(x))
        for name in dict.fromkeys([*(layer.name for layer in layers if layer.name), ""]):
            calls = first.get(name, [])
            pairs = zip(calls, shuffled.rows(name, calls), strict=True)
            tallies = [Tally(name, call, found, may_be_one) for call, found in pairs]
            has_rows = not all(tally.is_empty for tally in tallies)
            if has_rows and (name in required or rows & _rows([call.value for call in calls])):
                self.tallies[name] = tallies
            elif name in required:
                cause = _NO_ROWS if calls else "it is never called"
                raise ValueError(f"There is nothing to measure in {subject(name)}: {cause}.")
            elif calls:
                self.left_out[name] = _NO_ROWS

    def _paired(self, outputs: Mapping[str, list[Output]]) -> list[tuple[str, Tally, Output]]:
        for name, calls in self.tallies.items():
            if len(outputs.get(name, [])) != len(calls):
                raise ValueError(f"The transform changes how often {name!r} is called. Leave that layer out.")
        return [
            (name, *pair)
            for name, calls in self.tallies.items()
            for pair in zip(calls, outputs[name], strict=True)
        ]


def _read_input(replica: Replica) -> object:
    x, read = replica.inputs, partial(replica.subject.as_input, name="x", may_be_indices=True)
    if isinstance(x, tuple) and not hasattr(x, "_fields"):
        return copied(tuple(read(part) if isinstance(part, np.ndarray) else part for part in x))
    return copied(x) if leaves(x) else read(x)


def _rows(value: object) -> set[int]:
    return {len(leaf.tensor) for leaf in leaves(value) if leaf.tensor.ndim}


def _declared_types(model: Subject, transform: Rule, x: object) -> list[SpaceLike]:
    inner = (
        kind
        for module in model.modules.values()
        for plugin in model.plugins
        for kind in plugin.input_types(module)
    )
    found = [transform, *(leaf.feature_type for leaf in leaves(x)), *inner]
    return list({id(kind): kind for kind in found if kind is not None}.values())


def worded(findings: Mapping[str, Sequence[str]]) -> list[str]:
    """Each text that is about some outputs, with their names in the place of {}."""

    def listed(names: Sequence[str]) -> str:
        return ", ".join(map(subject, names[:5])) + f" and {len(names) - 5} more" * (len(names) > 5)

    return [text.replace("{}", listed(names), 1) for text, names in findings.items() if names]
