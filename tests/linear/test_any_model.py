"""`certify` and `train` on models that gbias did not build."""

import copy
import math

import cvxpy as cp
import pytest
import torch
from e3nn import o3
from escnn import group as escnn_groups
from escnn import gspaces
from escnn import nn as enn
from torch import nn

import gbias
from gbias import groups, spaces
from gbias.linear import CNN, GCNN, certify, solve, train
from tests.linear.reference import convex_optimum, weights_of
from tests.reference import assert_close

IRREPS = o3.Irreps("6x0e + 5x1o + 2x2e")
Y = torch.arange(8) % 2
SHORT_RUN = pytest.mark.filterwarnings("ignore:.*did not separate:gbias.GbiasWarning")


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def matrix(columns, rows=1):
    return nn.Linear(columns, rows, bias=False)


def e3nn_network(*hidden, outputs=1):
    sizes = [IRREPS, *map(o3.Irreps, hidden)]
    return nn.Sequential(*map(o3.Linear, sizes, sizes[1:]), matrix(sizes[-1].dim, outputs))


class Steerable(nn.Module):
    def __init__(self, layer, size):
        super().__init__()
        self.layer, self.head = layer, matrix(size)

    def forward(self, x: enn.GeometricTensor):
        return self.head(self.layer(x).tensor.flatten(1))


def escnn_network(group, **options):
    kind = gspaces.no_base_space(group).type(*[group.regular_representation] * 2)
    return Steerable(enn.Linear(kind, kind, **{"bias": False} | options), kind.size), kind(noise(8, kind.size))


class Function(nn.Module):
    def __init__(self, function, *shapes):
        super().__init__()
        self.function, self.weights = function, nn.ParameterList(map(torch.randn, shapes))

    def forward(self, x):
        return self.function(x, *self.weights)


@pytest.mark.parametrize("outputs", [1, 3])
def test_the_prices_of_e3nn_follow_its_fan_in(outputs):
    x, y = noise(8, IRREPS.dim), torch.arange(8) % max(outputs, 2)
    shallow = certify(e3nn_network("3x0e + 1o + 4x2e", outputs=outputs), x, y).prices
    assert shallow == pytest.approx({"0e": 6**0.5, "1o": 5**0.5, "2e": 2**0.5}, rel=1e-5)
    deep = certify(e3nn_network("3x0e + 2x1o + 2x1o", "0e + 1o", outputs=outputs), x, y).prices
    assert deep == pytest.approx({"0e": 18 ** (1 / 3), "1o": 20 ** (1 / 3), "2e": math.inf}, rel=1e-5)


@pytest.mark.parametrize(
    ("space", "depth"),
    [
        ("S4", 2),
        ("Q8 x C3", 3),
        (groups.su2(2), 4),
        (spaces.sphere(2), 2),
        (spaces.image("p4").bind((1, 4, 4)), 3),
    ],
    ids=str,
)
def test_the_prices_that_are_read_from_a_gcnn_give_the_papers_norm(space, depth):
    model = GCNN(space, depth, in_channels=2, classes=3, dtype=torch.float64)
    beta, group = model.linearization().detach(), model.group
    certificate = certify(nn.Sequential(model), beta, [0, 1, 2])
    assert certificate.prices == pytest.approx(certify(model, beta, [0, 1, 2]).prices, rel=1e-9)
    blocks, order = model.space.split(beta[:1]), 1 if math.isinf(group.order) else group.order
    cost = sum(w * torch.linalg.svdvals(blocks[k]).pow(2 / depth).sum() for k, w in certificate.prices.items())
    assert_close(order * cost, gbias.spectrum(beta[:1], model.space).norm(2 / depth)[0] ** (2 / depth))


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["exponential", "squared"])
def test_descent_on_e3nn_finds_the_optimum_for_its_own_prices_and_not_the_papers(loss):
    model, x = e3nn_network(IRREPS), noise(8, IRREPS.dim)
    y, decay = (2.0 * Y - 1, 0.01) if loss == "squared" else (Y, None)
    train(model, x, y, 1000, loss=loss, weight_decay=decay, every=1000)
    certificate = certify(model, x, y, loss=loss)
    blocks = [cp.Variable((copies, irrep.dim)) for copies, irrep in IRREPS]
    scores = x.numpy() @ cp.hstack([cp.vec(block, order="C") for block in blocks])
    cost = sum(2 * block.shape[0] ** 0.5 * cp.normNuc(block) for block in blocks)
    least = convex_optimum(cost, [scores], y, loss)
    best = solve(IRREPS, x, y, loss=loss, prices=certificate.prices)
    assert best.cost == pytest.approx(least, rel=1e-6)
    assert best.norm > 1.005 * solve(IRREPS, x, y, loss=loss).norm
    excess = weights_of(model).square().sum().item() / (certificate.margin or 1) / least - 1
    assert certificate.gap == pytest.approx(max(abs(excess), certificate.misfit or 0), abs=1e-4)
    assert max(certificate.gap, certificate.residual, certificate.fourier_residual) < 0.02
    assert certify(model, x, y, loss=loss, space=IRREPS).prices == certificate.prices


@pytest.mark.slow
@pytest.mark.parametrize(("order", "is_evaluating"), [(3, False), (4, True)])
def test_an_escnn_network_trains_to_its_own_optimum(order, is_evaluating):
    model, x = escnn_network(escnn_groups.cyclic_group(order))
    model.train(not is_evaluating)
    x, y = x[:4], Y[:4]
    history = train(model, x, y, 600, every=600)
    assert ((2 * y - 1) * model(x)[:, 0]).min().item() == pytest.approx(history.margin[-1].item(), rel=1e-4)
    assert {module.training for module in model.modules()} == {not is_evaluating}
    certificate = certify(model, x, y)
    # A complex number's two weights act on two conjugate irreps.
    expected = {irrep.label: 1 if irrep.indicator else 0.5**0.5 for irrep in groups.cyclic(order).irreps}
    assert certificate.prices == pytest.approx(expected, rel=1e-5)
    assert max(certificate.gap, certificate.residual, 1 - certificate.balance) < 0.02


def test_a_plain_tensor_is_wrapped_for_escnn_and_an_invariant_head_reaches_one_irrep():
    model, x = escnn_network(escnn_groups.dihedral_group(3))
    scalar = x.type.gspace.type(x.type.gspace.trivial_repr)
    invariant = enn.SequentialModule(model.layer, enn.Linear(x.type, scalar, bias=False))
    assert certify(invariant, x.tensor, Y).prices == pytest.approx({"A1": 1, "A2": math.inf, "E1": math.inf})


def narrow_convolution():
    plane = gspaces.rot2dOnR2(4)
    kinds = plane.type(plane.trivial_repr), plane.type(plane.regular_repr)
    layer = enn.R2Conv(*kinds, 3, padding=1, padding_mode="circular", bias=False)
    return Steerable(layer, 100), kinds[0](noise(8, 1, 5, 5)), None


def circular(width):
    layer = nn.Conv1d(1, 1, width, padding=width // 2, padding_mode="circular", bias=False)
    return nn.Sequential(layer, nn.Flatten(), matrix(9)), noise(8, 1, 9), "C9"


WITHOUT_PRICES = {
    "narrow escnn filters": narrow_convolution,
    "a filter that lacks two entries": lambda: circular(7),
    "a filter of one entry": lambda: circular(1),
    "narrow filters of gbias": lambda: (nn.Sequential(GCNN("D4", 2, support=[0, 1, 4])), noise(8, 8), None),
    "another group": lambda: (nn.Sequential(CNN("D4", 2)), noise(8, 8), None),
    "no symmetry": lambda: (nn.Sequential(matrix(8, 8), matrix(8)), noise(8, 8), "D4"),
    "no symmetry on one irrep": lambda: (nn.Sequential(matrix(9, 9), matrix(9)), noise(8, 9), "3x1o"),
    "copies at two prices": lambda: (
        Function(lambda x, a, b: x * torch.arange(1, 9) @ a @ b, (8, 2), 2),
        noise(8, 8),
        None,
    ),
    "diagonal layers": lambda: (Function(lambda x, a, b: x * a @ b, 8, 8), noise(8, 8), None),
    "a layer used twice": lambda: (Function(lambda x, a, b: x @ a @ a @ b, (8, 8), 8), noise(8, 8), None),
}


@pytest.mark.parametrize("name", WITHOUT_PRICES)
def test_where_there_are_no_prices_it_says_so_and_gives_the_residual(name):
    model, x, space = WITHOUT_PRICES[name]()
    outputs = model(x).flatten()
    y = outputs > 0 if len((outputs > 0).unique()) == 2 else Y
    certificate = certify(model, x, y, space=space)
    assert (certificate.prices, certificate.gap, certificate.fourier_residual) == (None, None, None)
    assert "No prices" in str(certificate)
    assert 0.1 < certificate.residual <= 1


def test_the_certificate_of_a_black_box_is_that_of_the_network_inside():
    x = noise(8, 8).double()
    model = solve("D4", x, Y, support=[0, 1], restarts=1).model
    with torch.no_grad():
        model.weights[0] *= 1.1
    inside, outside = certify(model, x, Y), certify(nn.Sequential(model), x, Y)
    assert (outside.residual, outside.norm) == pytest.approx((inside.residual, inside.norm))
    assert_close(outside.multipliers, inside.multipliers, 1e-6)
    assert (inside.prices, inside.why_no_prices) == (None, "narrow filters tie the irreps together")


def test_plain_torch_has_prices_in_a_space_that_is_named_or_else_under_no_group():
    model, x, space = circular(9)
    assert list(certify(model, x, Y, space=space).prices.values()) == pytest.approx([1 / 3] * 9, rel=1e-5)
    assert "space=" in certify(model, x, Y).why_no_prices
    for dense in (matrix(9, 2), nn.Sequential(matrix(9, 4), nn.Dropout(), matrix(4, 2))):
        assert certify(dense, x[:, 0], Y).prices == pytest.approx({"k=0": 1}, rel=1e-5)


def test_the_prices_do_not_depend_on_the_present_weights_or_on_a_stale_cache():
    model, x = escnn_network(escnn_groups.cyclic_group(3))
    expected = certify(model, x, Y).prices
    nn.init.zeros_(model.eval().layer.weights)
    assert certify(model, x, Y).prices == pytest.approx(expected, rel=1e-5)


def test_a_layer_may_be_several_tensors():
    def apart(x, a, b, c, d):
        return x[:, :2] @ a @ c + 4 * (x[:, 2:].view(-1, 2, 3).mT @ b).flatten(1) @ d

    model = Function(apart, (2, 2), (2, 2), 2, 6)
    assert certify(model, noise(8, 8), Y, space="2x0e + 2x1o").prices == pytest.approx({"0e": 1, "1o": 0.25})


def test_two_logits_are_two_classes():
    model, x = matrix(8, 2), noise(4, 8)
    train(model, x, Y[:4], 300, loss="cross_entropy", every=300)
    assert torch.equal(model(x).argmax(dim=1), Y[:4])
    assert certify(model, x, Y[:4]).gap < 0.01


def test_certify_leaves_the_model_and_the_random_stream_alone():
    model, x = escnn_network(escnn_groups.cyclic_group(3))
    model.eval().requires_grad_(False)
    state, stream = {key: value.clone() for key, value in model.state_dict().items()}, torch.get_rng_state()
    with torch.inference_mode():
        assert certify(model, x, Y).prices
    assert all(torch.equal(value, state[key]) for key, value in model.state_dict().items())
    assert torch.equal(torch.get_rng_state(), stream)
    assert all(weight.grad is None and not weight.requires_grad for weight in model.parameters())


@SHORT_RUN
def test_an_optimizer_takes_the_steps_of_a_users_own_loop_and_a_probe_sees_them():
    model, x = e3nn_network(IRREPS), noise(8, IRREPS.dim)
    twin = copy.deepcopy(model)
    with gbias.attach(model, every=5) as probe:
        train(model, x, Y, 10, optimizer=torch.optim.Adam(model.parameters(), 0.01))
    optimizer = torch.optim.Adam(twin.parameters(), 0.01)
    for _ in range(10):
        optimizer.zero_grad()
        (-(2 * Y - 1) * twin(x)[:, 0]).exp().sum().backward()
        optimizer.step()
    assert_close(weights_of(model), weights_of(twin), 1e-4)
    assert len(probe.history) >= 2


def with_zero_bias():
    model = nn.Linear(8, 1)
    nn.init.zeros_(model.bias)
    return model


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: nn.Linear(8, 1), ValueError, "bias=False"),
        (with_zero_bias, ValueError, "bias=False"),
        (lambda: nn.Sequential(matrix(8, 4), nn.ReLU(), matrix(4)), ValueError, "not linear"),
        (lambda: Function(lambda x, a: (1e-3 * x).tanh() @ a, 8), ValueError, "not linear"),
        (lambda: Function(lambda x, a: (x - x.mean(0)) @ a, 8), ValueError, "not linear"),
        (lambda: Function(lambda x, a, b: (x + x @ a) @ b, (8, 8), 8), ValueError, "not homogeneous"),
        (lambda: Function(lambda x, a: x @ a.exp(), 8), ValueError, "not homogeneous"),
        (lambda: Function(lambda x, a: (x @ a, x), 8), TypeError, "one real tensor"),
        (lambda: Function(lambda x, a: (x @ a).sum(), 8), ValueError, "a row a sample"),
        (lambda: Function(lambda x, a: x @ a.detach(), 8), ValueError, "no gradient"),
        (lambda: matrix(8).half(), TypeError, r"\.float\(\)"),
        (nn.Identity, TypeError, "must have weights"),
        (lambda: torch.sum, TypeError, r"torch\.nn\.Module"),
    ],
)
def test_a_model_outside_the_theory_is_refused_by_name(build, error, message):
    with pytest.raises(error, match=message):
        certify(build(), noise(8, 8), Y)


def test_a_space_that_does_not_hold_what_the_model_sees_is_refused():
    with pytest.raises(ValueError, match="beyond the band"):
        certify(matrix(8), noise(8, 8), Y, space=groups.dihedral(4).limited_to("E1"))
    with pytest.raises(ValueError, match="Leave space out"):
        certify(GCNN("D4"), noise(8, 8), Y, space="C8")
