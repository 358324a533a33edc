"""Measures what a pretrained DINOv2 has learned of the square's turns and mirrors, beside an untrained one.

The images are crops of the two photographs that scikit-learn ships. The weights come from Hugging Face.
"""

import matplotlib.pyplot as plt
import torch
from plotting import COLOURS, LINES, example_parser, figure_path
from sklearn.datasets import load_sample_images
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel

import gbias
from gbias import spaces

NAME = "facebook/dinov2-small"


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
    photos = torch.stack([torch.tensor(each) for each in load_sample_images().images]).movedim(-1, 1) / 255
    photos = (photos - photos.mean((0, 2, 3), keepdim=True)) / photos.std((0, 2, 3), keepdim=True)
    tiles = photos.unfold(2, 84, 84).unfold(3, 84, 84).permute(0, 2, 3, 1, 4, 5).flatten(0, 2)  # none overlap
    return nn.functional.interpolate(tiles[torch.randperm(len(tiles))[:count]], side, mode="bilinear")


def main() -> None:
    options = example_parser(__doc__).parse_args()
    count, side, depth = (8, 56, 2) if options.quick else (48, 112, 12)
    torch.manual_seed(0)
    config, images, square = AutoConfig.from_pretrained(NAME), crops(count, side), spaces.image("D4")
    trained, untrained = AutoModel.from_pretrained(NAME), AutoModel.from_config(config)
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
    blocks = range(1, depth + 1)
    for index, (kind, model) in enumerate(models.items()):
        parts = [result.layers[name].control if index else result.layers[name] for name in names]
        panels[0].plot(blocks, [part.error for part in parts], color=COLOURS[index], label=kind)
        panels[0].fill_between(
            blocks, *zip(*(p.interval for p in parts), strict=True), color=COLOURS[index], alpha=0.2
        )
        panels[0].plot(
            blocks, [part.fitted for part in parts], "--", color=COLOURS[index], label=f"{kind}, fitted"
        )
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
    figure.savefig(path := figure_path(options.out, "pretrained-symmetry"), dpi=110)
    print(f"Saved {path}")


if __name__ == "__main__":
    main()
