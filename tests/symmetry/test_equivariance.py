import math

import pytest
import torch
from e3nn import o3
from escnn import gspaces
from escnn import nn as enn
from torch import nn
from torch.utils.data import DataLoader

import gbias
from gbias import equivariance, invariance_error, spaces
from tests.reference import state_of
from tests.tn.cases import DOUBLE, randn

D4 = spaces.image("D4")


def mirror(x):
    return x.flip(-1)


def plain(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Conv2d(1, 3, 3), nn.Tanh(), nn.Flatten(), nn.Linear(27, 2)).double()


def test_each_element_has_the_error_of_its_own_function():
    model, x = plain(), randn(8, 1, 5, 5)
    result = equivariance(model, x, D4, layers={"1": D4})
    functions = {
        "turn by 90 degrees": lambda x: x.rot90(1, (2, 3)),
        "turn by 180 degrees": lambda x: x.flip(2, 3),
        "mirror left-right": mirror,
        "mirror up-down": lambda x: x.flip(2),
        "mirror in the diagonal": lambda x: x.mT,
    }
    for name, function in functions.items():
        expected = invariance_error(model, x, function, layers={"1": function})
        assert [result.layers["1"].elements[name], result.elements[name]] == pytest.approx(
            list(expected.values())
        )
    assert (len(result.elements), result.elements["identity"]) == (8, 0)
    assert result.error == max(result.elements.values()) == invariance_error(model, x, D4)
    assert f"{result.error:.3g}" in repr(result)
    assert "<table>" in result._repr_html_()


def test_the_control_is_a_twin_or_shuffled_weights_and_the_model_is_left_as_found():
    model, twin, x = plain(), plain(1), randn(8, 1, 5, 5)
    before, expected = state_of(model), invariance_error(twin, x, D4, layers={"1": D4})
    result = equivariance(model, iter(x.split(3)), D4, layers={"1": D4}, control=twin)
    assert [result.layers["1"].control.error, result.control.error] == pytest.approx(list(expected.values()))
    shuffled = {equivariance(model, x, D4, control=seed).control.error for seed in (True, 0, 1)}
    assert len(shuffled | {result.error}) == 3
    assert state_of(model) == before
    assert equivariance(model, x, D4, control=False).control is None
    assert "no weights to shuffle" in equivariance(torch.sin, x, mirror).notes[-1]


@pytest.mark.slow
def test_the_interval_holds_the_true_error_19_times_in_20():
    """For Gaussian x and y = w·x, the squared error is ‖w − mirrored w‖² / 2‖w‖²."""
    weights, generator = randn(6, 3), torch.Generator().manual_seed(0)
    truth = (weights - weights.flip(0)).norm() / (math.sqrt(2) * weights.norm())
    samples = torch.randn(300, 40, 6, generator=generator, **DOUBLE)
    intervals = (equivariance(lambda x: x @ weights, x, mirror, control=False).interval for x in samples)
    assert 0.91 <= sum(low < truth < high for low, high in intervals) / 300 <= 0.985


@pytest.mark.parametrize("is_tokens", [False, True])
def test_a_fit_finds_the_irreps_of_a_scrambled_field_type(is_tokens):
    plane = gspaces.flipRot2dOnR2(4)
    fields = plane.type(plane.regular_repr, plane.irrep(1, 1), plane.trivial_repr)
    steerable = enn.R2Conv(plane.type(*3 * [plane.trivial_repr]), fields, 5).eval().export()
    model, x = nn.Sequential(steerable, nn.Conv2d(11, 14, 1, bias=False)).double(), randn(8, 3, 8, 8)
    result = equivariance(
        lambda x: model(x).flatten(2).mT if is_tokens else model(x),
        x,
        D4,
        output_transform=spaces.tokens("D4") if is_tokens else D4,
        fit=True,
    )
    assert result.fitted < 1e-4 < 0.3 < min(result.error, result.control.fitted)
    # A2 takes a filter of frequency 4, which escnn leaves out at this size.
    assert result.irreps == pytest.approx({"A1": 2, "A2": 0, "B1": 1, "B2": 1, "E1": 3}, abs=1e-3)
    assert "copies in the fitted action" in repr(result)


def test_a_fit_finds_the_irreps_of_o3():
    layer, mix = o3.TensorSquare("2x1o", "2x0e + 1e + 2x2e").double(), randn(15, 15)
    result = equivariance(lambda x: layer(x) @ mix, randn(130, 6), "2x1o", elements=24, fit=True, control=False)
    assert result.fitted < 1e-5
    assert {label: round(m, 3) for label, m in result.irreps.items() if abs(m) > 1e-3} == {
        "0e": 2,
        "1e": 1,
        "2e": 2,
    }


def test_the_fitted_error_is_that_of_least_squares_on_the_samples_that_were_held_out():
    model, x = plain()[:2], randn(9, 1, 5, 5)
    before, after = (y.detach().movedim(1, -1) for y in (mirror(model(x)), model(mirror(x))))
    matrix = torch.linalg.lstsq(before[::2].flatten(0, 2), after[::2].flatten(0, 2)).solution
    left = (before[1::2] @ matrix - after[1::2]).flatten(1).square().sum(1).mean()
    expected = (left / torch.pdist(before.flatten(1)).square().mean()).sqrt().item()
    for inputs in (x, DataLoader(x, 3)):
        assert equivariance(model, inputs, mirror, output_transform=mirror, fit=True).fitted == pytest.approx(
            expected
        )


def test_a_fit_on_too_few_samples_cannot_pass():
    result = equivariance(nn.Sequential(nn.Linear(6, 64), nn.ReLU()), randn(6, 6).float(), "C6", fit=True)
    assert result.fitted > 0.3
    assert any("fewer than four sites a channel" in note for note in result.notes)
    assert isinstance(result, gbias.Equivariance)
