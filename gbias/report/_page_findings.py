"""What a page leads with. Every difference and interval is that of `gbias.compare`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gbias.analysis import Record
from gbias.report._summaries import by_step
from gbias.runs import Run, compare
from gbias.spectra import Spectrum, summarize


class _Side(NamedTuple):
    name: str
    records: list[Record]  # one a seed
    notes: list[str]


def findings(named: Mapping[str, Sequence[Run]]) -> list[dict[str, Any]]:
    """The first name against each of the others, and then each name's end against its own start."""
    ends = [_start_and_end(name, seeds) for name, seeds in named.items()]
    between = [_finding(ends[0][1], end, paired=None) for _, end in ends[1:]]
    # A seed's end belongs with its own start.
    within = [
        _finding(end, start, paired=True if len(end.records) > 1 else None)
        for start, end in ends
        if end.records != start.records
    ]
    return between + within


def _start_and_end(name: str, seeds: Sequence[Run]) -> tuple[_Side, _Side]:
    """At steps where every seed has figures, if there are any."""
    whole = [by_step(run) for run in seeds]
    measured = [[one for one in run if len(one.skipped) < len(one.spectrum)] or run for run in whole]
    shared = set.intersection(*({record.step for record in run} for run in measured))
    runs = [[record for record in run if record.step in shared] or run for run in measured]
    is_early = any(run[-1] is not full[-1] for run, full in zip(runs, whole, strict=True))
    notes = [f"After step {runs[0][-1].step:,}, a run of {name} has no figures."] * is_early
    return _Side(name, [run[0] for run in runs], []), _Side(name, [run[-1] for run in runs], notes)


def _finding(first: _Side, second: _Side, paired: bool | None) -> dict[str, Any]:
    """At the first side's depth, and at p = 1, which tells deep models apart where p = 2/depth cannot."""
    sides, lead = (first, second), first.records[0]
    results, notes = [], [*first.notes, *second.notes]
    seeds = [[Run([record]) for record in side.records] for side in sides]
    try:
        for depth in dict.fromkeys((lead.depth, 2)):
            found = compare(seeds[0], seeds[1], depth=depth, paired=paired)
            # Those of the tables. For one seed `compare` smooths the medians, which moves them a little.
            ranks = [_rank([record.spectrum for record in side.records], depth) for side in sides]
            chance = _rank([record.spectrum.chance for record in first.records], depth)
            numbers = [*ranks, found.difference, *(found.interval or (-np.inf, np.inf)), chance]
            results.append({"depth": depth, "numbers": np.array(numbers, dtype=float)})
        notes += found.notes
    except ValueError as refusal:
        notes.append(str(refusal))
    return {
        "subject": lead.subject,
        "names": [side.name for side in sides],
        "steps": [sorted({record.step for record in side.records}) for side in sides],
        "seeds": [len(side.records) for side in sides],
        "results": results,
        "notes": notes,
    }


def _rank(seeds: Sequence[Spectrum], depth: int) -> float:
    return float(np.mean([summarize(spectrum.effective_rank(2 / depth)).median for spectrum in seeds]))
