"""The rows and columns of printed tables, against plain FFTs and sums."""

import pytest
import torch
from e3nn import o3
from torch import nn

import gbias


def rows_under(heading, result):
    section = next(part for part in str(result).split("\n\n") if part.lstrip().startswith(heading))
    return [[cell for cell in line.strip().split("   ") if cell] for line in section.splitlines()]


@pytest.mark.parametrize(
    ("space", "shape", "pair"), [("C7", (7,), "k=+-2"), ("p1", (7, 3), "k=+-(2,0)"), ("SO(2)", (10,), "k=+-2")]
)
def test_conjugate_irreps_share_a_row(space, shape, pair):
    shape = gbias.as_group(space).grid_shape if space == "SO(2)" else shape
    wave = (
        (torch.arange(shape[0]) * 4 * torch.pi / shape[0]).cos().view(-1, *[1] * len(shape[1:])).expand(shape)
    )
    rows = rows_under("leading irreps", gbias.spectrum((wave + 0.5)[None], space))
    assert [(row[0], row[2].strip()) for row in rows[1:2]] == [(pair, "66.7%")]
    assert len(rows) == 3


def test_a_complex_signal_keeps_its_irreps_apart():
    rows = rows_under("leading irreps", gbias.spectrum(torch.randn(3, 5, dtype=torch.complex64), "C5"))
    assert sorted(row[0] for row in rows[1:]) == ["k=-1", "k=-2", "k=0", "k=1", "k=2"]


@pytest.mark.parametrize("group", ["p1", "p4m"])
def test_an_images_frequencies_lie_in_rings(group):
    x = torch.randn(1, 20, 20).cumsum(1)
    power, cycles = torch.fft.fft2(x[0]).abs().square(), torch.fft.fftfreq(20, 1 / 20)
    radii = cycles.hypot(cycles[:, None]).round()
    bounds = {"0": (0, 0), "1": (1, 1), "2": (2, 2), "3 to 4": (3, 4), "5 to 8": (5, 8), "9 to 14": (9, 14)}
    expected = [
        (name, f"{power[(radii >= a) & (radii <= b)].sum() / power.sum():.1%}")
        for name, (a, b) in bounds.items()
    ]
    rows = rows_under("cycles across", gbias.spectrum(x, group))
    assert [(row[0], row[1].strip()) for row in rows[1:]] == expected


def test_the_table_of_layers_has_a_column_a_degree():
    irreps = "2x0e + 1o + 1e + 2e"
    model, x = nn.Sequential(o3.Linear(irreps, irreps), o3.TensorSquare(irreps, "0e")), torch.randn(1, 13)
    header, row = rows_under("activations", gbias.analyze(model, x, layers="0", activations=True))
    parts = model[0](x)[0].square().split([2, 6, 5])
    assert [cell.strip() for cell in header[-3:]] == ["l=0", "l=1", "l=2"]
    assert [cell.strip() for cell in row[-3:]] == [f"{part.sum() / sum(map(sum, parts)):.0%}" for part in parts]
