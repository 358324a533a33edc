"""One self-contained HTML page for several runs."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Any

from gbias.report._page_data import PLANE_DECADES, USUAL_DEPTHS, run_data
from gbias.report._summaries import COLOURS, read_runs
from gbias.runs import writable

# A spectrum takes up to 3 kB of the page, which is to stay under 5 MB.
_MOST_SPECTRA, _MOST_RUNS = 1400, 50


def write_page(runs: Any, path: Any) -> Path:
    """Compares a run, a list of runs or a dict of them by name. A run is a file, a probe or its history."""
    file, named = writable(path), read_runs(runs)
    if len(named) > _MOST_RUNS:
        raise ValueError(f"A page holds up to {_MOST_RUNS} runs, received {len(named):,}. Make several pages.")
    depths = sorted({*USUAL_DEPTHS, *(run[-1].depth for run in named.values())})
    most_spectra = _MOST_SPECTRA * (len(USUAL_DEPTHS) + 20) // (len(depths) + 20) // len(named)
    data = {
        "depths": depths,
        "colours": COLOURS,
        "planeDecades": PLANE_DECADES,
        "runs": [run_data(name, run, depths, most_spectra) for name, run in named.items()],
    }
    # Escaped, so that no name can end the script element. The scripts put names in the page as text only.
    text = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    scripts = f"const DATA = {text};\n{_asset('charts.js')}\n{_asset('page.js')}"
    file.write_text(_asset("page.html").replace("/* scripts */", scripts), encoding="utf-8")
    return file


def _asset(name: str) -> str:
    return files("gbias.report").joinpath(name).read_text(encoding="utf-8")
