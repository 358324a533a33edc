"""What analyze and attach cost on an escnn and an e3nn model, and whether memory stays flat over a long run."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from measuring import costs, peak_megabytes, relative_error
from models import Digits, bare_gradient, molecules, potential
from table import Figure, duration, row, slowdown
from torch import nn

import gbias

EVERY = 100
LONG_RUN = 10_000


def cases() -> Iterator[tuple[str, nn.Module, Any]]:
    yield "escnn, 8, 16 and 32 fields", Digits((8, 16, 32)), torch.randn(64, 1, 28, 28)
    yield "e3nn, 32 copies, 3 layers", potential(32, 3), molecules(16)
    yield "escnn, 2, 4 and 8 fields", Digits((2, 4, 8)), torch.randn(64, 1, 28, 28)
    yield "e3nn, 8 copies, 2 layers", potential(8, 2), molecules(16)


def trainer(model: nn.Module, inputs: Any) -> Callable[[], None]:
    optimizer = torch.optim.Adam(model.train().parameters(), 1e-4)

    def step() -> None:
        optimizer.zero_grad()
        (model(inputs) - 1).square().mean().backward()
        optimizer.step()

    return step


def analyze_row(name: str, model: nn.Module, inputs: Any, most_with_layers: float | None) -> str:
    """A model whose pass takes a few milliseconds has no targets, since nobody waits on it."""
    # Frozen, so that the bare pass records nothing for the weights either.
    model.requires_grad_(False).eval()
    jobs = [
        partial(bare_gradient, model, inputs),
        lambda: gbias.analyze(model, inputs).norm,
        lambda: gbias.analyze(model, inputs, layers="all").norm,
    ]
    bare, at_input, everywhere = costs(jobs, rounds=15)
    figure = slowdown(at_input, bare, "the bare pass", at_most=1.15 if most_with_layers else None)
    layers = Figure('The same with `layers="all"`', everywhere.seconds / bare.seconds, "×", most_with_layers)
    error = relative_error(gbias.analyze(model, inputs).linearization, bare_gradient(model, inputs))
    return row(f"`analyze`, {name}", at_input, figure, layers, error=error)


def attach_row(name: str, model: nn.Module, inputs: Any, most: float | None, steps: int = 2 * EVERY) -> str:
    """So small a share drowns in the noise between runs, so the probe is timed within one, in CPU time."""
    step, marks = trainer(model, inputs), []
    with gbias.attach(model, every=EVERY):
        for is_first in (True, False):
            model.register_forward_pre_hook(lambda *_: marks.append(time.process_time()), prepend=is_first)
        step()
        marks.clear()
        start = time.process_time()
        for _ in range(steps):
            step()
        total = time.process_time() - start
    probing = sum(marks[1::2]) - sum(marks[::2])
    label = f"Added to a step ({duration((total - probing) / steps)})"
    return row(f"`attach`, {name}", None, Figure(label, 100 * probing / (total - probing), "%", at_most=most))


def memory_row(name: str, model: nn.Module, inputs: Any) -> str:
    step, peaks = trainer(model, inputs), []
    with gbias.attach(model, every=EVERY):
        for _ in range(LONG_RUN):
            step()
            peaks.append(peak_megabytes())
    growth = Figure("The peak's growth from step 1,000", peaks[-1] - peaks[999], " MB")
    return row(f"{LONG_RUN:,} steps of a tiny {name} model", None, growth)


def analyze() -> Iterator[str]:
    yield from (analyze_row(*case, most) for case, most in zip(cases(), (2, 1.4, None, None), strict=True))


def attach() -> Iterator[str]:
    yield from (attach_row(*case, most) for case, most in zip(cases(), (1.5, 1.5, None, None), strict=True))


def escnn_memory() -> Iterator[str]:
    yield memory_row("escnn", Digits((1,)), torch.randn(4, 1, 12, 12))


def e3nn_memory() -> Iterator[str]:
    yield memory_row("e3nn", potential(1, 0), molecules(2))
