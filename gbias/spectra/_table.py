"""Figures as text. It is ASCII, so that any console and log file can take it."""

import math
import operator
import textwrap
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import cast

from torch import Tensor

from gbias.common import html_lines, html_table
from gbias.spectra._summary import summarize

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


def quantiles(logarithms: Tensor) -> list[str]:
    summary = summarize(logarithms, are_logarithms=True)
    return [_from_logarithm(each) for each in (summary.low, summary.median, summary.high)]


def _from_logarithm(logarithm: float) -> str:
    if logarithm == -math.inf:
        return "0"
    if abs(logarithm) > 700:
        exponent, fraction = divmod(logarithm / math.log(10), 1)
        return f"{10**fraction:.2f}e{exponent:+.0f}"
    value = math.exp(logarithm)
    return f"{value:,.0f}" if 100 <= value < 1e6 else f"{value:.3g}"


def columns(rows: list[list[str]]) -> list[str]:
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = _Columns(
        "  " + name.ljust(first) + "".join(c.rjust(w + 3) for c, w in zip(cells, others, strict=True)).rstrip()
        for name, *cells in rows
    )
    lines.rows = rows
    return lines


def widened(table: list[str], cells: Sequence[Mapping[str, str]]) -> list[str]:
    """`columns` with further ones, from each row's cells by their headings."""
    headings = list(dict.fromkeys(heading for row in cells for heading in row if row[heading]))
    headings.sort(key=lambda heading: float(Fraction(heading[2:])) if heading[1] == "=" else math.inf)
    header, *rows = cast(_Columns, table).rows
    further = ([row.get(heading, "") for heading in headings] for row in cells)
    return columns([header + headings, *map(operator.add, rows, further)])


def wrap(text: str, lead: str) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=lead, subsequent_indent=" " * len(lead))
