"""Does a model with no symmetry built in learn one? Measures a plain network on molecules, and DINOv2.

Usage: python examples/learned_symmetry.py {molecules,dinov2} [--quick] [--out figures]
"""

import warnings
from argparse import Namespace

import matplotlib.pyplot as plt
import torch
from molecule_data import CUTOFF, ELEMENTS, Graphs, collate, shaken, usable_molecules
from plotting import COLOURS, LINES, Figures, describe_spread, draw_spread, figure_path, run_chosen
from torch import Tensor, nn

import gbias
from gbias import spaces

WIDTH, DEGREE = 48, 3
LAYERS = ["blocks.0", "blocks.1", "blocks.2", "forces"]
BANDS = [*(f"degree {degree}" for degree in range(DEGREE + 1)), "beyond"]
DINOV2 = "facebook/dinov2-small"


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.edge = nn.Sequential(nn.Linear(4, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH))
        self.node = nn.Sequential(nn.Linear(2 * WIDTH, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH))

    def forward(self, h: Tensor, edges: Tensor, geometry: Tensor) -> Tensor:
        received = torch.zeros_like(h).index_add(0, edges[1], h[edges[0]] * self.edge(geometry))
        return h + self.node(torch.cat([h, received], dim=1))


class Plain(nn.Module):
    """Reads the vectors between atoms as they are, and predicts forces directly."""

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
    model, space = Plain(), spaces.point_cloud("SO(3)")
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


def molecules(arguments: Namespace) -> Figures:
    """Trains a plain network on forces, with and without random rotations, and draws its energy by degree."""
    steps, seeds, shakes = (180, 1, 1) if arguments.quick else (1800, 3, 8)
    warnings.filterwarnings("ignore", ".*beyond the band")  # That share is drawn.
    usable = usable_molecules()
    seen = [shaken(a, seed) for index, a in enumerate(usable) if index % 4 for seed in range(shakes)]
    held_out = [shaken(atoms, shakes) for atoms in usable[::4]]
    test, watched = collate(held_out), collate(held_out[: 2 if arguments.quick else None])
    figure, panels = plt.subplots(
        2, len(LAYERS), figsize=(12, 5.5), sharex=True, sharey=True, layout="constrained"
    )
    print(f"Held-out forces have a mean size of {test['forces'].abs().mean():.2f} eV/A.")
    figures = {}
    for row, (name, turns) in zip(panels, {"As given": False, "Turned": True}.items(), strict=True):
        errors, histories = [], []
        for seed in range(seeds):
            torch.manual_seed(seed)
            model, history = train(seen, watched, steps, turns)
            errors.append([(model(each) - each["forces"]).abs().mean().item() for each in (test, turned(test))])
            histories.append(history)
        figures[name] = {"force errors": errors}
        as_given, rotated = map(describe_spread, torch.tensor(errors).T)
        print(f"\n{name}: force error {as_given}, and on turned molecules {rotated}")
        for axes, layer in zip(row, LAYERS, strict=True):
            by_seed = [torch.stack([shares(each.orbits[layer].spectrum) for each in run]) for run in histories]
            curves = 100 * torch.stack(by_seed, dim=-1)  # (steps, bands, seeds)
            for index, band in enumerate(BANDS):
                draw_spread(axes, torch.tensor([each.step for each in history]), curves[:, index], index, band)
            first, last = (describe_spread(curves[step, 1]) for step in (0, -1))
            higher = curves[-1, 2:].sum(dim=0)
            figures[name][layer] = {"degree 1": curves[-1, 1].tolist(), "above it": higher.tolist()}
            print(f"  {layer}, % in degree 1: {first} -> {last}. Above it: {describe_spread(higher)}")
            axes.set(title=f"{name}: {layer}", yscale="log", ylim=(0.01, 130))
    figure.supxlabel("training step")
    figure.supylabel("share of the energy along the orbit, %")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path := figure_path(arguments.out, "learned-rotations"), dpi=110)
    print(f"Saved {path}")
    return figures


class Tapped(nn.Module):
    """Hands each block's class token to a module, so that it has a name."""

    def __init__(self, dino: nn.Module) -> None:
        super().__init__()
        self.dino, self.classes = dino, nn.ModuleList(nn.Identity() for _ in dino.encoder.layer)

    def forward(self, images: Tensor) -> Tensor:
        result = self.dino(images, output_hidden_states=True)
        for tap, tokens in zip(self.classes, result.hidden_states[1:], strict=True):
            tap(tokens[:, 0])
        return result.pooler_output


def crops(count: int, side: int) -> Tensor:
    """Of the two photographs that scikit-learn ships."""
    from sklearn.datasets import load_sample_images

    photos = torch.stack([torch.tensor(each) for each in load_sample_images().images]).movedim(-1, 1) / 255
    photos = (photos - photos.mean((0, 2, 3), keepdim=True)) / photos.std((0, 2, 3), keepdim=True)
    tiles = photos.unfold(2, 84, 84).unfold(3, 84, 84).permute(0, 2, 3, 1, 4, 5).flatten(0, 2)  # none overlap
    return nn.functional.interpolate(tiles[torch.randperm(len(tiles))[:count]], side, mode="bilinear")


def dinov2(arguments: Namespace) -> Figures:
    """Measures a pretrained DINOv2 from Hugging Face under D4, beside an untrained one."""
    from transformers import AutoConfig, AutoModel, logging  # Here, since only this experiment needs it.

    logging.disable_progress_bar()
    count, side, depth = (8, 56, 2) if arguments.quick else (48, 112, 12)
    torch.manual_seed(0)
    config, images, square = AutoConfig.from_pretrained(DINOV2), crops(count, side), spaces.image("D4")
    trained, untrained = AutoModel.from_pretrained(DINOV2), AutoModel.from_config(config)
    for dino in (trained, untrained):
        dino.encoder.layer = dino.encoder.layer[:depth]
    models = {"pretrained": Tapped(trained), "untrained": Tapped(untrained)}
    names = [f"dino.encoder.layer.{index}" for index in range(depth)]
    layers = dict.fromkeys(names, spaces.tokens("D4", prefix=1))
    result = gbias.equivariance(
        models["pretrained"], images, square, layers=layers, control=models["untrained"], fit=True
    )
    print(result)

    figure, panels = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")
    blocks, figures = range(1, depth + 1), {}
    for index, (kind, model) in enumerate(models.items()):
        parts = [result.layers[name].control if index else result.layers[name] for name in names]
        figures[kind] = {"error": [part.error for part in parts], "fitted": [part.fitted for part in parts]}
        panels[0].plot(blocks, figures[kind]["error"], color=COLOURS[index], label=kind)
        panels[0].fill_between(
            blocks, *zip(*(p.interval for p in parts), strict=True), color=COLOURS[index], alpha=0.2
        )
        panels[0].plot(blocks, figures[kind]["fitted"], "--", color=COLOURS[index], label=f"{kind}, fitted")
        spectra = gbias.orbit_spectrum(model, images[:16], square, layers="classes.*")
        energy = 100 * torch.stack([spectrum.energy().mean(dim=0) for spectrum in spectra.values()])
        labels = [irrep.label for irrep in spectra["classes.0"].group.irreps]
        for place, label in enumerate(labels):
            panels[1 + index].plot(
                blocks, energy[:, place], color=COLOURS[place], ls=LINES[place % 4], label=label
            )
        panels[1 + index].set(title=f"Class token, {kind}", ylabel="share of the energy, %", yscale="log")
        shown = ", ".join(f"{label} {share:.3g}%" for label, share in zip(labels, energy[-1], strict=True))
        print(f"\nThe last class token, {kind}: {shown}")
    panels[0].set(title="All tokens, on their grid", ylabel="error of the worst element", ylim=(0, None))
    panels[2].sharey(panels[1])
    panels[1].autoscale()
    for axes in panels:
        axes.set_xlabel("block")
    panels[0].legend(frameon=False, fontsize="small", ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.18))
    panels[2].legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    figure.savefig(path := figure_path(arguments.out, "pretrained-symmetry"), dpi=110)
    print(f"Saved {path}")
    return figures


def main() -> Figures:
    return run_chosen(__doc__, {molecules: ["quick", "out"], dinov2: ["quick", "out"]})


if __name__ == "__main__":
    main()
