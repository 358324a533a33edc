"""The molecules of H, C, N and O in ASE's G2 set, shaken a little.

Their energies and forces come from ASE's EMT calculator, a quick but rough model of these elements.
"""

import numpy as np
import torch
from ase import Atoms
from ase.calculators.emt import EMT
from ase.collections import g2
from torch import Tensor

ELEMENTS, CUTOFF = (1, 6, 7, 8), 3.5

Graphs = dict[str, Tensor]


def usable_molecules() -> list[Atoms]:
    return [atoms for atoms in g2 if len(atoms) >= 4 and np.isin(atoms.numbers, ELEMENTS).all()]


def shaken(molecule: Atoms, seed: int) -> Graphs:
    atoms = molecule.copy()
    atoms.rattle(0.05, seed=seed)
    atoms.calc = EMT()
    numbers = {"pos": atoms.positions, "energy": [atoms.get_potential_energy()], "forces": atoms.get_forces()}
    species = torch.tensor([ELEMENTS.index(number) for number in atoms.numbers])
    return {"species": species} | {
        name: torch.tensor(value, dtype=torch.float32) for name, value in numbers.items()
    }


def collate(molecules: list[Graphs]) -> Graphs:
    batch = torch.cat([torch.full_like(each["species"], index) for index, each in enumerate(molecules)])
    return {"batch": batch} | {name: torch.cat([each[name] for each in molecules]) for name in molecules[0]}
