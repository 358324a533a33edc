import itertools

import cvxpy as cp
import numpy as np
import pytest
import torch

import gbias
from gbias import groups
from gbias.linear import certify, solve
from tests.cases import group_named
from tests.linear.reference import gaussian_task
from tests.reference import assert_close, left_translates

SQUARE = groups.dihedral(4)


def convex_optimum(group, x, y, classes=2):
    """The least nuclear norm of β's orbit matrix, with outputs as further rows and channels as columns."""
    x = x.reshape(len(x), -1, group.order).numpy()
    table, outputs = group.table().numpy(), 1 if classes == 2 else classes
    beta = [[cp.Variable(group.order) for _ in range(x.shape[1])] for _ in range(outputs)]
    orbit = cp.bmat([[cp.vstack([signal[row] for row in table]) for signal in channels] for channels in beta])
    scores = [sum(x[:, c] @ signal for c, signal in enumerate(channels)) for channels in beta]
    if classes == 2:
        constraints = [cp.multiply(np.where(y == y.max(), 1, -1), scores[0]) >= 1]
    else:
        pairs = [
            (n, own, rival) for n, own in enumerate(y.tolist()) for rival in range(classes) if rival != own
        ]
        constraints = [scores[own][n] - scores[rival][n] >= 1 for n, own, rival in pairs]
    return cp.Problem(cp.Minimize(cp.normNuc(orbit)), constraints).solve(cp.SCS, eps=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "samples", "classes", "channels"),
    [
        ("C7", 4, 2, 1),
        ("D4", 2, 2, 1),
        ("D4", 8, 2, 1),
        ("Q8", 5, 2, 1),
        ("C5 : C4, dicyclic", 9, 2, 1),
        ("C7 : C3", 10, 2, 1),
        ("shuffled S4", 10, 2, 1),
        ("D4", 6, 2, 2),
        ("Q8", 6, 3, 1),
        ("D4", 6, 3, 2),
    ],
)
def test_depth_2_is_the_convex_optimum(name, samples, classes, channels):
    group = group_named(name)
    x, y = gaussian_task(group, samples, classes, channels)
    best, expected = solve(group, x, y, depth=2, classes=classes), convex_optimum(group, x, y, classes)
    assert best.norm == pytest.approx(expected, rel=1e-6)
    assert best.norm * (1 - 1e-6) <= best.lower_bound <= best.norm * (1 + 1e-12)
    certificate = certify(best.model, x, y)
    assert (certificate.margin, certificate.balance) == pytest.approx((1, 1), abs=1e-8)
    assert max(certificate.residual, certificate.fourier_residual) < 1e-6


def test_symmetric_and_repeated_samples_reach_the_optimum_too():
    x = left_translates(gaussian_task(SQUARE, 2)[0][0], SQUARE)
    x, y = x.repeat(2, 1), (torch.arange(16) // 4 % 2)
    best = solve(SQUARE, x, y)
    assert best.norm == pytest.approx(convex_optimum(SQUARE, x, y), rel=1e-6)
    assert certify(best.model, x, y).residual < 1e-6


def test_depth_1_is_the_support_vector_machine():
    x, y = torch.tensor([[2.0, 0, 0, 0], [0, 1, 0, 0], [5, 0, 1, 0]]), [1, 0, 1]
    assert_close(solve(groups.cyclic(4), x, y, depth=1).model.linearization(), [0.5, -1, 0, 0], 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["C12", "Q8", "S4", "(C5 x C5) : Q8"])
@pytest.mark.parametrize(("depth", "dtype"), [(3, torch.float32), (4, torch.float64), (6, torch.float32)])
def test_deeper_it_reports_distinct_stationary_points(name, depth, dtype):
    group = group_named(name)
    x, y = gaussian_task(group, 6)
    best = solve(group, x.to(dtype), y, depth, restarts=4)
    assert best.lower_bound is None
    assert "ptim" not in str(best)
    assert sum(point.starts for point in best.points) == 4
    assert [point.norm for point in best.points] == sorted(point.norm for point in best.points)
    for point in best.points:
        beta = point.model.linearization()
        assert beta.dtype == dtype
        assert gbias.spectrum(beta[None], group).norm(2 / depth).item() == pytest.approx(point.norm, rel=1e-4)
        certificate = certify(point.model, x.to(dtype), y)
        assert max(certificate.residual, certificate.fourier_residual, abs(certificate.margin - 1)) < 1e-5
    for one, other in itertools.combinations(best.points, 2):
        assert (one.model.linearization() - other.model.linearization()).norm() > 1e-4


def test_restarts_find_more_than_one_point():
    assert len(solve(SQUARE, *gaussian_task(SQUARE, 3), depth=3, restarts=16).points) > 1


def test_order_6272():
    group = groups.direct_product(groups.cyclic(28), groups.cyclic(28), SQUARE)
    x, y = gaussian_task(group, 4)
    best = solve(group, x, y)
    assert best.lower_bound == pytest.approx(best.norm, rel=1e-6)
    assert ((2 * y - 1) * best.model(x)).min().item() == pytest.approx(1)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
@pytest.mark.parametrize("depth", [2, 3])
def test_the_scale_of_the_data_only_scales_the_norm(scale, depth):
    x, y = gaussian_task(SQUARE, 5)
    best = solve(SQUARE, x * scale, y, depth, restarts=1)
    assert best.norm * scale == pytest.approx(solve(SQUARE, x, y, depth, restarts=1).norm, rel=1e-6)
    certificate = certify(best.model, x * scale, y)
    assert max(certificate.residual, certificate.fourier_residual) < 1e-6


def test_the_form_of_the_data_and_the_surrounding_mode_change_nothing():
    x, y = gaussian_task(SQUARE, 5)
    before, expected = torch.get_rng_state(), solve(SQUARE, x, y).norm
    assert solve(SQUARE, x.numpy(), (2 * y - 1).tolist()).norm == expected
    assert solve(SQUARE, x[:, None], y.bool()[:, None]).norm == expected
    for context in (torch.no_grad, torch.inference_mode):
        with context():
            best = solve(SQUARE, x.clone(), y)
            assert best.norm == expected
            assert certify(best.model, x.clone(), y).residual < 1e-6
    assert torch.equal(torch.get_rng_state(), before)
