"""The spectra of one pass: at the model's input, at its layers, and of its weights."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from gbias.analysis._gauge import Gauge, Part, gradients_part, values_part
from gbias.analysis._layout_check import check_layouts
from gbias.analysis._results import DATA, Analysis
from gbias.models import (
    Arguments,
    Call,
    Model,
    Options,
    Owners,
    Precision,
    Replica,
    Runner,
    Trace,
    cannot_count,
    check_no_batch_statistics,
    find_layers,
    known_action,
    mixes_samples,
)
from gbias.spaces import Action


class Analyzer(Runner):
    """Checks the arguments once, so that a probe can refuse them before training starts."""

    reads_caveats = True

    def __init__(self, model: Model, options: Options) -> None:
        super().__init__(model, options)
        check_no_batch_statistics(self.modules)

    def weighted(self) -> list[nn.Module]:
        """The modules that add to the depth, unless that is given."""
        if self.options.depth:
            return []
        layers, unknown = find_layers(self.root, self.plugins)
        if unknown:
            raise cannot_count(f"the weight {unknown[0]!r} is in no layer of a known kind")
        if not layers:
            raise cannot_count("it has no weighted layer")
        return layers

    def read(self, arguments: Arguments) -> Call:
        """Refuses what can be refused without running the model."""
        call = Call(self, arguments)
        known_action(call.input, call.samples, self.options.space, self.has_types)
        return call

    def analyse(self, replica: Replica) -> Analysis:
        call, weighted = self.read(replica.arguments(replica.inputs)), self.weighted()
        weights = {name: replica.weight(each, call.arguments()) for name, each in self.watched.items()}
        caveats, depth = replica.caveats, self.options.depth
        at_input, notes = None, list[str]()
        parts: dict[str, Any] = {"layers": {}}
        if call.input is not None or self.layers:
            trace = Trace(replica, call, self.options.output, weighted)
            at_input, parts, notes = self._linearize(replica, trace)
            caveats += [*dict.fromkeys(trace.taps.doubts), *[_UNDERFLOW] * trace.jacobian.has_underflowed]
        if not (depth := depth if at_input is None else at_input.depth):
            raise cannot_count("there is no input to count from")
        watched: dict[str, Analysis] = {}
        for name, each in weights.items():
            x = each.arrange(each.tensor.detach())
            wanted = {name: values_part(x, None, each.action, "tensor", subject=f"tensor {name!r}")}
            if self.options.neurons:
                rows = x[0] if x.ndim > 1 + len(each.action.shape) else x
                wanted[f"{name}/neurons"] = values_part(
                    rows, None, each.action, "neuron", subject=f"neurons of {name!r}"
                )
            watched |= Gauge(1, depth, self.options.floor, Precision(each.tensor.dtype))(wanted)
        lead = at_input or [*parts["layers"].values(), *watched.values()][0]
        if at_input is None:
            notes.insert(0, f"No input is differentiated, so the leading figures are of the {lead.subject}.")
        notes = [*lead._assumptions, *notes, *(note for each in weights.values() for note in each.notes)]
        return replace(lead, **parts, watched=watched, _caveats=caveats, _assumptions=notes)

    def _linearize(self, replica: Replica, trace: Trace) -> tuple[Analysis | None, dict[str, Any], list[str]]:
        options, call, x = self.options, trace.call, trace.x
        tapped = trace.layer_targets()
        first = [] if x is None else [trace.input_target(x)]
        gradients = trace.jacobian.at([*first, *tapped.values()])
        if first and gradients[0] is None:
            raise mixes_samples()
        precision, depth = trace.precision, options.depth or trace.count_depth()
        parts: dict[tuple[str, str | None], Part] = {}  # by section and layer, where None is the input

        def add(
            name: str | None,
            gradient: Tensor,
            arranged: Tensor,
            value: Tensor | None,
            dtype: torch.dtype,
            site: tuple[Owners, Action],
            **facts: Any,
        ) -> None:
            kept = (gradient if options.stacks_outputs else gradient[:, 0]).to(dtype)
            parts["layers", name] = gradients_part(
                arranged, *site, output=trace.output, linearization=kept, **facts
            )
            # Stacked outputs have more rows, so that one sample's values are no yardstick for them.
            if value is not None and self.reads_data and trace.scores.shape[1] == 1:
                parts["data", name] = values_part(value, *site, "value", subject=DATA + facts["subject"])

        checked = [tap for tap in tapped if options.check or (options.check is None and tap.notes)]
        marks = check_layouts(replica, trace, checked * replica.is_first)
        if x is not None and call.input is not None and (gradient := gradients[0]) is not None:
            action, arrange, notes = trace.input_action(x)
            subject = "local linearizations" + ("" if call.is_one_tensor else f" in {call.input.name!r}")
            read = [name for name in ("space", "depth") if getattr(options, name) is None]
            facts: dict[str, Any] = {"subject": subject, "_assumptions": notes, "_read_from_model": read}
            value = arrange(x.detach()[:, None])[:, 0]
            add(None, gradient, arrange(gradient), value, x.dtype, (first[0].owners, action), **facts)
        for (tap, target), gradient in zip(tapped.items(), gradients[len(first) :], strict=True):
            if gradient is None:
                trace.taps.left_out[tap.layer] = "the samples interact after it, or its axis 0 is not the batch"
                continue
            facts = {"subject": f"gradients at {tap.name!r}", "_assumptions": [*tap.notes, *marks.get(tap, ())]}
            site = target.owners, tap.action
            add(tap.name, gradient, gradient, tap.value, tap.dtype, site, **facts)
            if tap.value is not None and options.activations:
                facts["subject"] = f"activations of {tap.name!r}"
                parts["activations", tap.name] = values_part(tap.value, *site, "activation", **facts)
        found: dict[str, dict[Any, Analysis]] = {"layers": {}, "activations": {}, "data": {}}
        gauge = Gauge(call.samples.count, depth, options.floor, precision, trace.scores.detach())
        for (section, name), result in gauge(parts).items():
            found[section][name] = result
        layers, activations, data = found.values()
        layers |= {name: replace(layers[name], _data=beside) for name, beside in data.items()}
        at_input = layers.pop(None, None)
        notes = trace.explain_missing({tap.layer for tap in tapped if tap.name in layers})
        trace.check_taps_changed_nothing()
        if precision.cause and options.floor is None:
            notes.append(f"The model {precision.cause}, so the floor is that of {precision.dtype}.")
        return at_input, {"layers": layers, "activations": activations}, notes


_UNDERFLOW = (
    "The gradient underflows the model's dtype, so it was taken at a larger scale. If the activations "
    "underflow too, the figures are still off: check them with the model in a wider dtype."
)
