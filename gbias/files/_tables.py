"""Tidy rows as a DataFrame, as CSV and as JSON."""

import csv
import json
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from gbias.files._drafts import FileName, exporting

if TYPE_CHECKING:
    import pandas

Table = dict[str, np.ndarray]
Cell = str | float

# Of a run's rows, or of a survey's.
_CSV_START = rb"run,step,section,name\b|name,irrep,dim,index,balanced\b"
_JSON_START = rb'\[(\]\Z|\{"run": ".*", "step": \d+, "section": |\{"name": ".*", "dim": \d+, "index": )'


def to_frame(table: Table) -> "pandas.DataFrame":
    try:
        import pandas
    except ImportError as error:
        raise ImportError("to_frame needs pandas: pip install pandas. to_csv and to_json do not.") from error
    return pandas.DataFrame(table)


def to_csv(table: Table, path: FileName) -> None:
    with exporting(path, "CSV export", _CSV_START) as file:
        writer = csv.writer(file)
        writer.writerow(table)
        writer.writerows(map(_as_cell, row) for row in _rows(table))


def to_json(table: Table, path: FileName) -> None:
    rows = [dict(zip(table, map(_finite_or_none, row), strict=True)) for row in _rows(table)]
    with exporting(path, "JSON export", _JSON_START) as file:
        file.write(json.dumps(rows))


def _rows(table: Table) -> Iterator[tuple[Cell, ...]]:
    return zip(*(column.tolist() for column in table.values()), strict=True)


def _as_cell(value: Cell) -> Cell:
    if isinstance(value, str):
        return f"'{value}" if value.lstrip().startswith(tuple("=+-@")) else value
    return "" if math.isnan(value) else value


def _finite_or_none(value: Cell) -> Cell | None:
    return None if isinstance(value, float) and not math.isfinite(value) else value
