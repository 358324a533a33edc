"""A small network learns to multiply in a group. Which irreps does it settle on, and do they carry the answer?

Usage: python examples/multiplication.py [--quick] [--seed 0] [--shuffled] [--out figures]
"""

import torch
from matplotlib.figure import Figure
from plotting import Figures, example_parser, figure_path, labels_for
from torch import Tensor, nn
from tqdm import trange

import gbias
from gbias import report

GROUP, EMBEDDING, HIDDEN = gbias.groups.cyclic(41), 10, 128


class Multiplier(nn.Module):
    """Takes two elements as one-hot signals on the group, so that each has a spectrum."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(GROUP.order, EMBEDDING, bias=False)
        self.rest = nn.Sequential(
            nn.Flatten(), nn.Linear(2 * EMBEDDING, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, GROUP.order)
        )

    def forward(self, pairs: Tensor) -> Tensor:
        return self.rest(self.embed(pairs))


def above_chance(spectrum: gbias.Spectrum) -> tuple[list[str], float]:
    """The irreps with more energy than noise has in them, and their share."""
    energy = spectrum.energy()[0]
    is_above = energy > spectrum.chance.energy().mean(dim=0)
    labels = [irrep.label for irrep, above in zip(spectrum.group.irreps, is_above, strict=True) if above]
    return labels, energy[is_above].sum().item()


def main() -> Figures:
    arguments = example_parser(__doc__, "seed", "shuffled").parse_args()
    path, steps = figure_path(arguments.out, "multiplication"), 1000 if arguments.quick else 4000
    run = path.with_suffix(".gbias")
    run.unlink(missing_ok=True)
    torch.manual_seed(arguments.seed)
    pairs = torch.cartesian_prod(*[torch.arange(GROUP.order)] * 2)[torch.randperm(GROUP.order**2)]
    x, y = torch.eye(GROUP.order)[pairs], labels_for(GROUP.table()[pairs[:, 0], pairs[:, 1]], arguments)
    model, held_out = Multiplier(), len(y) // 5
    optimizer = torch.optim.AdamW(model.parameters(), 0.01, betas=(0.9, 0.98), weight_decay=1.0)
    with gbias.attach(model, GROUP, every=40, inputs=x[:64], path=run, watch="embed") as probe:
        for _ in trange(steps, disable=None):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[held_out:]), y[held_out:]).backward()
            optimizer.step()
        irreps, share = above_chance(probe.record().watched["embed"].spectrum)

    def error_rate(logits: Tensor) -> Tensor:
        return logits.argmax(dim=1) != y[:held_out]

    print(f"{len(irreps)} of the {len(GROUP.irreps)} irreps are above chance, with {share:.0%} of the energy.")
    print(f"The loss is the error rate on {held_out} held-out pairs.")
    print(ablation := gbias.ablate(model, x[:held_out], error_rate, GROUP, irreps=irreps))
    figure = Figure(figsize=(10.5, 4.4), layout="constrained")
    ranks, energies = figure.subplots(1, 2)
    report.plot_training({"embedding": run}, layer="embed", ax=ranks)
    report.plot_irreps(run, layer="embed", ax=energies)
    figure.suptitle(f"The embedding of a network that learns to multiply in {GROUP.name}")
    figure.savefig(path, dpi=110)
    print(f"Saved {path}. The page is {report.write_page(run, path.with_suffix('.html'))}")
    return {"irreps": irreps, "share of the energy": share, "error rates": ablation}


if __name__ == "__main__":
    main()
