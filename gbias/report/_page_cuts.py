"""A survey's cuts for every share that a page offers, and the words for them."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from gbias.report._page_words import Paragraph, figure_text, listed
from gbias.widths import LayerCut, LayerSurvey, Survey

KEEPS = range(101)
"""In per cent."""

_EMPTIED = "emptied"
_NOT_REGULAR = "not whole regular fields"
_SHRINK = "For a smaller model that runs, use gbias.shrink, which removes whole channels and fields."


class Cuts:
    """`survey.cut(keep)` for each of KEEPS. There are none if every value is zero."""

    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        has_values = any(layer.effective_rank for layer in survey.layers.values())
        self.cuts = [survey.cut(keep / 100) for keep in KEEPS] if has_values else []
        self.channels = sum(layer.channels for layer in survey.layers.values())
        self.kept = [sum(layer.channels for layer in cut.layers.values()) for cut in self.cuts]
        self._regular = {name for name, layer in survey.layers.items() if _may_be_regular(layer)}
        self.faults = {
            name: [self._fault(name, cut.layers[name]) for cut in self.cuts] for name in survey.layers
        }

    def totals(self) -> dict[str, Any] | None:
        errors = np.array([cut.error for cut in self.cuts])
        return {"channels": self.channels, "kept": self.kept, "errors": errors} if self.cuts else None

    def of_layer(self, name: str) -> dict[str, Any]:
        """By share. `keptFrom` has for each copy the least share at which it stays."""
        if not self.cuts:
            return {}
        layer, cuts = self.survey.layers[name], [cut.layers[name] for cut in self.cuts]
        firsts = [
            np.searchsorted([cut.copies[label] for cut in cuts], np.arange(len(layer.balanced[label])), "right")
            for label in layer.dims
        ]
        return {
            "words": [self._in_words(name, cut) for cut in cuts],
            "kept": [cut.channels for cut in cuts],
            "faults": self.faults[name],
            "keptFrom": np.concatenate(firsts),
        }

    def _fault(self, name: str, cut: LayerCut) -> str:
        if not cut.channels:
            return _EMPTIED
        is_broken = name in self._regular and not _are_in_proportion(cut.copies, self.survey.layers[name].dims)
        return _NOT_REGULAR if is_broken else ""

    def _in_words(self, name: str, cut: LayerCut) -> str:
        """A framework's words would declare fields of irreps, which a layer of regular fields cannot take."""
        if not cut.channels:
            return "no copy"
        if name in self._regular:
            return " + ".join(f"{count}x{label}" for label, count in cut.copies.items() if count)
        return str(cut)


def cut_paragraphs(name: str, seeds: Sequence[Cuts]) -> list[Paragraph]:
    """For each of KEEPS. A figure that differs between the seeds is given as its range."""
    if not (alive := [seed for seed in seeds if seed.cuts]):
        return [Paragraph(f"{name} has no cut: every balanced value is zero.") for _ in KEEPS]
    paragraphs = []
    for keep in KEEPS:
        kept, channels = _span(one.kept[keep] for one in alive), _span(one.channels for one in alive)
        cut = f"In {name}, a cut with keep={keep / 100:g}"
        error = _span((one.cuts[keep].error for one in alive), figure_text)
        prediction = f"keeps {kept} of the {channels} surveyed channels"
        prediction += f", and is predicted to change the output by {error}"
        emptied, broken = (_layers_with(fault, alive, keep) for fault in (_EMPTIED, _NOT_REGULAR))
        claim = f"{cut} empties {emptied}, so nothing passes there." if emptied else f"{cut} {prediction}."
        details = [f"It {prediction}, to first order."] if emptied else []
        details.append(
            f"That is on data like the survey's {_span(one.survey.samples for one in alive)} samples."
        )
        if broken:
            claim += f" Regular fields cannot take it: what stays of {broken} is not a whole number of them."
        if len(alive) < len(seeds):
            details.append("Seeds whose values are all zero are left out.")
        if not emptied and not broken:
            details.append(
                "A cut mixes copies, so it can be folded into the weights only between two linear maps."
            )
        paragraphs.append(Paragraph(claim, " ".join([*details, _SHRINK]), panel="cut"))
    return paragraphs


def _layers_with(fault: str, seeds: Sequence[Cuts], keep: int) -> str:
    counts = Counter(layer for seed in seeds for layer, own in seed.faults.items() if own[keep] == fault)
    return listed(
        repr(layer) if count == len(seeds) else f"{layer!r} (in {count} of {len(seeds)} seeds)"
        for layer, count in counts.items()
    )


def _may_be_regular(layer: LayerSurvey) -> bool:
    """The regular representation has as many copies of each irrep as its dimension."""
    copies = {label: len(values) for label, values in layer.balanced.items()}
    return len(copies) > 1 and _are_in_proportion(copies, layer.dims)


def _are_in_proportion(copies: dict[str, int], dims: dict[str, int]) -> bool:
    return len({copies[label] / dim for label, dim in dims.items()}) == 1


def _span(values: Iterable[float], write: Callable[[float], str] = "{:,}".format) -> str:
    every = list(values)
    return " to ".join(dict.fromkeys([write(min(every)), write(max(every))]))
