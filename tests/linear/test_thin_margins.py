import pytest
import torch

import gbias
from gbias import groups
from gbias.linear import GCNN, certify, solve, train
from tests.linear.reference import gaussian_task

pytestmark = pytest.mark.slow

SQUARE = groups.dihedral(4)
X, Y = gaussian_task(SQUARE, 6)


def nearly_touching(distance):
    return torch.cat([X[:1], X[:1] + distance * X[1], X[2:]])


@pytest.mark.parametrize("x", [nearly_touching(1e-4), X * torch.tensor([1e-3, 1, 1, 1e3, 1, 1])[:, None]])
def test_solve_closes_the_duality_gap(x):
    best = solve(SQUARE, x, Y)
    assert best.lower_bound == pytest.approx(best.norm, rel=1e-6)
    assert certify(best.model, x, Y).residual < 1e-5


def test_a_slow_descent_says_that_it_is_far_from_the_limit():
    model, x = GCNN(SQUARE, 2, seed=0), nearly_touching(0.01)
    with pytest.warns(gbias.GbiasWarning, match="far from the limit"):
        train(model, x, Y)
    assert certify(model, x, Y).gap > 0.02


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_round_off_does_not_count_as_separating(dtype):
    angles = torch.arange(8, dtype=dtype) * torch.pi / 4
    x = X[:, :1].to(dtype) * angles.cos() + X[:, 1:2].to(dtype) * angles.sin()
    for call in (lambda: solve(SQUARE, x, Y), lambda: train(GCNN(SQUARE), x, Y)):
        with pytest.raises(ValueError, match="not linearly separable"):
            call()
    assert not certify(GCNN(SQUARE), x, Y).assumptions["separable data"]


def test_data_wholly_beyond_the_band_is_refused():
    group = groups.so2(2, grid_shape=(12,))
    x = (3 * torch.arange(12) * torch.pi / 6 + torch.arange(2)[:, None]).cos()
    with pytest.raises(ValueError, match="wholly beyond the band in samples 0, 1"):
        solve(group, x, [0, 1])
