"""One tensor over the runs and steps of a page, reduced to the numbers that the page shows."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
import torch
from jaxtyping import Float, Int

from gbias.analysis import Measurement, marks_in
from gbias.groups import Group
from gbias.report._summaries import mean_energy, mean_shares
from gbias.spaces import Action, frequency_plane
from gbias.spectra import Layout, Spectrum, low_median_high, summarize

_IRREPS_WITH_VALUES, _MOST_CYCLES = 20, 32
_RECORDS_THAT_CHOOSE_IRREPS = 8
_SHARES_AT_ONCE = 2**17

Item = TypeVar("Item")
Part = Measurement | Literal[False] | None
"""False where the step's record lacks the tensor, and None where the step has no record."""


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


class Reduction:
    """`parts` go by name, seed and step. All keep the same irreps, so that any two can be subtracted."""

    def __init__(
        self, parts: Sequence[Sequence[Sequence[Part]]], depths: Sequence[int], detail: Detail, is_marked: bool
    ) -> None:
        self._parts, self._depths, self._is_marked = parts, depths, is_marked
        self._places, self._columns = cache(self._find_places), cache(self._find_columns)
        self._facts, self._chances, self._planes = Pool(), Pool(), Pool()
        runs = [[part for part in seed if part] for seeds in parts for seed in seeds]
        groups = dict.fromkeys(part.group for run in runs for part in run)
        self._irreps = list(dict.fromkeys((i.label, int(i.dim)) for group in groups for i in group.irreps))
        peaks, self._value_count = np.zeros(len(self._irreps)), 1
        for part in (part for run in runs for part in evenly(run, _RECORDS_THAT_CHOOSE_IRREPS)):
            peaks = np.fmax(peaks, np.append(mean_energy(part.spectrum), 0)[self._places(part.group)])
            most = int(np.bincount(part.spectrum._layout.owners.array).max())
            self._value_count = min(max(self._value_count, most), detail.values)
        kept = np.sort(np.argsort(-peaks, kind="stable")[: detail.irreps])
        self._irreps = [self._irreps[index] for index in kept]
        self._leading = np.sort(np.argsort(-peaks[kept], kind="stable")[:_IRREPS_WITH_VALUES])
        self._places.cache_clear()

    def data(self) -> dict[str, Any]:
        return {
            "labels": [label for label, _ in self._irreps],
            "dims": [dim for _, dim in self._irreps],
            "leading": self._leading.tolist(),
            "valueCount": self._value_count,
            "series": [list(map(self._series, seeds)) for seeds in self._parts],
            "facts": self._facts,
            "chances": self._chances,
            "planes": self._planes,
        }

    def _series(self, parts: Sequence[Part]) -> dict[str, Any] | None:
        """The arrays have a row for each step that has the tensor. `facts` has an entry for every step."""
        if not (spectra := [part.spectrum for part in parts if part]):
            return None
        energy, values = zip(*map(self._by_irrep, spectra), strict=True)
        return {
            "facts": [self._facts_of(part) if part else part for part in parts],
            "figures": figures(spectra, self._depths),
            "energy": np.stack(energy),
            "values": np.stack(values),
        }

    def _facts_of(self, part: Measurement) -> int:
        spectrum, order = part.spectrum, part.group.order
        action, chance = spectrum._action, spectrum.chance
        facts = {
            "space": action.name + ("" if math.isinf(order) else f", order {order:,}"),
            "irrepCount": len(part.group.irreps),
            "fullRank": spectrum.full_rank,
            "output": part.output,
            "samples": len(spectrum),
            "leftOut": len(part.skipped),
            "causes": tuple(dict.fromkeys(part.skipped.values())),
            "notes": part.notes,
            "marks": marks_in(part._assumptions) if self._is_marked else "",
            "chance": self._chances.place(chance._shares, lambda: self._chance(chance)),
            "plane": self._planes.place(action, lambda: self._plane(action)),
        }
        return self._facts.place(tuple(facts.values()), lambda: facts)

    def _chance(self, chance: Spectrum) -> dict[str, Any]:
        energy, values = self._by_irrep(chance)
        ranks = [summarize(chance.effective_rank(2 / depth)).median for depth in self._depths]
        return {"rank": np.array(ranks), "energy": energy, "values": values}

    def _by_irrep(self, spectrum: Spectrum) -> tuple[np.ndarray, np.ndarray]:
        shares = mean_shares(spectrum)
        energy = np.append(mean_energy(spectrum, shares), np.nan)[self._places(spectrum.group)]
        values = np.sqrt(np.append(shares, np.nan)[self._columns(spectrum.group, spectrum._layout)])
        return energy.astype(np.float32), values.astype(np.float32)

    def _find_places(self, group: Group) -> Int[np.ndarray, " kept"]:
        """Among the group's irreps, or -1."""
        places = {(irrep.label, irrep.dim): place for place, irrep in enumerate(group.irreps)}
        return np.array([places.get(irrep, -1) for irrep in self._irreps], dtype=int)

    def _find_columns(self, group: Group, layout: Layout) -> Int[np.ndarray, "leading values"]:
        """Among the layout's columns, or -1."""
        found = np.full((len(self._leading), self._value_count), -1)
        for row, place in zip(found, self._places(group)[self._leading], strict=True):
            columns = layout.columns.array[layout.owners.array == place][: self._value_count]
            row[: len(columns)] = columns
        return found

    def _plane(self, action: Action) -> dict[str, Any] | None:
        """The orbits of the central frequencies and of the kept irreps. An orbit kept in part has no size."""
        if (plane := frequency_plane(action)) is None:
            return None
        places, sizes = self._places(action.group), np.bincount(plane.orbit_of_frequency.ravel()).astype(float)
        sizes[np.delete(plane.orbit_of_irrep, places[places >= 0])] = np.nan
        grid = np.fft.fftshift(plane.orbit_of_frequency)
        grid = grid[tuple(slice(max(n // 2 - _MOST_CYCLES, 0), n // 2 + _MOST_CYCLES + 1) for n in grid.shape)]
        owners = np.append(plane.orbit_of_irrep, -1)[places]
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
