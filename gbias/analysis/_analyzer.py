"""The spectra of one pass: at the model's input, at its layers, and of its weights."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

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
    Target,
    Trace,
    cannot_count,
    check_no_batch_statistics,
    find_layers,
    known_action,
    mixes_samples,
    padded,
)
from gbias.spaces import Action
from gbias.spectra import measure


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
        watched = {}
        for name, each in weights.items():
            x, gauge = (
                each.arrange(each.tensor.detach()),
                Gauge(1, depth, self.options.floor, Precision(each.tensor.dtype)),
            )
            watched[name] = gauge.values(x, None, each.action, "tensor", subject=f"tensor {name!r}")
            if self.options.neurons:
                rows = x[0] if x.ndim > 1 + len(each.action.shape) else x
                watched[f"{name}/neurons"] = gauge.values(
                    rows, None, each.action, "neuron", subject=f"neurons of {name!r}"
                )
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
        precision = trace.precision
        gauge = Gauge(call.samples.count, options.depth or trace.count_depth(), options.floor, precision)

        def measured(
            gradient: Tensor, like: torch.dtype, arranged: Tensor, target: Target, action: Action, **facts: Any
        ) -> Analysis:
            kept = (gradient if options.stacks_outputs else gradient[:, 0]).to(like)
            facts |= {"output": trace.output, "linearization": kept}
            return gauge.gradients(arranged, target.owners, action, trace.scores.detach(), **facts)

        def data(value: Tensor, target: Target, action: Action, subject: str) -> Analysis | None:
            """Stacked outputs have more rows, so that one sample's values are no yardstick for them."""
            if not self.reads_data or trace.scores.shape[1] > 1:
                return None
            return gauge.values(value, target.owners, action, "value", subject=DATA + subject)

        at_input, layers, activations = None, {}, {}
        checked = [tap for tap in tapped if options.check or (options.check is None and tap.notes)]
        marks = check_layouts(replica, trace, checked * replica.is_first)
        if x is not None and call.input is not None and (gradient := gradients[0]) is not None:
            action, arrange, notes = trace.input_action(x)
            subject = "local linearizations" + ("" if call.is_one_tensor else f" in {call.input.name!r}")
            read = [name for name in ("space", "depth") if getattr(options, name) is None]
            facts: dict[str, Any] = {"subject": subject, "_assumptions": notes, "_read_from_model": read}
            facts["_data"] = data(arrange(x.detach()[:, None])[:, 0], first[0], action, subject)
            at_input = measured(gradient, x.dtype, arrange(gradient), first[0], action, **facts)
        for (tap, target), gradient in zip(tapped.items(), gradients[len(first) :], strict=True):
            if gradient is None:
                trace.taps.left_out[tap.layer] = "the samples interact after it, or its axis 0 is not the batch"
                continue
            facts = {"subject": f"gradients at {tap.name!r}", "_assumptions": [*tap.notes, *marks.get(tap, ())]}
            beside = None if tap.value is None else data(tap.value, target, tap.action, facts["subject"])
            layers[tap.name] = measured(
                gradient, tap.dtype, gradient, target, tap.action, **facts, _data=beside
            )
            if tap.value is not None and options.activations:
                facts["subject"] = f"activations of {tap.name!r}"
                activations[tap.name] = gauge.values(
                    tap.value, target.owners, tap.action, "activation", **facts
                )
        notes = trace.explain_missing({tap.layer for tap in tapped if tap.name in layers})
        trace.check_taps_changed_nothing()
        if precision.cause and options.floor is None:
            notes.append(f"The model {precision.cause}, so the floor is that of {precision.dtype}.")
        return at_input, {"layers": layers, "activations": activations}, notes


_UNDERFLOW = (
    "The gradient underflows the model's dtype, so it was taken at a larger scale. If the activations "
    "underflow too, the figures are still off: check them with the model in a wider dtype."
)


@dataclass(frozen=True, eq=False)
class Gauge:
    """What the parts of one analysis share."""

    count: int
    depth: int
    floor: float | None
    precision: Precision

    def gradients(
        self, x: Float[Tensor, "rows outputs ..."], owners: Owners, action: Action, scores: Tensor, **facts: Any
    ) -> Analysis:
        causes = {"non-finite output": ~scores.isfinite().all(dim=1)}
        return self._measure(action._from_gradient(x), owners, action, "gradient", causes, facts)

    def values(self, x: Tensor, owners: Owners, action: Action, kind: str, **facts: Any) -> Analysis:
        return self._measure(x[:, None], owners, action, kind, {}, {"output": "", **facts})

    def _measure(
        self,
        x: Tensor,
        owners: Owners,
        action: Action,
        kind: str,
        causes: dict[str, Tensor],
        facts: dict[str, Any],
    ) -> Analysis:
        outputs, sizes = x.shape[1], None
        if owners is not None:
            x, sizes = padded(x, owners, self.count)
            x = x.transpose(1, 2)
        samples = x.reshape(len(x), -1)
        peaks = samples.abs().amax(dim=1)
        # Later causes overwrite earlier ones.
        least = torch.finfo(peaks.dtype).tiny if peaks.is_floating_point() else 0
        causes = {
            f"{kind} that underflows {x.dtype}": peaks < least,
            f"zero {kind}": peaks == 0,
            **causes,
            f"non-finite {kind}": ~peaks.isfinite(),
        }
        found, names = torch.stack(list(causes.values())), list(causes)
        skipped = dict(sorted({index: names[cause] for cause, index in found.nonzero().tolist()}.items()))
        unusable = found.any(dim=0)
        # Always a copy, so that the spectrum does not change with the `linearization` that the user gets.
        spectrum = measure(
            samples.masked_fill(unusable[:, None], 0) if skipped else samples.clone(),
            action,
            self.floor,
            self.precision.dtype,
            outputs,
            self.precision.roundings,
        )
        if sizes is not None:
            spectrum = replace(spectrum, _channels=sizes * (spectrum._channels // x.shape[2]))
        return Analysis(spectrum=spectrum._without(unusable), depth=self.depth, skipped=skipped, **facts)
