"""What a page leads with, in words. Every difference and interval is that of `gbias.compare`."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gbias.analysis import Measurement
from gbias.report._page_choices import Choice, compared_pairs, has_figures
from gbias.report._page_orbits import symmetry_paragraphs
from gbias.report._page_words import (
    Paragraph,
    exponent_text,
    figure_text,
    has_any_depth,
    share_text,
    told_apart,
)
from gbias.report._summaries import irrep_rows, mean_energy
from gbias.runs import Comparison, compare, lead_section
from gbias.spectra import Spectrum, summarize

_ROUND_OFF = 1e-6
_PAIRS_A_NAME, _FURTHER_NAMES = 2, 2
_NO_CONTROL = (
    "The page has no control run. One on shuffled labels would show whether this comes from what was learnt."
)


@dataclass(frozen=True, eq=False)
class _Finding:
    """The effective rank of `first` against that of `second`, each at its step. They may be one name."""

    first: Choice
    second: Choice
    steps: tuple[int, int]
    remarks: Sequence[str] = ()

    @property
    def is_over_training(self) -> bool:
        return self.first is self.second

    @property
    def names(self) -> tuple[str, str]:
        return f"{self.first.name} at step {self.steps[0]:,}", f"{self.second.name} at step {self.steps[1]:,}"

    @property
    def depth(self) -> int:
        return self.first.seeds[0].last.depth

    def sides(self, tensor: str) -> tuple[list[Measurement], list[Measurement]]:
        return self.first.parts(tensor, self.steps[0]), self.second.parts(tensor, self.steps[1])

    def compared(self, tensor: str, depth: int) -> Comparison:
        """A seed's end belongs with its own start, so those are paired."""
        if not all(sides := self.sides(tensor)):
            raise ValueError(f"Not all of them measure the {tensor}.")
        return compare(*sides, depth=depth, paired=self.is_over_training)

    @cached_property
    def outcome(self) -> dict[int, Comparison] | str:
        """By depth, or why there is none. p = 1 tells deep models apart where p = 2/depth cannot."""
        try:
            return {
                depth: self.compared(self.first.headline, depth) for depth in dict.fromkeys((self.depth, 2))
            }
        except ValueError as refusal:
            return f"{self.names[0]} is not compared with {self.names[1]}. {refusal}"

    @property
    def notes(self) -> list[str]:
        return [] if isinstance(self.outcome, str) else [*self.remarks, *self.outcome[self.depth].notes]


class Findings:
    """Each pair of names at the last step that both have, and each name's end against its own start."""

    def __init__(self, names: Sequence[Choice]) -> None:
        self._names = names
        self._between = [finding for pair in compared_pairs(names) for finding in _between(*pair)]
        self._over_training = {
            name: _Finding(name, name, (name.measured[-1], name.measured[0]), _early_ends([name]))
            for name in names
            if name.control_of is None and len(name.measured) > 1
        }

    def first_view(self, choice: Choice) -> tuple[Choice, int]:
        """What it is set against, and at which of its steps, until the reader chooses."""
        whole = self._names[choice.group]
        for finding in self._of(whole):
            if not isinstance(finding.outcome, str):
                return (
                    (finding.second, finding.steps[0])
                    if finding.first is whole
                    else (finding.first, finding.steps[1])
                )
        return choice, choice.measured[-1]

    def pinned(self) -> dict[Choice, set[int]]:
        """The steps of the first views, which a thinned page must keep."""
        steps: dict[Choice, set[int]] = {name: set() for name in self._names}
        for name in self._names:
            against, step = self.first_view(name)
            steps[name].add(step)
            steps[against].add(step)
        return steps

    def lead(self, name: Choice) -> list[Paragraph]:
        """For a reader who has chosen `name`. The other models that have a control of their own follow it."""
        own = self._of(name)[:_PAIRS_A_NAME]
        firsts = dict.fromkeys(finding.first for finding in self._between)
        others = [self._of(other)[0] for other in firsts if all(other is not one.first for one in own)]
        others = [one for one in others if one not in own][:_FURTHER_NAMES]
        training = [self._over_training[name]] if name in self._over_training else []
        against, step = self.first_view(name)
        paragraphs, said = symmetry_paragraphs(name, against, step), set[str]()
        for finding in dict.fromkeys([*own, *others, *training]):
            notes = [note for note in finding.notes if note not in said]
            said.update(notes)
            paragraphs.append(_paragraph(finding)._replace(aside=" ".join(notes)))
        comparable = [finding for finding in (*own, *training) if not isinstance(finding.outcome, str)]
        paragraphs += _inside(comparable[0]) if comparable else _against_chance(name)
        for control in self._names:
            if control.control_of in (name.name, name.control_of or name.name):
                kind = control.seeds[0].last._control_kind
                paragraphs.append(Paragraph(aside=f"“{control.name}” is a control: {kind}."))
        if len(self._names) == 1:
            paragraphs.append(Paragraph(aside=_NO_CONTROL))
        return paragraphs

    def table(self) -> dict[str, Any]:
        """`rows` follow the columns of the panel of differences."""
        findings, rows, gaps = [*self._between, *self._over_training.values()], [], []
        for finding in findings:
            if isinstance(finding.outcome, str):
                gaps.append(finding.outcome)
                continue
            seeds = f"{len(finding.first.seeds)} and {len(finding.second.seeds)}"
            for depth, found in finding.outcome.items():
                figures = [found.first, found.second, found.difference, *(found.interval or (None, None))]
                exponent = depth if has_any_depth(self._names) else 2 / depth
                rows.append([*finding.names, finding.first.headline, exponent, *figures, seeds])
        return {"rows": rows, "gaps": gaps, "notes": [note for finding in findings for note in finding.notes]}

    def _of(self, name: Choice) -> list[_Finding]:
        """Those that it leads come first, and refusals after the others."""
        found = [finding for finding in self._between if name in (finding.first, finding.second)]
        return sorted(found, key=lambda finding: (finding.first is not name, isinstance(finding.outcome, str)))


def _between(first: Choice, second: Choice) -> Iterator[_Finding]:
    """At the last step that both have, and at their own ends if those are others."""
    ends, remarks = (first.measured[-1], second.measured[-1]), _early_ends([first, second])
    last = max(set(first.measured).intersection(second.measured), default=None)
    if last is not None:
        shared = [] if ends == (last, last) else [f"Step {last:,} is the last that both have."]
        yield (finding := _Finding(first, second, (last, last), [*shared, *remarks]))
        if isinstance(finding.outcome, str):
            return
    if ends != (last, last):
        yield _Finding(first, second, ends, remarks)


def _early_ends(names: Sequence[Choice]) -> list[str]:
    return [
        f"After step {name.measured[-1]:,}, a run of {name.name} has no figures."
        for name in names
        if name.control_of is None and any(single.steps[-1] > name.measured[-1] for single in name.each)
    ]


def _paragraph(finding: _Finding) -> Paragraph:
    if isinstance(finding.outcome, str):
        return Paragraph(detail=finding.outcome)
    tensor, sentences = finding.first.headline, []
    for depth, found in finding.outcome.items():
        if depth == finding.depth:
            words = f"For the {tensor} at {exponent_text(depth, [finding.first])}, the difference is"
        else:
            words = "At p = 1 it is {} against {}, a difference of".format(
                *told_apart(found.first, found.second)
            )
        words += f" {_signed(0 if _is_same(found) else found.difference)}"
        if found.interval is not None:
            words += " (95% interval {} to {})".format(*map(_signed, found.interval))
        sentences.append(f"{words}, and chance is {figure_text(_chance(finding.sides(tensor)[0], depth))}.")
    return Paragraph(_claim(finding, finding.outcome[finding.depth]), " ".join(sentences))


def _claim(finding: _Finding, found: Comparison) -> str:
    """Both figures are always given, and with a reserve unless the interval leaves out zero."""
    (now, then), (end, start) = told_apart(found.first, found.second), finding.steps
    name, rank, (ours, theirs) = finding.first.name, _rank_of(finding.first), finding.names
    if _is_same(found):
        value = figure_text(found.first)
        if finding.is_over_training:
            return f"In {name}, the {rank} did not change from step {start:,} to step {end:,}: it is {value}."
        return f"The {rank} is the same in {ours} and {theirs}: {value}."
    reserve, is_lower = _reserve(finding, found), found.difference < 0
    if finding.is_over_training:
        moved = "fell" if is_lower else "rose"
        return f"In {name}, the {rank} {moved} from {then} at step {start:,} to {now} at step {end:,}{reserve}."
    if reserve and start == end:
        figures = f"{now} for “{name}” against {then} for “{finding.second.name}”"
        return f"At step {end:,}, the {rank} is {figures}{reserve}."
    if reserve:
        return f"The {rank} is {now} in {ours}, against {then} in {theirs}{reserve}."
    return f"{ours} has a {'lower' if is_lower else 'higher'} {rank} than {theirs}: {now} against {then}."


def _reserve(finding: _Finding, found: Comparison) -> str:
    counts = list(dict.fromkeys([len(finding.first.seeds), len(finding.second.seeds)]))
    if found.interval is None:
        return ". One seed gives no interval" if counts == [1] else ". The seeds show no spread, so no interval"
    if found.interval[0] <= 0 <= found.interval[1]:
        return f", but {' against '.join(map(str, counts))} seeds are too few to rule out chance"
    return ""


def _against_chance(name: Choice) -> list[Paragraph]:
    """For a name that has nothing else to be compared with."""
    step, depth = name.measured[-1], name.seeds[0].last.depth
    parts = name.parts(name.headline, step)
    if not parts or not all(map(has_figures, parts)):
        return [Paragraph(f"{name.name} has no figures for the {name.headline}.")]
    rank = figure_text(_mean_rank([part.spectrum for part in parts], depth))
    claim = f"The {_rank_of(name)} is {rank} in {name.name} at step {step:,}"
    detail = f"That is for the {name.headline} at {exponent_text(depth, [name])}."
    return [Paragraph(f"{claim}, against {figure_text(_chance(parts, depth))} by chance.", detail)]


def _inside(finding: _Finding) -> list[Paragraph]:
    """The tensor whose rank differs most, and the irrep whose share does."""
    ranks = {}
    for tensor in finding.first.seeds[0].tensors[finding.steps[0]]:
        with suppress(ValueError):  # The other side lacks it, or has it under another group.
            ranks[tensor] = finding.compared(tensor, finding.depth)
    if len(ranks) < 2:
        return []
    words = ["{}, against {}.".format(*finding.names)]
    tensor = max(ranks, key=lambda name: abs(ranks[name].difference / ranks[name].second))
    if _is_same(found := ranks[tensor]):
        words.append(f"The effective rank is the same in all {len(ranks):,} tensors.")
    else:
        figures = "{} against {}".format(*told_apart(found.first, found.second))
        change = ("+" if found.difference > 0 else "") + share_text(found.difference / found.second)
        words.append(f"The effective rank differs most in {_marked(finding, tensor)}: {figures} ({change}).")
    shares = ((tensor, *row) for tensor in ranks for row in _shares(*finding.sides(tensor)))
    tensor, label, ours, theirs = max(shares, key=lambda row: abs(row[2] - row[3]))
    if abs(ours - theirs) > _ROUND_OFF:
        figures = f"{share_text(ours)} against {share_text(theirs)}"
        words.append(f"The share differs most for {label} in {_marked(finding, tensor)}: {figures}.")
    aside = "" if _is_same(found) else "Each is the largest of many, and has no interval."
    return [Paragraph("Inside the model:", " ".join(words), aside, "rank-changes")]


def _shares(first: Sequence[Measurement], second: Sequence[Measurement]) -> list[tuple[str, float, float]]:
    """Each irrep's label, and its mean share on each side."""
    totals: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for side, seeds in enumerate((first, second)):
        for part in seeds:
            rows = irrep_rows(part.spectrum)
            for (label, _), share in zip(rows.irreps, rows.total(mean_energy(part.spectrum)), strict=True):
                totals[label][side] += share / len(seeds)
    return [(label, ours, theirs) for label, (ours, theirs) in totals.items()]


def _marked(finding: _Finding, tensor: str) -> str:
    marks = finding.sides(tensor)[0][0]._marks if tensor != finding.first.headline else ""
    return f"{tensor} ({marks})" if marks else tensor


def _rank_of(name: Choice) -> str:
    """A claim names its tensor, unless that is the model's own gradient."""
    return (
        "effective rank"
        if lead_section(name.seeds[0].last) == "model"
        else f"effective rank of the {name.headline}"
    )


def _chance(parts: Sequence[Measurement], depth: int) -> float:
    return _mean_rank([part.spectrum.chance for part in parts], depth)


def _mean_rank(seeds: Sequence[Spectrum], depth: int) -> float:
    return float(np.mean([summarize(spectrum.effective_rank(2 / depth)).median for spectrum in seeds]))


def _is_same(found: Comparison) -> bool:
    return math.isclose(found.first, found.second, rel_tol=_ROUND_OFF)


def _signed(value: float) -> str:
    return ("+" if value > 0 else "") + figure_text(value)
