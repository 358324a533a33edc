"""What the pictures show of a spectrum. Each is a reduction over the samples that have figures."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from jaxtyping import Float, Int

from gbias.analysis import Measurement, Record
from gbias.runs import Run, load
from gbias.spaces import Action
from gbias.spectra import Spectrum, with_conjugates
from gbias.training import Probe

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")


def mean_shares(spectrum: Spectrum) -> Float[np.ndarray, " values"]:
    """The mean of (σ / norm(2))² for each column of the layout, or NaN if no sample has figures."""
    shares = spectrum._shares.detach().cpu().numpy()
    totals = shares @ spectrum._layout.weights.array.astype(shares.dtype)
    if not (is_measured := totals > 0).any():
        return np.full(shares.shape[1], np.nan)
    return (is_measured / np.where(is_measured, totals, 1) / is_measured.sum()).astype(shares.dtype) @ shares


def mean_energy(spectrum: Spectrum, shares: np.ndarray | None = None) -> Float[np.ndarray, " irreps"]:
    layout, shares = spectrum._layout, mean_shares(spectrum) if shares is None else shares
    by_owner = (shares * layout.dims.array)[layout.columns.array]
    return np.bincount(layout.owners.array, by_owner, len(spectrum.group.irreps))


@dataclass(frozen=True, eq=False)
class IrrepRows:
    """The rows of a printed table, where conjugate irreps share one. `irreps` has labels and dimensions."""

    irreps: list[tuple[str, int]]
    places: Int[np.ndarray, " irreps"]
    firsts: Int[np.ndarray, " rows"]

    def total(self, energy: Float[np.ndarray, " irreps"]) -> Float[np.ndarray, " rows"]:
        return np.bincount(self.places, energy)


_ROWS: WeakKeyDictionary[Action, dict[bool, IrrepRows]] = WeakKeyDictionary()


def irrep_rows(spectrum: Spectrum) -> IrrepRows:
    known = _ROWS.setdefault(spectrum._action, {})
    if spectrum._is_complex not in known:
        pairs, irreps = with_conjugates(spectrum.group, spectrum.chance.energy()), spectrum.group.irreps
        firsts = np.unique(pairs.places, return_index=True)[1]
        rows = [(label, int(irreps[first].dim)) for label, first in zip(pairs.labels, firsts, strict=True)]
        known[spectrum._is_complex] = IrrepRows(rows, pairs.places, firsts)
    return known[spectrum._is_complex]


def energy_by_label(spectrum: Spectrum) -> dict[str, float]:
    return dict(
        zip((irrep.label for irrep in spectrum.group.irreps), mean_energy(spectrum).tolist(), strict=True)
    )


def leading(energies: Sequence[Mapping[str, float]], count: int) -> list[str]:
    """The labels with the largest share in any of the spectra, in the groups' own order."""
    peaks: dict[str, float] = {}
    for energy in energies:
        for label, share in energy.items():
            peaks[label] = max(peaks.get(label, 0), share)
    chosen = set(sorted(peaks, key=peaks.__getitem__, reverse=True)[:count])
    return [label for label in peaks if label in chosen]


def named_parts(result: Measurement) -> dict[str, Measurement]:
    """The result itself, then its layers, activations and watched tensors, by the names that pictures show."""
    further = {part.subject: part for *_, part in result._parts()}
    return {result.subject: result} | further


def by_step(run: Run) -> list[Record]:
    """Going back to a checkpoint leaves the later records behind, or a curve would mix two trainings."""
    kept: list[Record] = []
    for record in run:
        while kept and kept[-1].step >= record.step:
            kept.pop()
        kept.append(record)
    return kept


def read_run(run: Any, name: str = "run") -> Run:
    """From a file, a probe, or records."""
    if isinstance(run, str | os.PathLike):
        run = load(run)
    run = run if isinstance(run, Run) else Run(run.history if isinstance(run, Probe) else _listed(run), name)
    if not len(run):
        raise ValueError(f"The run {run.name!r} has no records yet.")
    return run


def read_runs(runs: Any) -> dict[str, Run]:
    """One run, a list of them, or a dict by name. Runs of one name are numbered."""
    if isinstance(runs, Mapping):
        pairs = [(str(name), read_run(run, str(name))) for name, run in runs.items()]
    else:
        pairs = [(run.name, run) for run in map(read_run, each_of(runs))]
    if not pairs:
        raise ValueError("Pass at least one run.")
    names = [name for name, _ in pairs]
    return {name if names.count(name) == 1 else f"{name} ({n + 1})": run for n, (name, run) in enumerate(pairs)}


def read_seeds(runs: Any) -> dict[str, list[Run]]:
    """As `read_runs`, where a dict may give a list of runs for a name: its seeds."""
    if not isinstance(runs, Mapping) or not runs:
        return {name: [run] for name, run in read_runs(runs).items()}
    names = [str(name) for name in runs]
    return {
        name if names.count(name) == 1 else f"{name} ({n + 1})": [read_run(run, name) for run in each_of(seeds)]
        for n, (name, seeds) in enumerate(zip(names, runs.values(), strict=True))
    }


def each_of(runs: Any) -> Sequence[Any]:
    is_many = isinstance(runs, list | tuple) and bool(runs) and not isinstance(runs[0], Record)
    return runs if is_many else [runs]


def _listed(records: Any) -> Sequence[Record]:
    if not isinstance(records, Sequence):
        raise TypeError(f"Expected a run's file, a probe or its history, received {type(records).__name__}.")
    return records
