"""What analyze and attach cost on an escnn and an e3nn model, and whether memory stays flat over a long run."""

import argparse
import resource
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from e3nn.nn.models.v2106.gate_points_networks import SimpleNetwork
from escnn import group, gspaces
from escnn import nn as enn
from timing import median_seconds
from torch import Tensor, nn

import gbias

# Where scikit-learn is installed, escnn hands it a numpy.matrix, which it refuses.
group._numerical.randomized_svd = None

EVERY = 100
LONG_RUN = 10_000


class Digits(nn.Module):
    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        gspace = gspaces.flipRot2dOnR2(4)
        self.scalar = before = gspace.type(gspace.trivial_repr)
        blocks = []
        for width in widths:
            after = gspace.type(*width * [gspace.regular_repr])
            blocks += [enn.R2Conv(before, after, 5, padding=2), enn.InnerBatchNorm(after), enn.ReLU(after)]
            blocks.append(enn.PointwiseAvgPool(before := after, 2))
        self.body, self.head = (
            enn.SequentialModule(*blocks, enn.GroupPooling(before)),
            nn.Linear(widths[-1], 10),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.body(self.scalar(x)).tensor.mean((2, 3)))


def potential(copies: int, layers: int) -> nn.Module:
    model = SimpleNetwork("4x0e", "0e", 2.5, 8.0, 12.0, mul=copies, layers=layers, lmax=2)
    for name, weight in model.named_parameters():
        if "alpha" in name:  # It starts at zero, and so do the forces.
            nn.init.normal_(weight)
    return model


def molecules(count: int) -> dict[str, Tensor]:
    batch = torch.arange(count).repeat_interleave(torch.arange(count) % 9 + 8)
    return {"pos": torch.randn(len(batch), 3), "x": torch.randn(len(batch), 4), "batch": batch}


def bare_gradient(model: nn.Module, inputs: Any) -> Tensor:
    x = (inputs["pos"] if isinstance(inputs, dict) else inputs).detach().requires_grad_()
    return torch.autograd.grad(model(inputs | {"pos": x} if isinstance(inputs, dict) else x)[:, 0].sum(), x)[0]


def trainer(model: nn.Module, inputs: Any) -> Callable[[], None]:
    optimizer = torch.optim.Adam(model.train().parameters(), 1e-4)

    def step() -> None:
        optimizer.zero_grad()
        (model(inputs) - 1).square().mean().backward()
        optimizer.step()

    return step


def time_analyze(name: str, build: Callable[[], nn.Module], inputs: Any, rounds: int) -> None:
    # Frozen, so that the bare pass records nothing for the weights either.
    model = build().requires_grad_(False).eval()
    jobs = [
        partial(bare_gradient, model, inputs),
        lambda: gbias.analyze(model, inputs).norm,
        lambda: gbias.analyze(model, inputs, layers="all").norm,
    ]
    bare, at_input, everywhere = median_seconds(jobs, rounds)
    times = f"{1e3 * bare:.1f} ms | {1e3 * at_input:.1f} ms"
    print(f"| {name} | {times} | {at_input / bare:.2f} | {everywhere / bare:.2f} |")


def time_attach(name: str, build: Callable[[], nn.Module], inputs: Any, rounds: int) -> None:
    """So small a share drowns in the noise between runs, so the probe is timed within one, in CPU time."""
    model, marks = build(), []
    step = trainer(model, inputs)
    with gbias.attach(model, every=EVERY):
        for is_first in (True, False):
            model.register_forward_pre_hook(lambda *_: marks.append(time.process_time()), prepend=is_first)
        step()
        marks.clear()
        start = time.process_time()
        for _ in range(rounds * EVERY):
            step()
        total = time.process_time() - start
    probing = sum(marks[1::2]) - sum(marks[::2])
    print(
        f"| {name} | {1e3 * (total - probing) / (rounds * EVERY):.1f} ms | {probing / (total - probing):.2%} |"
    )


def watch_memory(name: str, model: nn.Module, batches: Callable[[], Any]) -> None:
    optimizer, peaks = torch.optim.Adam(model.parameters(), 1e-4), []
    with gbias.attach(model, every=EVERY):
        for step in range(1, LONG_RUN + 1):
            optimizer.zero_grad()
            (model(batches()) - 1).square().mean().backward()
            optimizer.step()
            if step in (1000, 5000, LONG_RUN):
                peaks.append(
                    resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
                    / (2**20 if sys.platform == "darwin" else 2**10)
                )
    print(f"| {name} | " + " | ".join(f"{peak:.1f} MB" for peak in peaks) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["analyze", "attach", "memory"], nargs="?", help="one table only")
    part = parser.parse_args().part
    torch.set_num_threads(1)
    torch.manual_seed(0)
    cases = [
        ("escnn, 8-16-32 fields, 64 images", partial(Digits, (8, 16, 32)), torch.randn(64, 1, 28, 28)),
        ("e3nn, 32 copies, 3 layers, 16 molecules", partial(potential, 32, 3), molecules(16)),
        ("escnn, 2-4-8 fields, 64 images", partial(Digits, (2, 4, 8)), torch.randn(64, 1, 28, 28)),
        ("e3nn, 8 copies, 2 layers, 16 molecules", partial(potential, 8, 2), molecules(16)),
    ]
    # First, since it reads the process's peak.
    if part in (None, "memory"):
        print("| Peak memory | Step 1,000 | Step 5,000 | Step 10,000 |\n|---|---|---|---|")
        watch_memory("escnn", Digits((1,)), lambda: torch.randn(4, 1, 12, 12))
        watch_memory("e3nn", potential(1, 0), lambda: molecules(2))
    if part in (None, "analyze"):
        print('\n| Model | Bare | analyze | Ratio | Ratio with layers="all" |\n|---|---|---|---|---|')
        for case in cases:
            time_analyze(*case, rounds=15)
    if part in (None, "attach"):
        print("\n| Model | Training step | Added by attach |\n|---|---|---|")
        for case in cases:
            time_attach(*case, rounds=2)


if __name__ == "__main__":
    main()
