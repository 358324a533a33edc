"""Do the widths that a survey names beat even ones? Trains a wide e3nn potential, and then both narrow ones.

Usage: python examples/molecules.py [--quick] [--out figures]
"""

import bisect
import time
from collections.abc import Sequence

import e3nn
import matplotlib.pyplot as plt
import numpy as np
import torch
from e3nn import nn as enn
from e3nn import o3
from e3nn.math import soft_one_hot_linspace
from molecule_data import CUTOFF, ELEMENTS, Graphs, collate, shaken, usable_molecules
from plotting import COLOURS, Figures, example_parser, figure_path
from torch import Tensor, nn
from torch.utils.data import DataLoader

import gbias

WIDE, HARMONICS = o3.Irreps("32x0e + 16x1o + 16x2e"), o3.Irreps.spherical_harmonics(2)
RADIAL, KEEP = 10, 0.25

COLUMNS = ("mean force error, eV/Å", "parameters", "training, s of one core")

Row = tuple[float, int, float]


class Interaction(nn.Module):
    def __init__(self, irreps_in: o3.Irreps, irreps_out: o3.Irreps) -> None:
        super().__init__()
        self.irreps_out, scalars, others = irreps_out, irreps_out[:1], irreps_out[1:]
        gates = (f"{others.num_irreps}x0e", [torch.sigmoid]) if others else ("", [])
        self.gate = enn.Gate(scalars, [nn.functional.silu], *gates, others)
        paths = [
            (i, j, (copies, product))
            for i, (copies, first) in enumerate(irreps_in)
            for j, (_, second) in enumerate(HARMONICS)
            for product in first * second
            if product in irreps_out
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

    def __init__(self, hidden: Sequence[o3.Irreps]) -> None:
        super().__init__()
        self.embed = nn.Embedding(len(ELEMENTS), 16)
        self.blocks = nn.ModuleList(map(Interaction, [o3.Irreps("16x0e"), *hidden], hidden))
        self.readout = o3.FullyConnectedTensorProduct(hidden[-1], hidden[-1], "0e")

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


def parameters(model: nn.Module) -> int:
    return sum(weight.numel() for weight in model.parameters())


def narrowed_evenly(layers: int, target: int) -> list[o3.Irreps]:
    """The same share of every irrep in every layer, with the number of parameters nearest to `target`."""
    shares = np.arange(2, 33) / 32
    options = [
        layers * [o3.Irreps([(round(share * copies), irrep) for copies, irrep in WIDE])] for share in shares
    ]
    above = min(
        bisect.bisect(options, target, key=lambda hidden: parameters(Potential(hidden))), len(options) - 1
    )
    return min(
        options[max(above - 1, 0) : above + 1], key=lambda hidden: abs(parameters(Potential(hidden)) - target)
    )


def trained(hidden: list[o3.Irreps], molecules: list[Graphs], steps: int, seed: int) -> tuple[Potential, float]:
    """And the seconds that it took. One seed gives every model the same batches."""
    torch.manual_seed(seed)
    batches, model = torch.randint(len(molecules), (steps, 8)), Potential(hidden)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    schedule, start = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps), time.process_time()
    for batch in batches:
        data = collate([molecules[index] for index in batch])
        optimizer.zero_grad()
        sum((value - data[name]).square().mean() for name, value in model(data).items()).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 10)
        optimizer.step()
        schedule.step()
    return model.eval(), time.process_time() - start


def force_error(model: Potential, data: Graphs) -> float:
    return (model(data)["forces"] - data["forces"]).abs().mean().item()


def one_seed(
    molecules: list[Graphs], held_out: Graphs, layers: int, steps: int, seed: int
) -> tuple[dict[str, Row], list[str]]:
    """Each model's row, and the irreps that the cut names."""
    wide, seconds = trained(layers * [WIDE], molecules, steps, seed)
    rows = {"wide": (force_error(wide, held_out), parameters(wide), seconds)}
    loader = DataLoader(molecules, 32, collate_fn=collate)
    cut = gbias.survey(wide, loader, layers="blocks.?", progress=False).cut(keep=KEEP)
    with cut.applied(wide):
        rows["wide, under the cut"] = force_error(wide, held_out), *rows["wide"][1:]
    named = [o3.Irreps(str(layer)) for layer in cut.layers.values()]
    even = narrowed_evenly(layers, parameters(Potential(named)))
    print(f"Seed {seed}: the cut names {', '.join(map(str, named))}, and evenly it is {even[0]}.")
    for name, hidden in {"as the cut names": named, "narrowed evenly": even}.items():
        model, seconds = trained(hidden, molecules, steps, seed)
        rows[name] = force_error(model, held_out), parameters(model), seconds
    return rows, list(map(str, named))


def draw(seeds: Sequence[dict[str, Row]]) -> plt.Figure:
    figure, panels = plt.subplots(1, 3, figsize=(11, 2.6), sharey=True, layout="constrained")
    for column, (axes, label) in enumerate(zip(panels, COLUMNS, strict=True)):
        for seed, rows in enumerate(seeds):
            values = [row[column] for row in rows.values()]
            axes.plot(values, list(rows), "osD"[seed], color=COLOURS[seed], mfc="none", label=f"seed {seed}")
        axes.set(xlabel=label, xlim=(0, 1.1 * axes.get_xlim()[1]), ylim=(3.5, -0.5))
        axes.grid(axis="y", color="0.9")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def main() -> Figures:
    options = example_parser(__doc__).parse_args()
    steps, layers, shakes, count = (40, 2, 2, 1) if options.quick else (600, 3, 20, 3)
    e3nn.set_optimization_defaults(jit_mode="eager")  # Many small models are built.
    usable = usable_molecules()
    molecules = [
        shaken(atoms, 1000 * index + shake) for index, atoms in enumerate(usable) for shake in range(shakes)
    ]
    held_out = collate([shaken(atoms, 1000 * index + 999) for index, atoms in enumerate(usable)])
    size = held_out["forces"].abs().mean()
    print(f"{len(usable)} molecules. In new shakes of them, forces have a mean size of {size:.2f} eV/A.")
    seeds, named = zip(
        *(one_seed(molecules, held_out, layers, steps, seed) for seed in range(count)), strict=True
    )
    print("\n| Model | Force error, eV/A | Parameters | Training, s |\n|---|---|---|---|")
    for name in seeds[0]:
        columns = zip(zip(*(rows[name] for rows in seeds), strict=True), (".3f", "d", ".0f"), strict=True)
        print(
            f"| {name} | {' | '.join(', '.join(format(v, kind) for v in values) for values, kind in columns)} |"
        )
    draw(seeds).savefig(path := figure_path(options.out, "molecules"), dpi=110)
    print(f"Saved {path}")
    return {"rows": seeds, "named irreps": named}


if __name__ == "__main__":
    main()
