"""A spectrum as text. It is ASCII, so that any console and log file can take it."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from gbias.common import html_lines, html_table

if TYPE_CHECKING:
    from gbias.spectra._spectrum import Spectrum

_LEADING_IRREPS = 5
_WIDTH = 88


class Table:
    """Sections of lines, as text and as HTML."""

    def __init__(self, sections: Sequence[list[str]]) -> None:
        self._sections = [lines for lines in sections if lines]

    def text(self) -> str:
        return "\n\n".join(map("\n".join, self._sections))

    def html(self) -> str:
        return "".join(html_table(s.rows) if isinstance(s, _Columns) else html_lines(s) for s in self._sections)


class _Columns(list[str]):
    """Aligned lines that remember their cells."""

    rows: list[list[str]]


def spectrum_table(
    spectrum: Spectrum,
    p: float = 1.0,
    title: str = "Spectrum",
    facts: Sequence[tuple[str, str]] = (),
    notes: Sequence[str] = (),
    summaries: Sequence[list[str]] = (),
) -> Table:
    order, channels = spectrum.group.order, spectrum.channels
    if channels.min() < channels.max():
        facts = [*facts, ("sizes", f"{channels.min():,} to {channels.max():,} channels, nodes or edges")]
    group = spectrum._action.name + ("" if math.isinf(order) else f", order {order:,}")
    sections = [
        [f"{title} of {len(spectrum):,} sample{'s' if len(spectrum) > 1 else ''}"]
        + [_wrap(text, f"  {name:<8}") for name, text in (("group", group), *facts)]
    ]
    with torch.no_grad():
        if (spectrum.rank() > 0).any():
            sections += [_figures(spectrum, p), _leading_irreps(spectrum)]
        else:
            notes = ["Every sample is zero, or lies below the floor.", *notes]
    notes = [*spectrum._action.notes, *spectrum._notes, *notes]
    sections += summaries
    sections.append([_wrap(note, "  ") for note in dict.fromkeys(notes)])
    return Table(sections)


def summary_table(heading: str, spectra: Mapping[str, Spectrum], p: float) -> list[str]:
    """One line of medians for each spectrum."""
    rows = [[heading, "norm", "effective rank", "chance", "of", "group"]]
    for name, spectrum in spectra.items():
        logarithms = (spectrum.log_norm(p), *(s.effective_rank(p).log() for s in (spectrum, spectrum.chance)))
        medians = [_quantiles(figure)[1] for figure in logarithms]
        rows.append([name, *medians, f"{spectrum.full_rank:,}", spectrum.group.name])
    return _columns(rows)


def _figures(spectrum: Spectrum, p: float) -> list[str]:
    def row(name: str, logarithm: Callable[[Spectrum], Tensor], by_chance: bool = True) -> list[str]:
        low, median, high = _quantiles(logarithm(spectrum))
        chance = _quantiles(logarithm(spectrum.chance))[1] if by_chance else ""
        return [name, median, f"{low} to {high}", chance]

    # A norm depends on the scale, so noise is no yardstick for it.
    return _columns(
        [
            ["", "median", "10% to 90%", "chance"],
            row(f"norm, p = {p:.3g}", lambda s: s.log_norm(p), by_chance=False),
            row("relative norm", lambda s: s._log_relative_norm(p)),
            row(f"effective rank, of {spectrum.full_rank:,}", lambda s: s.effective_rank(p).log()),
            row("rank", lambda s: s.rank().double().log()),
        ]
    )


def _leading_irreps(spectrum: Spectrum) -> list[str]:
    energy, chance = spectrum.energy().nanmean(dim=0), spectrum.chance.energy().mean(dim=0)
    rows = [["leading irreps", "dim", "energy", "chance"]]
    for index in energy.argsort(descending=True, stable=True)[:_LEADING_IRREPS].tolist():
        if energy[index] > 0:
            irrep = spectrum.group.irreps[index]
            rows.append([irrep.label, str(irrep.dim), f"{energy[index]:.1%}", f"{chance[index]:.1%}"])
    return _columns(rows)


def _quantiles(logarithms: Tensor) -> list[str]:
    # The mean of two logarithms is not the logarithm of the mean, so take a sample's own figure.
    levels = logarithms.new_tensor([0.1, 0.5, 0.9])
    methods = ("lower", "lower", "higher")
    return [
        _from_logarithm(logarithms.nanquantile(level, interpolation=method).item())
        for level, method in zip(levels, methods, strict=True)
    ]


def _from_logarithm(logarithm: float) -> str:
    if logarithm == -math.inf:
        return "0"
    if abs(logarithm) > 700:
        exponent, fraction = divmod(logarithm / math.log(10), 1)
        return f"{10**fraction:.2f}e{exponent:+.0f}"
    value = math.exp(logarithm)
    return f"{value:,.0f}" if 100 <= value < 1e6 else f"{value:.3g}"


def _columns(rows: list[list[str]]) -> list[str]:
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = _Columns(
        "  " + name.ljust(first) + "".join(c.rjust(w + 3) for c, w in zip(cells, others, strict=True)).rstrip()
        for name, *cells in rows
    )
    lines.rows = rows
    return lines


def _wrap(text: str, lead: str) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=lead, subsequent_indent=" " * len(lead))
