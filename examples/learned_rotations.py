"""Trains a plain network on molecules, with and without random rotations, and shows its energy by degree.

It has no symmetry built in: it reads the vectors between atoms as they are, and predicts forces directly. The
molecules are those of molecules.py.
"""

import warnings

import matplotlib.pyplot as plt
import numpy as np
import torch
from ase.collections import g2
from molecules import CUTOFF, ELEMENTS, Graphs, collate, shaken
from plotting import describe_spread, draw_spread, example_parser, figure_path
from torch import Tensor, nn

import gbias

WIDTH, DEGREE = 48, 3
LAYERS = ["blocks.0", "blocks.1", "blocks.2", "forces"]
BANDS = [*(f"degree {degree}" for degree in range(DEGREE + 1)), "beyond"]


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.edge = nn.Sequential(nn.Linear(4, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH))
        self.node = nn.Sequential(nn.Linear(2 * WIDTH, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH))

    def forward(self, h: Tensor, edges: Tensor, geometry: Tensor) -> Tensor:
        received = torch.zeros_like(h).index_add(0, edges[1], h[edges[0]] * self.edge(geometry))
        return h + self.node(torch.cat([h, received], dim=1))


class Plain(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.forces = nn.Embedding(len(ELEMENTS), WIDTH), nn.Linear(WIDTH, 3)
        self.blocks = nn.ModuleList(Block() for _ in range(3))

    def forward(self, data: Graphs) -> Tensor:
        pos, batch = data["pos"], data["batch"]
        is_near = (batch[:, None] == batch) & (torch.cdist(pos, pos) < CUTOFF / 2)
        edges = is_near.fill_diagonal_(False).nonzero().T
        vectors = pos[edges[0]] - pos[edges[1]]
        lengths = vectors.norm(dim=1, keepdim=True)
        h, geometry = self.embed(data["species"]), torch.cat([vectors / lengths, 4 * (lengths - 1.3)], dim=1)
        for block in self.blocks:
            h = block(h, edges, geometry)
        return self.forces(h)


def turned(data: Graphs) -> Graphs:
    """Each molecule by a rotation of its own."""
    matrices = gbias.groups.so3(0).sample(len(data["energy"])).float()[data["batch"]]
    return data | {name: torch.einsum("aij,aj->ai", matrices, data[name]) for name in ("pos", "forces")}


def train(
    molecules: list[Graphs], watched: Graphs, steps: int, turns: bool
) -> tuple[Plain, list[gbias.Record]]:
    model, space = Plain(), gbias.spaces.point_cloud("SO(3)")
    optimizer = torch.optim.Adam(model.parameters(), 0.005)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    options = {"every": steps // 6, "inputs": watched, "orbits": LAYERS, "max_degree": DEGREE, "wrt": False}
    with gbias.attach(model, space, **options) as probe:
        for _ in range(steps):
            data = collate([molecules[index] for index in torch.randint(len(molecules), (16,))])
            data = turned(data) if turns else data
            optimizer.zero_grad()
            (model(data) - data["forces"]).abs().mean().backward()
            optimizer.step()
            schedule.step()
        probe.record()
    return model, probe.history


def shares(spectrum: gbias.Spectrum) -> Tensor:
    """Of each degree and of what lies beyond, as a mean over the molecules."""
    beyond = spectrum.beyond_band[:, None]
    return torch.cat([spectrum.energy() * (1 - beyond), beyond], dim=1).mean(dim=0)


def main() -> None:
    options = example_parser(__doc__).parse_args()
    steps, seeds, shakes = (180, 1, 1) if options.quick else (1800, 3, 8)
    warnings.filterwarnings("ignore", ".*beyond the band")  # That share is drawn.
    usable = [atoms for atoms in g2 if len(atoms) >= 4 and np.isin(atoms.numbers, ELEMENTS).all()]
    molecules = [shaken(a, seed) for index, a in enumerate(usable) if index % 4 for seed in range(shakes)]
    held_out = [shaken(atoms, shakes) for atoms in usable[::4]]
    test, watched = collate(held_out), collate(held_out[: 2 if options.quick else None])
    figure, panels = plt.subplots(
        2, len(LAYERS), figsize=(12, 5.5), sharex=True, sharey=True, layout="constrained"
    )
    print(f"Held-out forces have a mean size of {test['forces'].abs().mean():.2f} eV/A.")
    for row, (name, turns) in zip(panels, {"As given": False, "Turned": True}.items(), strict=True):
        errors, histories = [], []
        for seed in range(seeds):
            torch.manual_seed(seed)
            model, history = train(molecules, watched, steps, turns)
            errors.append([(model(each) - each["forces"]).abs().mean().item() for each in (test, turned(test))])
            histories.append(history)
        as_given, rotated = map(describe_spread, torch.tensor(errors).T)
        print(f"\n{name}: force error {as_given}, and on turned molecules {rotated}")
        for axes, layer in zip(row, LAYERS, strict=True):
            by_seed = [torch.stack([shares(each.orbits[layer].spectrum) for each in run]) for run in histories]
            curves = 100 * torch.stack(by_seed, dim=-1)  # (steps, bands, seeds)
            for index, band in enumerate(BANDS):
                draw_spread(axes, torch.tensor([each.step for each in history]), curves[:, index], index, band)
            first, last = (describe_spread(curves[step, 1]) for step in (0, -1))
            higher = describe_spread(curves[-1, 2:].sum(dim=0))
            print(f"  {layer}, % in degree 1: {first} -> {last}. Above it: {higher}")
            axes.set(title=f"{name}: {layer}", yscale="log", ylim=(0.01, 130))
    figure.supxlabel("training step")
    figure.supylabel("share of the energy along the orbit, %")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path := figure_path(options.out, "learned-rotations"), dpi=110)
    print(f"Saved {path}")


if __name__ == "__main__":
    main()
