"""A run as tidy rows."""

import csv
import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gbias.analysis import Measurement, Record
from gbias.common import ArrayLike, one_of, whole_number
from gbias.runs._container import FileName, starts_as_database
from gbias.spectra import Spectrum

if TYPE_CHECKING:
    import pandas

Table = dict[str, np.ndarray]
Columns = dict[str, ArrayLike]
Cell = str | float

_KEYS = ("run", "step", "section", "name")
_MAX_ROWS = 2**24
_CSV_START = rb"run,step,section,name\b"
_JSON_START = rb'\[(\]\Z|\{"run": ".*", "step": \d+, "section": )'


def columns(run: Sequence[Record], name: str, by: str, depth: int | None) -> Table:
    describe, count = _KINDS[one_of(by, tuple(_KINDS), "by")]
    depth = None if depth is None else whole_number(depth, "depth")
    parts = [(r.step, *named) for r in run for named in (("model", r.subject, r), *r._parts())]
    if (rows := sum(count(part.spectrum) for *_, part in parts)) > _MAX_ROWS:
        raise ValueError(
            f"That is {rows:,} rows, and the limit is {_MAX_ROWS:,}. Export a slice, as in run[::10]."
        )
    pieces = []
    for step, section, label, part in parts:
        piece: Columns = {"run": name, "step": step, "section": section, "name": label}
        piece |= describe(part, depth or part.depth)
        rows = count(part.spectrum)
        pieces.append({name: np.broadcast_to(_as_array(value), rows) for name, value in piece.items()})
    if not pieces:
        return {name: np.empty(0) for name in _KEYS}
    # Only some results have data or a control.
    return {
        name: np.concatenate([p[name] if name in p else np.full(len(p["run"]), math.nan) for p in pieces])
        for name in dict.fromkeys(name for piece in pieces for name in piece)
    }


def _as_array(value: ArrayLike) -> np.ndarray:
    return np.asarray(value, dtype=object if isinstance(value, str) else None)


def _by_sample(part: Measurement, depth: int) -> Columns:
    spectrum, p = part.spectrum, 2 / depth
    log_norm, chance = spectrum.log_norm(p), spectrum.chance
    return {
        "sample": np.arange(len(spectrum)),
        "depth": depth,
        "norm": log_norm.exp(),
        "log_norm": log_norm,
        "relative_norm": spectrum._log_relative_norm(p).exp(),
        "effective_rank": spectrum.effective_rank(p),
        "chance_effective_rank": chance.effective_rank(p).median(),
        "rank": spectrum.rank(),
        "full_rank": spectrum.full_rank,
        "real_norm": part._log_real().exp() if depth == part.depth else math.nan,
        "beyond_band": spectrum.beyond_band,
        "output": part.output,
        "effective_rank_p1": part.effective_rank_p1,
        "chance_effective_rank_p1": chance.effective_rank(1).median(),
        **{
            f"{name}_effective_rank{suffix}": other.effective_rank(exponent)
            for name, other in part._spectra_beside().items()
            for suffix, exponent in (("", p), ("_p1", 1))
        },
    }


def _by_irrep(part: Measurement, depth: int) -> Columns:
    spectrum = part.spectrum
    return {
        **_labels_and_dims(part),
        "energy": spectrum.energy().nanmean(dim=0),
        "chance_energy": spectrum.chance.energy().mean(dim=0),
        **{f"{name}_energy": other.energy().nanmean(dim=0) for name, other in part._spectra_beside().items()},
    }


def _by_value(part: Measurement, depth: int) -> Columns:
    spectrum, labelled = part.spectrum, _labels_and_dims(part)
    order = np.argsort(spectrum._layout.owners.array, kind="stable")
    owners, columns = spectrum._layout.owners.array[order], spectrum._layout.columns.array[order]
    values = spectrum._shares[:, columns].double().sqrt() * spectrum._scale[:, None]
    return {
        "sample": np.repeat(np.arange(len(spectrum)), len(owners)),
        **{name: np.tile(array[owners], len(spectrum)) for name, array in labelled.items()},
        "index": np.tile(np.arange(len(owners)) - np.searchsorted(owners, owners), len(spectrum)),
        "singular_value": values.flatten(),
    }


def _labels_and_dims(part: Measurement) -> Table:
    irreps = part.group.irreps
    return {
        "irrep": np.array([i.label for i in irreps], dtype=object),
        "dim": np.array([i.dim for i in irreps]),
    }


_KINDS: dict[str, tuple[Callable[[Measurement, int], Columns], Callable[[Spectrum], int]]] = {
    "sample": (_by_sample, len),
    "irrep": (_by_irrep, lambda spectrum: len(spectrum.group.irreps)),
    "value": (_by_value, lambda spectrum: len(spectrum) * len(spectrum._layout.owners.array)),
}


def to_frame(table: Table) -> "pandas.DataFrame":
    try:
        import pandas
    except ImportError as error:
        raise ImportError("to_frame needs pandas: pip install pandas. to_csv and to_json do not.") from error
    return pandas.DataFrame(table)


def to_csv(table: Table, path: FileName) -> None:
    with writable(path, "CSV export", _CSV_START).open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(table)
        writer.writerows(map(_as_cell, row) for row in _rows(table))


def to_json(table: Table, path: FileName) -> None:
    rows = [dict(zip(table, map(_finite_or_none, row), strict=True)) for row in _rows(table)]
    writable(path, "JSON export", _JSON_START).write_text(json.dumps(rows), encoding="utf-8")


def writable(path: FileName, kind: str, start: bytes) -> Path:
    """A slip of the name must cost no file. It replaces only an earlier `kind`, which begins as `start`."""
    file = Path(path).expanduser()
    if file.is_file() and file.stat().st_size:
        if starts_as_database(file):
            raise FileExistsError(f"{file} is a saved run or another database. Write to another file.")
        with file.open("rb") as earlier:
            if not re.match(start, earlier.read(2**16), re.DOTALL):
                raise FileExistsError(
                    f"{file} exists, and is no earlier {kind} of gbias. Write to another file, or delete it."
                )
    file.parent.mkdir(parents=True, exist_ok=True)
    return file


def _rows(table: Table) -> Iterator[tuple[Cell, ...]]:
    return zip(*(column.tolist() for column in table.values()), strict=True)


def _as_cell(value: Cell) -> Cell:
    if isinstance(value, str):
        return f"'{value}" if value.lstrip().startswith(tuple("=+-@")) else value
    return "" if math.isnan(value) else value


def _finite_or_none(value: Cell) -> Cell | None:
    return None if isinstance(value, float) and not math.isfinite(value) else value
