"""One self-contained HTML page for several runs."""

import base64
import gzip
import json
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from gbias.analysis import LEGEND
from gbias.files import FileName, exporting
from gbias.report._axes import RunLike
from gbias.report._page_choices import Choice, choices_of_runs, choices_of_surveys, with_singles
from gbias.report._page_data import depths_of, tensor_data
from gbias.report._page_findings import Findings
from gbias.report._page_surveys import read_surveys, survey_data
from gbias.report._page_words import exponent_text, has_any_depth, remarks_on, verdicts
from gbias.report._summaries import COLOURS, read_seeds
from gbias.widths import Survey

# In an order in which each finds what it needs.
_SCRIPTS = (
    *("data", "tables", "charts", "panel-parts"),
    *("panels-of-runs", "panels-of-layers", "panels-of-irreps", "panels-of-surveys", "panels", "page"),
)

_MOST_BYTES, _MOST_RUNS = 10**7, 50
_PAGE_START = rb"<!DOCTYPE html>.{0,1000}<title>gbias report</title>"


Shown = RunLike | Survey


def write_page(runs: Shown | Sequence[Shown] | Mapping[str, Shown | Sequence[Shown]], path: FileName) -> Path:
    """Writes one offline HTML page that compares runs, or shows surveys.

    Args:
        runs: As for `plot_training`, so a dict may give a list of seeds for each name. A name is compared with
            its recorded controls, and with the first name that has the same model class, depth and group. So
            list each model before its controls. Surveys or their files may take the place of all the runs.
        path: A new file, or an earlier page.

    Returns:
        The page's path.

    Examples:
        >>> import torch, gbias
        >>> from torch import nn
        >>> from gbias import report
        >>> import tempfile
        >>> with gbias.attach(nn.Linear(8, 1), "D4", inputs=torch.randn(4, 8)) as probe:
        ...     record = probe.record()
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     report.write_page(probe, f"{folder}/page.html").name
        'page.html'
    """
    with exporting(path, "page", _PAGE_START) as file:
        file.write(_page(runs))
    return Path(path).expanduser()


def _page(runs: object) -> str:
    surveys = read_surveys(runs)
    named = {} if surveys else read_seeds(runs)
    if (count := sum(map(len, (surveys or named).values()))) > _MOST_RUNS:
        raise ValueError(f"A page holds up to {_MOST_RUNS} runs, received {count:,}. Make several pages.")
    names = choices_of_surveys(surveys) if surveys else choices_of_runs(named)
    findings = None if surveys else Findings(names)
    library = files("plotly").joinpath("package_data", "plotly.min.js").read_bytes()
    fixed = {
        "style": _asset("page.css"),
        "scripts": "\n".join(_asset(f"{name}.js") for name in _SCRIPTS),
        "licence": library[: library.find(b"*/")].decode().strip("/*\n"),
        "library": _packed(library, level=6),
    }
    template = Template(_asset("page.html"))
    room = _MOST_BYTES - len(template.safe_substitute(fixed).encode())
    # The budget counts the arrays, which base64 makes a third longer. Names and notes may need a second try.
    budget = 0.7 * room
    while sum(map(len, (data := _encoded(_data(names, findings, budget))).values())) > room:
        if (budget := 0.7 * budget) < room / 100:
            raise ValueError(f"The names and notes alone pass {_MOST_BYTES / 1e6:.0f} MB. Make several pages.")
    return template.substitute(fixed | data)


def _data(names: Sequence[Choice], findings: Findings | None, budget: float) -> dict[str, Any]:
    """Saved surveys have no findings, and no tensors. Lists that go by choice follow `choices`."""
    choices = with_singles(names)
    surveys, cost = survey_data(names, budget / 2 if findings else budget)
    if findings is None and not cost:
        raise ValueError("The surveys have too many copies for one page. Pass fewer, or export them by to_csv.")
    described = [
        {
            "name": choice.name,
            "group": choice.group,
            "isWhole": choice in names,
            "seeds": list(map(choices.index, choice.each)),
            "records": len(choice.steps),
        }
        for choice in choices
    ]
    data = {"colours": COLOURS, "choices": described, "surveys": surveys, "tensors": [], "depths": []}
    if findings is None:
        return data
    for choice, own in zip(choices, described, strict=True):
        against, step = findings.first_view(choice)
        own |= {
            "against": choices.index(against),
            "step": step,
            "start": choice.measured[0],
            "tensor": choice.headline,
            **remarks_on(choice),
        }
    data |= tensor_data(names, findings.pinned(), budget - cost)
    return data | {
        "depths": [{"depth": depth, "text": exponent_text(depth, names)} for depth in depths_of(names)],
        "hasDepth": has_any_depth(names),
        "leads": list(map(findings.lead, names)),
        "differences": findings.table(),
        "verdicts": verdicts(names),
        "marksLegend": LEGEND,
    }


def _encoded(data: dict[str, Any]) -> dict[str, str]:
    """JSON, and apart from it the bytes of its arrays, so that no number is rounded and no name is markup."""
    starts: dict[bytes, int] = {}
    arrays = bytearray()

    def describe(array: np.ndarray) -> dict[str, Any]:
        width = 8 if array.dtype == np.float64 else 4
        content = array.astype(f"<f{width}").tobytes()
        if content not in starts:
            starts[content] = len(arrays)
            arrays.extend(content + bytes(-len(content) % 8))
        return {"$array": [width, starts[content], array.size]}

    text = json.dumps(data, default=describe, allow_nan=False)
    return {"description": _packed(text.encode(), level=6), "arrays": _packed(bytes(arrays), level=1)}


def _packed(content: bytes, level: int) -> str:
    return base64.b64encode(gzip.compress(content, level, mtime=0)).decode()


def _asset(name: str) -> str:
    return files("gbias.report").joinpath("page", name).read_text(encoding="utf-8")
