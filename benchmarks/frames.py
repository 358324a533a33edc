"""The frames and the MACE on which benchmarks/shrink_potentials.py runs."""

from pathlib import Path

import ase.io
import numpy as np
import torch
from ase import Atoms, units
from ase.build import bulk, molecule
from ase.calculators.calculator import Calculator
from ase.md.langevin import Langevin
from ase.optimize import FIRE


def water(calculator: Calculator, count: int = 72) -> list[Atoms]:
    """Eight molecules at 1 g/cm³ and 400 K, every 10 fs after the first 200 fs."""
    random, side = np.random.default_rng(0), 6.21
    atoms = Atoms(cell=[side] * 3, pbc=True)
    for corner in np.ndindex(2, 2, 2):
        one = molecule("H2O")
        one.euler_rotate(*random.uniform(0, 360, 3))
        one.translate(side / 2 * np.array(corner))
        atoms += one
    atoms.calc = calculator
    FIRE(atoms, logfile=None).run(steps=20)
    dynamics = Langevin(atoms, units.fs, temperature_K=400, friction=0.02 / units.fs, rng=random, fixcm=False)
    dynamics.run(200)
    frames = []
    for _ in range(count):
        dynamics.run(10)
        frames.append(Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=True))
    return frames


def silicon() -> list[Atoms]:
    """Perfect cells at three volumes, in which every force is zero."""
    return [bulk("Si", a=a, cubic=True) for a in (5.40, 5.46, 5.52)]


def trained_mace(path: Path, channels: int = 64, steps: int = 2000) -> torch.nn.Module:
    """Fitted to the forces of the frames in the file."""
    from e3nn import o3
    from mace import data, modules, tools

    torch.manual_seed(0)
    frames = ase.io.read(path, ":")
    table = tools.AtomicNumberTable(sorted(set(frames[0].numbers.tolist())))
    forces = [torch.tensor(frame.get_forces(), dtype=torch.float32) for frame in frames]
    graphs = [data.AtomicData.from_config(data.config_from_atoms(frame), table, 5.0) for frame in frames]
    model = modules.ScaleShiftMACE(
        atomic_inter_scale=float(torch.cat(forces).std()),
        atomic_inter_shift=0.0,
        r_max=5.0,
        num_bessel=8,
        num_polynomial_cutoff=5,
        max_ell=3,
        interaction_cls=modules.RealAgnosticResidualInteractionBlock,
        interaction_cls_first=modules.RealAgnosticInteractionBlock,
        num_interactions=2,
        num_elements=len(table),
        hidden_irreps=o3.Irreps(f"{channels}x0e + {channels}x1o"),
        MLP_irreps=o3.Irreps("16x0e"),
        atomic_energies=np.zeros(len(table)),
        avg_num_neighbors=12.0,
        atomic_numbers=table.zs,
        correlation=3,
        gate=torch.nn.functional.silu,
        use_reduced_cg=False,
    )
    optimizer = torch.optim.Adam(model.parameters(), amsgrad=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=steps, pct_start=0.05)
    for chosen in torch.randint(len(frames), (steps, 2)):
        batch = tools.torch_geometric.Batch.from_data_list([graphs[index] for index in chosen])
        found = model(batch.to_dict(), training=True)["forces"]
        optimizer.zero_grad()
        (found - torch.cat([forces[index] for index in chosen])).norm(dim=1).mean().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 10.0)
        optimizer.step()
        schedule.step()
    # The forces leave a constant free.
    batch = tools.torch_geometric.Batch.from_data_list(graphs[:20])
    missing = (
        torch.tensor([frame.get_potential_energy() for frame in frames[:20]]) - model(batch.to_dict())["energy"]
    )
    model.atomic_energies_fn.atomic_energies += missing.mean().item() / len(frames[0])
    return model
