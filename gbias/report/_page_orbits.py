"""Where a model's symmetry breaks, read from its orbits."""

from collections.abc import Sequence

import numpy as np

from gbias.analysis import Measurement
from gbias.report._page_choices import Choice, has_figures, tensors_of
from gbias.report._page_words import Paragraph, share_text
from gbias.spectra import summarize

_FLOORS_OF_ROUND_OFF = 30  # A deep model rounds many times.


def symmetry_paragraphs(name: Choice, against: Choice, step: int) -> list[Paragraph]:
    """The first layer that is not invariant after some that are, beside the same layer of `against`."""
    orbits = [tensor for section, tensor, _ in tensors_of(name.seeds[0].records[step]) if section == "orbits"]
    layers = {tensor: parts for tensor in orbits if (parts := _measured(name, tensor, step))}
    are_invariant = [all(map(_is_invariant, parts)) for parts in layers.values()]
    if not any(are_invariant):
        return []
    where, start = f"In {name.name} at step {step:,}", are_invariant.index(True)
    if all(are_invariant[start:]):
        return [Paragraph(f"{where}, invariance holds from the {list(layers)[start]} on, to round-off.")]
    first = are_invariant.index(False, start)
    tensor = list(layers)[first]
    claim = (
        f"{where}, invariance is first lost in the {tensor}: {_varying(layers[tensor])} of its energy varies"
    )
    if against is not name and (others := _measured(against, tensor, step)):
        claim += f", against {_varying(others)} in {against.name}"
    detail = (
        f"That is the share outside the trivial irrep. Up to the {list(layers)[first - 1]} it is round-off."
    )
    return [Paragraph(f"{claim}.", detail, panel="layers")]


def _measured(name: Choice, tensor: str, step: int) -> list[Measurement]:
    parts = name.parts(tensor, step) if step in name.steps else []
    return parts if all(map(has_figures, parts)) else []


def _outside_trivial(part: Measurement) -> float:
    """The trivial irrep comes first."""
    spectrum = part.spectrum
    return summarize(1 - spectrum.energy()[:, 0] * (1 - spectrum.beyond_band)).median


def _is_invariant(part: Measurement) -> bool:
    return _outside_trivial(part) <= (_FLOORS_OF_ROUND_OFF * part.spectrum.floor.max().item()) ** 2


def _varying(seeds: Sequence[Measurement]) -> str:
    return share_text(float(np.mean(list(map(_outside_trivial, seeds)))))
