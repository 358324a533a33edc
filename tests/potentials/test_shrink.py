"""Real SevenNet and MACE models, shrunk on little data and loaded by their own frameworks."""

import os
import re

import ase.io
import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk, molecule
from ase.calculators.singlepoint import SinglePointCalculator
from e3nn import o3

import gbias
from gbias import potentials
from gbias.atoms import graph_of, read_potential, respond
from gbias.cli import main
from gbias.potentials import _frames, _shrink, _teacher
from tests.printed import SNIPPET
from tests.programs import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:No tensor product accelerator")]


@pytest.fixture(autouse=True)
def _little_work(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())  # Importing MACE changes how torch.load works.
    for name, edges in {
        "_BATCH": 200,
        "_TO_REFIT": 1500,
        "_GIVEN": 500,
        "_TO_DISTIL": 1500,
        "_OWN": 100,
    }.items():
        monkeypatch.setattr(_teacher, name, edges)
    monkeypatch.setattr(_shrink, "_TRIAL_STEPS", 10)
    monkeypatch.setattr(_shrink, "_HELD_OUT_EDGES", 100)
    monkeypatch.setattr(_shrink, "for_timing", lambda atoms, cutoff: _frames.for_timing(atoms, cutoff, 20))


def shaken(atoms, seed=0):
    atoms = atoms.copy()
    atoms.rattle(0.04, seed=seed)
    return atoms


def small_mace(heads=("Default",)):
    from mace import modules

    return modules.ScaleShiftMACE(
        **{
            "atomic_inter_scale": [3.0] * len(heads),
            "atomic_inter_shift": [0.1] * len(heads),
            "heads": list(heads),
        },
        **{"r_max": 3.0, "num_bessel": 4, "num_polynomial_cutoff": 5, "max_ell": 1, "correlation": 2},
        interaction_cls=modules.RealAgnosticResidualInteractionBlock,
        interaction_cls_first=modules.RealAgnosticInteractionBlock,
        **{"num_interactions": 2, "num_elements": 4, "atomic_numbers": [1, 6, 7, 8], "avg_num_neighbors": 3.0},
        **{"hidden_irreps": o3.Irreps("8x0e + 8x1o"), "MLP_irreps": o3.Irreps("4x0e"), "radial_MLP": [8]},
        atomic_energies=-np.arange(4.0 * len(heads)).reshape(-1, 4),
        gate=torch.nn.functional.silu,
        use_reduced_cg=False,
    )


def small_sevennet(path, elements=("C", "H", "N", "O")):
    import sevenn
    from sevenn import _const, model_build, util

    config = _const.model_defaults({}) | util.chemical_species_preprocess(list(elements))
    config |= {
        "channel": 8,
        "lmax": 1,
        "num_convolution_layer": 2,
        "weight_nn_hidden_neurons": [8],
        "cutoff": 3.0,
    }
    config |= {"shift": -1.0, "scale": 3.0, "conv_denominator": 3.0, "version": sevenn.__version__}
    torch.save(
        {"config": config, "model_state_dict": model_build.build_E3_equivariant_model(config).state_dict()},
        path,
    )
    return path


def check_is_a_potential(result, large, atoms):
    """Its error is as reported, and its forces are its energy's gradient."""
    forces = result.calculator.get_forces(atoms)
    assert np.abs(forces - large.get_forces(atoms)).mean() < 3 * result.errors.forces
    ahead, behind = atoms.copy(), atoms.copy()
    ahead.positions += 0.003 * forces / np.linalg.norm(forces)
    behind.positions -= 0.003 * forces / np.linalg.norm(forces)
    slope = (
        result.calculator.get_potential_energy(behind) - result.calculator.get_potential_energy(ahead)
    ) / 0.006
    assert slope == pytest.approx(np.linalg.norm(forces), rel=0.02)
    assert max(result.rotation_errors) < 1e-4 * result.force_size
    assert result.parameters[1] < result.parameters[0]
    with pytest.raises((ValueError, IndexError, RuntimeError)):
        result.calculator.get_forces(molecule("NH3"))
    assert b"gbias" not in result.path.read_bytes()


def test_a_sevennet_from_one_structure(tmp_path):
    from sevenn.calculator import SevenNetCalculator
    from sevenn.scripts.deploy import deploy

    large, atoms = SevenNetCalculator(small_sevennet(tmp_path / "large.pth")), molecule("CH3CH2OH")
    size = np.sqrt(np.square(large.get_forces(atoms)).mean())
    result = potentials.shrink(large, atoms, tmp_path / "small.pth", force_error=0.15 * size, steps=10)
    assert result.is_shaken
    assert result.errors.forces <= 0.15 * size
    check_is_a_potential(result, large, shaken(atoms))
    from sevenn.train.trainer import Trainer
    from sevenn.util import load_checkpoint

    saved = load_checkpoint(result.path)
    trainer = Trainer(saved.build_model(), [], torch.optim.Adam, device="cpu")
    trainer.load_state_dicts(saved.model_state_dict, saved.optimizer_state_dict, saved.scheduler_state_dict)
    deploy(str(result.path), str(tmp_path / "lammps.pt"))
    assert torch.jit.load(tmp_path / "lammps.pt", _extra_files=(extra := {"chemical_symbols_to_index": ""}))
    assert extra["chemical_symbols_to_index"].split() == [b"C", b"H", b"O"]


def test_a_mace_with_two_heads_and_labelled_frames(tmp_path):
    from mace.calculators import LAMMPS_MACE, MACECalculator
    from mace.tools.scripts_utils import extract_config_mace_model

    torch.save(small_mace(("first", "second")), tmp_path / "large.model")
    large = MACECalculator(tmp_path / "large.model", head="second")
    frames = [shaken(molecule("CH3CH2OH"), seed) for seed in range(10)]
    for atoms in frames:
        atoms.calc = SinglePointCalculator(atoms, forces=large.get_forces(atoms) + 0.5)
    ase.io.write(tmp_path / "frames.xyz", frames)
    files = [tmp_path / name for name in ("large.model", "frames.xyz", "small.model")]
    with pytest.raises(ValueError, match="first, second"):
        potentials.shrink(*files)
    size = np.sqrt(np.square(large.get_forces(frames[0])).mean())
    result = potentials.shrink(*files, force_error=0.1 * size, steps=0, modal="second")
    assert result.label_errors[0].forces == pytest.approx(0.5, abs=1e-3)
    check_is_a_potential(result, large, frames[-1])

    # As MACE's fine-tuning and converters read it.
    small = torch.load(result.path, weights_only=False)
    rebuilt = type(small)(**extract_config_mace_model(small))
    rebuilt.load_state_dict(small.state_dict())
    expected = result.calculator.get_forces(frames[0])
    assert MACECalculator(models=rebuilt).get_forces(frames[0]) == pytest.approx(expected, abs=1e-5)
    from e3nn.util import jit

    assert jit.compile(LAMMPS_MACE(small)).atomic_numbers.tolist() == [1, 6, 8]


@pytest.mark.parametrize(
    ("name", "modal"), [("7net-0", None), ("7net-0_22May2024", None), ("7net-l3i5", None), ("7net-mf-0", "PBE")]
)
def test_each_checkpoint_of_the_wheel_is_written_and_read_unchanged(tmp_path, name, modal):
    """Their versions are old, so SevenNet reorders their weights on loading."""
    original, atoms = read_potential(name, modal), shaken(molecule("H2O"))
    expected = original.calculator(original.model)
    restricted = original.restricted([1, 8])
    restricted.save(restricted.model, tmp_path / "same.pth")
    found = restricted.load(tmp_path / "same.pth")
    assert found.get_forces(atoms) == pytest.approx(expected.get_forces(atoms), abs=1e-4)
    assert found.get_potential_energy(atoms) == pytest.approx(expected.get_potential_energy(atoms), abs=1e-4)
    forces = respond(original, original.model, graph_of(atoms, original)).forces
    assert forces.numpy() == pytest.approx(expected.get_forces(atoms), abs=1e-4)


def test_a_model_that_fails_in_dynamics_is_not_written(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(_shrink, "_MOST_DRIFT", 1e-12)
    ase.io.write(tmp_path / "one.xyz", molecule("CH3CH2OH"))
    files = [str(small_sevennet(tmp_path / "large.pth")), str(tmp_path / "one.xyz")]
    words = ["-o", str(tmp_path / "small.pth"), "--speedup", "1000", "--steps", "0", "--equal-widths"]
    assert main(["shrink", *files, *words]) == 1
    assert "failed in a run of dynamics" in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["large.pth", "one.xyz"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("7net-0 none.xyz -o new.pth", "No such file of frames"),
        ("7net-0 text.xyz -o new.pth", "ASE cannot read"),
        ("7net-0 close.xyz -o new.pth", "atoms 0 and 1 overlap"),
        ("7net-0 water.xyz@5: -o new.pth", "no frames"),
        ("7net-0 water.xyz -o water.xyz", "exists"),
        ("7net-0 water.xyz -o none/new.pth", "No such folder"),
        ("7net-0 water.xyz -o new.pth --speedup 0.5", "above 1"),
        ("7net-99 water.xyz -o new.pth", "7net-l3i5"),
        ("none.model water.xyz -o new.pth", "No such model"),
        ("text.xyz water.xyz -o new.pth", "no model"),
        ("large.pth gold.xyz -o new.pth", "does not know: Au"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    for name, atoms in {"water": molecule("H2O"), "gold": bulk("Au"), "close": Atoms("H2")}.items():
        ase.io.write(f"{name}.xyz", atoms)
    (tmp_path / "text.xyz").write_text("words\n")
    if "large.pth" in words:
        small_sevennet("large.pth")
    assert main(["shrink", *words.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize("framework", ["sevennet", "mace"])
def test_analyze_and_survey_take_a_calculator_and_frames(tmp_path, framework):
    potential = read_potential(
        small_mace() if framework == "mace" else small_sevennet(tmp_path / "large.pth"), None
    )
    calculator, frames = (
        potential.calculator(potential.model),
        [shaken(molecule("CH3CH2OH"), s) for s in range(12)],
    )
    lengths = [np.linalg.norm(calculator.get_forces(atoms)) for atoms in frames]
    assert gbias.analyze(calculator, frames).spectrum.norm(2).tolist() == pytest.approx(lengths, rel=1e-3)
    assert list(gbias.survey(calculator, frames).layers) == list(potential.layers)


def test_the_general_call_keeps_the_one_width_of_a_mace():
    from mace import data, tools
    from mace.tools.scripts_utils import extract_config_mace_model

    table, frames = tools.AtomicNumberTable([1, 6, 7, 8]), [shaken(molecule("CH3CH2OH"), s) for s in range(20)]
    graphs = [data.AtomicData.from_config(data.config_from_atoms(atoms), table, 3.0) for atoms in frames]
    small = gbias.shrink(small_mace(), tools.torch_geometric.DataLoader(graphs, 10), steps=2)
    tied = [counts["0e"] for name, counts in small.widths.items() if name.endswith(("linear", "skip_tp"))]
    assert len(set(tied)) == 1
    assert small.unchanged == {}
    type(small.model)(**extract_config_mace_model(small.model)).load_state_dict(small.model.state_dict())


def test_the_end_of_each_trajectory_is_held_out():
    frames = [shaken(molecule(name), seed) for name in ("H2O", "CH4") for seed in range(10)] + [molecule("NH3")]
    fitted, held_out = _frames.split(frames)
    assert held_out == [frames[index] for index in (8, 9, 18, 19)]
    assert len(fitted) == 17


def test_the_tutorial_leads_to_dynamics(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page, names = (ROOT / "docs/tutorial-dynamics.md").read_text(encoding="utf-8"), {}
    frames, dynamics = SNIPPET.finditer(page)
    exec(frames["code"], names)
    command = re.search(r"(?m)^gbias (shrink .*)", page)[1].replace("--steps 100", "--steps 0")
    # 7net-0 itself takes minutes.
    assert main(command.replace("7net-0", small_sevennet("large.pth", ["Si", "O"])).split()) == 0
    capsys.readouterr()
    exec(dynamics["code"], names)
    assert capsys.readouterr().out == dynamics["shown"]
