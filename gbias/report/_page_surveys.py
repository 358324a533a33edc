"""The surveys of a page: those in its runs' records, or saved ones."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gbias.files import read_path, reading
from gbias.report._page_choices import Choice, with_singles
from gbias.report._page_cuts import KEEPS, Cuts, cut_paragraphs
from gbias.report._page_series import evenly
from gbias.report._page_words import listed
from gbias.report._summaries import each_of
from gbias.widths import LayerMoments, Survey

_BYTES_A_COPY, _BYTES_AN_IRREP, _BYTES_A_LAYER, _BYTES_A_LAYER_CUT = 20, 16, 40, 8
_MOST_STEPS = 200
_MOST_LAYER_CUTS = 10_000  # They take about two seconds.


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


def survey_data(names: Sequence[Choice], budget: float) -> tuple[list[dict[str, Any]] | None, int]:
    """By choice, with its cost. To fit, it drops steps, and the final step last.

    `courses` has each layer over training. `stops` has some steps in full, with every value and every cut.
    """
    choices = with_singles(names)
    largest = [max(choice.seeds[0].surveys.values(), key=_full_size, default=None) for choice in choices]
    if not any(largest):
        return None, 0
    singles = [survey for survey, choice in zip(largest, choices, strict=True) if survey and not choice.singles]
    full, brief = sum(map(_full_size, singles)), sum(map(_course_size, filter(None, largest)))
    layer_cuts = len(KEEPS) * sum(len(survey.layers) + 1 for survey in singles)
    stops = min(int(0.8 * budget // full), max(_MOST_LAYER_CUTS // layer_cuts, 1))
    count = min(max(int((budget - stops * full) // brief), 1), _MOST_STEPS)
    cuts, described, cost = cache(Cuts), {}, 0
    for whole in names:
        shared = _surveyed(whole)
        for choice in (whole, *whole.singles):
            steps = _surveyed(choice)
            held = sorted({*evenly(shared[::-1], stops), *steps[-1:][:stops]})
            courses = _courses(choice, sorted(evenly(steps[::-1], count)))
            described[choice] = {
                "courses": courses,
                "stops": [_stop(choice, step, cuts) for step in held],
                **_remarks(choice, steps, len(held), count),
            }
            if steps:
                last = choice.seeds[0].surveys[steps[-1]]
                cost += min(count, len(steps)) * _course_size(last)
                cost += 0 if choice.singles else len(held) * _full_size(last)
    return [described[choice] for choice in choices], cost if stops else 0


def _surveyed(choice: Choice) -> list[int]:
    return [step for step in choice.steps if all(step in seed.surveys for seed in choice.seeds)]


def _course_size(survey: Survey) -> int:
    return sum(_BYTES_A_LAYER + _BYTES_AN_IRREP * len(layer.dims) for layer in survey.layers.values())


def _full_size(survey: Survey) -> int:
    copies = sum(int(layer.frame.copies.sum()) for layer in survey.layers.values())
    return _BYTES_A_COPY * copies + _BYTES_A_LAYER_CUT * len(KEEPS) * len(survey.layers)


def _remarks(choice: Choice, steps: Sequence[int], stops: int, count: int) -> dict[str, Any]:
    gaps = []
    for single in choice.each:
        if not (surveys := single.seeds[0].surveys):
            gaps.append(f"{single.name} has no survey: none was recorded.")
        elif missed := [f"{step:,}" for step in single.steps if step not in surveys]:
            gaps.append(f"{single.name} has no survey at step {listed(missed, 5)}.")
    if steps and not stops:
        gaps.append("The cuts are too large for the page. Survey fewer layers, or make a page of fewer runs.")

    def thinning(held: int) -> str:
        words = f"The page holds this for {held} of the {len(steps):,} surveys of {choice.name}."
        return words if 0 < held < len(steps) else ""

    return {"gaps": gaps, "stopsNote": thinning(stops), "coursesNote": thinning(count)}


def _stop(choice: Choice, step: int, cuts: Callable[[Survey], Cuts]) -> dict[str, Any]:
    """Each seed has its own cut, so several seeds have only their words here."""
    surveys = [seed.surveys[step] for seed in choice.seeds]
    name = f"{choice.name} at step {step:,}" if choice.seeds[0].records else choice.name
    stop = {"step": step, "name": name, "leads": cut_paragraphs(name, list(map(cuts, surveys)))}
    if choice.singles:
        return stop
    (survey,) = surveys
    layers = [_values(name, layer) | cuts(survey).of_layer(name) for name, layer in survey.layers.items()]
    notes = [f"Output: {survey.output}.", *survey.notes]
    return stop | {"layers": layers, "notes": notes, "cuts": cuts(survey).totals()}


def _values(name: str, layer: LayerMoments) -> dict[str, Any]:
    def flat(values: Mapping[str, torch.Tensor]) -> np.ndarray:
        return torch.cat([values[label] for label in layer.dims]).cpu().numpy()

    return {
        "name": name,
        "irreps": [(label, dim, len(layer.balanced[label])) for label, dim in layer.dims.items()],
        "channels": layer.channels,
        "sites": layer.sites,
        "rank": layer.effective_rank,
        "balanced": flat(layer.balanced),
        "activations": flat(layer.activations).astype(np.float32),
        "gradients": flat(layer.gradients).astype(np.float32),
    }


def _courses(choice: Choice, steps: Sequence[int]) -> list[dict[str, Any]]:
    """For each layer that every seed has surveyed, its means over the seeds, between the lowest and highest."""
    found: dict[str, dict[int, list[LayerMoments]]] = {}
    for step in steps:
        surveys = [seed.surveys[step] for seed in choice.seeds]
        for name in surveys[0].layers:
            if all(name in survey.layers for survey in surveys):
                found.setdefault(name, {})[step] = [survey.layers[name] for survey in surveys]
    return [
        {"name": name, "steps": list(layers), **_course(list(layers.values()))}
        for name, layers in found.items()
    ]


def _course(by_step: Sequence[Sequence[LayerMoments]]) -> dict[str, Any]:
    dims = {label: dim for seeds in by_step for layer in seeds for label, dim in layer.dims.items()}

    def by_irrep(layer: LayerMoments) -> np.ndarray:
        """Each irrep's share of the sum of the balanced values, and its largest value."""
        values = [layer.balanced[label].cpu().numpy() if label in layer.dims else np.zeros(1) for label in dims]
        sums = np.array([dim * own.sum() for dim, own in zip(dims.values(), values, strict=True)])
        return np.stack([sums / (sums.sum() or np.nan), [own[0] for own in values]], axis=-1)

    def with_range(values: np.ndarray) -> np.ndarray:
        return np.stack([values.mean(1), values.min(1), values.max(1)], axis=-1)

    irreps = np.array([list(map(by_irrep, seeds)) for seeds in by_step])
    return {
        "irreps": list(dims.items()),
        "channels": max(layer.channels for layer in by_step[-1]),
        "ranks": with_range(np.array([[layer.effective_rank for layer in seeds] for seeds in by_step])),
        "shares": np.concatenate([with_range(irreps[..., 0]), irreps.mean(1)[..., 1:]], -1).astype(np.float32),
    }
