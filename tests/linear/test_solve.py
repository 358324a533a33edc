import itertools

import cvxpy as cp
import pytest
import torch

import gbias
from gbias import groups
from gbias.linear import GCNN, certify, solve, train
from tests.cases import group_named
from tests.linear.reference import convex_optimum, gaussian_task
from tests.reference import assert_close, left_translates

SQUARE = groups.dihedral(4)


def least_nuclear_norm(group, x, y, classes=2):
    """The least nuclear norm of β's orbit matrix, with outputs as further rows and channels as columns."""
    x = x.reshape(len(x), -1, group.order).numpy()
    table, outputs = group.table().numpy(), 1 if classes == 2 else classes
    beta = [[cp.Variable(group.order) for _ in range(x.shape[1])] for _ in range(outputs)]
    orbit = cp.bmat([[cp.vstack([signal[row] for row in table]) for signal in channels] for channels in beta])
    scores = [sum(x[:, c] @ signal for c, signal in enumerate(channels)) for channels in beta]
    return convex_optimum(cp.normNuc(orbit), scores, y)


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
def test_depth_2_is_the_least_nuclear_norm(name, samples, classes, channels):
    group = group_named(name)
    x, y = gaussian_task(group, samples, classes, channels)
    best, expected = solve(group, x, y, depth=2, classes=classes), least_nuclear_norm(group, x, y, classes)
    assert best.norm == pytest.approx(expected, rel=1e-6)
    assert best.norm * (1 - 1e-6) <= best.lower_bound <= best.norm * (1 + 1e-12)
    certificate = certify(best.model, x, y)
    assert (certificate.margin, certificate.balance) == pytest.approx((1, 1), abs=1e-8)
    assert max(certificate.residual, certificate.fourier_residual) < 1e-6


def test_symmetric_and_repeated_samples_reach_the_optimum_too():
    x = left_translates(gaussian_task(SQUARE, 2)[0][0], SQUARE)
    x, y = x.repeat(2, 1), (torch.arange(16) // 4 % 2)
    best = solve(SQUARE, x, y)
    assert best.norm == pytest.approx(least_nuclear_norm(SQUARE, x, y), rel=1e-6)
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


@pytest.mark.slow
@pytest.mark.parametrize(("name", "samples", "seed"), [("C2^4", 8, 217), ("D6", 6, 208)])
def test_it_does_not_lose_to_descent_and_stays_where_it_is_started(name, samples, seed):
    """On these the searches from separators alone all end at a worse point."""
    x, y = gaussian_task(groups.from_name(name), samples, seed=seed)
    models = [GCNN(name, seed=seed, dtype=torch.float64) for seed in range(24)]
    norms = train(models, x, y, 900, every=900).norm[-1]
    assert solve(name, x, y, 3).norm <= norms.min() * (1 + 1e-7)
    for index in (norms.argmin(), norms.argmax()):
        for start in (models[index], models[index].linearization()):
            (point,) = solve(name, x, y, 3, start=start).points
            assert 0.99 * norms[index] < point.norm <= norms[index] * (1 + 1e-7)


@pytest.mark.parametrize("loss", ["exponential", "squared"])
def test_a_filter_of_one_entry_pays_for_the_euclidean_length(loss):
    x, y = gaussian_task(SQUARE, 5)
    best = solve(SQUARE, x, y, support=[3], loss=loss, restarts=1)
    shortest = solve(SQUARE, x, y, 1, loss=loss).model.linearization()
    assert_close(best.model.linearization(), shortest, 1e-5)
    assert (best.cost, best.lower_bound) == (pytest.approx(2 * shortest.norm().item()), None)
    assert "ptim" not in str(best)


@pytest.mark.slow
def test_bounded_filters_with_enough_channels_reach_the_semidefinite_optimum():
    """With many channels, ‖W‖² is the trace of any positive matrix whose corner gives β."""
    (x, y), support, table = gaussian_task(SQUARE, 6), [0, 1, 4], SQUARE.table()
    gram = cp.Variable((11, 11), PSD=True)
    scores = x[:, table[:, support]].flatten(1).numpy() @ cp.vec(gram[3:, :3], order="C")
    best = solve(SQUARE, x, y, support=support, channels=3, restarts=1)
    assert best.cost == pytest.approx(convex_optimum(cp.trace(gram), [scores], y), rel=1e-6)
    assert certify(best.model, x, y).residual < 1e-6
    with torch.no_grad():
        best.model.weights[1].add_(0.02)
    again = solve(SQUARE, x, y, support=support, channels=3, start=best.model.float())
    assert again.cost == pytest.approx(best.cost, rel=1e-6)


def test_a_support_of_every_element_is_the_full_problem():
    x, y = gaussian_task(SQUARE, 5)
    best = solve(SQUARE, x, y, support=list(range(7, -1, -1)), channels=2)
    assert best.norm == pytest.approx(solve(SQUARE, x, y).norm)
    assert certify(best.model, x, y).residual < 1e-6


@pytest.mark.parametrize("start", [torch.zeros(4), -torch.ones(4)])
@pytest.mark.parametrize("depth", [2, 3])
def test_a_start_need_not_meet_the_constraints(start, depth):
    assert solve("C4", torch.eye(4)[:2], [1, 0], depth, start=start).converged


ONE_EACH = {"k=0": 1, "k=1": 1, "k=-1": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": torch.ones(4)}, r"expected the shape \(3,\)"),
        ({"start": GCNN("C3", relu=True)}, "no single β"),
        ({"start": torch.ones(3), "support": [0]}, "a network like"),
        ({"prices": {"k=0": 1}}, "none for k=1"),
        ({"prices": ONE_EACH | {"k=1": 2}}, "conjugate"),
        ({"prices": ONE_EACH | {"k=0": 0}}, "positive"),
        ({"prices": ONE_EACH, "support": [0]}, "no prices"),
        ({"prices": {"k=0": 1, "k=1": torch.inf, "k=-1": torch.inf}}, "not linearly separable"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises(ValueError, match=message):
        solve("C3", torch.eye(3)[:2], [0, 1], **options)
