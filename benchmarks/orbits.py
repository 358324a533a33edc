"""`orbit_spectrum` beside the bare forward passes that it cannot do without. Times are of the processor."""

import time
from collections.abc import Callable, Iterator
from warnings import simplefilter

import torch
from measuring import Cost, first_call
from table import Figure, row, slowdown
from torch import Tensor, nn

import gbias
from gbias import spaces


def compared(
    job: str, model: nn.Module, x: Tensor, space: spaces.Space, layers: list[str] | None, passes: int, held: int
) -> str:
    """`held` counts the entries of the coefficients and one chunk."""

    def bare() -> None:
        with torch.no_grad():
            for _ in range(passes):
                model(x)

    def ours() -> None:
        gbias.orbit_spectrum(model, x, space, layers, max_degree=3, progress=False)

    simplefilter("ignore", gbias.GbiasWarning)  # A plain network has energy beyond any band.
    model.eval()
    gbias.orbit_spectrum(
        model, x[:1], space, layers, max_degree=3, progress=False
    )  # Loads the code, and builds the tables.
    memories = [first_call(each).megabytes for each in (ours, bare)]
    seconds = torch.tensor([list(map(processor_seconds, (ours, bare))) for _ in range(3)]).median(dim=0).values
    own, floor = map(Cost, seconds.tolist(), memories)
    allowed = floor.megabytes + 4 * held / 1e6
    memory = Figure(
        f"Memory over a pass, the coefficients and a chunk ({allowed:,.0f} MB)", own.megabytes / allowed, "×"
    )
    return row(
        job,
        own,
        slowdown(own, floor, f"{passes} bare passes", at_most=1.5 if layers and passes > 8 else 1.2),
        memory,
    )


def processor_seconds(job: Callable[[], object]) -> float:
    start = time.process_time()
    job()
    return time.process_time() - start


def images() -> Iterator[str]:
    from transformers import ResNetConfig, ResNetModel

    model, x = ResNetModel(ResNetConfig()), torch.randn(4, 3, 128, 128)
    stages = ["embedder", *(f"encoder.stages.{index}" for index in range(4))]
    entries = 4 * (64 * 32**2 + sum(256 * 32**2 // 2**stage for stage in range(4)))
    yield compared(
        "ResNet-50 under D4, the stem and four stages", model, x, spaces.image("D4"), stages, 8, 8 * entries
    )


def points() -> Iterator[str]:
    def network(width: int) -> nn.Module:
        hidden = [part for _ in range(3) for part in (nn.SiLU(), nn.Linear(width, width))]
        return nn.Sequential(nn.Linear(3, width), *hidden, nn.SiLU(), nn.Linear(width, 1))

    x, space = torch.randn(8, 32, 3), spaces.point_cloud()
    sites = {"the output": None, "one layer": ["6"], "three layers": ["2", "4", "6"]}
    for width, name in (*((512, name) for name in sites), (64, "one layer")):
        job, features = (
            f"An MLP of width {width} on 256 points under O(3), {name}",
            width * len(sites[name] or []),
        )
        yield compared(job, network(width), x, space, sites[name], 396, (168 + 32) * 256 * max(features, 1))
