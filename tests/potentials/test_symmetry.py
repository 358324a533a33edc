"""`potentials.symmetry`, on calculators whose faults are known in closed form."""

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule
from ase.calculators.calculator import Calculator
from ase.calculators.emt import EMT

from gbias import potentials
from gbias.cli import main


class Toy(Calculator):
    implemented_properties = ("energy", "forces")

    def __init__(self, energy, forces):
        super().__init__()
        self.functions = energy, forces

    def calculate(self, atoms, *arguments):
        super().calculate(atoms, *arguments)
        self.results = {
            name: f(atoms.positions) for name, f in zip(("energy", "forces"), self.functions, strict=True)
        }


DIMER = Atoms("H2", [(0, 0, -1), (0, 0, 1)])


def test_an_exact_potential_has_no_fault():
    crystal = bulk("Cu", cubic=True)
    crystal.rattle(0.1)
    result = potentials.symmetry(EMT(), [crystal, molecule("CH3OH")], rotations=3)
    assert max(result.energy, result.forces, result.net_force, result.torque) < 1e-10
    assert max(result.gradient, result.asymmetry) < 1e-3
    assert "to round-off" in repr(result)
    assert "are the energy's gradient" in repr(result)


def test_a_uniform_field_has_its_known_spreads():
    """The energy is the height of one atom, which is uniform on [-1, 1] under rotations."""
    field = Toy(lambda x: x[1, 2], lambda x: np.array([[0, 0, 0], [0, 0, -1.0]]))
    result = potentials.symmetry(field, DIMER, rotations=1000)
    expected = [3**-0.5 / 2, 6**-0.5, 1, (2 / 3) ** 0.5]
    assert [result.energy, result.forces, result.net_force, result.torque] == pytest.approx(expected, rel=0.05)
    assert result.gradient < 1e-10
    assert "Rotations change the forces" in repr(result)


def test_a_curl_has_its_known_share_and_size():
    curl = 0.2 * np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 0]])
    whirl = Toy(lambda x: (x**2).sum() / 2, lambda x: x @ curl - x)
    atoms = Atoms("H2", [(1, 0, 0), (0, 1, 0)])
    result = potentials.symmetry(whirl, 150 * [atoms], rotations=2, most_frames=150)
    assert result.asymmetry == pytest.approx((0.08 / 3.08) ** 0.5, rel=0.05)
    assert result.gradient == pytest.approx(0.2 / 3**0.5, rel=0.05)
    assert "no gradient" in repr(result)


def test_the_command_takes_any_calculator_and_a_slice(tmp_path, capsys):
    ase.io.write(path := tmp_path / "frames.traj", 6 * [molecule("H2O")])
    assert main(["symmetry", "ase.calculators.emt:EMT", f"{path}@::2", "--rotations", "2"]) == 0
    assert "on 3 frames, with 2 random" in capsys.readouterr().out
