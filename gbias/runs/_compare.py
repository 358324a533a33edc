"""Whether two results differ by more than their seeds, or their samples, do."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from torch import Tensor

from gbias.analysis import AT_DEPTH, FIGURES, Measurement, Record
from gbias.common import one_of, truth_value, whole_number
from gbias.files import FileName
from gbias.runs._intervals import Estimate, Values, between_samples, between_seeds
from gbias.runs._run import Run, load
from gbias.spectra import Spectrum, Table, summarize, with_conjugates
from gbias.symmetry import NEGLIGIBLE


class HasHistory(Protocol):
    """A probe, or a Lightning callback."""

    @property
    def history(self) -> list[Record]: ...


Seed = Measurement | Sequence[Record] | HasHistory | FileName


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `gbias.compare` returns."""

    first: float
    """The first side's figure: the mean of its seeds' medians, or a smoothed median with `over="samples"`."""
    second: float
    """The second side's figure."""
    difference: float
    """`first - second`."""
    interval: tuple[float, float] | None
    """The 95% confidence interval of the difference. None if there is no spread, as with one seed a side."""
    notes: tuple[str, ...]
    """How the interval was found, and what it leaves out."""
    _heading: tuple[str, ...]

    def __repr__(self) -> str:
        result = f"  difference {_digits(self.difference)}, "
        if self.interval is None:
            result += "with no interval"
        else:
            low, high = self.interval
            verdict = "includes zero, so chance is not ruled out" if low <= 0 <= high else "leaves out zero"
            result += f"95% interval {_digits(low)} to {_digits(high)}, which {verdict}"
        return "\n".join([*self._heading, result, "", *(f"  {note}" for note in self.notes)])

    def _repr_html_(self) -> str:
        return Table([[repr(self)]]).html()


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
    over: str = "seeds",
) -> Comparison:
    """The difference in a figure, first minus second, with its 95% confidence interval.

    The interval comes from the spread between seeds, so with one seed a side there is none. It is Welch's t, or
    the paired t, or Student's t for one seed against several. Identical seeds count once. Results that differ
    in their group or in what was measured are refused.

    Args:
        first: An analysis, a record, a run or its file, a probe or its history, or a list of those, one a seed.
            Records of one step count as seeds, and records of rising steps as a history.
        second: The same for the other side. The default is each seed's own control.
        figure: "effective_rank", which is the default, "effective_rank_p1", "norm", "log_norm",
            "relative_norm", "real_norm", "rank" or "beyond_band".
        layer: A layer or a watched tensor by name, or "activations/NAME" or "orbits/NAME", in place of the
            input.
        step: Picks a run's record, by default at the last step that all runs share. A pair gives one step for
            each side.
        irrep: A label, to compare that irrep's share of the energy in place of `figure`.
        depth: Sets p = 2/depth for both sides. It is needed if their depths differ and the figure depends on p.
        paired: True pairs the seeds in order. Use it where they share their start or their run. With
            `over="samples"`, equally many samples are paired by position unless it is False.
        over: "seeds", or "samples" to bootstrap the Harrell-Davis median of the samples of one seed a side.
            That interval is about these two models, and says nothing of other seeds.

    Returns:
        Each side's figure, their difference, and its interval as (low, high) or None.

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
    asked = step if isinstance(step, tuple | list) else (step, step)
    if len(asked) != 2:
        raise ValueError(f"step must be one number, or one for each side, received {step!r}.")
    over = one_of(over, ("seeds", "samples"), "over")
    given = [list(map(_read, _seeds(side))) for side in (first, first if second is None else second)]
    steps, remarks = _with_defaults(asked, given)
    sides = [[_part(_at(seed, at), layer) for seed in side] for side, at in zip(given, steps, strict=True)]
    if second is None:
        sides[1] = list(map(_control_of, sides[1]))
    parts = [*sides[0], *sides[1]]
    check_comparable(parts, needs_depth=figure in AT_DEPTH and depth is None)
    if paired and over == "seeds" and len(sides[0]) != len(sides[1]):
        raise ValueError(
            f"paired=True needs as many seeds on each side, received {len(sides[0])} and {len(sides[1])}."
        )
    sides = _without_repeats(sides, bool(paired) and over == "seeds")
    if len(sides[0]) + len(sides[1]) < len(parts):
        remarks.append("Seeds that are identical count once.")
    values = [[_values(part, figure, irrep, depth) for part in side] for side in sides]
    estimate, method = (_over_seeds if over == "seeds" else _over_samples)(values[0], values[1], paired)
    name = figure.replace("_p1", " at p = 1").replace("_", " ").capitalize()
    if irrep is not None:
        name = f"Energy in {irrep}"
    elif figure in AT_DEPTH:
        name += f" at p = 2/{depth or parts[0].depth}"
    heading = (
        f"{name}: {parts[0]._data_of or parts[0].subject} under {parts[0].group.name}",
        f"  first      {_digits(estimate.first)}, {_describe(sides[0])}",
        f"  second     {_digits(estimate.second)}, {_describe(sides[1])}",
    )
    difference, notes = estimate.first - estimate.second, (*method, *remarks, *_doubts(sides, values))
    return Comparison(estimate.first, estimate.second, difference, estimate.interval, notes, heading)


def group_of(part: Measurement) -> str:
    """Figures can be compared only where this is the same."""
    if part.spectrum._action._band_of and not (part.spectrum.beyond_band >= NEGLIGIBLE).any():
        return part.spectrum._action._band_of  # Any band will do that holds the function.
    return f"{part.group.name} (order {part.group.order:,})"


def check_comparable(parts: Sequence[Measurement], needs_depth: bool) -> None:
    for what, kinds, remedy in (
        ("group", list(map(group_of, parts)), "Measure all in one space."),
        ("subject", [part._data_of or part.subject for part in parts], "Pass layer= a name that all have."),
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


def _read(seed: Seed) -> Measurement | Run:
    if isinstance(seed, Measurement):
        return seed
    given = load(seed) if isinstance(seed, str | os.PathLike) else getattr(seed, "history", seed)
    if not isinstance(given, Sequence):
        raise TypeError(
            f"Expected an analysis, a record, a run, its file or a probe, received {type(seed).__name__}."
        )
    run = given if isinstance(given, Run) else Run(given)
    if not run:
        raise ValueError(f"The run {run.name!r} has no records yet.")
    return run


def _with_defaults(
    steps: Sequence[int | None], sides: Sequence[Sequence[Measurement | Run]]
) -> tuple[Sequence[int | None], list[str]]:
    """The last step that the runs share takes the place of None. A note says so if any run went further."""
    open_sides = [
        [seed for seed in side if step is None and isinstance(seed, Run)]
        for side, step in zip(sides, steps, strict=True)
    ]
    runs = [*open_sides[0], *open_sides[1]]
    if not runs:
        return steps, []
    # A run that went back to a checkpoint has left its later steps behind.
    shared = set.intersection(*({one.step for one in run if one.step <= run[-1].step} for run in runs))
    ends = sorted({run[-1].step for run in runs})
    if not shared:
        raise ValueError(
            f"The runs share no step. They end at steps {_listed(ends)}. Pass step=(first, second), with a "
            "step that all the seeds of each side have."
        )
    notes = []
    if ends != [last := max(shared)]:
        notes.append(
            f"Step {last:,} is the last that all runs share. The longest goes on to step {ends[-1]:,}, and "
            "step=(first, second) sets one for each side."
        )
    return [last if side else step for side, step in zip(open_sides, steps, strict=True)], notes


def _at(seed: Measurement | Run, step: int | None) -> Measurement:
    if isinstance(seed, Measurement) and (step is None or not isinstance(seed, Record)):
        return seed  # An analysis has no step, and stands beside any.
    run, step = seed if isinstance(seed, Run) else Run([seed]), whole_number(step, "step", minimum=0)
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
    values = part._figure(figure, depth) if irrep is None else _energy(part.spectrum, irrep)
    if values.isinf().any():
        raise ValueError(f"The {figure} is beyond the range of float64. Compare log_norm or effective_rank.")
    if values.isnan().all():
        raise ValueError(
            f"In one of the results, no sample has figures for the {part.subject}. Its .skipped says why."
        )
    return values.detach().cpu().numpy()


def _energy(spectrum: Spectrum, irrep: str) -> Tensor:
    """Of one irrep, or of a conjugate pair as tables name it."""
    labels = [each.label for each in spectrum.group.irreps]
    if (place := _find(irrep, labels)) is not None:
        return spectrum.energy()[:, place]
    pairs = with_conjugates(spectrum.group, spectrum.chance.energy())
    if (place := _find(irrep, pairs.labels)) is not None:
        return pairs.total(spectrum.energy())[:, place]
    raise ValueError(f"{spectrum.group.name} has no irrep {irrep!r}. Its labels begin {', '.join(labels[:8])}.")


def _find(irrep: str, labels: Sequence[str]) -> int | None:
    found = [n for n, label in enumerate(labels) if label == irrep] or [
        n for n, label in enumerate(labels) if _plain(label) == _plain(irrep)
    ]
    return found[0] if len(found) == 1 else None


def _without_repeats(sides: list[list[Measurement]], is_paired: bool) -> list[list[Measurement]]:
    """A seed that is passed twice would narrow the interval. Seeds may well share their data."""

    def identity(part: Measurement) -> bytes:
        return part.spectrum.log_norm(1).detach().cpu().numpy().tobytes()

    if is_paired:
        pairs = {(identity(a), identity(b)): (a, b) for a, b in zip(*sides, strict=True)}
        return [list(side) for side in zip(*pairs.values(), strict=True)]
    return [
        side if _is_data(side[0]) else list({identity(one): one for one in side}.values()) for side in sides
    ]


def _over_seeds(first: list[Values], second: list[Values], paired: bool | None) -> tuple[Estimate, list[str]]:
    """With the words for how it was found."""
    a, b = (np.array([summarize(seed).median for seed in side]) for side in (first, second))
    estimate = between_seeds(a, b, bool(paired))
    if len(a) == len(b) == 1:
        return estimate, ["One seed a side gives no interval, and another seed may reverse this."]
    how = ["Each side is the mean of its seeds' medians, and the interval is over seeds."]
    if paired:
        how.append("The seeds are paired in their order.")
    if estimate.interval is None:
        how.append("The seeds show no spread, so there is no interval.")
    elif min(len(a), len(b)) == 1:
        how.append("The lone seed is assumed to vary as the other side's seeds do.")
    return estimate, how


def _over_samples(first: list[Values], second: list[Values], paired: bool | None) -> tuple[Estimate, list[str]]:
    if len(first) + len(second) > 2:
        raise ValueError('over="samples" takes one seed a side. With several, leave it out.')
    a, b = first[0], second[0]
    if paired and len(a) != len(b):
        raise ValueError(f"paired=True needs as many samples on each side, received {len(a)} and {len(b)}.")
    # Samples that differ are independent, so pairing them by position is as right as pairing the same ones.
    is_whole = ~np.isnan(a + b) if len(a) == len(b) and paired is not False else np.zeros(0, bool)
    is_paired = bool(is_whole.any())
    a, b = (side[is_whole if is_paired else ~np.isnan(side)] for side in (a, b))
    estimate = between_samples(a, b, is_paired)
    how = [
        "This is about these two models. The spread between seeds is unknown, and another seed may reverse it.",
        f"Each side is a smoothed median of its samples, resampled {'in pairs' if is_paired else 'unpaired'}.",
    ]
    if estimate.interval is None:
        how.append("The samples show no spread, so there is no interval.")
    return estimate, how


def _doubts(sides: list[list[Measurement]], values: list[list[Values]]) -> list[str]:
    parts, notes = [*sides[0], *sides[1]], []
    if any(left_out := [sum(int(np.isnan(seed).sum()) for seed in side) for side in values]):
        notes.append(
            "Samples without figures are left out: {:,} of the first, {:,} of the second.".format(*left_out)
        )
    for what, kinds in (
        ("outputs", [part.output for part in parts if not _is_data(part)]),
        ("full ranks", [f"{part.spectrum.full_rank:,}" for part in parts]),
    ):
        if len(set(kinds)) > 1:
            notes.append(f"The {what} differ, which alone can move the figure: {_listed(kinds)}.")
    return notes


def _describe(side: Sequence[Measurement]) -> str:
    samples = _listed(f"{len(part.spectrum):,}" for part in side)
    words = f"from {len(side)} {'seed' if len(side) == 1 else 'seeds'}"
    words += f" of {samples} {'sample' if samples == '1' else 'samples'}"
    if steps := [f"{part.step:,}" for part in side if isinstance(part, Record)]:
        words += f", at step {_listed(steps)}"
    if all(map(_is_data, side)):
        words += " (the data)"
    elif all(part._control_kind for part in side):
        words += " (the control)"
    return words


def _is_data(part: Measurement) -> bool:
    return bool(part._data_of)


def _digits(value: float) -> str:
    """The ranks of a large image differ in their fifth digit."""
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"


def _listed(kinds: Iterable[object]) -> str:
    return " and ".join(map(str, dict.fromkeys(kinds)))


def _plain(label: str) -> str:
    return "".join(str(label).lower().split())
