import math

import pytest
import torch

from gbias import groups
from gbias.linear import CNN, GCNN, FullyConnected, certify, solve, train
from tests.cases import group_named
from tests.linear.reference import dense_outputs, gaussian_task, weights_of
from tests.reference import assert_close

GROUP = group_named("S4")
X, Y = gaussian_task(GROUP, 14)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_multipliers_satisfy_equation_12_on_the_dense_network(classes):
    x, y = gaussian_task(GROUP, 14, classes)
    model = solve(GROUP, x, y, 3, classes=classes, restarts=1).model
    certificate, outputs = certify(model, x, y), dense_outputs(model, x, GROUP.table())
    margins = (2 * y - 1) * outputs if classes == 2 else outputs.gather(1, y[:, None]) - outputs
    gradients = torch.autograd.grad((certificate.multipliers * margins).sum(), list(model.parameters()))
    assert_close(torch.cat([gradient.flatten() for gradient in gradients]), weights_of(model), 1e-6)
    assert (certificate.multipliers >= 0).all()
    on_margin = ((margins - 1).abs() < 1e-6).view(14, -1).any(dim=1)
    assert certificate.support_vectors == tuple(on_margin.nonzero().flatten().tolist())
    assert len(certificate.support_vectors) < 14


def test_the_residual_is_free_of_scale_and_sees_unbalanced_layers():
    model = solve(GROUP, X, Y, 3, restarts=1).model
    with torch.no_grad():
        for weight in model.weights:
            weight *= 7
        scaled = certify(model, X, Y)
        model.weights[0] *= 2
        model.weights[1] /= 2
    tilted = certify(model, X, Y)
    assert (scaled.residual, scaled.margin) == pytest.approx((0, 343), abs=1e-6)
    assert all(scaled.assumptions.values())
    assert tilted.residual > 0.3
    assert tilted.fourier_residual < 1e-6
    assert tilted.balance == pytest.approx(3 / (4 + 1 / 4 + 1))
    assert_close(tilted.layer_norms / scaled.layer_norms, [2, 0.5, 1])


@pytest.mark.parametrize("depth", [2, 3])
def test_it_is_large_on_an_untrained_network_and_on_other_data(depth):
    model, untrained = solve(GROUP, X, Y, depth, restarts=1).model, GCNN(GROUP, depth)
    other = gaussian_task(GROUP, 14, seed=1)[0]
    for network, x, y in (
        (untrained, X, Y),
        (untrained, X, untrained(X) > 0),
        (model, other, Y),
        (model, other, model(other) > 0),
    ):
        certificate = certify(network, x, y)
        assert min(certificate.residual, certificate.fourier_residual) > 0.3
    assert certify(untrained, X, Y).norm == math.inf


def test_multipliers_on_samples_beyond_the_margin_count_against_it():
    model = solve(GROUP, X, Y).model
    stretched = torch.cat([3 * X, X[:1]])
    assert certify(model, stretched, torch.cat([Y, Y[:1]])).residual > 0.3


def test_a_saddle_of_the_weights_is_not_passed_off_as_the_optimum():
    model = GCNN(groups.cyclic(2), 2, dtype=torch.float64)
    with torch.no_grad():
        for weight in model.weights:
            weight.fill_(1)
    certificate = certify(model, [[2, -1], [-2, 1]], [1, 0])
    assert certificate.residual < 1e-9
    assert (certificate.gap, certificate.fourier_residual) == pytest.approx((2, 1))


@pytest.mark.slow
@pytest.mark.parametrize("network", [CNN, FullyConnected])
def test_a_baseline_is_stationary_in_its_weights_but_not_in_the_groups_fourier_space(network):
    model = network(GROUP, 3)
    train(model, X, Y)
    certificate = certify(model, X, Y)
    assert certificate.residual < 0.02
    assert certificate.fourier_residual > 0.2
    assert "Outside the theorem, which assumes: a G-CNN over the group." in str(certificate)


@pytest.mark.parametrize(
    ("model", "unmet"),
    [
        (GCNN(GROUP, 2), "depth above 2"),
        (GCNN(GROUP, relu=True), "linear layers"),
        (GCNN(GROUP, support=[0, 1]), "full-width filters"),
        (GCNN(GROUP, channels=2), "one channel"),
        (GCNN(GROUP, classes=3), "two classes"),
        (CNN(groups.cyclic(24)), None),
    ],
)
def test_it_says_which_assumptions_hold(model, unmet):
    assumptions = certify(model, X, Y).assumptions
    assert {name for name, holds in assumptions.items() if not holds} | {None} == {
        unmet,
        "a positive margin",
        None,
    }


def test_inseparable_data_is_named_among_the_assumptions():
    assert not certify(GCNN(GROUP), X[[0, 0]], [0, 1]).assumptions["separable data"]


def test_a_norm_beyond_double_precision_is_inf():
    model = GCNN("C8", 1000, dtype=torch.float64)
    with torch.no_grad():
        for weight in model.weights:
            weight.copy_(torch.eye(8)[0])
    certificate = certify(model, torch.eye(8)[[0, 0]] * torch.tensor([[1], [-1]]), [1, 0])
    assert (certificate.norm, certificate.balance) == pytest.approx((math.inf, 1))
