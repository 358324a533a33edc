"""What `gbias.potentials.shrink` returns, and the errors in it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gbias.atoms import bare
from gbias.spectra import Table, columns, wrap

Values = dict[str, Any]
"""A frame's "forces", "energy" an atom and "stress", or those of them that it has."""


@dataclass(frozen=True)
class Errors:
    """Mean absolute errors. Each is None where the frames have no such value."""

    forces: float | None
    """In eV/Å a component."""
    energy: float | None
    """In eV an atom."""
    stress: float | None
    """In eV/Å³."""


def calculated(calculator: Any, frames: Sequence[Any]) -> list[Values]:
    found = []
    for atoms in map(bare, frames):
        atoms.calc = calculator
        found.append({"forces": atoms.get_forces(), "energy": atoms.get_potential_energy() / len(atoms)})
        if atoms.pbc.all():
            found[-1]["stress"] = atoms.get_stress()
    return found


def labels_of(atoms: Any) -> Values:
    """From the frame's stored results, or under the names of MACE's files."""
    stored = {name.removeprefix("REF_"): value for name, value in (*atoms.arrays.items(), *atoms.info.items())}
    if atoms.calc is not None and not atoms.calc.check_state(atoms):
        stored |= atoms.calc.results
    found = {name: np.asarray(stored[name], float) for name in ("forces", "energy", "stress") if name in stored}
    if "energy" in found:
        found["energy"] = found["energy"] / len(atoms)
    if "stress" in found and found["stress"].size == 9:
        found["stress"] = found["stress"].flatten()[[0, 4, 8, 5, 2, 1]]
    return found


def errors(found: Sequence[Values], expected: Sequence[Values], has_own_zero: bool = False) -> Errors:
    """With `has_own_zero`, the mean difference of the energies does not count."""

    def mean(name: str) -> float | None:
        pairs = [(a[name], b[name]) for a, b in zip(found, expected, strict=True) if name in a and name in b]
        if not pairs:
            return None
        differences = np.concatenate([np.ravel(a - b) for a, b in pairs])
        return float(
            np.abs(differences - (differences.mean() if has_own_zero and name == "energy" else 0)).mean()
        )

    return Errors(mean("forces"), mean("energy"), mean("stress"))


def force_size(values: Sequence[Values]) -> float:
    """The root mean square of a component."""
    return float(np.sqrt(np.square(np.concatenate([each["forces"] for each in values])).mean()))


@dataclass(frozen=True, repr=False)
class ShrunkPotential:
    """What `potentials.shrink` returns.

    It prints as a report. Pairs are the large model's, then the small one's.
    """

    path: Path
    """The file that was written."""
    calculator: Any
    """The framework's own, loaded from that file. Every figure of the small model is measured on it."""
    elements: tuple[str, ...]
    """The elements that the small model knows, which are those of the frames."""
    widths: dict[str, tuple[str, str]]
    """The widths of each part of the model, as text."""
    parameters: tuple[int, int]
    """The number of parameters."""
    seconds: dict[int, tuple[float, float]]
    """By the number of atoms: about 200 first, then a frame's. On one thread, for the energy and forces."""
    errors: Errors
    """Against the large model, on the held-out frames."""
    force_size: float
    """The root mean square of the large model's forces there, in eV/Å."""
    held_out: int
    """The number of held-out frames."""
    is_shaken: bool
    """Whether the held-out frames are shaken copies, since the given ones were too few or at rest."""
    label_errors: tuple[Errors, Errors] | None
    """Against the held-out frames' own labels. The energies' mean difference does not count."""
    rotation_errors: tuple[float, float]
    """The change of the forces under a rotation, in eV/Å."""
    drift: float
    """The largest change of the total energy in the trial run of dynamics, in eV an atom."""
    trajectory_errors: Errors
    """Against the large model, on that run."""
    femtoseconds: float
    """The length of the trial run of dynamics."""
    temperature: float
    """The mean temperature of that run, in K."""
    missed: tuple[str, ...]
    """What was asked for and not reached."""

    @property
    def speedup(self) -> float:
        """The large model's time divided by the small one's, on about 200 atoms."""
        large, small = next(iter(self.seconds.values()))
        return large / small

    @property
    def error(self) -> float:
        """The force error over `force_size`."""
        return (self.errors.forces or 0.0) / self.force_size

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def _table(self) -> Table:
        title = (
            f"Wrote {self.path}, for {', '.join(self.elements)} only. It is {self.speedup:.1f} "
            "times as fast on "
            f"{next(iter(self.seconds))} atoms, with a force error of {100 * self.error:.1f}%."
        )
        rows = {"small against large": self.errors, "the same, in its dynamics": self.trajectory_errors}
        if self.label_errors:
            rows |= dict(zip(("large against labels", "small against labels"), self.label_errors, strict=True))
        found = [
            [name, *("" if x is None else f"{1000 * x:.2f}" for x in (each.forces, each.energy, each.stress))]
            for name, each in rows.items()
        ]
        sizes = [
            ["", "large", "small"],
            ["parameters", *(f"{count:,}" for count in self.parameters)],
            *(
                [f"ms for {atoms} atoms", *(f"{1000 * t:,.1f}" for t in pair)]
                for atoms, pair in self.seconds.items()
            ),
            ["meV/A under a rotation", *(f"{1000 * each:.2g}" for each in self.rotation_errors)],
            *([name, *pair] for name, pair in self.widths.items()),
        ]
        kind = "shaken copies of the frames" if self.is_shaken else "held-out frames"
        notes = [
            f"The errors are on {self.held_out} {kind}, whose forces have a root mean square of "
            f"{1000 * self.force_size:,.0f} meV/A. Times are on one thread.",
            f"In {self.femtoseconds:.0f} fs of dynamics at constant energy, near {self.temperature:.0f} K, the "
            f"energy drifted by at most {1000 * self.drift:.2f} meV an atom.",
        ]
        if self.label_errors:
            notes.append("Against labels, the energies' mean difference is left out.")
        return Table(
            [
                [wrap(line, "") for line in (*self.missed, title)],
                columns(
                    [["mean absolute error", "forces, meV/A", "energy, meV/atom", "stress, meV/A^3"], *found]
                ),
                columns(sizes),
                [wrap(note, "  ") for note in notes],
            ]
        )
