"""A run as tidy rows."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from gbias.analysis import Measurement, Record
from gbias.common import ArrayLike, one_of, whole_number
from gbias.files import Table
from gbias.spectra import Spectrum, summarize

Columns = dict[str, ArrayLike]

_KEYS = ("run", "step", "section", "name")
_MAX_ROWS = 2**24


def columns(run: Sequence[Record], name: str, by: str, depth: int | None) -> Table:
    if (by := one_of(by, (*_KINDS, "copy"), "by")) == "copy":
        return _by_copy(run, name)
    describe, count = _KINDS[by]
    depth = None if depth is None else whole_number(depth, "depth")
    parts = [(r.step, *named) for r in run for named in (("model", r.subject, r), *r._parts())]
    _check_rows(sum(count(part.spectrum) for *_, part in parts))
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


def _by_copy(run: Sequence[Record], name: str) -> Table:
    surveys = [(record.step, record.survey) for record in run if record.survey is not None]
    if not surveys:
        raise ValueError(
            'by="copy" exports surveys, and this run has none. Record them with attach(survey=...).'
        )
    _check_rows(sum(int(layer.frame.copies.sum()) for _, survey in surveys for layer in survey.layers.values()))
    pieces = []
    for step, survey in surveys:
        rows, keys = survey._rows(), dict[str, ArrayLike](run=name, step=step, section="survey")
        pieces.append(
            {key: np.broadcast_to(_as_array(one), len(rows["name"])) for key, one in keys.items()} | rows
        )
    return {key: np.concatenate([piece[key] for piece in pieces]) for key in pieces[0]}


def _check_rows(rows: int) -> None:
    if rows > _MAX_ROWS:
        raise ValueError(
            f"That is {rows:,} rows, and the limit is {_MAX_ROWS:,}. Export a slice, as in run[::10]."
        )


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
        "chance_effective_rank": summarize(chance.effective_rank(p)).median,
        "rank": spectrum.rank(),
        "full_rank": spectrum.full_rank,
        "real_norm": part._log_real().exp() if depth == part.depth else math.nan,
        "beyond_band": spectrum.beyond_band,
        "output": part.output,
        **({} if part.equivariance_error is None else {"equivariance_error": part.equivariance_error}),
        "effective_rank_p1": part.effective_rank_p1,
        "chance_effective_rank_p1": summarize(chance.effective_rank(1)).median,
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
