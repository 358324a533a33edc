"""A run, reduced to the numbers that its page shows."""

import base64
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gbias.analysis import Measurement
from gbias.report._summaries import by_step, energy_by_label, leading, mean_energy, mean_shares, named_parts
from gbias.runs import Run
from gbias.spaces import frequency_plane
from gbias.spectra import Spectrum

USUAL_DEPTHS = (1, 2, 3, 4, 6, 8, 12)
PLANE_DECADES = 5

_IRREPS, _VALUES, _PLANE_SIDE = 20, 4, 32
_RECORDS_THAT_CHOOSE_IRREPS = 8


def run_data(name: str, run: Run, depths: Sequence[int], most_spectra: int) -> dict[str, Any]:
    """Of at most `most_spectra` spectra: a long run is thinned to evenly spaced records."""
    ordered = by_step(run)
    subjects = list(named_parts(ordered[-1]))[: max(most_spectra // 2, 1)]
    records = _evenly(ordered, most_spectra // len(subjects))
    parts = [named_parts(record) for record in records]
    across = leading([energy_by_label(parts[-1][subject].spectrum) for subject in subjects], _IRREPS)
    return {
        "name": name,
        "model": run.model,
        "theorem": run.theorem,
        "versions": run.versions[-1] if run.versions else {},
        "depth": records[-1].depth,
        "steps": [record.step for record in records],
        "stored": {"steps": len(ordered), "parts": len(named_parts(ordered[-1]))},
        "across": across,
        "parts": [_Part([one.get(subject) for one in parts], depths, across).data() for subject in subjects],
    }


def _evenly(items: Sequence[Any], count: int) -> list[Any]:
    places = np.linspace(0, len(items) - 1, min(max(count, 2), len(items)))
    return [items[index] for index in places.round().astype(int)]


class _Part:
    """One subject over the steps. A record may lack it, or have it in another space."""

    def __init__(self, results: list[Measurement | None], depths: Sequence[int], across: list[str]) -> None:
        self._results, self._depths, self._across = results, depths, across
        present = [result for result in results if result is not None]
        self._last, few = present[-1], _evenly(present, _RECORDS_THAT_CHOOSE_IRREPS)
        self._labels = leading([energy_by_label(result.spectrum) for result in few], _IRREPS)
        self._known: dict[Any, Any] = {}

    def data(self) -> dict[str, Any]:
        last = self._last
        return {
            "subject": last.subject,
            "space": str(last.space),
            "order": None if math.isinf(last.group.order) else last.group.order,
            "output": last.output,
            "notes": last.notes,
            "irrepCount": len(last.group.irreps),
            "irreps": self._labels,
            "chanceValues": self._values(last.spectrum.chance, mean_shares(last.spectrum.chance)),
            "records": [result and self._record(result.spectrum) for result in self._results],
        }

    def _record(self, spectrum: Spectrum) -> dict[str, Any]:
        shares, chance = mean_shares(spectrum), spectrum.chance
        energy = np.append(mean_energy(spectrum, shares), np.nan)
        ranks, norms = _figures(spectrum, self._depths)
        noise = self._once(id(chance._shares), lambda: _rounded(_figures(chance, self._depths)[0][:, 1], 4))
        return {
            "rank": _rounded(ranks, 4),
            "logNorm": _rounded(norms, 6),
            "chance": noise,
            "fullRank": spectrum.full_rank,
            "energy": _rounded(energy[self._places(spectrum, self._labels)], 3),
            "across": _rounded(energy[self._places(spectrum, self._across)], 3),
            "values": self._values(spectrum, shares),
            "plane": self._plane(spectrum, energy[:-1]),
        }

    def _once(self, key: Any, make: Any) -> Any:
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]

    def _places(self, spectrum: Spectrum, labels: list[str]) -> list[int]:
        """In the group's irreps, or -1."""
        index = self._once(spectrum.group, lambda: {i.label: n for n, i in enumerate(spectrum.group.irreps)})
        return [index.get(label, -1) for label in labels]

    def _values(self, spectrum: Spectrum, shares: np.ndarray) -> list[Any]:
        layout, places = spectrum._layout, self._places(spectrum, self._labels)
        columns = self._once(
            layout, lambda: [layout.columns.array[layout.owners.array == p][:_VALUES] for p in places]
        )
        values = np.sqrt(shares)
        return [_rounded(values[some], 3) for some in columns]

    def _plane(self, spectrum: Spectrum, energy: np.ndarray) -> dict[str, Any] | None:
        """The central frequencies, as one byte each: the logarithm of the energy, from 1e-5 to 1."""
        if (plane := self._once(spectrum._action, lambda: frequency_plane(spectrum._action))) is None:
            return None
        shares = np.nan_to_num(plane.spread(energy))
        centre = shares[
            tuple(slice(max(n // 2 - _PLANE_SIDE // 2, 0), n // 2 + _PLANE_SIDE // 2) for n in shares.shape)
        ]
        levels = 255 * (1 + np.log10(centre.clip(10.0**-PLANE_DECADES, 1)) / PLANE_DECADES)
        return {
            "shape": centre.shape,
            "levels": base64.b64encode(levels.round().astype(np.uint8).tobytes()).decode(),
        }


def _figures(spectrum: Spectrum, depths: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The effective rank and log10 of the norm: by depth, at 10%, 50% and 90% of the samples."""
    shares, weights = spectrum._shares.numpy(), spectrum._layout.weights.array
    totals = shares @ weights.astype(shares.dtype)
    if not (is_measured := totals > 0).any():
        return np.full((len(depths), 3), np.nan), np.full((len(depths), 3), np.nan)
    # One logarithm serves all depths. Spectrum's own methods would take three times as long.
    energies, weights = shares[is_measured] / totals[is_measured, None], weights.astype(shares.dtype)
    logs = np.log(energies, out=np.full_like(energies, -np.inf), where=energies > 0)
    sums = np.log([np.exp(logs / depth) @ weights for depth in depths], dtype=float)
    column = np.array(depths)[:, None]
    ranks = np.exp(sums * column / np.maximum(column - 1, 1))
    ranks[column[:, 0] == 1] = np.exp(-(energies * np.maximum(logs, -1e4)) @ weights)
    log_norms = (
        sums * column / 2 + np.log(spectrum._scale.numpy()[is_measured]) + np.log(totals[is_measured]) / 2
    )
    # A sample's own figures, as in the printed table.
    last = len(energies) - 1
    places = [int(0.1 * last), last // 2, math.ceil(0.9 * last)]
    return np.sort(ranks)[:, places], np.sort(log_norms)[:, places] / math.log(10)


def _rounded(values: np.ndarray, digits: int) -> Any:
    if values.ndim > 1:
        return [_rounded(row, digits) for row in values]
    return [float(f"{value:.{digits}g}") if math.isfinite(value) else None for value in values.tolist()]
