"""The invariance meter."""

import math
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, overload

import torch

from gbias.analysis._analyzer import without_parallel
from gbias.analysis._meter_errors import Tally, is_function, is_invariant
from gbias.analysis._meter_inputs import Variants, holder_of, read_input, read_layers
from gbias.analysis._meter_rows import Shuffled
from gbias.analysis._meter_runs import Output, Runs
from gbias.common import GbiasWarning, whole_number
from gbias.models import isolated, leaves

_NOISE = 1e-4  # Less may come from the order in which a GPU adds.


@overload
def invariance_error(
    model: Any, x: Any, transform: Any, *, output_transform: Any = ..., layers: None = ..., elements: int = ...
) -> float: ...


@overload
def invariance_error(
    model: Any, x: Any, transform: Any, *, output_transform: Any = ..., layers: Any, elements: int = ...
) -> dict[str, float]: ...


@torch.inference_mode(False)
def invariance_error(
    model: Any, x: Any, transform: Any, *, output_transform: Any = None, layers: Any = None, elements: int = 64
) -> float | dict[str, float]:
    """How far the outputs move when x is transformed, in units of the distance between two samples' outputs.

    0 is invariant, and 1 is as far as another input would move them. `transform` maps a batch to a batch, or
    is a space, of whose group the worst of up to `elements` elements counts. An output that declares a space
    is then expected to move with it. `output_transform` overrides that with a function, a space or "invariant".

    With `layers` the result is a dict by module name, with the model's own output under "". The model runs in
    evaluation mode, and is left as it was found.

    >>> x = torch.randn(8, 5)
    >>> invariance_error(lambda x: x.amax(1), x, lambda x: x.flip(1))
    0.0
    """
    if not callable(model):
        raise TypeError(f"model must be a torch.nn.Module or a function, received {type(model).__name__}.")
    model = without_parallel(model)
    holder = holder_of(model)
    x, rules, most = read_input(x, holder), read_layers(layers), whole_number(elements, "elements")
    for rule in (output_transform, *rules.values()):
        _check_rule(rule, transform)
    with isolated(holder, list(holder.modules()), leaves(x)[0].tensor.device), ExitStack() as hooks:
        # These are copies. Gradients stay on, for a model that takes its own.
        for weight in holder.parameters():
            weight.requires_grad_(False)
        run = Runs(model, rules, hooks)
        variants = Variants(x, transform, most, run.input_type())
        reference, again = run(variants.original), run(variants.original)
        shuffled = Shuffled(variants.original, run)
        # A pattern passes over modules that see something else than samples, such as a stack of patches.
        batch = _rows([x, reference[""][0].value])
        chosen = {
            layer.name: layer.space
            for layer in run.layers
            if layer.is_named or batch & _rows([call.value for call in reference.get(layer.name, [])])
        } | {"": output_transform}
        tallies = {}
        for name, rule in chosen.items():
            calls = reference.get(name, [])
            tallies[name] = [
                Tally(_subject(name), call, rule, variants.mover, rows)
                for call, rows in zip(calls, shuffled.rows(name, calls), strict=True)
            ]
        _drop_empty(tallies, required=["", *(layer.name for layer in run.layers if layer.is_named)])
        for element, variant in variants:
            _add(tallies, element, run(variant))
    errors = {name: max(call.error() for call in calls if not call.is_empty) for name, calls in tallies.items()}
    notes = list(variants.notes)
    if constant := [_subject(name) for name, error in errors.items() if math.isinf(error)]:
        notes.append(f"The error is infinite for {', '.join(constant)}: it is the same for every sample of x.")
    if (noise := tallies[""][0].noise(again[""][0])) > max(_NOISE, errors[""] / 10):
        notes.append(
            f"The model is random: two runs on the same x differ by an error of {noise:.2g}, and the figure "
            "includes that. Turn off its sampling or dropout."
        )
    for note in notes:
        warnings.warn(note, GbiasWarning, stacklevel=3)
    return errors[""] if layers is None else errors


def _rows(values: list[Any]) -> set[int]:
    return {len(leaf.tensor) for leaf in leaves(values) if leaf.tensor.ndim}


def _subject(name: str) -> str:
    return f"the output of {name!r}" if name else "the model's output"


def _check_rule(rule: Any, transform: Any) -> None:
    if rule is not None and not is_invariant(rule) and is_function(rule) != is_function(transform):
        raise TypeError(
            "transform and what moves an output must both be functions, or both be spaces: a function does "
            "not say which element of a group it is."
        )


def _drop_empty(tallies: dict[str, list[Tally]], required: list[str]) -> None:
    for name in [name for name, calls in tallies.items() if all(call.is_empty for call in calls)]:
        if name in required:
            cause = "it holds no tensor with a row for each sample" if tallies[name] else "it is never called"
            raise ValueError(f"There is nothing to measure in {_subject(name)}: {cause}.")
        del tallies[name]


def _add(tallies: Mapping[str, list[Tally]], element: Any, outputs: Mapping[str, list[Output]]) -> None:
    for name, calls in tallies.items():
        if len(outputs.get(name, [])) != len(calls):
            raise ValueError(f"The transform changes how often {name!r} is called. Leave that layer out.")
        for tally, output in zip(calls, outputs[name], strict=True):
            tally.add(element, output)
