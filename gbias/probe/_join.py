"""The results of several batches, or of several ranks, as one."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import torch

from gbias.probe._analysis import Measurement, describe_skipped
from gbias.spectra._join import join_spectra

Result = TypeVar("Result", bound=Measurement)


def join(parts: Sequence[Result]) -> Result:
    """Samples keep their order. A watched tensor belongs to the model, so the first part's stands for all."""
    first = parts[0]
    if len(parts) == 1 or any(first.subject == part.subject for part in first.watched.values()):
        return first
    if len(depths := {part.depth for part in parts}) > 1:
        raise ValueError(
            f"The depth differs between batches, from {min(depths)} to {max(depths)}. Pass depth=."
        )
    starts = itertools.accumulate((len(part.spectrum) for part in parts), initial=0)
    skipped = {
        start + index: cause
        for part, start in zip(parts, starts, strict=False)
        for index, cause in part.skipped.items()
    }
    layers, activations = (_join_by_name(parts, section) for section in ("layers", "activations"))
    notes = [note for part in parts for note in part._assumptions]
    if lost := sorted({name for part in parts for name in part.layers} - layers.keys()):
        notes.append(f"Left out, since not every batch has them: {', '.join(lost)}.")
    return replace(
        first,
        spectrum=join_spectra([part.spectrum for part in parts]),
        skipped=skipped,
        layers=layers,
        activations=activations,
        _caveats=list(dict.fromkeys(caveat for part in parts for caveat in part._caveats)),
        _assumptions=list(dict.fromkeys(notes)),
        _log_real_norm=torch.cat([part._log_real() for part in parts]),
    )


def _join_by_name(parts: Sequence[Result], section: str) -> dict[str, Result]:
    sections = [getattr(part, section) for part in parts]
    shared = [name for name in sections[0] if all(name in other for other in sections)]
    return {name: join([other[name] for other in sections]) for name in shared}


def check_any_measured(result: Measurement) -> None:
    everything = [result, *(part for *_, part in result._parts())]
    if all(len(part.skipped) == len(part.spectrum) for part in everything):
        raise ValueError(
            f"No sample has a spectrum: {describe_skipped(result.skipped)}. Look for dead units, weights that "
            "start at zero, or NaN in the inputs and weights." + "".join(f" {note}" for note in result._caveats)
        )
