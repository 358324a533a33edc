"""Surveys the pretrained potential SevenNet 7net-0, and cuts its five gates with no retraining.

The structures are shaken crystals of a few elements. The loss is how far a cut moves the model's own forces.

Usage: python examples/survey_sevennet.py [--quick] [--out figures]
"""

import warnings
from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
import torch
from ase.build import bulk
from plotting import Figures, example_parser, figure_path
from sevenn.atom_graph_data import AtomGraphData
from sevenn.train.dataload import unlabeled_atoms_to_graph
from sevenn.util import load_checkpoint
from torch import Tensor, nn
from torch_geometric.data import Batch

import gbias

GATES, ENERGY, FORCES = "?_equivariant_gate.gate", "inferred_total_energy", "inferred_force"
# A formula, a structure, and the cubic cell's side in Å.
SEEN = [
    ("Si", "diamond", 5.43),
    ("SiC", "zincblende", 4.36),
    ("MgO", "rocksalt", 4.21),
    ("NaCl", "rocksalt", 5.64),
    ("Cu", "fcc", 3.61),
    ("Al", "fcc", 4.05),
]
UNSEEN = [("GaAs", "zincblende", 5.65), ("LiF", "rocksalt", 4.03), ("TiN", "rocksalt", 4.24)]


def crystals(model: nn.Module, kinds: Sequence[tuple[str, str, float]], seed: int) -> Batch:
    """One of each kind."""
    random, graphs = np.random.RandomState(seed), []
    for formula, structure, side in kinds:
        atoms = bulk(formula, structure, a=side * random.uniform(0.97, 1.03), cubic=True)
        atoms = atoms.repeat((8 // len(atoms), 1, 1))
        atoms.rattle(0.15, rng=random)
        graphs.append(AtomGraphData.from_numpy_dict(unlabeled_atoms_to_graph(atoms, model.cutoff)))
    return Batch.from_data_list(graphs)


def labelled(model: nn.Module, batch: Batch) -> Batch:
    batch["uncut"] = model(batch.clone())[FORCES].detach()
    return batch


def force_and_slope(model: nn.Module, step: float = 0.01) -> tuple[float, float]:
    """One component of the first atom's force, and the same from the energy's finite difference."""
    batch = crystals(model, SEEN[1:2], 300)
    moves = ((batch.edge_index[1] == 0).float() - (batch.edge_index[0] == 0).float())[:, None] * torch.eye(3)[0]
    results = [
        model(batch.clone().update({"edge_vec": batch.edge_vec + each * moves})) for each in (-step, 0, step)
    ]
    return results[1][FORCES][0, 0].item(), (results[0][ENERGY] - results[2][ENERGY]).item() / (2 * step)


def force_error(output: Batch, batch: Batch) -> Tensor:
    """In meV/Å. The sweep takes the mean."""
    return 1000 * (output[FORCES] - batch["uncut"]).abs()


def size_of_forces(batches: list[Batch]) -> float:
    return 1000 * torch.cat([batch["uncut"] for batch in batches]).square().mean().sqrt().item()


def main() -> Figures:
    options = example_parser(__doc__).parse_args()
    batches, shares = (6, [0.5]) if options.quick else (16, [0.75, 0.5, 0.25, 0.125])
    model = load_checkpoint("7net-0").build_model().eval().requires_grad_(False)
    survey = gbias.survey(
        model, (crystals(model, SEEN, seed) for seed in range(batches)), layers=GATES, output=ENERGY
    )
    cut = survey.cut(keep=0.5)
    print(survey, cut, sep="\n\n")
    with cut.applied(model):
        force, slope = force_and_slope(model)
    print(f"\nUnder it, a force is {force:.4f} eV/A, and {slope:.4f} by finite differences.")

    held_out = [labelled(model, crystals(model, SEEN, 100 + seed)) for seed in range(1 if options.quick else 2)]
    sweep = gbias.sweep(model, held_out, force_error, survey, shares, drop=[2])
    print(f"\nHeld-out forces have a root mean square of {size_of_forces(held_out):,.0f} meV/A.\n{sweep}")

    new = [labelled(model, crystals(model, UNSEEN, 200))]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This data is unlike")  # The table says so too.
        on_new = gbias.sweep(model, new, force_error, survey, shares)
    print(f"\nOn other elements it is {size_of_forces(new):,.0f} meV/A.\n{on_new}")

    figure, panels = plt.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
    gbias.report.plot_survey(survey, layer="2_equivariant_gate.gate", ax=panels[0]).set(title="The third gate")
    gbias.report.plot_sweep(sweep, ax=panels[1]).set(title="Forces", ylabel="mean change, meV/Å", yscale="log")
    balanced = [row for row in on_new.rows if row["cut"] == "balanced"]
    points = [100 * row["share"] for row in balanced], [row["loss"] for row in balanced]
    panels[1].plot(*points, "o:", color="black", mfc="none", label="balanced, other elements")
    next(line for line in panels[1].lines if line.get_label() == "no cut").remove()
    panels[1].legend(fontsize="small", ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.18))
    gbias.report.plot_sweep(sweep, errors=True, ax=panels[2]).set(title="Energy", ylabel="r.m.s. change, eV")
    figure.savefig(path := figure_path(options.out, "survey-sevennet"), dpi=110)
    print(f"Saved {path}")
    return {
        "held out": sweep,
        "other elements": on_new,
        "size of forces": size_of_forces(held_out),
        "force and slope": (force, slope),
    }


if __name__ == "__main__":
    main()
