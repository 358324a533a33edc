"""Whether two results differ by more than their seeds, or their samples, do."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from gbias.analysis import AT_DEPTH, DATA, FIGURES, Measurement, Record
from gbias.common import html_lines, one_of, truth_value, whole_number
from gbias.files import FileName
from gbias.runs._intervals import Estimate, Values, between_samples, between_seeds
from gbias.runs._run import Run, load
from gbias.spectra import summarize


class HasHistory(Protocol):
    """A probe, or a Lightning callback."""

    @property
    def history(self) -> list[Record]: ...


Seed = Measurement | Sequence[Record] | HasHistory | FileName


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `gbias.compare` returns. `difference` is `first` less `second`, and `interval` its 95% interval.

    `notes` says how the interval was found, and what it leaves out.
    """

    first: float
    second: float
    difference: float
    interval: tuple[float, float]
    notes: tuple[str, ...]
    _heading: tuple[str, ...]

    def __repr__(self) -> str:
        low, high = self.interval
        verdict = "holds zero: no difference is shown" if low <= 0 <= high else "leaves out zero"
        interval = f"95% interval {_digits(low)} to {_digits(high)}"
        result = f"  difference {_digits(self.difference)}, {interval}, which {verdict}"
        return "\n".join([*self._heading, result, "", *(f"  {note}" for note in self.notes)])

    def _repr_html_(self) -> str:
        return html_lines([repr(self)])


def compare(
    first: Seed | Sequence[Seed],
    second: Seed | Sequence[Seed] | None = None,
    figure: str | None = None,
    *,
    layer: str | None = None,
    step: int | tuple[int, int] | None = None,
    irrep: str | None = None,
    depth: int | None = None,
    paired: bool | None = None,
) -> Comparison:
    """The difference in a figure, first less second, with its 95% interval.

    With several seeds the seed is the unit. With one a side the samples are resampled, and the spread between
    seeds stays unknown.

    Args:
        first: An analysis, a record, a run, its file or a probe, or a list of those, one a seed.
        second: The same for the other side. The default is each seed's own control.
        figure: "effective_rank", which is the default, "effective_rank_p1", "norm", "log_norm",
            "relative_norm", "real_norm", "rank" or "beyond_band".
        layer: A layer or a watched tensor by name, or "activations/NAME", in place of the input.
        step: Picks a run's record, by default its last. A pair gives one step for each side.
        irrep: A label, to compare that irrep's share of the energy in place of `figure`.
        depth: Sets p = 2/depth for both sides.
        paired: True pairs the seeds in order. With one seed a side, equally many samples are paired unless it
            is False.

    Returns:
        Each side's figure, their difference, and its interval as (low, high).

    Examples:
        >>> import torch, gbias
        >>> x = torch.randn(16, 8)
        >>> mean = gbias.analyze(lambda x: x.mean(1), x, "D4", depth=2)
        >>> largest = gbias.analyze(lambda x: x.amax(1), x, "D4", depth=2)
        >>> round(gbias.compare(largest, mean).difference, 3)  # 8 directions against 1
        7.0
    """
    if isinstance(second, str) and second in FIGURES and not os.path.exists(second):
        raise ValueError(f"The second argument is the other side. Pass figure={second!r}.")
    figure = one_of(figure or ("effective_rank" if irrep is None else "energy"), (*FIGURES, "energy"), "figure")
    if (figure == "energy") != (irrep is not None):
        raise ValueError(
            'irrep= goes with the figure "energy", which needs it. The other figures span all irreps.'
        )
    depth = None if depth is None else whole_number(depth, "depth")
    paired = None if paired is None else truth_value(paired, "paired")
    steps = step if isinstance(step, tuple | list) else (step, step)
    if len(steps) != 2:
        raise ValueError(f"step must be one number, or one for each side, received {step!r}.")
    sides = [
        [_part(_at(seed, at), layer) for seed in _seeds(side)]
        for side, at in zip((first, first if second is None else second), steps, strict=True)
    ]
    if second is None:
        sides[1] = list(map(_control_of, sides[1]))
    parts = [*sides[0], *sides[1]]
    check_comparable(parts, needs_depth=figure in AT_DEPTH and depth is None)
    values = [[_values(part, figure, irrep, depth) for part in side] for side in sides]
    estimate, method = _estimate(values[0], values[1], paired)
    name = (
        figure.replace("_p1", " at p = 1").replace("_", " ").capitalize()
        if irrep is None
        else f"Energy in {irrep}"
    )
    name += f" at p = 2/{depth or parts[0].depth}" * (figure in AT_DEPTH)
    heading = (
        f"{name}: {parts[0].subject.removeprefix(DATA)} under {parts[0].group.name}",
        f"  first      {_digits(estimate.first)}, {_describe(sides[0])}",
        f"  second     {_digits(estimate.second)}, {_describe(sides[1])}",
    )
    difference, margin = estimate.first - estimate.second, estimate.margin
    interval, notes = (difference - margin, difference + margin), (*method, *_doubts(sides, values))
    return Comparison(estimate.first, estimate.second, difference, interval, notes, heading)


def check_comparable(parts: Sequence[Measurement], needs_depth: bool) -> None:
    groups = [f"{part.group.name} (order {part.group.order:,})" for part in parts]
    for what, kinds, remedy in (
        ("group", groups, "Measure all in one space."),
        ("subject", [part.subject.removeprefix(DATA) for part in parts], "Pass layer= a name that all have."),
        ("depth", [part.depth for part in parts if needs_depth], "Pass depth=, or read effective_rank_p1."),
    ):
        if len(set(kinds)) > 1:
            raise ValueError(
                f"These results cannot be compared: they differ in their {what}, {_listed(kinds)}. {remedy}"
            )


def _seeds(side: Seed | Sequence[Seed]) -> Sequence[Seed]:
    """Records of one step are seeds, and records of rising steps are a history."""
    if not isinstance(side, list | tuple):
        return [side]  # type: ignore[list-item]
    if not side:
        raise ValueError("A side is empty. Pass at least one analysis, or a run that has records.")
    steps = [each.step for each in side if isinstance(each, Record)]
    if len(steps) < len(side) or len(set(steps)) == 1:
        return side
    if steps != sorted(steps):
        raise ValueError(
            "A list of records whose steps go back may be one run or several seeds. Pass gbias.Run(records) "
            "for one run, or each seed's run."
        )
    return [Run(side)]


def _at(seed: Seed, step: int | None) -> Measurement:
    if isinstance(seed, Measurement) and not isinstance(seed, Record):
        return seed  # An analysis has no step, and stands beside any.
    given = load(seed) if isinstance(seed, str | os.PathLike) else getattr(seed, "history", seed)
    if not isinstance(given, Record | Sequence):
        raise TypeError(
            f"Expected an analysis, a record, a run, its file or a probe, received {type(seed).__name__}."
        )
    run = given if isinstance(given, Run) else Run([given] if isinstance(given, Record) else given)
    if not run:
        raise ValueError(f"The run {run.name!r} has no records yet.")
    step = run[-1].step if step is None else whole_number(step, "step", minimum=0)
    nearest = min(reversed(run), key=lambda record: abs(record.step - step))
    if nearest.step != step:
        raise ValueError(
            f"The run {run.name!r} has no record of step {step:,}. The nearest is of step {nearest.step}."
        )
    return nearest


def _part(result: Measurement, layer: str | None) -> Measurement:
    if (part := result._named(layer)) is None:
        known = _listed(repr(f"{section}/{name}") for section, name, _ in result._parts()) or "none"
        raise ValueError(f"No layer {layer!r} was measured in one of the results. It has {known}.")
    return part


def _control_of(part: Measurement) -> Measurement:
    if part.control is None:
        raise ValueError("There is nothing to compare with. Pass a second side, or measure with control=True.")
    return part.control


def _values(part: Measurement, figure: str, irrep: str | None, depth: int | None) -> Values:
    if irrep is None:
        values = part._figure(figure, depth)
    else:
        labels = [each.label for each in part.group.irreps]
        found = [n for n, label in enumerate(labels) if label == irrep] or [
            n for n, label in enumerate(labels) if _plain(label) == _plain(irrep)
        ]
        if len(found) != 1:
            raise ValueError(
                f"{part.group.name} has no irrep {irrep!r}. Its labels begin {', '.join(labels[:8])}."
            )
        values = part.spectrum.energy()[:, found[0]]
    if values.isinf().any():
        raise ValueError(f"The {figure} is beyond the range of float64. Compare log_norm or effective_rank.")
    if values.isnan().all():
        raise ValueError(
            f"In one of the results, no sample has figures for the {part.subject}. See its skipped."
        )
    return values.detach().cpu().numpy()


def _estimate(first: list[Values], second: list[Values], paired: bool | None) -> tuple[Estimate, list[str]]:
    """With the words for how it was found."""
    by_seeds = len(first) + len(second) > 2
    a, b = (
        np.array([summarize(seed).median for seed in side]) if by_seeds else side[0] for side in (first, second)
    )
    if paired and len(a) != len(b):
        units = "seeds" if by_seeds else "samples"
        raise ValueError(f"paired=True needs as many {units} on each side, received {len(a)} and {len(b)}.")
    if by_seeds:
        how = ["The seed is the unit: each side is the mean of its seeds' medians."]
        how += ["The seeds are paired in their order."] * bool(paired)
        how += ["The lone seed is assumed to vary as the other side's seeds do."] * (min(len(a), len(b)) == 1)
        return between_seeds(a, b, bool(paired)), how
    # Samples that differ are independent, so pairing them by position is as right as pairing the same ones.
    is_whole = ~np.isnan(a + b) if len(a) == len(b) and paired is not False else np.zeros(0, bool)
    is_paired = bool(is_whole.any())
    a, b = (side[is_whole if is_paired else ~np.isnan(side)] for side in (a, b))
    how = [
        "With one seed a side, the spread between seeds is unknown. Another seed may reverse this.",
        f"Each side is a smoothed median of its samples, resampled {'in pairs' if is_paired else 'apart'}.",
    ]
    how += ["One sample has no spread, so the interval has no ends."] * (min(len(a), len(b)) == 1)
    return between_samples(a, b, is_paired), how


def _doubts(sides: list[list[Measurement]], values: list[list[Values]]) -> list[str]:
    parts, notes = [*sides[0], *sides[1]], []
    if any(left_out := [sum(int(np.isnan(seed).sum()) for seed in side) for side in values]):
        notes.append(
            "Samples without figures are left out: {:,} of the first, {:,} of the second.".format(*left_out)
        )
    for what, kinds in (
        ("outputs", [part.output for part in parts if DATA not in part.subject]),
        ("full ranks", [f"{part.spectrum.full_rank:,}" for part in parts]),
    ):
        notes += [f"The {what} differ, which alone can move the figure: {_listed(kinds)}."] * (
            len(set(kinds)) > 1
        )
    if any(
        len({part.spectrum.log_norm(1).detach().cpu().numpy().tobytes() for part in side}) < len(side)
        for side in sides
        if DATA not in side[0].subject  # The seeds may well share their data.
    ):
        notes.append("Some seeds are identical. If one was passed twice, the interval is too narrow.")
    return notes


def _describe(side: Sequence[Measurement]) -> str:
    steps = [f"{part.step:,}" for part in side if isinstance(part, Record)]
    samples = _listed(f"{len(part.spectrum):,}" for part in side)
    words = f"from {len(side)} seed{'s' * (len(side) > 1)} of {samples} sample{'s' * (samples != '1')}"
    kinds = ("the data" if DATA in part.subject else part._control_kind.partition(",")[0] for part in side)
    roles = list(filter(None, kinds))
    return words + f", at step {_listed(steps)}" * bool(steps) + f" ({_listed(roles)})" * bool(roles)


def _digits(value: float) -> str:
    """The ranks of a large image differ in their fifth digit."""
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"


def _listed(kinds: Iterable[object]) -> str:
    return " and ".join(map(str, dict.fromkeys(kinds)))


def _plain(label: str) -> str:
    return "".join(str(label).lower().split())
