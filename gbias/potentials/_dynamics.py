"""Short runs of molecular dynamics, to find frames and to try a model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gbias.atoms import bare
from gbias.potentials._frames import repeated

if TYPE_CHECKING:
    from ase import Atoms

_WILDEST_FORCE = 100.0
"""In eV/Å. A bond breaks at about a tenth of it."""


@dataclass(frozen=True)
class Trajectory:
    """`drift` is the total energy's largest change, in eV an atom. It is infinite if the run blew up."""

    frames: list[Atoms]
    drift: float
    femtoseconds: float
    temperature: float


def run(
    calculator: Any,
    start: Atoms,
    temperature: float,
    steps: int,
    every: int,
    random: np.random.Generator,
    is_heated: bool = False,
) -> Trajectory:
    """At constant energy, from velocities of that temperature. `is_heated` draws them anew at each frame."""
    from ase import units
    from ase.md.verlet import VelocityVerlet

    atoms = repeated(start, 16)
    atoms.calc, masses = calculator, atoms.get_masses()[:, None]
    step = 0.5 if masses.min() < 4 else 2.0

    def heat() -> None:
        atoms.set_momenta(np.sqrt(masses * units.kB * temperature) * random.normal(size=(len(atoms), 3)))

    heat()
    frames, drift, temperatures, first = list[Any](), 0.0, [], atoms.get_total_energy()
    for done, _ in enumerate(VelocityVerlet(atoms, step * units.fs).irun(steps)):
        if not np.abs(atoms.get_forces()).max() < _WILDEST_FORCE:
            return Trajectory(frames, np.inf, done * step, temperature)
        drift = max(drift, abs(atoms.get_total_energy() - first) / len(atoms))
        temperatures.append(atoms.get_temperature())
        if done and done % every == 0:
            frames.append(bare(atoms))
            if is_heated:
                heat()
    return Trajectory(frames, drift, steps * step, float(np.mean(temperatures)))
