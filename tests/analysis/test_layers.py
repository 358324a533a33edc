import pickle

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import gbias
from gbias import groups, spaces
from tests.cases import Lambda, Shared, mlp
from tests.reference import (
    assert_close,
    assert_matches_orbit,
    assert_same_figures,
    gradients_at,
    left_translates,
    state_of,
)

SQUARE = groups.dihedral(4)


class Wired(nn.Module):
    """The same modules, joined in any way."""

    def __init__(self, wiring):
        super().__init__()
        self.a, self.b, self.head = nn.Linear(8, 8), nn.Linear(8, 8), mlp(1)
        self.relu, self.same, self.flat = nn.ReLU(inplace=True), nn.Dropout(), nn.Flatten()
        self.pair = Lambda(lambda x: (x.sin(), None, x.cos()))
        self.named = Lambda(lambda x: {"sin": x.sin(), "count": x.long(), "cos": x.cos()})
        self.wiring = wiring

    def forward(self, x):
        return self.head(self.wiring(self, x))


def add_in_place(m, x):
    y = m.b(m.relu(m.a(x)))
    y += x
    return m.relu(y)


def ignore_the_result(m, x):
    y = m.a(x)
    m.relu(y)
    return y


WIRINGS = {
    "in place": lambda m, x: m.b(m.relu(m.a(x))),
    "in place on a view": lambda m, x: m.b(m.relu(m.a(x[:, None]).mul_(2)))[:, 0],
    "in place on a shared view": lambda m, x: m.relu(m.flat(m.a(x).view(-1, 2, 4))),
    "residual": lambda m, x: x + m.b(m.a(x).tanh()),
    "residual, in place": add_in_place,
    "a branch that returns its input": lambda m, x: (y := m.a(x)).sin() + m.same(y),
    "twice": lambda m, x: m.a(m.b(m.a(x).tanh())),
    "checkpoint": lambda m, x: checkpoint(lambda y: m.b(m.a(y).tanh()).sin(), x, use_reentrant=False),
    "independent of the input": lambda m, x: x * m.a(torch.ones_like(x)),
}


@pytest.mark.parametrize("wiring", WIRINGS)
def test_each_layer_gets_the_gradient_at_its_own_output(wiring):
    model, x = Wired(WIRINGS[wiring]).double(), torch.randn(5, 8, dtype=torch.float64)
    before = state_of(model)
    result = gbias.analyze(model, x, SQUARE, layers="all", activations=True)
    assert state_of(model) == before
    assert_close(result.norm, gbias.analyze(model, x, SQUARE).norm)
    assert "a" in result.layers
    assert ("a#2" in result.layers) == (wiring == "twice")
    model.eval()
    for name, layer in result.layers.items():
        module, _, call = name.partition("#")
        plain = (lambda m, x: m.b(m.a(x).tanh()).sin()) if wiring == "checkpoint" else model.wiring
        expected = gradients_at(model, module, lambda: model.head(plain(model, x)), int(call or 1) - 1)  # noqa: B023
        assert_close(layer.linearization, expected)
        assert_matches_orbit(layer.spectrum, left_translates(expected[2], SQUARE), 2)
        assert layer.depth == result.depth
    if wiring != "independent of the input":
        assert_close(result.activations["a"].norm, gbias.spectrum(model.a(x), SQUARE).norm(result.p))


def test_a_layer_that_works_in_place_may_have_its_result_ignored():
    model, x = Wired(ignore_the_result), torch.randn(4, 8)
    result = gbias.analyze(model, x, SQUARE, layers="relu")
    hidden = model.a(x).relu().detach().requires_grad_()
    assert_close(
        result.layers["relu"].linearization, torch.autograd.grad(model.head(hidden).sum(), hidden)[0], 1e-5
    )


def test_a_model_that_relies_on_shared_memory_is_refused():
    def through_the_alias(m, x):
        y = m.a(x)
        return m.same(y).relu_() + y

    with pytest.raises(ValueError, match="'same' cannot be hooked"):
        gbias.analyze(Wired(through_the_alias), torch.randn(4, 8), SQUARE, layers="same")


@pytest.mark.parametrize(("name", "first", "second"), [("pair", 0, 2), ("named", "sin", "cos")])
def test_each_tensor_of_a_tuple_or_dict_is_measured(name, first, second):
    model = Wired(lambda m, x: (parts := m.get_submodule(name)(x))[first] + 3 * parts[second])
    x = torch.randn(4, 8)
    layers = gbias.analyze(model, x, SQUARE, layers=name).layers
    hidden = (x.sin() + 3 * x.cos()).requires_grad_()
    (expected,) = torch.autograd.grad(model.head(hidden).sum(), hidden)
    assert list(layers) == [f"{name}[{first}]", f"{name}[{second}]"]
    for layer, factor in zip(layers.values(), (1, 3), strict=True):
        assert_close(layer.linearization, factor * expected, 1e-5)


def test_all_layers_come_from_one_backward_pass():
    passes = Shared()

    def count(x):
        if x.requires_grad:
            x.register_hook(lambda gradient: passes.append("backward"))
        return x * 1

    model = nn.Sequential(Lambda(count), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8), Lambda(count), mlp())
    assert list(gbias.analyze(model, torch.randn(9, 8), SQUARE, layers="all").layers) == list("01234")
    assert len(passes) == 2  # once through each of the two counters


def test_names_patterns_and_spaces_of_the_users():
    model, x = Wired(WIRINGS["residual"]), torch.randn(4, 8)
    ring = groups.cyclic(16)
    result = gbias.analyze(
        model, x, SQUARE, layers={"head.0": ring, "head.[01]": groups.dihedral(8), "b": None}
    )
    assert {name: layer.group.name for name, layer in result.layers.items()} == {
        "b": "D4",
        "head.0": "C16",
        "head.1": "D8",
    }
    assert_close(
        result.layers["head.0"].spectrum.norm(1),
        torch.fft.fft(result.layers["head.0"].linearization).abs().sum(1),
        1e-5,
    )
    assert "declares no type" in result.layers["b"].notes[0]
    assert "head.0" in gbias.analyze(model, x, SQUARE, layers="all").notes[0]
    assert "head.1" in str(result)
    inside = gbias.analyze(model, x, depth=4, layers={"head.0": ring}, wrt=False)
    assert torch.equal(inside.norm, result.layers["head.0"].norm)
    assert inside.subject == "gradients at 'head.0'"


def test_a_plain_cnn_is_measured_under_the_inputs_plane_group():
    model = nn.Sequential(nn.Conv2d(1, 3, 3), nn.ReLU(True), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(27, 1))
    layers = gbias.analyze(model, torch.randn(2, 1, 8, 8), spaces.image("p4m"), layers="all").layers
    assert {name: layer.group.order for name, layer in layers.items()} == {"0": 288, "1": 288, "2": 72}


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_rows_that_are_folded_into_the_batch_find_their_samples(order):
    def fold(m, x):
        rows = x.permute(*order, 2)
        return m.a(rows.flatten(0, 1)).view(rows.shape).permute(*order, 2).sin().sum(1)

    model, x = Wired(fold), torch.randn(5, 3, 8)
    folded = gbias.analyze(model, x, SQUARE, layers="a", activations=True)
    model.wiring = lambda m, x: m.a(x).sin().sum(1)
    assert_same_figures(folded, gbias.analyze(model, x, SQUARE, layers="a", activations=True))


def test_a_layer_with_the_batch_on_another_axis_is_not_misread():
    model = Wired(lambda m, x: m.a(x.transpose(0, 1)).sin().sum(0))
    with pytest.raises(ValueError, match=r"'a' cannot be measured.*axis 0"):
        gbias.analyze(model, torch.randn(4, 4, 8), SQUARE, layers="a")


def test_a_reentrant_checkpoint_inside_the_model():
    model, x = Wired(lambda m, x: m.b(m.a(x).tanh())), torch.randn(4, 8)
    expected = gbias.analyze(model, x, SQUARE, layers="b")
    model.wiring = lambda m, x: m.b(checkpoint(lambda y, gain: m.a(y).tanh() * gain, x, 1, use_reentrant=True))
    assert_same_figures(gbias.analyze(model, x, SQUARE, 4, layers="b"), expected)
    assert all(weight.grad is None for weight in model.parameters())
    with pytest.raises(ValueError, match=r"reentrant.*depth="):
        gbias.analyze(model, x, SQUARE)
    with pytest.raises(ValueError, match=r"'a' cannot be measured.*reentrant"):
        gbias.analyze(model, x, SQUARE, 4, layers="a")


def test_scripted_layers_are_named_and_compiled_ones_are_measured():
    model, x = Wired(WIRINGS["residual"]), torch.randn(4, 8)
    expected = gbias.analyze(model, x, SQUARE, layers="a")
    assert_same_figures(gbias.analyze(torch.compile(model, backend="eager"), x, SQUARE, layers="a"), expected)
    model.head = torch.jit.script(model.head)
    with pytest.raises(ValueError, match=r"'head\.0' cannot be hooked"):
        gbias.analyze(model, x, SQUARE, 4, layers="head.0")
    with pytest.warns(gbias.GbiasWarning, match=r"left out: head\.$"):
        assert list(gbias.analyze(model, x, SQUARE, 4, layers="all").layers) == ["a", "b"]


def test_a_layer_with_no_gradient_is_named():
    model = Wired(lambda m, x: x + 0 * m.a(x))
    with pytest.warns(gbias.GbiasWarning, match="gradients at 'a', zero gradient in samples 0, 1"):
        assert gbias.analyze(model, torch.randn(2, 8), SQUARE, layers="a").layers["a"].norm.isnan().all()


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"layers": "haed"}, ValueError, "matches no module.*'head'"),
        ({"layers": "relu"}, ValueError, "'relu' cannot be measured: the model does not call it"),
        ({"layers": "head.0"}, ValueError, r"layers=\{'head.0': space\}"),
        ({"layers": "head.*"}, ValueError, "None of the matching layers"),
        ({"layers": [nn.ReLU()]}, TypeError, "list of names"),
        ({"layers": {"a": 3}}, TypeError, "space must be"),
        ({"activations": True}, ValueError, "layers="),
        ({"wrt": False}, ValueError, "nothing to measure"),
        ({"wrt": "y"}, ValueError, "names no input.*'x'"),
        ({"watch": "a.wait"}, ValueError, "no tensor 'a.wait'"),
        ({"watch": "head.2.weight"}, ValueError, "does not fit"),
    ],
)
def test_bad_input_names_its_cause(changes, error, message):
    with pytest.raises(error, match=message):
        gbias.analyze(Wired(WIRINGS["residual"]), torch.randn(4, 8), SQUARE, **changes)


class Alike(nn.Module):
    """The second layer has no gradient in sample 1, and the third a tiny one throughout."""

    def __init__(self, dtype):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(8, 8, dtype=dtype) for _ in range(3))

    def forward(self, x):
        a, b, c = (layer(x).sin().sum(1) for layer in self.layers)
        return a + b * (x[:, 0] != 0) + 1e-12 * c


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-6), (torch.float64, 1e-12)])
def test_layers_of_one_shape_keep_their_own_figures_and_skipped_samples(dtype, tolerance):
    model, x = Alike(dtype), torch.randn(4, 8, dtype=dtype)
    x[1, 0] = 0
    with pytest.warns(gbias.GbiasWarning, match="zero gradient"):
        result = gbias.analyze(model, x, SQUARE, layers="layers.*")
    assert [layer.skipped for layer in result.layers.values()] == [{}, {1: "zero gradient"}, {}]
    for layer, module, scale in zip(result.layers.values(), model.layers, (1, 1, 1e-12), strict=True):
        gradients = scale * module(x).cos().detach().double()
        for sample in {0, 1, 2, 3} - layer.skipped.keys():
            orbit = torch.linalg.svdvals(left_translates(gradients[sample], SQUARE))
            assert layer.spectrum.norm(1)[sample] / orbit.sum() == pytest.approx(1, abs=10 * tolerance)
            expected = gradients[sample].abs().sum()
            assert layer.spectrum.real_norm(1)[sample] / expected == pytest.approx(1, abs=10 * tolerance)
        assert layer.norm.isnan().nonzero().flatten().tolist() == list(layer.skipped)


def test_a_pickled_layer_does_not_carry_the_gradients_of_others():
    model = nn.Sequential(*(nn.Linear(8, 8) for _ in range(9)), nn.Linear(8, 1))
    x = torch.randn(2000, 8)
    alone, among = (gbias.analyze(model, x, SQUARE, layers=names).layers["0"] for names in ("0", "[0-8]"))
    assert len(pickle.dumps(among)) < 2 * len(pickle.dumps(alone))
    assert_close(pickle.loads(pickle.dumps(among)).real_norm, alone.real_norm, 1e-5)
