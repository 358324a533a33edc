"""The spectra of one forward pass: at its input, and at its layers."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from gbias.analysis._results import Analysis
from gbias.analysis._spectra import Meter
from gbias.models import (
    NOT_CALLED,
    POSITIONS,
    Call,
    Forward,
    Jacobian,
    Layer,
    Tap,
    Target,
    mixes_samples,
    read_space,
)
from gbias.spaces import Action

if TYPE_CHECKING:
    from gbias.analysis._analyzer import Analyzer

_UNCLEAR_ROWS = "its axis 0 does not run over the samples, their nodes or their edges"


@dataclass
class Findings:
    at_input: Analysis | None = None
    layers: dict[str, Analysis] = field(default_factory=dict)
    activations: dict[str, Analysis] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def linearize(analyzer: Analyzer, call: Call, forward: Forward, action: Action | None) -> Findings:
    """`action` is that on the input, if it was known before the pass."""
    options, x, scores = analyzer.options, forward.x, forward.scores
    jacobian = Jacobian(scores, forward.graph, call.samples)
    tapped = _layer_targets(forward, jacobian)
    first = [] if x is None else [_input_target(call, x, jacobian)]
    gradients = jacobian.at([*first, *tapped.values()], forward.dtypes)
    if first and gradients[0] is None:
        raise mixes_samples()
    precision = max(forward.dtypes, key=lambda dtype: torch.finfo(dtype).eps)
    meter = Meter(call.samples.count, options.depth or forward.count_depth(), options.floor, precision)

    def measured(
        gradient: Tensor, target: Target, action: Action, arrange: Any = None, **facts: Any
    ) -> Analysis:
        facts |= {
            "output": forward.output,
            "linearization": gradient if options.stacks_outputs else gradient[:, 0],
        }
        arranged = gradient if arrange is None else arrange(gradient)
        return meter.gradients(arranged, target.owners, action, scores.detach(), **facts)

    found = Findings()
    if x is not None and call.input is not None and (gradient := gradients[0]) is not None:
        action, arrange, notes = (
            (action, None, []) if action else read_space(x, forward.arrivals, forward.counter)
        )
        subject = "local linearizations" + ("" if call.is_one_tensor else f" in {call.input.name!r}")
        read = [name for name in ("space", "depth") if getattr(options, name) is None]
        facts: dict[str, Any] = {"subject": subject, "_assumptions": notes, "_read_from_model": read}
        found.at_input = measured(gradient, first[0], action, arrange, **facts)
    for (tap, target), gradient in zip(tapped.items(), gradients[len(first) :], strict=True):
        if gradient is None:
            forward.taps.left_out[tap.layer] = "the samples interact after it, or its axis 0 is not the batch"
            continue
        facts = {"subject": f"gradients at {tap.name!r}", "_assumptions": tap.notes}
        found.layers[tap.name] = measured(gradient, target, tap.action, **facts)
        if tap.value is not None:
            facts["subject"] = f"activations of {tap.name!r}"
            found.activations[tap.name] = meter.values(
                tap.value, target.owners, tap.action, "activation", **facts
            )
    present = {tap.layer for tap in tapped if tap.name in found.layers}
    found.notes = _explain_missing(forward.taps.left_out, present)
    forward.check_taps_changed_nothing()
    return found


def _input_target(call: Call, x: Tensor, jacobian: Jacobian) -> Target:
    edge, nodes = get_gradient_edge(x), call.samples.nodes
    if nodes is not None and len(nodes) == len(x) and call.input and call.input.name in (*POSITIONS, "x"):
        return Target(edge, nodes)
    if target := jacobian.target(edge, len(x)):
        return target
    raise ValueError(f"The input cannot be measured: {_UNCLEAR_ROWS}. Name another with wrt=.")


def _layer_targets(forward: Forward, jacobian: Jacobian) -> dict[Tap, Target]:
    targets = {}
    for tap in forward.taps.found:
        if tap.edge.node not in forward.graph:
            forward.taps.left_out[tap.layer] = "the output does not depend on it"
        elif target := jacobian.target(tap.edge, tap.rows):
            targets[tap] = target
        else:
            forward.taps.left_out[tap.layer] = _UNCLEAR_ROWS
    return targets


def _explain_missing(causes: dict[Layer, str], present: set[Layer]) -> list[str]:
    """A layer that was named in full is an error, and so is finding none at all."""
    missing = [layer for layer in causes if layer not in present]
    if refused := [layer for layer in missing if layer.is_named or not present]:
        lead = "The" if refused[0].is_named else "None of the matching layers can be measured. The"
        raise ValueError(f"{lead} layer {refused[0].name!r} cannot be measured: {causes[refused[0]]}.")
    missing = [layer for layer in missing if causes[layer] != NOT_CALLED]
    if not missing:
        return []
    rest = f" and {len(missing) - 5} more" if missing[5:] else ""
    names = ", ".join(layer.name for layer in missing[:5])
    return [f"Left out of the layers: {names}{rest}. Name one in full to learn why."]
