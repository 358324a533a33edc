"""`gbias.potentials.symmetry`."""

from __future__ import annotations

import os
from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation
from torch import nn
from tqdm.auto import tqdm

from gbias.atoms import Frames, check_elements, read_frames, read_potential
from gbias.common import whole_number
from gbias.potentials._frames import spread
from gbias.spectra import Table, columns, wrap
from gbias.widths import copy_of

if TYPE_CHECKING:
    from ase import Atoms

_DIRECTIONS, _STEP = 4, 0.002
"""Of the finite differences. The step is in Å, for each coordinate."""
_ROUND_OFF, _SMALL = 1e-4, 0.01
_LEAST_ASYMMETRY = 2e-3
"""Finite differences of float32 forces stay below it."""


@dataclass(frozen=True, repr=False)
class Symmetry:
    """What `potentials.symmetry` returns.

    Each figure is a root mean square over the frames. It prints as a table.
    """

    energy: float
    """The spread over rotations, in eV an atom."""
    forces: float
    """The spread of the forces over rotations, after rotating them back, in eV/Å a component."""
    net_force: float
    """The length of the forces' sum, in eV/Å."""
    torque: float | None
    """The length of the torque about the centre, in eV. None if all frames are periodic."""
    gradient: float
    """The forces' difference from minus the energy's gradient, in eV/Å a component."""
    asymmetry: float
    """The size of the antisymmetric part of the forces' Jacobian, over the whole. It is 0 for any gradient."""
    force_size: float
    """The size of the forces themselves, in eV/Å a component."""
    frames: int
    """The number of frames that were used."""
    rotations: int
    """The number of random rotations of each frame."""

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def _table(self) -> Table:
        figures = {
            "spread of the energy over rotations, meV/atom": self.energy,
            "spread of the forces over rotations, meV/A": self.forces,
            "net force, meV/A": self.net_force,
            "net torque, meV": self.torque,
            "forces against the energy's gradient, meV/A": self.gradient,
            "the forces themselves, meV/A": self.force_size,
        }
        rows = [[name, f"{1000 * value:.4g}"] for name, value in figures.items() if value is not None]
        rows.append(["antisymmetric share of the forces' Jacobian, %", f"{100 * self.asymmetry:.2g}"])
        title = f"Symmetry on {self.frames} frames, with {self.rotations} random rotations each"
        verdicts = [wrap(verdict, "  ") for verdict in (self._on_rotations(), self._on_conservation())]
        return Table([[title], columns([["", "root mean square"], *rows]), verdicts])

    def _on_rotations(self) -> str:
        if self.forces <= _ROUND_OFF * max(self.force_size, 0.1):
            return "The forces rotate with the atoms, to round-off."
        share = self.forces / self.force_size
        if share <= _SMALL:
            return (
                f"Rotations change the forces by {100 * share:.2g}%, which is less than most "
                "potentials' errors."
            )
        return (
            f"Rotations change the forces by {100 * share:.3g}%. Dynamics may favour some orientations, unless "
            "the forces are averaged over rotations."
        )

    def _on_conservation(self) -> str:
        if self.asymmetry > _LEAST_ASYMMETRY:
            return "The forces are no gradient, so dynamics without a thermostat will not conserve energy."
        if self.gradient > _SMALL * max(self.force_size, 0.1):
            return (
                "The forces are a gradient, but differ from that of the energy. Either the two do not belong "
                "together, or the energy is too coarse for finite differences, as a large one in float32 is."
            )
        return "The forces are the energy's gradient, as far as finite differences tell."


def symmetry(
    calculator: Any,
    frames: Frames,
    *,
    rotations: int = 16,
    most_frames: int = 10,
    modal: str | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Symmetry:
    """How far a calculator is from the symmetries that dynamics relies on. It sees only energies and forces.

    Args:
        calculator: Any ASE calculator, or a model that `shrink` takes.
        frames: A file that ASE reads, or `Atoms`.
        rotations: The number of random rotations of each frame. Finite differences take 9 more calls a frame.
        most_frames: The most frames to use. If there are more, evenly spaced ones are taken.
        modal: SevenNet's fidelity or MACE's head, for a model that is given by its name or file.
        seed: Fixes the random rotations and directions.
        progress: Whether to show a bar. By default it appears in a terminal after a second.

    Returns:
        The spreads over rotations, the net force and torque, and the distance from a gradient.

    Examples:
        >>> from ase.build import molecule
        >>> from ase.calculators.emt import EMT
        >>> from gbias import potentials
        >>> potentials.symmetry(EMT(), [molecule("CH4")]).forces < 1e-10
        True
    """
    rotations, random = (
        whole_number(rotations, "rotations", 2),
        np.random.default_rng(whole_number(seed, "seed", 0)),
    )
    chosen = spread(read_frames(frames), whole_number(most_frames, "most_frames"))
    if isinstance(calculator, str | os.PathLike | nn.Module):
        check_elements(potential := read_potential(calculator, modal), chosen)
        calculator = potential.calculator(copy_of(potential.model))
    if not hasattr(calculator, "get_forces"):
        raise TypeError(f"Expected an ASE calculator, received {type(calculator).__name__}.")
    found: defaultdict[str, list[Any]] = defaultdict(list)
    is_off = None if progress is None else not progress  # None is off unless stderr is a terminal.
    for atoms in tqdm(chosen, "gbias", leave=False, disable=is_off, delay=0 if progress else 1):
        figures = _over_rotations(calculator, atoms, Rotation.random(rotations, random).as_matrix())
        for name, values in (figures | _finite_differences(calculator, atoms, random)).items():
            found[name].append(np.ravel(values))
    size = {name: float(np.sqrt(np.square(np.concatenate(values)).mean())) for name, values in found.items()}
    return Symmetry(
        energy=size["energy"],
        forces=size["forces"],
        net_force=size["net_force"],
        torque=size.get("torque"),
        gradient=size["gradient"],
        asymmetry=size["antisymmetric"] / size["jacobian"] if size["jacobian"] else 0.0,
        force_size=size["force_size"],
        frames=len(chosen),
        rotations=rotations,
    )


def rotated(atoms: Atoms, rotation: NDArray[np.float64]) -> Atoms:
    """With its cell, and with its charges, spins and other information."""
    atoms = atoms.copy()
    atoms.set_constraint()
    atoms.set_cell(atoms.cell @ rotation.T)
    atoms.positions = atoms.positions @ rotation.T
    if (moments := atoms.get_initial_magnetic_moments()).ndim == 2:
        atoms.set_initial_magnetic_moments(moments @ rotation.T)
    return atoms


def _evaluate(calculator: Any, atoms: Atoms) -> tuple[float, NDArray[np.float64]]:
    atoms.calc = calculator
    forces, energy = np.array(atoms.get_forces(), float), float(atoms.get_potential_energy())
    if not (np.isfinite(energy) and np.isfinite(forces).all()):
        raise ValueError(
            f"The calculator's energy or forces are NaN or infinite on {atoms.get_chemical_formula()}."
        )
    return energy, forces


def _over_rotations(calculator: Any, atoms: Atoms, rotations: NDArray[np.float64]) -> dict[str, Any]:
    results = [_evaluate(calculator, rotated(atoms, rotation)) for rotation in rotations]
    energies, forces = (
        np.array([each[0] for each in results]),
        np.array([each[1] for each in results]) @ rotations,
    )
    unbiased = np.sqrt(len(rotations) / (len(rotations) - 1))
    figures = {
        "energy": unbiased * (energies - energies.mean()) / len(atoms),
        "forces": unbiased * (forces - forces.mean(0)),
        "net_force": np.linalg.norm(forces.sum(1), axis=1),
        "force_size": forces,
    }
    if not atoms.pbc.any():
        figures["torque"] = np.linalg.norm(
            np.cross(atoms.positions - atoms.positions.mean(0), forces).sum(1), axis=1
        )
    return figures


def _finite_differences(calculator: Any, atoms: Atoms, random: np.random.Generator) -> dict[str, Any]:
    """Along random orthonormal directions, whose mean squares are those of the whole vector or matrix."""
    size = 3 * len(atoms)
    directions, step = np.linalg.qr(random.normal(size=(size, min(_DIRECTIONS, size))))[0].T, _STEP * size**0.5

    def at(move: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        moved = rotated(atoms, np.eye(3))
        moved.positions += move.reshape(-1, 3)
        energy, forces = _evaluate(calculator, moved)
        return energy, forces.ravel()

    middle, gaps, changes = at(np.zeros(size))[1], [], []
    for direction in directions:
        (ahead, forces_ahead), (behind, forces_behind) = at(step * direction), at(-step * direction)
        # By Simpson's rule, the mean force along the way.
        gaps.append((ahead - behind) / (2 * step) + direction @ (forces_ahead + 4 * middle + forces_behind) / 6)
        changes.append((forces_ahead - forces_behind) / (2 * step))
    products = directions @ np.transpose(changes)
    antisymmetric = (products - products.T)[np.triu_indices(len(products), 1)] / 2
    return {
        "gradient": gaps,
        "antisymmetric": antisymmetric * np.sqrt(size - 1),
        "jacobian": np.linalg.norm(changes, axis=1),
    }
