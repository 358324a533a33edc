import copy
import math

import pytest
import torch
from torch.nn import functional

import gbias
from gbias import groups
from gbias.linear import CNN, GCNN, FullyConnected, certify, solve, train
from tests.cases import GAP_GROUPS, group_named
from tests.linear.reference import dense_outputs, gaussian_task, weights_of
from tests.reference import assert_close

DOUBLE = {"dtype": torch.float64}
SQUARE = groups.dihedral(4)
SHORT_RUN = pytest.mark.filterwarnings("ignore:.*did not separate:gbias.GbiasWarning")
# Every eighth group keeps this quick. benchmarks/linear.py takes them all.
SMALL_GROUPS = [entry for entry in GAP_GROUPS if 2 <= entry["order"] <= 24][::8]


@pytest.mark.slow
@pytest.mark.parametrize("entry", SMALL_GROUPS, ids=lambda entry: entry["name"])
def test_depth_2_comes_within_2_percent_of_the_optimum(entry):
    group = groups.from_permutations(entry["generators"])
    x, y = gaussian_task(group, min(group.order, 6))
    model = GCNN(group, 2)
    history = train(model, x, y, steps=3000)
    margin = ((2 * y - 1) * model(x)).min()
    norm = torch.linalg.svdvals(model.linearization().double()[group.table()]).sum() / margin
    assert 1 - 1e-5 < norm / solve(group, x, y).norm < 1.02
    assert history.norm[-1].item() == pytest.approx(norm.item(), rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "training"),
    [
        ({}, {}),
        ({"filters": "fourier"}, {"momentum": 0}),
        ({"depth": 5}, {"loss": "logistic"}),
        ({"classes": 3, "in_channels": 2}, {"loss": "Cross-Entropy"}),
        ({"support": [0, 1, 4]}, {}),
    ],
)
def test_it_ends_at_a_stationary_point(options, training):
    group = group_named("S4")
    model = GCNN(group, **options)
    x, y = gaussian_task(group, 6, model.classes, model.in_channels)
    history = train(model, x, y, **training)
    certificate = certify(model, x, y)
    assert certificate.residual < 0.02
    assert history.norm[-1].item() == pytest.approx(certificate.norm, rel=1e-3)


LOSSES = {
    "exponential": lambda out, y: (-(2 * y - 1) * out).exp().sum(),
    "logistic": lambda out, y: functional.binary_cross_entropy_with_logits(out, y.to(out), reduction="sum"),
    "cross_entropy": lambda out, y: functional.cross_entropy(out, y, reduction="sum"),
}


@pytest.mark.slow
@SHORT_RUN
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("options", [{}, {"relu": True, "channels": 2}, {"support": [1, 2]}])
@pytest.mark.parametrize("momentum", [None, 0.5])
def test_plain_descent_is_sgd_on_the_dense_network(loss, options, momentum):
    model = GCNN(SQUARE, 3, classes=3 if loss == "cross_entropy" else 2, **options, **DOUBLE)
    twin, (x, y), losses = copy.deepcopy(model), gaussian_task(SQUARE, 5, model.classes), []
    history = train(model, x, y, 15, loss=loss, learning_rate=0.01, momentum=momentum)
    optimizer = torch.optim.SGD(twin.parameters(), 0.01, momentum or 0, nesterov=bool(momentum))
    for _ in range(15):
        optimizer.zero_grad()
        losses.append(LOSSES[loss](dense_outputs(twin, x, SQUARE.table()), y))
        losses[-1].backward()
        optimizer.step()
    assert_close(weights_of(model), weights_of(twin))
    assert_close(history.loss[:-1], torch.stack(losses))


@pytest.mark.slow
@SHORT_RUN
@pytest.mark.parametrize("network", [GCNN, CNN, FullyConnected])
@pytest.mark.parametrize("kind", [{}, {"relu": True}, {"relu": True, "pooling": True}])
def test_a_batch_of_seeds_is_each_seed_alone_and_records_what_analyze_measures(network, kind):
    models = [network(SQUARE, 3, channels=4, seed=seed, **kind, **DOUBLE) for seed in range(3)]
    alone, (x, y) = copy.deepcopy(models[1]), gaussian_task(SQUARE, 4)
    together, history = train(models, x, y, 25, every=10), train(alone, x, y, 25, every=10)
    assert together.step.tolist() == [0, 10, 20, 25]
    assert_close(weights_of(models[1]), weights_of(alone))
    assert_close(together.fourier_norm[:, 1], history.fourier_norm)
    result = gbias.analyze(alone, x)
    lengths = result.linearization.norm(dim=1)
    assert_close(history.fourier_norm[-1], (result.norm / lengths).mean())
    assert_close(history.real_norm[-1], (result.real_norm / lengths).mean())
    assert_close(history.margin[-1], ((2 * y - 1) * alone(x)).min())
    assert "medians of 3 networks" in str(together)


@pytest.mark.slow
@pytest.mark.parametrize(("scale", "depth"), [(1e-20, 3), (1e20, 3), (1, 12)])
def test_it_needs_no_learning_rate_at_any_scale(scale, depth):
    model, (x, y) = GCNN(SQUARE, depth), gaussian_task(SQUARE, 4)
    history = train(model, x * scale, y)
    assert history.log_loss[-1] < -1000
    assert history.log_loss.isfinite().all()
    assert certify(model, x * scale, y).residual < 0.02


def test_labels_in_any_form_give_the_same_network():
    x, y = gaussian_task(SQUARE, 4)
    models = [GCNN(SQUARE, seed=0) for _ in range(3)]
    for model, labels in zip(models, (y, (2.0 * y - 1).numpy(), y.bool().tolist()), strict=True):
        with torch.inference_mode():
            train(model, x, labels, 100)
        assert torch.equal(weights_of(model), weights_of(models[0]))
    assert torch.equal(models[0](x) > 0, y == 1)


def test_a_probe_sees_the_steps_and_changes_nothing():
    model, twin, (x, y) = GCNN(SQUARE, seed=0), GCNN(SQUARE, seed=0), gaussian_task(SQUARE, 4)
    with gbias.attach(model, every=50) as probe:
        history = train(model, x, y, 101, every=50)
    train(twin, x, y, 101)
    assert torch.equal(weights_of(model), weights_of(twin))
    assert_close(
        torch.stack([r.relative_norm[0] for r in probe.history]) * 8**0.5, history.fourier_norm[:3], 1e-3
    )


def test_an_interrupted_run_keeps_its_progress():
    def interrupt(*_):
        if len(calls := interrupt.__dict__.setdefault("calls", [])) == 100:
            raise KeyboardInterrupt
        calls.append(None)

    model, (x, y) = GCNN(SQUARE), gaussian_task(SQUARE, 4)
    with model.register_forward_pre_hook(interrupt), pytest.raises(KeyboardInterrupt):
        train(model, x, y)
    assert certify(model, x, y).margin > 1


def test_a_run_that_ends_too_soon_says_so():
    with pytest.warns(gbias.GbiasWarning, match="did not separate the data in 1 step") as caught:
        history = train(GCNN(SQUARE), *gaussian_task(SQUARE, 8), steps=1)
    assert history.norm[-1] == math.inf
    assert caught[0].filename == __file__


X, Y = gaussian_task(SQUARE, 4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": X[[0, 1, 1, 2]], "y": [0, 0, 1, 1]}, "not linearly separable.*samples 1, 2"),
        ({"x": X * torch.tensor([1, 0, 1, 1])[:, None]}, "not linearly separable.*sample 1"),
        (dict(zip("xy", gaussian_task(SQUARE, 60), strict=True)), "not linearly separable"),
        ({"y": [0, 1, 2, 0]}, r"two classes.*3 values \(0, 1, 2\).*classes="),
        ({"y": [1, 1, 1, 1]}, "two classes.*1 value"),
        ({"y": [0, 1]}, r"expected shape \(4,\), received \(2,\)"),
        ({"x": X[:, :7]}, r"expected \(samples, 8\).*received \(4, 7\)"),
        ({"x": X / torch.tensor([1, 1, 0, 1])[:, None]}, "infinite entries in sample 2"),
        ({"loss": "hinge"}, "loss must be one of"),
        ({"learning_rate": -1}, "positive"),
        ({"learning_rate": 1e3, "x": 30 * X}, "Lower learning_rate"),
        ({"momentum": 1}, "below 1"),
        ({"steps": -1}, "at least 0"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_the_network(changes, message):
    model = GCNN(SQUARE)
    before = weights_of(model)
    with pytest.raises(ValueError, match=message):
        train(**{"model": model, "x": X, "y": Y, **changes})
    assert torch.equal(weights_of(model), before)


def test_networks_that_cannot_be_trained_are_refused():
    with pytest.raises(ValueError, match="same options"):
        train([GCNN(SQUARE), CNN(SQUARE)], X, Y)
    with pytest.raises(ValueError, match="frozen"):
        train(GCNN(SQUARE).requires_grad_(False), X, Y)
    with pytest.raises(TypeError, match="one by one"):
        train([torch.nn.Linear(8, 1, bias=False)], X, Y)


@pytest.mark.slow
def test_a_sample_that_no_relu_can_fit_does_not_derail_the_others():
    models, x = [GCNN(SQUARE, relu=True, channels=4) for _ in range(3)], X * torch.tensor([[1], [1], [1], [0]])
    with pytest.warns(gbias.GbiasWarning, match="3 of the 3 networks did not separate"):
        train(models, x, Y, 1000)
    assert all(torch.equal(model(x[:3]) > 0, Y[:3] == 1) for model in models)


@pytest.mark.slow
@SHORT_RUN
def test_more_samples_than_the_exact_test_of_separability_can_take():
    group = groups.cyclic(200)
    x, _ = gaussian_task(group, 8000)
    y = x[:, :10].argmax(dim=1)
    model = GCNN(group, 2, classes=10)
    train(model, x, y, 200)
    assert (model(x).argmax(dim=1) == y).double().mean() > 0.8


@pytest.mark.parametrize("classes", [2, 3])
def test_every_class_starts_with_a_pooled_channel_that_speaks_for_it(classes):
    for seed in range(20):
        last = GCNN(SQUARE, 2, relu=True, pooling=True, classes=classes, seed=seed).weights[-1]
        assert len(((last[0] > 0) if classes == 2 else last.argmax(dim=0)).unique()) == classes
