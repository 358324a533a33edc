"""Trains an escnn classifier of MNIST digits under quarter turns, and cuts it with no retraining.

Usage: python examples/survey_digits.py [--quick] [--seed 0] [--out figures]
"""

import matplotlib.pyplot as plt
import torch
from digits import all_digits
from escnn import gspaces
from escnn import nn as enn
from plotting import Figures, example_parser, figure_path
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

import gbias

TRAINING, BATCH = 4000, 50


class Classifier(nn.Module):
    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        gspace = gspaces.rot2dOnR2(4)
        self.scalar = before = gspace.type(gspace.trivial_repr)
        self.blocks = nn.Sequential()
        for width, size, stride in zip(widths, (6, 4, 3), (2, 2, 1), strict=True):
            after = gspace.type(*width * [gspace.regular_repr])
            convolution = enn.R2Conv(before, after, size, stride=stride, bias=False)
            self.blocks.append(
                enn.SequentialModule(convolution, enn.InnerBatchNorm(after), enn.ReLU(before := after))
            )
        self.pool, self.head = enn.GroupPooling(before), nn.Linear(widths[-1], 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.pool(self.blocks(self.scalar(x))).tensor.mean((2, 3)))


def train(model: nn.Module, x: Tensor, y: Tensor, epochs: int) -> nn.Module:
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.03, total_steps=epochs * len(x) // BATCH)
    for _ in range(epochs):
        for batch in torch.randperm(len(x)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
            optimizer.step()
            schedule.step()
    return model.eval()


def accuracy(logits: Tensor, digits: Tensor) -> Tensor:
    return 100.0 * (logits.argmax(dim=1) == digits)


def main() -> Figures:
    options = example_parser(__doc__, "seed").parse_args()
    widths, epochs, shares = (
        ((4, 8, 16), 2, [0.5]) if options.quick else ((12, 24, 32), 8, [0.75, 0.5, 0.375, 0.25, 0.125])
    )
    order = torch.randperm(5000, generator=torch.Generator().manual_seed(0))
    images, digits = (part[order] for part in all_digits())
    seen, held_out = images[:TRAINING, None], TensorDataset(images[TRAINING:, None], digits[TRAINING:])
    torch.manual_seed(options.seed)
    model = train(Classifier(widths), seen, digits[:TRAINING], epochs)

    survey = gbias.survey(model, DataLoader(seen, 250), layers="blocks.?")
    cut = survey.cut(keep=0.25)
    sweep = gbias.sweep(model, DataLoader(held_out, 250), accuracy, survey, shares, drop=["k=1", "k=2"])
    with cut.applied(model):
        error = gbias.invariance_error(model, seen[:50], lambda x: x.rot90(1, (2, 3)))
    print(survey, cut, f"Under that cut, the invariance error is {error:.1e}.", sweep, sep="\n\n")

    figure, panels = plt.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
    gbias.report.plot_survey(survey, ax=panels[0]).set(title="The three blocks")
    gbias.report.plot_sweep(sweep, ax=panels[1]).set(title="Held-out digits", ylabel="accuracy, %")
    gbias.report.plot_sweep(sweep, errors=True, ax=panels[2]).set(title="Margin", ylabel="r.m.s. change")
    figure.savefig(path := figure_path(options.out, "survey-digits"), dpi=110)
    print(f"Saved {path}")
    return {"accuracy": sweep, "invariance error": error}


if __name__ == "__main__":
    main()
