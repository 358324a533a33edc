"""Regression, weight decay and torch's optimizers."""

import copy
from functools import partial

import cvxpy as cp
import pytest
import torch
from torch.optim import LBFGS, SGD, Adam, AdamW

import gbias
from gbias import groups
from gbias.linear import GCNN, certify, solve, train
from tests.cases import group_named
from tests.linear.reference import convex_optimum, dense_outputs, gaussian_task, weights_of
from tests.reference import assert_close

DOUBLE = {"dtype": torch.float64}
SQUARE = groups.dihedral(4)
X, Y = gaussian_task(SQUARE, 5)
TARGETS = gaussian_task(SQUARE, 5, seed=1)[0][:, 0]
SHORT_RUN = pytest.mark.filterwarnings("ignore:.*did not separate:gbias.GbiasWarning")


def nuclear_norm_and_scores(group, x):
    beta = cp.Variable(group.order)
    return cp.normNuc(cp.vstack([beta[row] for row in group.table().numpy()])), x.numpy() @ beta


@pytest.mark.parametrize("name", ["C7", "Q8", "C7 : C3"])
def test_the_least_norm_of_an_exact_fit_is_the_convex_optimum(name):
    group = group_named(name)
    x = gaussian_task(group, 5)[0]
    best, (norm, scores) = solve(group, x, TARGETS, loss="squared"), nuclear_norm_and_scores(group, x)
    expected = convex_optimum(norm, [scores], TARGETS, "squared")
    assert (best.norm, best.lower_bound) == pytest.approx((expected, expected), rel=1e-6)
    assert_close(best.model(x), TARGETS, 1e-7)


@pytest.mark.parametrize("samples", [14, 60])
@pytest.mark.parametrize("depth", [2, 3])
def test_a_teacher_of_low_rank_is_recovered_from_few_samples_or_from_too_many(samples, depth):
    group, teacher = groups.cyclic(24), torch.arange(24).mul(torch.pi / 4).cos()
    x = gaussian_task(group, samples)[0].float()
    best = solve(group, x, x @ teacher, depth, loss="squared", restarts=2)
    assert_close(best.model.linearization(), teacher, 1e-4)
    certificate = certify(best.model, x, x @ teacher, loss="squared")
    assert max(certificate.residual, certificate.fourier_residual) < 1e-3


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_the_scale_of_the_targets_only_scales_the_norm(scale):
    best = solve(SQUARE, X, scale * TARGETS, loss="squared")
    assert best.norm / scale == pytest.approx(solve(SQUARE, X, TARGETS, loss="squared").norm, rel=1e-6)
    assert certify(best.model, X, scale * TARGETS, loss="squared").fourier_residual < 1e-6


def test_the_multipliers_of_a_fit_have_either_sign_and_give_the_weights():
    targets = torch.stack([TARGETS, -TARGETS.flip(0)], dim=1)
    model = solve(SQUARE, X, targets, 3, loss="squared", restarts=1).model
    multipliers = certify(model, X, targets, loss="squared").multipliers
    slopes = torch.autograd.grad(
        (multipliers * dense_outputs(model, X, SQUARE.table())).sum(), list(model.weights)
    )
    assert_close(torch.cat([slope.flatten() for slope in slopes]), weights_of(model), 1e-6)
    assert multipliers.min() < 0 < multipliers.max()


@pytest.mark.parametrize("share", [0, 0.5, -1])
def test_a_network_that_misses_the_targets_is_not_passed_off_as_the_optimum(share):
    model = solve(SQUARE, X, TARGETS, loss="squared").model
    with torch.no_grad():
        model.weights[0] *= abs(share) ** 0.5
        model.weights[1] *= share / (abs(share) ** 0.5 or 1)
    certificate = certify(model, X, TARGETS, loss="squared")
    assert certificate.misfit == pytest.approx(1 - share)
    assert min(certificate.residual, certificate.fourier_residual, certificate.gap) >= min(1 - share, 1) - 1e-6
    assert "misfit" in str(certificate)


@pytest.mark.slow
def test_a_fit_remembers_the_size_of_its_start():
    group = group_named("S4")
    x = gaussian_task(group, 5)[0]
    models = [GCNN(group, 2, init_scale=scale, seed=0) for scale in (1e-3, 2)]
    history = train(models, x, TARGETS, 1500, loss="squared", every=1500)
    small, large = history.norm[-1] / solve(group, x, TARGETS, loss="squared").norm
    assert 1 - 1e-5 < small < 1.25 < 1.5 < large
    assert history.loss[-1].max() < 1e-10
    assert "margin" not in str(history)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_weight_decay_at_depth_2_is_a_penalty_on_the_nuclear_norm_on_any_data(loss):
    x, y = gaussian_task(SQUARE, 40)
    model, (norm, scores), signs = GCNN(SQUARE, 2, seed=0), nuclear_norm_and_scores(SQUARE, x), 2 * y - 1
    history = train(model, x, signs, 1500, loss=loss, weight_decay=2, every=1500)
    losses = cp.square(scores - signs) if loss == "squared" else cp.logistic(-cp.multiply(signs, scores))
    least = cp.Problem(cp.Minimize(cp.sum(losses) + 2 * norm / 8)).solve(cp.SCS, eps=1e-8)
    assert (history.loss[-1] + weights_of(model).square().sum()).item() == pytest.approx(least, rel=1e-5)


@SHORT_RUN
@pytest.mark.parametrize("loss", ["exponential", "squared"])
@pytest.mark.parametrize(
    ("options", "build"),
    [
        ({"learning_rate": 0.01, "weight_decay": 0.3}, partial(SGD, lr=0.01, weight_decay=0.3)),
        ({"optimizer": Adam, "learning_rate": 0.01}, partial(Adam, lr=0.01)),
        ({"optimizer": AdamW, "weight_decay": 3}, partial(AdamW, weight_decay=3)),
        ({"optimizer": SGD, "momentum": 0.5}, partial(SGD, momentum=0.5)),
        ({"optimizer": partial(LBFGS, lr=0.1, max_iter=2)}, partial(LBFGS, lr=0.1, max_iter=2)),
        (None, partial(Adam, lr=0.02, weight_decay=1)),
    ],
)
def test_the_steps_are_those_of_torch_on_the_dense_network(loss, options, build):
    model, targets = GCNN(SQUARE, 3, seed=0, **DOUBLE), 2 * Y - 1
    twin = copy.deepcopy(model)
    train(model, X, targets, 6, loss=loss, every=6, **options or {"optimizer": build(model.parameters())})
    optimizer = build(twin.parameters())

    def closure():
        optimizer.zero_grad()
        outputs = dense_outputs(twin, X, SQUARE.table())
        value = ((outputs - targets).square() if loss == "squared" else (-targets * outputs).exp()).sum()
        value.backward()
        return value

    for _ in range(6):
        optimizer.step(closure)
    assert_close(weights_of(model), weights_of(twin), 1e-7)
    assert all(weight.grad is None for weight in model.weights)


def test_a_relu_network_fits_several_outputs_and_records_what_analyze_measures():
    model, targets = GCNN(SQUARE, 2, relu=True, channels=4, outputs=2, seed=0, **DOUBLE), X[:, :2]
    history = train(model, X, targets, 200, loss="squared", every=200)
    assert_close(model(X), targets, 1e-2)
    assert_close(history.norm[-1], gbias.analyze(model, X, output="all").norm.mean())


MANY = gaussian_task(SQUARE, 20)[0]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda m: solve(SQUARE, MANY, MANY[:, 0] ** 2, loss="squared"),
            ValueError,
            "No β fits.*weight_decay=",
        ),
        (lambda m: solve(SQUARE, X, 0 * TARGETS, loss="squared"), ValueError, "Every target is zero"),
        (lambda m: solve(SQUARE, X, TARGETS), ValueError, 'loss="squared"'),
        (lambda m: train(m, X, X[:, :2], loss="squared"), ValueError, r"expected shape \(5,\).*outputs="),
        (lambda m: train(m, X, TARGETS / Y, loss="squared"), ValueError, "infinite entries in samples 0, 2"),
        (lambda m: train(m, X, Y, weight_decay=-1), ValueError, "at least 0"),
        (lambda m: train(m, X, Y, optimizer="adam"), TypeError, r"torch\.optim\.Adam"),
        (lambda m: train(m, X, Y, optimizer=Adam(GCNN(SQUARE).parameters())), ValueError, "lacks"),
        (lambda m: train(m, X, Y, optimizer=Adam(m.parameters()), weight_decay=1), ValueError, "its own"),
        (lambda m: train(m, 30 * X, Y, optimizer=SGD, learning_rate=1e3), ValueError, "Lower learning_rate"),
        (lambda m: GCNN(SQUARE, classes=3, outputs=2), ValueError, "only one"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_the_network(call, error, message):
    model = GCNN(SQUARE, seed=0)
    before = weights_of(model)
    with pytest.raises(error, match=message):
        call(model)
    assert torch.equal(weights_of(model), before)
