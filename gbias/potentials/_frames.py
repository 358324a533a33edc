"""Further frames from the user's: held out, shaken and strained, or repeated to a size for timing."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from gbias.atoms import bare

if TYPE_CHECKING:
    from ase import Atoms

Item = TypeVar("Item")

_FEWEST_ATOMS = 8
"""In a smaller periodic cell, shaking moves an atom's neighbours along with it."""
_STRAIN = 0.015


def spread(items: Sequence[Item], most: int) -> list[Item]:
    """Evenly spaced."""
    return [items[index] for index in np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)]


def split(frames: Sequence[Atoms]) -> tuple[list[Atoms], list[Atoms]]:
    """Holds out the last fifth of each composition, since neighbours in a trajectory are alike."""
    groups, fitted, held_out, rare = defaultdict(list), list[Any](), list[Any](), []
    for atoms in frames:
        groups[atoms.get_chemical_formula()].append(atoms)
    for group in groups.values():
        if count := len(group) // 5:
            fitted, held_out = fitted + group[:-count], held_out + group[-count:]
        else:
            rare += group
    known = {number for atoms in fitted for number in atoms.numbers}
    for index, atoms in enumerate(rare):
        if index % 5 == 4 and known.issuperset(atoms.numbers):
            held_out.append(atoms)
        else:
            fitted.append(atoms)
            known.update(atoms.numbers)
    return fitted, held_out


def repeated(atoms: Atoms, count: int) -> Atoms:
    """A periodic frame along its shortest sides, to as near `count` atoms as that gets."""
    atoms, times = bare(atoms), np.ones(3, int)
    while atoms.pbc.any():
        more = times.copy()
        more[np.where(atoms.pbc, times * atoms.cell.lengths(), np.inf).argmin()] += 1
        if len(atoms) ** 2 * times.prod() * more.prod() > count**2:
            break
        times = more
    return atoms.repeat(times)


def shaken(atoms: Atoms, length: float, random: np.random.Generator) -> Atoms:
    atoms = repeated(atoms, _FEWEST_ATOMS)
    strain = (
        _STRAIN * (random.normal(size=(3, 3)) + random.normal() * np.eye(3)) * np.outer(atoms.pbc, atoms.pbc)
    )
    deformation = np.eye(3) + (strain + strain.T) / 4
    atoms.set_cell(atoms.cell @ deformation)
    atoms.positions = atoms.positions @ deformation + random.normal(scale=length, size=(len(atoms), 3))
    return atoms


def for_timing(atoms: Atoms, cutoff: float, count: int = 200) -> Atoms:
    """A molecule's copies stand beyond each other's cutoff."""
    if atoms.pbc.any():
        return repeated(atoms, count)
    copies, whole = max(1, round(count / len(atoms))), bare(atoms)[:0]
    side = math.ceil(copies ** (1 / 3))
    for corner in list(np.ndindex(side, side, side))[:copies]:
        copy = bare(atoms)
        copy.translate(np.array(corner) * (np.ptp(atoms.positions, axis=0) + cutoff))
        whole += copy
    return whole
