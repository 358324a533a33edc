"""Where a model's symmetry breaks, read from its orbits."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from gbias.analysis import Measurement
from gbias.report._page_choices import Choice, has_figures
from gbias.report._page_words import Paragraph, listed, share_text
from gbias.spectra import summarize

# A whole pass is off by more than one value's floor. The bounds are for single precision and for bfloat16.
_FLOORS_A_PASS, _LEAST_ROUND_OFF, _MOST_ROUND_OFF = 100, 1e-4, 0.125
_NO_SPACE = "To see where equivariance breaks, give each layer its space, as in attach(orbits={name: space})."

Layers = Mapping[str, Sequence[Measurement]]
"""Each layer's orbit in each seed, in the order in which they run."""


def symmetry_paragraphs(name: Choice, against: Choice, step: int) -> list[Paragraph]:
    """The layers that have a space tell where equivariance is lost, and the others where invariance is."""
    where, layers = f"In {name.name} at step {step:,}", _orbits(name, step)
    controls = {} if against is name else _orbits(against, step)

    def beside(layer: str, text: Callable[[Sequence[Measurement]], str]) -> str:
        figure = text(controls[layer]) if layer in controls else ""
        return f", against {figure} in {against.name}" if figure else ""

    paragraphs = []
    if checked := {layer: seeds for layer, seeds in layers.items() if _error_text(seeds)}:
        broken = [layer for layer, seeds in checked.items() if not all(map(_is_equivariant, seeds))]
        errors = listed((f"{layer!r} {_error_text(seeds)}" for layer, seeds in checked.items()), 12)
        if broken:
            figures = _error_text(checked[broken[0]]) + beside(broken[0], _error_text)
            claim = f"{where}, equivariance is first lost at {broken[0]!r}: its error is {figures}."
        else:
            claim = f"{where}, equivariance holds in {listed(map(repr, checked))}."
        paragraphs.append(Paragraph(claim, f"The relative errors, each the largest of the seeds': {errors}."))
    others = [layer for layer in layers if layer not in checked]
    are_invariant = [all(map(_is_invariant, layers[layer])) for layer in others]
    if any(are_invariant):
        start = are_invariant.index(True)
        if all(are_invariant[start:]):
            paragraphs.append(Paragraph(f"{where}, invariance holds in {listed(map(repr, others[start:]))}."))
        else:
            first = are_invariant.index(False, start)
            figures = f"{_varying(layers[others[first]])} of its energy varies{beside(others[first], _varying)}"
            claim = f"{where}, invariance is first lost at {others[first]!r}: {figures}."
            detail = f"That is the share outside the trivial irrep. In {others[first - 1]!r} it is round-off."
            paragraphs.append(Paragraph(claim, detail))
    return paragraphs or ([Paragraph(aside=_NO_SPACE)] if len(layers) > 1 else [])


def _orbits(name: Choice, step: int) -> Layers:
    """Those that have figures in every seed."""
    if step not in name.steps:
        return {}
    seeds = [seed.records[step].orbits for seed in name.seeds]
    return {
        layer: [orbits[layer] for orbits in seeds]
        for layer in seeds[0]
        if all(layer in orbits and has_figures(orbits[layer]) for orbits in seeds)
    }


def _round_off(part: Measurement) -> float:
    return min(max(_FLOORS_A_PASS * part.spectrum.floor.max().item(), _LEAST_ROUND_OFF), _MOST_ROUND_OFF)


def _is_equivariant(part: Measurement) -> bool:
    return part.equivariance_error is not None and part.equivariance_error <= _round_off(part)


def _error_text(seeds: Sequence[Measurement]) -> str:
    """Nothing, unless every seed has one."""
    errors = [part.equivariance_error for part in seeds if part.equivariance_error is not None]
    return f"{np.max(errors):.2g}" if len(errors) == len(seeds) else ""


def _outside_trivial(part: Measurement) -> float:
    """The trivial irrep comes first."""
    spectrum = part.spectrum
    return summarize(1 - spectrum.energy()[:, 0] * (1 - spectrum.beyond_band)).median


def _is_invariant(part: Measurement) -> bool:
    return _outside_trivial(part) <= _round_off(part) ** 2


def _varying(seeds: Sequence[Measurement]) -> str:
    return share_text(float(np.mean(list(map(_outside_trivial, seeds)))))
