"""One tensor over the runs and steps of a page, reduced to the numbers that the page shows."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from jaxtyping import Float, Int

from gbias.analysis import Measurement
from gbias.report._page_choices import Choice
from gbias.report._summaries import IrrepRows, irrep_rows, mean_energy, mean_shares
from gbias.runs import group_of
from gbias.spaces import frequency_plane
from gbias.spectra import Layout, Spectrum, low_median_high, summarize

_IRREPS_WITH_VALUES, _MOST_CYCLES = 20, 32
_RECORDS_THAT_CHOOSE_IRREPS = 8
_SHARES_AT_ONCE = 2**17

Item = TypeVar("Item")


class Detail(NamedTuple):
    """The most irreps that a spectrum keeps, and the most singular values of each leading one."""

    irreps: int
    values: int

    def size(self, irreps: int, depths: int) -> int:
        """The bytes of one spectrum, at most."""
        kept = min(irreps, self.irreps)
        return 8 * 6 * depths + 4 * (kept + self.values * min(kept, _IRREPS_WITH_VALUES))


def evenly(items: Sequence[Item], count: int) -> list[Item]:
    return [
        items[index] for index in np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)
    ]


class Pool(list[Any]):
    """What repeats from step to step is listed once."""

    def __init__(self) -> None:
        self._places: dict[Hashable, int] = {}

    def place(self, key: Hashable, make: Callable[[], Any]) -> int:
        if key not in self._places:
            self._places[key] = len(self)
            self.append(make())
        return self._places[key]


class _Series(NamedTuple):
    """A row for each step, of NaN where its facts have a `gap`. `facts` holds places in the pool."""

    facts: list[int]
    figures: Float[np.ndarray, "steps depths 2 3"]
    energy: Float[np.ndarray, "steps kept"]
    values: Float[np.ndarray, "steps leading values"]


class Reduction:
    """The tensor `name` of each choice, at its `steps`. All keep the same irreps, to stand side by side."""

    def __init__(
        self,
        name: str,
        steps: Mapping[Choice, list[int]],
        depths: Sequence[int],
        detail: Detail,
        is_marked: bool,
    ) -> None:
        self._steps, self._depths, self._is_marked = steps, depths, is_marked
        self._places, self._columns = cache(self._find_places), cache(self._find_columns)
        self._facts, self._chances, self._planes = Pool(), Pool(), Pool()
        self._parts = {
            choice: [choice.seeds[0].tensors[step].get(name) for step in held]
            for choice, held in steps.items()
            if not choice.singles
        }
        runs = [[part.spectrum for part in parts if part] for parts in self._parts.values()]
        kinds = dict.fromkeys(irrep_rows(spectrum) for run in runs for spectrum in run)
        self._irreps = list(dict.fromkeys(irrep for rows in kinds for irrep in rows.irreps))
        peaks, self._value_count = np.zeros(len(self._irreps)), 1
        for spectrum in (spectrum for run in runs for spectrum in evenly(run, _RECORDS_THAT_CHOOSE_IRREPS)):
            peaks = np.fmax(peaks, self._energy(spectrum))
            most = int(np.bincount(spectrum._layout.owners.array).max())
            self._value_count = min(max(self._value_count, most), detail.values)
        kept = np.sort(np.argsort(-peaks, kind="stable")[: detail.irreps])
        self._irreps = [self._irreps[index] for index in kept]
        self._leading = np.sort(np.argsort(-peaks[kept], kind="stable")[:_IRREPS_WITH_VALUES])
        self._places.cache_clear()

    def data(self) -> dict[str, Any]:
        """A choice that never measures the tensor has no series."""
        found = {choice: self._of_seed(parts) for choice, parts in self._parts.items() if any(parts)}
        for whole in self._steps:
            if whole.singles and all(single in found for single in whole.singles):
                found[whole] = self._of_seeds(whole, [found[single] for single in whole.singles])
        return {
            "labels": [label for label, _ in self._irreps],
            "dims": [dim for _, dim in self._irreps],
            "leading": self._leading.tolist(),
            "valueCount": self._value_count,
            "steps": list(self._steps.values()),
            "series": [found[choice]._asdict() if choice in found else None for choice in self._steps],
            "facts": self._facts,
            "chances": self._chances,
            "planes": self._planes,
        }

    def _of_seed(self, parts: Sequence[Measurement | None]) -> _Series:
        spectra = [part.spectrum for part in parts if part]
        by_irrep = map(np.stack, zip(*map(self._by_irrep, spectra), strict=True))
        arrays, is_there = [], np.array([part is not None for part in parts])
        for rows in (figures(spectra, self._depths), *by_irrep):
            arrays.append(np.full((len(parts), *rows.shape[1:]), np.nan, rows.dtype))
            arrays[-1][is_there] = rows
        is_blank = np.isnan(arrays[0][:, 0, 0, 1]).tolist()
        return _Series(list(map(self._facts_of, parts, is_blank)), *arrays)

    def _of_seeds(self, whole: Choice, seeds: Sequence[_Series]) -> _Series:
        """The mean of the seeds' medians, between the lowest and the highest. It needs every seed's figures."""
        places = [np.searchsorted(self._steps[single], self._steps[whole]) for single in whole.singles]
        by_step, every, energy, values = (
            np.stack([np.asarray(own)[rows] for own, rows in zip(arrays, places, strict=True)])
            for arrays in zip(*seeds, strict=True)
        )
        facts = [self._facts_of_seeds(whole, tuple(some)) for some in by_step.T.tolist()]
        medians, is_gap = every[..., 1], np.array([bool(self._facts[place]["gap"]) for place in facts])
        arrays = [
            np.stack([medians.min(0), medians.mean(0), medians.max(0)], -1),
            energy.mean(0),
            values.mean(0),
        ]
        for array in arrays:
            array[is_gap] = np.nan
        return _Series(facts, *arrays)

    def _facts_of(self, part: Measurement | None, is_blank: bool) -> int:
        """Two readings can be compared only if they agree in their `group`."""
        if part is None:
            return self._facts.place(None, lambda: {"gap": "the record lacks this tensor", "marks": ""})
        spectrum, order, rows = part.spectrum, part.group.order, irrep_rows(part.spectrum)
        cause = " or ".join(dict.fromkeys(part.skipped.values())) or "nothing above the round-off floor"
        facts = {
            "gap": f"{cause} in every sample" if is_blank else "",
            "group": group_of(part),
            "space": part.space.name + ("" if math.isinf(order) else f", order {order:,}"),
            "irrepCount": len(rows.irreps),
            "fullRank": spectrum.full_rank,
            "output": part.output,
            "samples": len(spectrum),
            "leftOut": len(part.skipped),
            "notes": part.notes,
            "marks": part._marks if self._is_marked else "",
            "chance": self._chances.place(spectrum.chance._shares, lambda: self._chance(spectrum)),
            "plane": self._planes.place(rows, lambda: self._plane(spectrum)),
        }
        return self._facts.place(tuple(facts.values()), lambda: facts)

    def _facts_of_seeds(self, whole: Choice, places: tuple[int, ...]) -> int:
        def make() -> dict[str, Any]:
            seeds = [self._facts[place] for place in places]
            marks = ", ".join(dict.fromkeys(one["marks"] for one in seeds if one["marks"]))
            named = zip(whole.singles, seeds, strict=True)
            if gaps := [f"in {single.name}, {one['gap']}" for single, one in named if one["gap"]]:
                return {"gap": "; ".join(gaps), "marks": marks}
            if len({one["group"] for one in seeds}) > 1:
                return {"gap": "its seeds are under different groups", "marks": marks}
            chances = [self._chances[one["chance"]] for one in seeds]
            mean = {key: np.mean([chance[key] for chance in chances], axis=0) for key in chances[0]}
            chance = self._chances.place(tuple(one["chance"] for one in seeds), lambda: mean)
            shared = {key: seeds[0][key] for key in ("group", "space", "irrepCount", "plane")}
            return {"gap": "", "marks": marks, "chance": chance, **shared}

        return self._facts.place((whole, places), make)

    def _chance(self, spectrum: Spectrum) -> dict[str, Any]:
        energy, values = self._by_irrep(spectrum.chance)
        ranks = [summarize(spectrum.chance.effective_rank(2 / depth)).median for depth in self._depths]
        return {"rank": np.array(ranks), "energy": energy, "values": values}

    def _energy(self, spectrum: Spectrum) -> Float[np.ndarray, " kept"]:
        rows = irrep_rows(spectrum)
        return np.append(rows.total(mean_energy(spectrum)), np.nan)[self._places(rows)]

    def _by_irrep(self, spectrum: Spectrum) -> tuple[np.ndarray, np.ndarray]:
        shares, rows = mean_shares(spectrum), irrep_rows(spectrum)
        energy = np.append(rows.total(mean_energy(spectrum, shares)), np.nan)[self._places(rows)]
        values = np.sqrt(np.append(shares, np.nan)[self._columns(rows, spectrum._layout)])
        return energy.astype(np.float32), values.astype(np.float32)

    def _find_places(self, rows: IrrepRows) -> Int[np.ndarray, " kept"]:
        """Among the rows, or -1."""
        places = {irrep: place for place, irrep in enumerate(rows.irreps)}
        return np.array([places.get(irrep, -1) for irrep in self._irreps], dtype=int)

    def _find_columns(self, rows: IrrepRows, layout: Layout) -> Int[np.ndarray, "leading values"]:
        """Among the layout's columns, or -1. Conjugate irreps have the same values."""
        found = np.full((len(self._leading), self._value_count), -1)
        for line, irrep in zip(
            found, np.append(rows.firsts, -1)[self._places(rows)[self._leading]], strict=True
        ):
            columns = layout.columns.array[layout.owners.array == irrep][: self._value_count]
            line[: len(columns)] = columns
        return found

    def _plane(self, spectrum: Spectrum) -> dict[str, Any] | None:
        """The orbits of the central frequencies and of the kept irreps. An orbit kept in part has no size."""
        if (plane := frequency_plane(spectrum._action)) is None:
            return None
        rows, merged = irrep_rows(spectrum), np.arange(plane.orbit_of_frequency.max() + 1)
        # Opposite frequencies have conjugate irreps, and so share a row.
        np.minimum.at(merged, plane.orbit_of_irrep, plane.orbit_of_irrep[rows.firsts[rows.places]])
        of_frequency, of_row = merged[plane.orbit_of_frequency], merged[plane.orbit_of_irrep[rows.firsts]]
        places, sizes = self._places(rows), np.bincount(of_frequency.ravel()).astype(float)
        sizes[np.delete(of_row, places[places >= 0])] = np.nan
        grid = np.fft.fftshift(of_frequency)
        grid = grid[tuple(slice(max(n // 2 - _MOST_CYCLES, 0), n // 2 + _MOST_CYCLES + 1) for n in grid.shape)]
        owners = np.append(of_row, -1)[places]
        return {"shape": grid.shape, "orbits": grid, "sizes": sizes[grid].astype(np.float32), "owners": owners}


def figures(spectra: Sequence[Spectrum], depths: Sequence[int]) -> Float[np.ndarray, "spectra depths 2 3"]:
    """The effective rank and the norm's logarithm, at 10%, 50% and 90% of the samples.

    They come from the methods that the printed table calls, and so have its digits. Like spectra share a call.
    """
    found = []
    for _, run in groupby(spectra, lambda one: (one._layout, one._shares.shape, one._shares.dtype)):
        alike = list(run)
        count = max(_SHARES_AT_ONCE // alike[0]._shares.numel(), 1)
        for some in (alike[start : start + count] for start in range(0, len(alike), count)):
            shares, scale = torch.cat([one._shares for one in some]), torch.cat([one._scale for one in some])
            whole = replace(some[0], _shares=shares, _scale=scale)
            both = [method(2 / depth) for depth in depths for method in (whole.effective_rank, whole.log_norm)]
            samples = torch.stack(both).view(len(depths), 2, len(some), -1).permute(2, 0, 1, 3)
            ranks, norms = samples.unbind(2)
            found.append(torch.stack([low_median_high(ranks, False), low_median_high(norms, True)], dim=2))
    return torch.cat(found).numpy()
