"""Trains a small e3nn potential on ASE's G2 molecules, and shows its effective rank by layer and degree.

The geometries are those of the molecules of H, C, N and O, shaken a little. Their energies and forces come from
ASE's EMT calculator, which is quick, and only a rough model of these elements.
"""

import matplotlib.pyplot as plt
import numpy as np
import torch
from ase import Atoms
from ase.calculators.emt import EMT
from ase.collections import g2
from e3nn import nn as enn
from e3nn import o3
from e3nn.math import soft_one_hot_linspace
from plotting import COLOURS, LINES, example_parser, figure_path
from torch import Tensor, nn

import gbias

ELEMENTS = (1, 6, 7, 8)
HIDDEN, HARMONICS = o3.Irreps("16x0e + 8x1o + 8x2e"), o3.Irreps.spherical_harmonics(2)
CUTOFF, RADIAL = 3.5, 10

Graphs = dict[str, Tensor]


class Interaction(nn.Module):
    def __init__(self, irreps_in: o3.Irreps) -> None:
        super().__init__()
        self.irreps_out = HIDDEN
        self.gate = enn.Gate(HIDDEN[:1], [nn.functional.silu], "16x0e", [torch.sigmoid], HIDDEN[1:])
        paths = [
            (i, j, (copies, product))
            for i, (copies, first) in enumerate(irreps_in)
            for j, (_, second) in enumerate(HARMONICS)
            for product in first * second
            if product in HIDDEN
        ]
        instructions = [(i, j, k, "uvu", True) for k, (i, j, _) in enumerate(paths)]
        sent = o3.Irreps([irreps for *_, irreps in paths])
        self.message = o3.TensorProduct(irreps_in, HARMONICS, sent, instructions, shared_weights=False)
        self.radial = enn.FullyConnectedNet([RADIAL, 32, self.message.weight_numel], nn.functional.silu)
        self.mix, self.own = o3.Linear(sent, self.gate.irreps_in), o3.Linear(irreps_in, self.gate.irreps_in)

    def forward(self, x: Tensor, edges: Tensor, harmonics: Tensor, lengths: Tensor) -> Tensor:
        messages = self.message(x[edges[0]], harmonics, self.radial(lengths))
        received = messages.new_zeros(len(x), messages.shape[1]).index_add(0, edges[1], messages)
        return self.gate(self.own(x) + self.mix(received) / 3)


class Potential(nn.Module):
    """Finds its edges and its forces inside forward, as most potentials do."""

    def __init__(self, layers: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(len(ELEMENTS), 16)
        self.blocks = nn.ModuleList(map(Interaction, [HIDDEN[:1], *(layers - 1) * [HIDDEN]]))
        self.readout = o3.FullyConnectedTensorProduct(HIDDEN, HIDDEN, "0e")

    def forward(self, data: Graphs) -> dict[str, Tensor]:
        pos, batch = data["pos"].requires_grad_(), data["batch"]
        is_near = (batch[:, None] == batch) & (torch.cdist(pos, pos) < CUTOFF)
        edges = is_near.fill_diagonal_(False).nonzero().T
        vectors = pos[edges[0]] - pos[edges[1]]
        harmonics = o3.spherical_harmonics(HARMONICS, vectors, True, "component")
        lengths = soft_one_hot_linspace(vectors.norm(dim=1), 0, CUTOFF, RADIAL, "smooth_finite", cutoff=True)
        x = self.embed(data["species"])
        for block in self.blocks:
            x = block(x, edges, harmonics, lengths * RADIAL**0.5)
        energy = pos.new_zeros(len(data["energy"])).index_add(0, batch, self.readout(x, x)[:, 0])
        return {
            "energy": energy,
            "forces": -torch.autograd.grad(energy.sum(), pos, create_graph=self.training)[0],
        }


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


def train(model: Potential, molecules: list[Graphs], held_out: Graphs, steps: int) -> list[gbias.Record]:
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    with gbias.attach(model, every=max(steps // 20, 5), inputs=held_out, layers="blocks.?") as probe:
        for _ in range(steps):
            data = collate([molecules[index] for index in torch.randint(len(molecules), (8,))])
            optimizer.zero_grad()
            sum((value - data[name]).square().mean() for name, value in model(data).items()).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 10)
            optimizer.step()
            schedule.step()
        probe.record()
    return probe.history


def rank_of_degree(spectrum: gbias.Spectrum, label: str, p: float) -> float:
    """The median effective rank of one irrep's block, which is at most its dimension."""
    values = spectrum.singular_values[label]
    return ((values.pow(p).sum(1) ** (1 / p) / values.norm(dim=1)) ** (1 / (1 / p - 1 / 2))).nanmedian().item()


def draw(history: list[gbias.Record]) -> plt.Figure:
    figure, panels = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
    steps, p = [record.step for record in history], history[0].p
    measures = {
        "All degrees, of 35": lambda spectrum: spectrum.effective_rank(p).nanmedian().item(),
        "Degree 1, of 3": lambda spectrum: rank_of_degree(spectrum, "1o", p),
        "Degree 2, of 5": lambda spectrum: rank_of_degree(spectrum, "2e", p),
    }
    for axes, (title, measure) in zip(panels, measures.items(), strict=True):
        for index, name in enumerate(history[0].layers):
            ranks = [measure(record.layers[name].spectrum) for record in history]
            axes.plot(steps, ranks, color=COLOURS[index], ls=LINES[index], label=name)
            print(f"{title}, {name}: {ranks[0]:.2f} -> {ranks[-1]:.2f}")
        axes.axhline(
            chance := measure(history[0].layers[name].spectrum.chance), color="grey", ls=":", label="chance"
        )
        axes.set(title=title, xlabel="training step")
        print(f"{title}, chance: {chance:.2f}")
    panels[0].set_ylabel("median effective rank of the gradient")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def main() -> None:
    options = example_parser(__doc__).parse_args()
    steps, layers, shakes = (120, 2, 2) if options.quick else (1500, 3, 20)
    torch.manual_seed(0)
    usable = [atoms for atoms in g2 if len(atoms) >= 4 and np.isin(atoms.numbers, ELEMENTS).all()]
    seen = [atoms for index, atoms in enumerate(usable) if index % 4]
    molecules = [shaken(atoms, seed) for atoms in seen for seed in range(shakes)]
    held_out = collate([shaken(atoms, shakes) for atoms in usable[::4]])
    model = Potential(layers)
    history = train(model, molecules, held_out, steps)
    error = (model(held_out)["forces"] - held_out["forces"]).abs().mean()
    print(f"Trained on {len(seen)} molecules. On {len(usable[::4])} others, forces of mean size")
    print(f"{held_out['forces'].abs().mean():.2f} eV/A have a mean error of {error:.2f}.\n\n{history[-1]}\n")
    draw(history).savefig(path := figure_path(options.out, "molecules"), dpi=130)
    print(f"Saved {path}")


if __name__ == "__main__":
    main()
