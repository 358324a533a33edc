import pytest
import torch
from e3nn import o3
from escnn import gspaces
from escnn import nn as enn
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.checkpoint import checkpoint

import gbias
from tests.cases import mlp
from tests.reference import assert_close, left_translates, margin, state_of

DOUBLE = {"dtype": torch.float64}
GROUP = gbias.groups.dihedral(4)


class Steerable(nn.Module):
    def __init__(self):
        super().__init__()
        plane = gspaces.rot2dOnR2(4)
        self.image, hidden = plane.type(plane.trivial_repr), plane.type(plane.regular_repr)
        self.conv, self.act, self.head = enn.R2Conv(self.image, hidden, 3), enn.ELU(hidden), nn.Linear(64, 2)

    def forward(self, x):
        return self.head(self.act(self.conv(self.image(x))).tensor.flatten(1))


class Graphs(o3.TensorSquare):
    def forward(self, x, batch):
        return torch.zeros(int(batch.max()) + 1, 1).index_add(0, batch, super().forward(x))


def test_the_penaltys_gradient_is_that_of_the_orbit_matrices_and_the_model_is_left_as_found():
    model, x = nn.Sequential(nn.BatchNorm1d(8), nn.Dropout(), mlp()).double(), torch.randn(3, 8, **DOUBLE)
    before = state_of(model)
    penalty = gbias.linearization_penalty(model, x, GROUP, 0.5)
    assert state_of(model) == before
    (slopes,) = torch.autograd.grad(margin(model.eval()(x.requires_grad_())).sum(), x, create_graph=True)
    expected = torch.linalg.svdvals(left_translates(slopes, GROUP).transpose(0, 1)).sqrt().sum(1)
    assert_close(penalty, expected)
    for weight in (model[0].weight, model[2][0].weight):
        assert_close(
            *(torch.autograd.grad(value.sum(), weight, retain_graph=True)[0] for value in (penalty, expected))
        )


def test_the_penalty_reaches_escnns_weights_and_lowers_what_analyze_measures():
    model, x = Steerable(), torch.randn(4, 1, 6, 6)
    before, optimizer = gbias.analyze(model, x), torch.optim.Adam(model.conv.parameters(), 0.05)
    assert_close(gbias.linearization_penalty(model, x), before.norm, 1e-5)
    for _ in range(15):
        optimizer.zero_grad()
        gbias.linearization_penalty(model, x, relative=True).mean().backward()
        optimizer.step()
    assert gbias.analyze(model, x).effective_rank.mean() < 0.9 * before.effective_rank.mean()
    with torch.no_grad():
        assert not gbias.linearization_penalty(model, x).requires_grad


def test_a_graph_is_one_sample():
    model, x, batch = Graphs("2x1o", "0e"), torch.randn(5, 6), torch.tensor([1, 0, 1, 1, 0])
    expected = gbias.analyze(model, (x, batch), "2x1o", depth=2).norm
    assert_close(gbias.linearization_penalty(model, (x, batch), "2x1o"), expected, 1e-5)
    kept = x.clone()
    for graph in (0, 1):
        kept[batch == graph] = gbias.project(x[batch == graph][None], "2x1o", rank=3)[0]
    result = gbias.ablate(model, (x, batch), lambda out: out.square(), "2x1o", rank=3)
    assert result.kept == pytest.approx(model(kept, batch).square().mean().item(), rel=1e-4)


@pytest.mark.parametrize("layer", [None, "1"])
def test_an_ablation_is_the_model_on_the_projection_and_on_the_rest(layer):
    model, x = nn.Sequential(nn.Linear(8, 8), nn.ReLU(inplace=True), nn.Dropout(), mlp()), torch.randn(6, 8)
    y, before = torch.arange(6) % 3, state_of(model)
    result = gbias.ablate(model, x, lambda out: cross_entropy(out, y), GROUP, irreps="A1", layer=layer)
    assert state_of(model) == before
    front, back = (model[: 2 * bool(layer)], model.eval()[2 * bool(layer) :])
    whole, means = front(x), front(x).mean(1, keepdim=True).expand(6, 8)
    expected = [cross_entropy(back(part.clone()), y).item() for part in (whole, means, whole - means)]
    assert [result.full, result.kept, result.removed] == pytest.approx(expected, rel=1e-5)
    assert f"{result.removed:.4g}" in str(result)


@pytest.mark.parametrize("layer", [None, "conv"])
def test_an_ablation_reads_escnns_spaces(layer):
    model, x = Steerable(), torch.randn(3, 1, 6, 6)
    result = gbias.ablate(model, x, torch.square, rank=8, layer=layer)
    hidden = model.conv(model.image(x if layer else gbias.project(x, "p4", rank=8)))
    hidden = gbias.project(hidden, rank=8) if layer else hidden
    assert result.kept == pytest.approx(
        model.head(model.act(hidden).tensor.flatten(1)).square().mean().item(), rel=1e-4
    )


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"loss": 3}, TypeError, "function of the output"),
        ({"layer": "9"}, ValueError, "matches no module"),
        ({"layer": "*"}, ValueError, "one module"),
        ({"layer": "0"}, ValueError, "cannot be ablated: Wrong shape"),
        ({"layer": "0", "space": None}, ValueError, "space is space="),
        ({"space": None}, ValueError, "space="),
        ({"irreps": "E7"}, ValueError, "no irrep"),
    ],
)
def test_bad_input_names_its_cause(changes, error, message):
    arguments = {"model": mlp(), "inputs": torch.ones(2, 8), "loss": torch.sum, "space": GROUP, "irreps": "A1"}
    with pytest.raises(error, match=message):
        gbias.ablate(**arguments | changes)


class Around(nn.Module):
    def __init__(self, function, inner):
        super().__init__()
        self.function, self.first, self.inner, self.last = function, nn.Linear(8, 8), inner, nn.Linear(8, 1)

    def forward(self, x):
        return self.last(self.function(self.inner, self.first(x))).flatten(1).sum(1)


def test_a_layer_that_works_in_place_is_ablated_though_its_result_is_dropped():
    model, x = Around(lambda relu, h: (relu(h), h)[1], nn.ReLU(inplace=True)), torch.randn(4, 8)
    expected = model.last(model.first(x).relu().mean(1, keepdim=True).expand(4, 8)).square().mean()
    kept = gbias.ablate(model, x, torch.square, GROUP, irreps="A1", layer="inner").kept
    assert kept == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize(
    ("function", "inner", "message"),
    [
        (lambda inner, h: inner(h.transpose(0, 1)).transpose(0, 1), nn.Tanh(), "axis 0 is not the batch"),
        (lambda inner, h: (inner(h), h)[1], nn.Tanh(), "does not depend"),
        (lambda inner, h: inner(h, h, h)[0], nn.MultiheadAttention(8, 1, batch_first=True), "several tensors"),
    ],
)
def test_an_ablation_that_would_mislead_is_refused(function, inner, message):
    with pytest.raises(ValueError, match=message):
        gbias.ablate(Around(function, inner), torch.randn(3, 3, 8), torch.square, GROUP, rank=2, layer="inner")


def test_the_penalty_passes_through_a_checkpoint_unless_it_is_reentrant():
    model, x = (
        Around(lambda inner, h: checkpoint(inner, h, use_reentrant=False), nn.Dropout()),
        torch.randn(3, 8),
    )
    plain = Around(lambda inner, h: inner(h), nn.Dropout())
    plain.load_state_dict(model.state_dict())
    for each in (model, plain):
        gbias.linearization_penalty(each, x, GROUP).sum().backward()
    assert_close(next(model.parameters()).grad, next(plain.parameters()).grad, 1e-6)
    model = Around(lambda inner, h: checkpoint(inner, h, use_reentrant=True), nn.Dropout())
    with pytest.raises(RuntimeError, match="use_reentrant=False"):
        gbias.linearization_penalty(model, torch.randn(3, 8), GROUP)


def with_forces(inner, h):
    energy = inner(h)
    torch.autograd.grad(energy.sum(), h)
    return energy


@pytest.mark.parametrize(
    ("build", "shape", "space"),
    [
        (lambda: Around(with_forces, nn.Tanh()), (3, 8), GROUP),
        (
            lambda: Around(nn.Module.__call__, nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)),
            (3, 2, 8),
            GROUP,
        ),
        (lambda: Steerable().eval(), (3, 1, 6, 6), None),
    ],
    ids=["forces", "attention", "escnn in evaluation mode"],
)
def test_the_penalty_can_be_differentiated_again_and_again(build, shape, space):
    model, x = build(), torch.randn(shape)
    for _ in range(2):
        penalty = gbias.linearization_penalty(model, x, space)
        penalty.sum().backward()
    assert_close(penalty, gbias.analyze(model, x, space, depth=2).norm, 1e-4)
    assert sum(weight.grad is not None and bool(weight.grad.any()) for weight in model.parameters()) >= 2


@pytest.mark.parametrize(
    ("space", "width", "rank"), [("2x0e + 2x1o + 2e", 13, 5), ("C3 x D3", 18, 7), ("C6", 6, 3)]
)
def test_under_a_cut_by_rank_the_forces_are_the_energys_gradient(space, width, rank):
    class Potential(nn.Module):
        def __init__(self):
            super().__init__()
            self.features, self.readout = nn.Linear(3, width), nn.Linear(width, 1)

        def forward(self, x):
            energy = self.readout(self.features(x.requires_grad_().sin()).tanh()).sum((1, 2))
            return {
                "energy": energy,
                "slope": (torch.autograd.grad(energy.sum(), x)[0] * direction).sum((1, 2)),
            }

    model, (x, direction) = Potential().double(), torch.randn(2, 1, 2, 3, dtype=torch.float64)

    def ablated(x, key):
        result = gbias.ablate(model, x, lambda out: out[key], space, rank=rank, layer="features")
        return torch.tensor([result.full, result.kept, result.removed], dtype=torch.float64)

    ahead, behind = (ablated(x + step * direction, "energy") for step in (1e-6, -1e-6))
    assert_close(ablated(x, "slope"), (ahead - behind) / 2e-6, 1e-6)
