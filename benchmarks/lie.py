"""The Lie groups' transforms beside their peers, in float64."""

from collections.abc import Iterator
from functools import partial

import peers
import torch
from measuring import Cost, Job, costs, first_call, relative_error
from peers import Jobs, noise
from table import Figure, row, slowdown, speedup

from gbias import fourier, groups, spaces


def race(ours: Job, others: Jobs) -> tuple[Cost, dict[str, Cost]]:
    first, *rest = costs([ours, *others.values()])
    return first, dict(zip(others, rest, strict=True))


def set_up() -> Iterator[str]:
    x = noise(128, 128, 128)
    cost = first_call(lambda: fourier.transform(x, groups.so3(63)))
    figures = (
        Figure("Time", cost.seconds, " s", at_most=3),
        Figure("Memory", cost.megabytes, " MB", at_most=300),
    )
    yield row("Set-up and first transform, SO(3), degree 63", cost, *figures)


def so3_row(degree: int, quadrature: str) -> str:
    group, is_usual = groups.so3(degree, quadrature=quadrature), quadrature == "equiangular"
    x = noise(*group.grid_shape)
    others = peers.s2fft_so3(degree, quadrature) | peers.ducc0_so3(degree, quadrature)
    if is_usual:
        # e3nn's table has an entry for each point and each coefficient, which is 92 GB at degree 31.
        others |= peers.lie_learn_so3(degree) | (peers.e3nn_so3(degree) if degree < 8 else {})
    ours, found = race(partial(fourier.transform, x, group), others | {"`rfftn`": partial(torch.fft.rfftn, x)})
    floor = slowdown(ours, found.pop("`rfftn`"), "`rfftn`", at_most=6 if degree == 31 and is_usual else None)
    del found[max((name for name in found if "s2fft" in name), key=lambda name: found[name].seconds)]
    figures = [speedup(ours, cost, name, at_least=3 if degree > 7 else None) for name, cost in found.items()]
    in_band = fourier.inverse(fourier.transform(x, group))
    error = relative_error(fourier.inverse(fourier.transform(in_band, group)), in_band)
    return row(f"SO(3), degree {degree}, {quadrature}", ours, floor, *figures, error=error)


def so3() -> Iterator[str]:
    yield from (so3_row(degree, "equiangular") for degree in (7, 31, 63))
    yield from (so3_row(degree, "gauss-legendre") for degree in (31, 63))
    group = groups.so3(63)
    forward = partial(fourier.transform, noise(*group.grid_shape), group)
    back, forth = costs([partial(fourier.inverse, forward()), forward])
    yield row("The inverse, degree 63, equiangular", back, slowdown(back, forth, "the transform"))


def wigner() -> Iterator[str]:
    group = groups.so3(32)
    matrices, g = group.irreps[-1].matrices, group.sample(1000, seed=0)
    ours, found = race(partial(matrices, g), peers.lie_learn_wigner(32) | peers.e3nn_wigner(32))
    figures = speedup(ours, found["lie_learn"], "lie_learn", at_least=1), speedup(ours, found["e3nn"], "e3nn")
    error = relative_error(matrices(g) @ matrices(g.flip(0)), matrices(g @ g.flip(0)))
    yield row("1,000 Wigner matrices, degree 32", ours, *figures, error=error)


def sphere() -> Iterator[str]:
    for batch in (1, 64):
        space = spaces.sphere(63, quadrature="gauss-legendre")
        x = noise(batch, *space.grid_shape)
        others = peers.torch_harmonics_sphere(63, batch) | peers.ducc0_sphere(63, batch)
        ours, found = race(partial(space.transform, x), others)
        figures = [
            speedup(ours, cost, name, None if (name, batch) == ("ducc0", 1) else 1)
            for name, cost in found.items()
        ]
        in_band = space.inverse(space.transform(x))
        error = relative_error(space.inverse(space.transform(in_band)), in_band)
        yield row(f"The sphere, degree 63, gauss-legendre, batch {batch}", ours, *figures, error=error)
