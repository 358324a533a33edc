"""Figures as text and as escaped HTML. The text is ASCII, so that any console and log file can take it."""

import math
import operator
import textwrap
from collections.abc import Mapping, Sequence
from fractions import Fraction
from html import escape
from typing import cast

from torch import Tensor

from gbias.spectra._summary import summarize

_WIDTH = 88


class Table:
    """Sections of lines, as text and as HTML."""

    def __init__(self, sections: Sequence[list[str]]) -> None:
        self._sections = [lines for lines in sections if lines]

    def text(self) -> str:
        return "\n\n".join(map("\n".join, self._sections))

    def html(self) -> str:
        return "".join(map(_html, self._sections))


class _Columns(list[str]):
    """Aligned lines that remember their cells."""

    rows: list[list[str]]


def _html(section: list[str]) -> str:
    if not isinstance(section, _Columns):
        return f'<p style="white-space: pre-wrap">{escape(chr(10).join(section))}</p>'
    head, *body = section.rows
    rows = [_html_row(head, "th"), *(_html_row(row, "td") for row in body)]
    return f"<table>{''.join(rows)}</table>"


def _html_row(cells: list[str], tag: str) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"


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
