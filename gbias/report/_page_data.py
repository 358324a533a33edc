"""Which steps, tensors and irreps a page holds, within its budget of bytes."""

import statistics
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from gbias.analysis import LEGEND, SECTIONS, Measurement, Record
from gbias.report._page_series import Detail, Part, Reduction, evenly
from gbias.report._page_surveys import survey_data
from gbias.report._summaries import COLOURS, by_step, named_parts
from gbias.runs import Run
from gbias.widths import Survey

LEAD = "local linearizations"

_USUAL_DEPTHS = (1, 2, 3, 4, 6, 8, 12)
_MOST_STEPS, _STEPS_BEFORE_IRREPS = 1000, 12
_DETAILS = (Detail(4096, 8), Detail(1024, 8), Detail(256, 4), Detail(64, 4), Detail(24, 2))

Timeline = dict[int, dict[str, Measurement]]
"""By step and by tensor. A step without a record is empty."""


def page_data(named: Mapping[str, Sequence[Run]], budget: float) -> dict[str, Any]:
    """The runs' leading tensors get up to a third of the budget, so that many layers do not thin them."""
    records = {name: [by_step(run) for run in runs] for name, runs in named.items()}
    timelines = {name: list(map(_timeline, seeds)) for name, seeds in records.items()}
    every_run = [run for seeds in records.values() for run in seeds]
    depths = sorted({*_USUAL_DEPTHS, *(run[-1].depth for run in every_run)})
    sections = _sections(every_run)
    leads = list(dict.fromkeys(tensor_name(run[-1]) for run in every_run))
    others = [name for name in sections if name not in leads]
    steps = {name: sorted(set().union(*seeds)) for name, seeds in timelines.items()}
    surveyed = [[{one.step: one.survey for one in run} for run in seeds] for seeds in records.values()]
    surveys, cost = survey_data(surveyed, budget / 2)
    tensors, budget = [], budget - cost
    for names, share in ((leads, 1 / 3 if others else 1), (others, 1)):
        widths = [_widths(seeds, names) for seeds in timelines.values()]
        names, count, detail, cost = _plan(
            names, widths, list(map(len, steps.values())), depths, share * budget
        )
        steps = {name: _thinned(steps[name], seeds, count) for name, seeds in timelines.items()}
        budget -= cost
        for name in names:
            parts = [[_parts(seed, name, steps[group]) for seed in timelines[group]] for group in named]
            described = {"name": name, "section": sections[name], "steps": list(steps.values())}
            tensors.append(described | Reduction(parts, depths, detail, sections[name] != "watched").data())
    return {
        "depths": depths,
        "colours": COLOURS,
        "tensors": tensors,
        "tensorCount": len(sections),
        "marksLegend": LEGEND,
        "surveys": surveys,
        "groups": [
            {"name": name, "runs": list(map(_describe, runs, records[name]))} for name, runs in named.items()
        ],
    }


def saved_surveys_data(named: Mapping[str, Sequence[tuple[str, Survey]]], budget: float) -> dict[str, Any]:
    """Each stands as a run of one step, which measures no tensor."""
    surveys, cost = survey_data([[{0: survey} for _, survey in seeds] for seeds in named.values()], budget)
    if not cost:
        raise ValueError("The surveys have too many copies for one page. Pass fewer, or export them by to_csv.")
    groups = [
        {"name": name, "runs": [{"name": own, "first": 0, "last": 0} for own, _ in seeds]}
        for name, seeds in named.items()
    ]
    return {"depths": [], "colours": COLOURS, "tensors": [], "surveys": surveys, "groups": groups}


def tensor_name(part: Measurement) -> str:
    """The subject names the input only where a model has several, which should not keep two models apart."""
    return LEAD if part.subject.startswith(LEAD) else part.subject


def _parts(timeline: Timeline, name: str, steps: Sequence[int]) -> list[Part]:
    return [(timeline[step].get(name) or False) if timeline.get(step) else None for step in steps]


def _describe(run: Run, records: Sequence[Record]) -> dict[str, Any]:
    return {
        "name": run.name,
        "model": run.model,
        "theorem": run.theorem,
        "versions": run.versions[-1] if run.versions else {},
        "control": records[-1]._control_kind,
        "depth": records[-1].depth,
        "first": records[0].step,
        "last": records[-1].step,
        "records": len(records),
    }


def _timeline(records: Sequence[Record]) -> Timeline:
    """A probe writes nothing at a step where no sample has a spectrum. In an even run that shows as a hole."""
    timeline = {r.step: {tensor_name(part): part for part in named_parts(r).values()} for r in records}
    gaps = [later - earlier for earlier, later in pairwise(timeline)]
    if gaps and 2 * gaps.count(every := min(statistics.multimode(gaps))) >= max(len(gaps), 3):
        # Where the even spacing does not resume, the schedule has changed.
        last_even = len(gaps) - 1 - gaps[::-1].index(every)
        for earlier, later in list(pairwise(timeline))[: last_even + 2]:
            if later - earlier >= 2 * every:
                timeline |= {earlier + every: {}, later - every: {}}
    return timeline


def _sections(runs: Sequence[Sequence[Record]]) -> dict[str, str]:
    """The section of every tensor in any record, in the order of a record's table."""
    order = ("model", *SECTIONS)
    found = {
        tensor_name(part): section
        for run in runs
        for record in reversed(run)
        for section, _, part in (("model", "", record), *record._parts())
    }
    return dict(sorted(found.items(), key=lambda pair: order.index(pair[1])))


def _widths(seeds: Sequence[Timeline], names: Sequence[str]) -> list[dict[str, int]]:
    """For each seed, how many irreps each of its tensors has."""
    parts = [{name: part for record in seed.values() for name, part in record.items()} for seed in seeds]
    return [{name: len(some[name].group.irreps) for name in names if name in some} for some in parts]


def _plan(
    names: list[str],
    widths: Sequence[Sequence[Mapping[str, int]]],
    lengths: Sequence[int],
    depths: Sequence[int],
    budget: float,
) -> tuple[list[str], int, Detail, int]:
    """The tensors, the number of steps, the detail and their cost. Steps give way first, and tensors last."""
    while True:
        for detail in _DETAILS:
            rows = [
                sum(detail.size(seed[name], len(depths)) for seed in seeds for name in names if name in seed)
                for seeds in widths
            ]
            count = min(int(max(budget, 0) // max(sum(rows), 1)), _MOST_STEPS)
            if count >= min(max(lengths), _STEPS_BEFORE_IRREPS):
                break
        if count >= min(max(lengths), 2) or len(names) <= 1:
            count = max(count, 2)
            return names, count, detail, sum(r * min(n, count) for r, n in zip(rows, lengths, strict=True))
        names = names[: len(names) * 9 // 10]


def _thinned(steps: list[int], seeds: Sequence[Timeline], count: int) -> list[int]:
    """Evenly spaced, and with the steps at which a tensor comes or goes, so that thinning hides no gap."""
    if len(steps) <= count:
        return steps
    present = [
        [
            {name for name, part in seed.get(step, {}).items() if len(part.skipped) < len(part.spectrum)}
            for seed in seeds
        ]
        for step in steps
    ]
    changes = [n for n in range(1, len(steps)) if present[n] != present[n - 1]]
    edges = evenly(sorted({steps[n - back] for n in changes for back in (0, 1)}), (count - 1) // 2)
    return sorted({*edges, *evenly(steps, count - len(edges))})
