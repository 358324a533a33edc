"""Inputs beside the main one: moved by their type, left alone as scalars, or refused with a line that works."""

import ast
import re

import pytest
import torch
from e3nn import o3
from torch import nn

import gbias
from gbias import spaces

POINTS, SQUARE = spaces.point_cloud(), spaces.image("D4")
ITEMS = spaces.rearranged(spaces.sets(), "b n c -> b c n")


def error(model, x, space, **options):
    return gbias.invariance_error(model, x, space, elements=6, **options)


def offered(model, x, space, **options):
    """The errors with the refusal's line for an input that moves, and with that for one that stays."""
    with pytest.raises(ValueError, match="cannot tell") as refusal:
        error(model, x, space, **options)
    lines = re.findall(r"moves=(.*?) if", str(refusal.value))
    return [error(model, x, space, moves=ast.literal_eval(line)) for line in lines]


def graphs(count=4, **others):
    return {"pos": torch.randn(5 * count, 3), "batch": torch.arange(5 * count) // 5, **others}


def pooled(data, y):
    return y.new_zeros(int(data["batch"].max()) + 1).index_add(0, data["batch"], y)


def test_an_input_moves_by_the_type_that_the_model_or_its_layer_declares():
    product = o3.FullyConnectedTensorProduct("2x0e+1o", "0e+1o+2e", "2x0e+1o")

    class Outer(nn.Module):
        def __init__(self):
            super().__init__()
            self.product = product

        def forward(self, x, y):
            return self.product(x, y)

    x = torch.randn(8, 5), torch.randn(8, 9)
    for model in (product, Outer()):
        assert error(model, x, product.irreps_in1) < 1e-5
        assert error(model, x, product.irreps_in1, moves=["x", "y"]) < 1e-5
        assert error(model, x, product.irreps_in1, moves="x") > 0.5


@pytest.mark.parametrize("degrees", [[0, 1], [0, 1, 2], [0, 1, 2, 3]])
@pytest.mark.parametrize("moves", [None, ["pos", "attr"]])
def test_harmonics_are_refused_with_their_irreps(degrees, moves):
    def energy(data):
        return pooled(data, (o3.spherical_harmonics(degrees, data["pos"], True) * data["attr"]).sum(1))

    data = graphs(attr=o3.spherical_harmonics(degrees, torch.randn(20, 3), True))
    moved, still = offered(energy, data, POINTS, moves=moves)
    assert moved < 1e-5 < 0.5 < still


@pytest.mark.parametrize(
    ("space", "shape", "mask", "spread"),
    [
        (ITEMS, (8, 5, 3), (8, 5), lambda mask: mask[..., None]),
        (spaces.sets(), (8, 6, 5), (8, 5, 1), lambda mask: mask.mT),
        (SQUARE, (8, 2, 6, 6), (6, 6), lambda mask: mask),
        (SQUARE, (8, 2, 6, 6), (8, 1, 3, 3), lambda mask: mask.repeat_interleave(2, 2).repeat_interleave(2, 3)),
        (
            spaces.rearranged(SQUARE, "b h w c -> b c h w"),
            (8, 6, 6, 2),
            (8, 6, 6),
            lambda mask: mask[..., None],
        ),
    ],
)
@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.float32])
def test_a_mask_is_refused_with_a_line_that_moves_it_unless_it_is_not_read(space, shape, mask, spread, dtype):
    x = torch.randn(shape), (torch.rand(mask) > 0.5).to(dtype)
    moved, still = offered(lambda pos, mask: (pos * spread(mask)).flatten(1).sum(1), x, space)
    assert moved < 1e-5 < 0.1 < still
    assert error(lambda pos, mask: pos.flatten(1).sum(1), x, space) < 1e-5


@pytest.mark.parametrize("count", [3, 4])
def test_scalars_stay_without_a_refusal(count):
    data = graphs(
        count, time=torch.rand(count), z=torch.randint(9, (5 * count,)), basis=torch.rand(5 * count, 8)
    )

    def energy(data, power):
        y = data["pos"].norm(power, dim=1) * data["z"] * data["basis"].sum(1)
        return pooled(data, y * data["h"].sum(1) if "h" in data else y) * data["time"]

    assert error(lambda data: energy(data, 2), data | {"h": torch.randn(5 * count, 16)}, POINTS) < 1e-4
    assert error(lambda data: energy(data, 1), data, POINTS) > 0.01


def test_one_vector_for_three_graphs_is_not_taken_for_a_number_each():
    data = graphs(3, field=torch.tensor([0.0, 0.0, 1.0]))
    moved, still = offered(lambda data: pooled(data, data["pos"] @ data["field"]), data, POINTS)
    assert moved < 1e-5 < 0.5 < still
