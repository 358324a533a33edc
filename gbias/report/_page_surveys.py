"""The surveys of a page: those in its runs' records, or saved ones."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from gbias.files import read_path, reading
from gbias.report._page_series import Pool, evenly
from gbias.report._summaries import each_of
from gbias.widths import LayerSurvey, Survey

_BYTES_A_COPY, _BYTES_A_LAYER, _MOST_STEPS = 16, 100, 200

Surveys = Mapping[int, Survey | None]
"""One seed's, by step."""


def read_surveys(given: object) -> dict[str, list[tuple[str, Survey]]]:
    """By name, each seed's own name and survey. Nothing, if runs were given."""
    if isinstance(given, Mapping):
        pairs = [(str(name), each_of(seeds)) for name, seeds in given.items()]
    else:
        pairs = [(_name(one), [one]) for one in each_of(given)]
    found = [_is_survey(one) for _, seeds in pairs for one in seeds]
    if not any(found):
        return {}
    if not all(found):
        raise ValueError(
            "A page shows either runs or saved surveys. Make one of each, or record with attach(survey=...)."
        )
    names = [name for name, _ in pairs]
    return {
        name if names.count(name) == 1 else f"{name} ({n + 1})": [
            (_name(one), one if isinstance(one, Survey) else Survey.load(one)) for one in seeds
        ]
        for n, (name, seeds) in enumerate(pairs)
    }


def _name(given: object) -> str:
    return Path(given).stem if isinstance(given, str | os.PathLike) else "survey"


def _is_survey(given: object) -> bool:
    """A file that is neither kind is left for `gbias.load` to refuse."""
    if isinstance(given, str | os.PathLike):
        with suppress(ValueError), reading(read_path(given), is_survey=True):
            return True
    return isinstance(given, Survey)


def survey_data(groups: Sequence[Sequence[Surveys]], budget: float) -> tuple[dict[str, Any] | None, int]:
    """With its cost. Only steps give way, the last one last, since a cut needs every value of every layer."""
    sizes = [max(map(_size, seed.values())) for seeds in groups for seed in seeds]
    if not any(sizes):
        return None, 0
    count, frames, notes = min(int(budget // sum(sizes)), _MOST_STEPS), Pool(), Pool()

    def layer_data(name: str, layer: LayerSurvey) -> dict[str, Any]:
        frame = {"name": name, **_frame(layer)}
        return {
            "frame": frames.place(repr(frame), lambda: frame),
            "sites": layer.sites,
            "coherence": layer._coherence,
            "rank": layer.effective_rank,
            "balanced": layer._flat(layer.balanced),
            "activations": layer._flat(layer.activations).astype(np.float32),
            "gradients": layer._flat(layer.gradients).astype(np.float32),
        }

    def data(survey: Survey) -> dict[str, Any]:
        said = (f"Output: {survey.output}.", *survey.notes)
        return {
            "layers": [layer_data(*pair) for pair in survey.layers.items()],
            "samples": survey.samples,
            "notes": notes.place(said, lambda: said),
        }

    described, cost = [], 0
    for seeds in groups:
        surveyed = sorted({step for seed in seeds for step, one in seed.items() if one})
        missed = set().union(*seeds).difference(surveyed) if surveyed and count else set()
        steps = sorted([*evenly(surveyed[::-1], count), *evenly(sorted(missed), _MOST_STEPS)])
        held = [[seed.get(step) for step in steps] for seed in seeds]
        cost += sum(_size(one) for seed in held for one in seed)
        series = [[one and data(one) for one in seed] for seed in held]
        described.append(
            {"steps": steps, "count": len(surveyed), "held": min(count, len(surveyed)), "seeds": series}
        )
    return {"groups": described, "frames": frames, "notes": notes}, cost


def _size(survey: Survey | None) -> int:
    layers = survey.layers.values() if survey else ()
    return sum(_BYTES_A_LAYER + _BYTES_A_COPY * int(layer._frame.copies.sum()) for layer in layers)


def _frame(layer: LayerSurvey) -> dict[str, Any]:
    """What the page needs to cut a layer, and to say so in its framework's words."""
    frame, origin = layer._frame, layer._origin
    arrays = ("order", "dims", "copies", "steps", "shares", "partners")
    return {name: getattr(frame, name).tolist() for name in arrays} | {
        "labels": frame.labels,
        "channels": layer.channels,
        "terms": list(origin.terms.items()),
        "separator": origin.separator,
    }
