"""Results as HTML, for Jupyter. Every piece of text is escaped."""

from collections.abc import Iterable, Sequence
from html import escape


def html_table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the header."""
    lines = (
        "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
        for row, tag in zip(rows, ["th", *["td"] * (len(rows) - 1)], strict=True)
    )
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


def html_lines(lines: Iterable[str]) -> str:
    return f'<p style="white-space: pre-wrap">{escape(chr(10).join(lines))}</p>'
