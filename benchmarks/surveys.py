"""What a survey of every block costs, and that its memory does not grow with the data."""

import statistics
import time
from collections.abc import Iterator
from typing import Any

import torch
from measuring import Cost, Job, first_call
from models import Digits, molecules, potential
from table import Figure, row, slowdown
from torch import nn

import gbias

BATCHES = 2


def cases() -> Iterator[tuple[str, nn.Module, Any, list[str]]]:
    for widths in ((8, 16, 32), (2, 4, 8)):
        name = "escnn, {}, {} and {} fields".format(*widths)
        yield name, Digits(widths), torch.randn(64, 1, 28, 28), ["body.3", "body.7", "body.11"]
    for copies, layers in ((32, 3), (8, 2)):
        blocks = [f"mp.layers.{index}" for index in range(layers)]
        yield f"e3nn, {copies} copies, {layers} layers", potential(copies, layers), molecules(16), blocks


def cpu_seconds(jobs: list[Job], rounds: int) -> list[float]:
    """Medians, with the jobs taking turns."""
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(rounds):
        for job, record in zip(jobs, times, strict=True):
            start = time.process_time()
            job()
            record.append(time.process_time() - start)
    return list(map(statistics.median, times))


def survey_row(name: str, model: nn.Module, inputs: Any, blocks: list[str], rounds: int = 3) -> str:
    def bare() -> None:
        for _ in range(BATCHES):
            model(inputs).square().mean().backward()

    def survey(batches: int = BATCHES) -> str:
        return str(gbias.survey(model, iter([inputs] * batches), layers=blocks, progress=False))

    bare(), survey()
    short, long = first_call(survey), first_call(lambda: survey(4 * BATCHES))
    floor, ours = (Cost(seconds, short.megabytes) for seconds in cpu_seconds([bare, survey], rounds))
    figure = slowdown(ours, floor, "forward and backward", at_most=1.5)
    return row(
        f"`survey`, {name}", ours, figure, Figure("Peak memory on 4 times the data", long.megabytes, " MB")
    )


def blocks() -> Iterator[str]:
    return (survey_row(*case) for case in cases())
