"""Trains on upright MNIST digits, and tests with every 7x7 patch and the whole image turned.

Usage: python examples/turned_digits.py [--quick] [--out figures] [--seed 0]
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from digits import all_digits
from matplotlib.figure import Figure
from plotting import COLOURS, Figures, example_parser, figure_path
from torch import Tensor, nn

from gbias import spaces, tn

Function = Callable[[Tensor], Tensor]

TURNS, TRAINING, BATCH = spaces.image("C4"), 4000, 200
MEAN_POOLED = "Two layers, supervised, mean-pooled first"


def turned(x: Tensor) -> Tensor:
    """One of 4¹⁷ transformations for each image, in plain torch."""
    patches = turn_each(x).view(-1, 4, 7, 4, 7).transpose(2, 3).reshape(-1, 7, 7)
    return turn_each(patches).view(-1, 4, 4, 7, 7).transpose(2, 3).reshape(x.shape)


def turn_each(x: Tensor) -> Tensor:
    return torch.stack([x.rot90(k, (-2, -1)) for k in range(4)])[torch.randint(4, (len(x),)), range(len(x))]


def shifted(x: Tensor) -> Tensor:
    """By two pixels up, down, left or right."""
    steps = [(2, 0), (-2, 0), (0, 2), (0, -2)]
    return torch.cat([part.roll(step, (2, 3)) for part, step in zip(x.chunk(4), steps, strict=True)])


def jittered(x: Tensor) -> Tensor:
    """A slight affine map, which keeps a digit upright. All gradient training is on these."""
    maps = torch.eye(2, 3) + torch.randn(len(x), 2, 3) * torch.tensor([0.06, 0.06, 0.05])
    return F.grid_sample(x, F.affine_grid(maps, list(x.shape), align_corners=False), align_corners=False)


def ridge(features: Function, x: Tensor, y: Tensor) -> Function:
    def design(images: Tensor) -> Tensor:
        return F.pad(features(images).detach().double(), (0, 1), value=1)

    rows = design(x)
    penalty = 1e-3 * rows.var(0).mean() * len(rows) * torch.eye(rows.shape[1])
    weights = torch.linalg.solve(rows.T @ rows + penalty, rows.T @ F.one_hot(y).double())
    return lambda images: design(images) @ weights


def descend(body: nn.Module, x: Tensor, y: Tensor, epochs: int, augment: Function = torch.clone) -> nn.Module:
    """Trains `body` under the head that all these models share."""
    size = body(x[:2]).shape[1]
    head = nn.BatchNorm1d(size), nn.Linear(size, 256), nn.BatchNorm1d(256), nn.ReLU(), nn.Linear(256, 10)
    model = nn.Sequential(body, *head)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=epochs * len(x) // BATCH)
    for _ in range(epochs):
        for batch in torch.randperm(len(x)).split(BATCH):
            optimizer.zero_grad()
            F.cross_entropy(model(augment(jittered(x[batch]))), y[batch], label_smoothing=0.1).backward()
            optimizer.step()
            schedule.step()
    return model.eval()


def two_layers(first: int, second: int, pooling: str = "max", bias: bool = True) -> tn.Network:
    return tn.Network(
        tn.Layer(TURNS, 7, first, pooling=pooling, bias=bias),
        tn.Layer(TURNS, 4, second, in_channels=first, bias=bias),
    )


def train_all(x: Tensor, y: Tensor, epochs: int) -> dict[str, Function]:
    def mlp() -> nn.Module:
        return nn.Sequential(nn.Flatten(), nn.Linear(784, 256), nn.ReLU())

    unsupervised = two_layers(16, 1024, bias=False)
    tn.learn_templates(unsupervised, x)
    return {
        "Raw pixels": ridge(nn.Flatten(), x, y),
        "MLP": descend(mlp(), x, y, epochs // 2),
        "MLP, augmented": descend(mlp(), x, y, epochs, augment=turned),
        "One layer, supervised": descend(tn.Network(tn.Layer(TURNS, 7, 16, bias=True)), x, y, epochs // 2),
        "Two layers, unsupervised": ridge(unsupervised, x, y),
        MEAN_POOLED: descend(two_layers(13, 256, "mean"), x, y, epochs // 2),
        "Two layers, supervised": descend(two_layers(32, 256, "mean_relu"), x, y, epochs),
    }


def draw(tests: dict[str, Tensor], scores: dict[str, list[float]]) -> Figure:
    figure = Figure(figsize=(11, 4.6), layout="constrained")
    pictures, bars = figure.subplots(2, len(tests), sharey="row", height_ratios=(1, 3.2))
    colours = [COLOURS[0] if "layer" in name else "darkgrey" for name in scores]
    for column, (title, images) in enumerate(tests.items()):
        pictures[column].imshow(torch.cat(list(images[::250, 0]), dim=1), cmap="RdGy", vmin=-1, vmax=1)
        pictures[column].set(title=title, xticks=[], yticks=[])
        drawn = bars[column].barh(list(scores), [row[column] for row in scores.values()], color=colours)
        bars[column].bar_label(drawn, fmt="%.1f", padding=2)
        bars[column].set(xlim=(0, 118), xticks=[0, 50, 100], xlabel="test accuracy, %")
        bars[column].spines[["top", "right"]].set_visible(False)
    bars[0].invert_yaxis()
    figure.suptitle(
        "Transformation Networks (blue) and baselines. Only the augmented MLP trains on turned digits."
    )
    return figure


def main() -> Figures:
    arguments = example_parser(__doc__, "seed").parse_args()
    path = figure_path(arguments.out, "turned-digits")
    torch.manual_seed(0)
    order = torch.randperm(5000)
    images, digits = (part[order] for part in all_digits())
    x, answers = images[TRAINING:, None], digits[TRAINING:]
    torch.manual_seed(arguments.seed)
    models = train_all(images[:TRAINING, None], digits[:TRAINING], 4 if arguments.quick else 80)
    mean_pooled = next(module for module in models[MEAN_POOLED].modules() if isinstance(module, tn.Network))
    lifted = torch.cat([mean_pooled.random_transformation("lifted")(part) for part in x.split(20)])
    tests = {"Upright": x, "Turned": turned(x), "Non-linear": lifted, "Shifted": shifted(x)}
    with torch.no_grad():
        scores = {
            name: [100 * (model(test).argmax(1) == answers).double().mean().item() for test in tests.values()]
            for name, model in models.items()
        }
    print(f"| Model | {' | '.join(tests)} |\n{'|---' * (len(tests) + 1)}|")
    for name, row in scores.items():
        print(f"| {name} | {' | '.join(f'{score:.1f}' for score in row)} |")
    draw(tests, scores).savefig(path, dpi=110)
    print(f"Saved {path}")
    return {name: dict(zip(tests, row, strict=True)) for name, row in scores.items()}


if __name__ == "__main__":
    main()
