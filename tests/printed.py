"""A page's snippets, and what they print. `python -m tests.printed PAGE` rewrites its blocks of output."""

import re
import sys
import tempfile
from decimal import Decimal
from pathlib import Path

import pytest

from tests.programs import output_of

SNIPPET = re.compile(r"```python\n(?P<code>.*?)```(?:\n\n```text\n(?P<shown>.*?)```)?", re.DOTALL)
# The digits of a name, such as 16x2e or D4, are no figure and must be the same.
FIGURE = re.compile(r"(?<![\w.])(-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[+-]\d+)?)(?!\w|\.\d)")


def outputs(text, folder):
    """What each snippet prints, when they run in order in one process."""
    script = Path(folder) / "snippets.py"
    code = [f"{snippet['code']}print(end='\\f')" for snippet in SNIPPET.finditer(text)]
    script.write_text("\n".join(['__import__("torch").manual_seed(0)', *code]), encoding="utf-8")
    return output_of(script, folder=folder).split("\f")[:-1]


def read(text):
    """Its words, whatever their spacing, and its figures."""
    parts = FIGURE.split(text.replace("+", ""))
    return ["".join(words.split()) for words in parts[::2]], [each.replace(",", "") for each in parts[1::2]]


def check_alike(printed, shown):
    """Another machine rounds otherwise, so a figure may be off by 2%, or by 1 in its last decimal place."""
    (words, figures), (expected_words, expected) = read(printed), read(shown)
    assert words == expected_words, printed
    for figure, text in zip(figures, expected, strict=True):
        last_place = 10.0 ** Decimal(text).as_tuple().exponent if "." in text else 0
        assert float(figure) == pytest.approx(float(text), rel=0.02, abs=1.01 * last_place), printed


def rewrite(page):
    text = page.read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder:
        printed = iter(outputs(text, folder))

    def with_output(snippet):
        output = f"\n\n```text\n{next(printed)}```"
        return f"```python\n{snippet['code']}```" + output * (snippet["shown"] is not None)

    page.write_text(SNIPPET.sub(with_output, text), encoding="utf-8")


if __name__ == "__main__":
    rewrite(Path(sys.argv[1]))
