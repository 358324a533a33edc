"""The spectra of one batch: at the model's input, at its layers, and of its weights."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from gbias.analysis._results import Analysis
from gbias.models import (
    ASSUMED,
    Owners,
    Precision,
    Replica,
    Tap,
    Trace,
    cannot_count,
    mixes_samples,
    padded,
    weighted_layers,
)
from gbias.spaces import Action, Space
from gbias.spectra import measure, row_peaks
from gbias.symmetry import LayoutCheck, OrbitSpectrum, check_layouts

_UNDERFLOW = (
    "The gradient underflows the model's dtype, so it was taken at a larger scale. If the activations "
    "underflow too, the figures are still off: check them with the model in a wider dtype."
)


def analyse(replica: Replica, with_data: bool) -> Analysis:
    """With `with_data`, the values at which the gradients are taken are measured too."""
    runner, options, call = replica.runner, replica.runner.options, replica.call()
    weighted = [] if options.depth else weighted_layers(runner.root, runner.plugins)
    weights = {name: each.in_copy(replica, call.arguments()) for name, each in runner.watched.items()}
    caveats, notes, sections = list(replica.caveats), list[str](), dict[str, Any](layers={})
    at_input = None
    if call.input is not None or runner.layers:
        trace = Trace(replica, call, weighted, keeps_values=options.activations or with_data)
        at_input, sections, notes = _linearize(replica, trace, with_data)
        caveats += dict.fromkeys(trace.doubts)
        if trace.jacobian.has_underflowed:
            caveats.append(_UNDERFLOW)
    if not (depth := options.depth if at_input is None else at_input.depth):
        raise cannot_count("there is no input to count from")
    watched: dict[str, Analysis] = {}
    for name, each in weights.items():
        x = each.arrange(each.tensor.detach())
        of = partial(_measured, None, each.action, 1, depth, options.floor, Precision(x.dtype), output="")
        watched[name] = of(x[:, None], _kind="tensor", subject=f"tensor {name!r}")
        if options.neurons:
            rows = x[0] if x.ndim > 1 + len(each.action.shape) else x
            watched[f"{name}/neurons"] = of(rows[:, None], _kind="neuron", subject=f"neurons of {name!r}")
    lead = at_input or [*sections["layers"].values(), *watched.values()][0]
    if at_input is None:
        notes.insert(0, f"No input is differentiated, so the leading figures are of the {lead.subject}.")
    notes = [*lead._assumptions, *notes, *(note for each in weights.values() for note in each.notes)]
    return replace(lead, **sections, watched=watched, _caveats=caveats, _assumptions=notes)


def orbit_record(found: Mapping[str, OrbitSpectrum], errors: Mapping[str, float], depth: int) -> Analysis:
    """The first orbit leads."""
    results = {
        name or ("" if "output" in found else "output"): Analysis(
            spectrum=spectrum,
            depth=depth,
            subject=f"orbit of {subject}",
            output="",
            skipped=dict.fromkeys(spectrum._scale.isnan().nonzero().flatten().tolist(), "non-finite output"),
            equivariance_error=errors.get(name),
            _kind="orbit",
            _log_real_norm=torch.full_like(spectrum.floor, math.nan),
        )
        for name, (spectrum, subject) in found.items()
    }
    return replace(next(iter(results.values())), orbits=results)


def _linearize(
    replica: Replica, trace: Trace, with_data: bool
) -> tuple[Analysis | None, dict[str, Any], list[str]]:
    options, call, x = replica.runner.options, trace.call, trace.x
    targets = trace.layer_targets()
    first = [] if x is None else [trace.input_target(x)]
    gradients = trace.jacobian.at([*first, *targets.values()])
    if first and gradients[0] is None:
        raise mixes_samples()
    settings = call.samples.count, options.depth or trace.count_depth(), options.floor, trace.precision

    def of_gradient(
        gradient: Tensor, value: Tensor | None, owners: Owners, action: Action, **facts: Any
    ) -> Analysis:
        # Stacked outputs have more rows, so that one sample's values are no yardstick for them.
        if value is not None and with_data and trace.scores.shape[1] == 1:
            of = {
                "subject": f"data behind the {facts['subject']}",
                "_data_of": facts["subject"],
                "_kind": "value",
            }
            facts["_data"] = _measured(owners, action, *settings, value[:, None], output="", **of)
        beta, is_broken = action._from_gradient(gradient), ~trace.scores.isfinite().all(dim=1)
        return _measured(
            owners, action, *settings, beta, is_broken, output=trace.output, _kind="gradient", **facts
        )

    def kept(gradient: Tensor, dtype: torch.dtype) -> Tensor:
        return (gradient if options.stacks_outputs else gradient[:, 0]).to(dtype)

    at_input, layers, activations = None, dict[str, Analysis](), dict[str, Analysis]()
    if x is not None and call.input is not None and (gradient := gradients[0]) is not None:
        action, arrange, notes = trace.input_action(x)
        at_input = of_gradient(
            arrange(gradient),
            arrange(x.detach()[:, None])[:, 0],
            first[0].owners,
            action,
            subject="local linearizations" + ("" if call.is_one_tensor else f" in {call.input.name!r}"),
            linearization=kept(gradient, x.dtype),
            _assumptions=notes,
            _read_from_model=[name for name in ("space", "depth") if getattr(options, name) is None],
            _is_at_input=True,
        )
    at_layers, present = trace.layer_gradients(targets, gradients[len(first) :]), set()
    checks = _check_layouts(
        replica, trace, list(at_layers), options.space if at_input is None else at_input.space
    )
    for tap, gradient in at_layers.items():
        name, site, check = tap.place.name, (targets[tap].owners, tap.layout.action), checks.get(tap)
        if check is not None and check.moves_channels and tap.layout.is_assumed:
            trace.mistakable.add(tap.layer)
            trace.left_out[tap.layer] = check.refusal(tap.layer.name)
            continue
        present.add(tap.layer)
        facts = _describe_layout(tap, checks)
        linearization = kept(gradient, tap.dtype)
        layers[name] = of_gradient(
            gradient, tap.value, *site, subject=f"gradients at {name!r}", linearization=linearization, **facts
        )
        if tap.value is not None and options.activations:
            facts |= {"subject": f"activations of {name!r}", "output": "", "_kind": "activation"}
            activations[name] = _measured(site[0], site[1], *settings, tap.value[:, None], **facts)
    notes = trace.explain_missing(present)
    if trace.precision.cause and options.floor is None:
        notes.append(f"The model {trace.precision.cause}, so the floor is that of {trace.precision.dtype}.")
    return at_input, {"layers": layers, "activations": activations}, notes


def _check_layouts(
    replica: Replica, trace: Trace, taps: list[Tap], space: Space | None
) -> dict[Tap, LayoutCheck | None]:
    """`space` is the input's. None for a tap that should be checked, and cannot be. A probe repeats only a
    check that was asked for."""
    runner, options = replica.runner, replica.runner.options
    wanted = [tap for tap in taps if options.check or (options.check is None and tap.layout.is_assumed)]
    if wanted and space is None:
        raise ValueError("check=True transforms the model's input, and none is differentiated. Leave it out.")
    if options.check and replica.is_first:
        runner.layout_checks.clear()
    found = check_layouts(replica, trace.call, {tap.place: (space, tap.layout.action) for tap in wanted})
    return {tap: found.get(tap.place) for tap in wanted}


def _describe_layout(tap: Tap, checks: Mapping[Tap, LayoutCheck | None]) -> dict[str, Any]:
    """In a word each for a table, and as notes."""
    said = {"assumed": ASSUMED} if tap.layout.is_assumed else {}
    if tap in checks:
        if (check := checks[tap]) is None:
            said["unchecked"] = (
                "Its space could not be checked: no transformation of the input could be followed to it."
            )
        elif check.is_equivariant:
            said["equivariant"] = "Its output moves as its space says."
        else:
            said["not equivariant"] = (
                f"Its output does not move as its space says: the relative error is {check.error:.2g}."
            )
    return {"_marks": ", ".join(said), "_assumptions": list(said.values())}


def _measured(
    owners: Owners,
    action: Action,
    count: int,
    depth: int,
    floor: float | None,
    precision: Precision,
    x: Float[Tensor, "rows outputs ..."],
    has_broken_output: Tensor | None = None,
    **facts: Any,
) -> Analysis:
    """A sample that has no spectrum is skipped, with its cause."""
    sizes, kind = None, facts["_kind"]
    if (
        owners is None
    ):  # A copy, so that the spectrum does not change with the `linearization` that the user gets.
        x = x.clone(memory_format=torch.contiguous_format)
    else:
        x, sizes = padded(x, owners, count)
        x = x.transpose(1, 2)
    samples = x.reshape(len(x), -1)
    peaks = row_peaks(samples)
    least = torch.finfo(peaks.dtype).tiny if peaks.is_floating_point() else 0
    # Later causes overwrite earlier ones.
    causes = {f"{kind} that underflows {peaks.dtype}": peaks < least, f"zero {kind}": peaks == 0}
    if has_broken_output is not None:
        causes["non-finite output"] = has_broken_output.to(peaks.device)
    causes[f"non-finite {kind}"] = ~peaks.isfinite()
    found = torch.stack(list(causes.values()), dim=-1)
    skipped = {sample: list(causes)[cause] for sample, cause in found.nonzero().tolist()}
    if skipped:
        samples.masked_fill_(found.any(dim=-1, keepdim=True), 0)
    spectrum = measure(samples, action, floor, precision.dtype, x.shape[1], precision.roundings)
    if sizes is not None:
        spectrum = replace(spectrum, _channels=sizes * (spectrum._channels // x.shape[2]))
    spectrum = spectrum._without(found.any(dim=-1)) if skipped else spectrum
    return Analysis(spectrum=spectrum, depth=depth, skipped=skipped, **facts)
