import pytest
import torch
from escnn import group, gspaces
from escnn import nn as enn
from torch import nn

import gbias
from tests.reference import (
    assert_close,
    assert_matches_orbit,
    assert_same_training,
    gradients_one_by_one,
    margin,
    state_of,
    with_shifts,
)


class Net(nn.Module):
    """Wraps and unwraps its own tensors, and registers its layers out of order."""

    def __init__(self, prepare=lambda x: x, norm=enn.InnerBatchNorm):
        super().__init__()
        gspace = gspaces.flipRot2dOnR2(4)
        self.scalar, hidden = gspace.type(gspace.trivial_repr), gspace.type(*2 * [gspace.regular_repr])
        self.head = nn.Linear(2, 3)
        self.second = enn.SequentialModule(enn.R2Conv(hidden, hidden, 3, padding=1), enn.GroupPooling(hidden))
        self.first = enn.SequentialModule(
            enn.R2Conv(self.scalar, hidden, 3, padding=1),
            norm(hidden),
            enn.ReLU(hidden, inplace=True),
            enn.PointwiseDropout(hidden, 0.2),
        )
        self.prepare = prepare

    def forward(self, x):
        return self.head(self.second(self.first(self.scalar(self.prepare(x)))).tensor.mean((2, 3)))


def expected_gradients(model, x):
    model.eval()
    rows = [row[None].clone().requires_grad_() for row in x]
    return torch.cat([torch.autograd.grad(margin(model(row)), row, retain_graph=True)[0] for row in rows])


@pytest.mark.parametrize("norm", [enn.InnerBatchNorm, enn.IIDBatchNorm2d])
@pytest.mark.parametrize("mode", ["as built", "train", "eval", "inference"])
def test_a_wrapped_model_is_read_and_left_as_found(mode, norm):
    model, x = Net(norm=norm), torch.randn(4, 1, 7, 7)
    if mode != "as built":
        with torch.inference_mode(mode == "inference"):
            model.train(mode == "train")
    before = state_of(model)
    result = gbias.analyze(model, x)
    assert state_of(model) == before
    assert (result.group.name, result.group.order, result.depth, result.notes) == ("p4m", 392, 3, ())
    assert "space and depth read from the model" in str(result)
    gradients = expected_gradients(model.train(), x)
    assert_close(result.linearization, gradients, 1e-5)
    turned = torch.cat([model.scalar.transform(gradients[:1], g) for g in model.scalar.fibergroup.elements])
    assert_matches_orbit(result.spectrum, with_shifts(turned).double(), tolerance=1e-5)


def test_the_cached_filters_graph_survives_an_analysis():
    model, x = Net().eval(), torch.randn(2, 1, 7, 7)
    gbias.analyze(model, x)
    model(x).sum().backward()
    assert model.first[0].weights.grad.any()


def test_stale_filters_are_analysed_as_the_model_uses_them_and_reported():
    model, x = Net().eval(), torch.randn(2, 1, 7, 7)
    fresh = gbias.analyze(model, x)
    model.first[0].weights.data.normal_()
    with pytest.warns(gbias.GbiasWarning, match=r"'first\.0'.*no longer match"):
        assert torch.equal(gbias.analyze(model, x).norm, fresh.norm)
    assert not torch.allclose(gbias.analyze(model.train(), x).norm, fresh.norm)


def test_bare_modules_take_plain_or_geometric_tensors():
    layers, x = Net().first, torch.randn(3, 1, 6, 6)

    def total(y):
        return y.tensor.sum((1, 2, 3))

    plain, geometric = (gbias.analyze(layers, value, output=total) for value in (x, layers.in_type(x)))
    assert torch.equal(plain.norm, geometric.norm)
    assert plain.depth == 1
    with pytest.raises(ValueError, match=r"expected \(batch, 1, height, width\), received \(3, 6, 6\)"):
        gbias.analyze(layers, x[:, 0])


def test_a_module_of_two_fields_takes_plain_tensors_by_position_or_by_name():
    gspace = gspaces.no_base_space(group.cyclic_group(4))
    model = enn.GatedNonLinearity2((gspace.type(gspace.trivial_repr), gspace.type(gspace.regular_repr)))
    gates, x = torch.randn(3, 1), torch.randn(3, 4)
    expected = torch.sigmoid(gates - model.bias[0]).detach() * torch.eye(4)[0]
    for inputs in ((gates, x), {"input": x, "gates": gates}):
        result = gbias.analyze(model, inputs, depth=1, wrt="input", output=0)
        assert_close(result.linearization, expected, 1e-6)
        assert str(result.space) == "C4 on a field type of size 4"


class OnPoints(nn.Module):
    def __init__(self):
        super().__init__()
        gspace = gspaces.rot2dOnR2(4)
        self.scalar, self.hidden = gspace.type(gspace.trivial_repr), gspace.type(gspace.regular_repr)
        self.first = enn.R2PointConv(self.scalar, self.hidden, width=2.0, n_rings=3)
        self.second = enn.R2PointConv(self.hidden, self.scalar, width=2.0, n_rings=3)

    def forward(self, x, pos, batch):
        edges = ((batch[:, None] == batch) & ~torch.eye(len(batch), dtype=torch.bool)).nonzero().T
        return self.second(self.first(self.scalar(x, pos), edges), edges).tensor.square()


def test_point_convolutions_are_counted_and_their_fields_need_a_space():
    model, x, batch = OnPoints(), torch.randn(7, 1, requires_grad=True), torch.tensor([0] * 3 + [1] * 4)
    inputs = {"x": x, "pos": torch.randn(7, 2), "batch": batch}
    options = {"space": model.scalar.representation, "wrt": "x"}
    result = gbias.analyze(model, inputs, layers={"first": model.hidden.representation}, **options)
    assert (result.depth, result.layers["first"].spectrum.channels.tolist()) == (2, [3, 4])
    assert_close(result.linearization, torch.autograd.grad(model(**inputs).sum(), x)[0], 1e-5)
    with pytest.raises(ValueError, match=r"point cloud.*representation"):
        gbias.analyze(model, inputs, layers="first", **options)
    with pytest.raises(ValueError, match="point cloud"):
        gbias.spectrum(model.scalar(x, inputs["pos"]))


def test_an_equivariant_mlp():
    gspace = gspaces.no_base_space(group.cyclic_group(5))
    regular = gspace.type(gspace.regular_repr)
    model = enn.SequentialModule(enn.Linear(regular, regular), enn.ELU(regular), enn.Linear(regular, regular))
    x = torch.randn(3, 5)
    result = gbias.analyze(model, x, output=0)
    gradients = gradients_one_by_one(lambda row: model(regular(row)).tensor[:, 0], x)
    assert_close(result.norm, torch.fft.fft(gradients).abs().sum(1), 1e-5)


def test_a_linear_invariant_model_has_only_the_trivial_irrep():
    gspace = gspaces.flipRot2dOnR2(4)
    scalar, hidden = gspace.type(gspace.trivial_repr), gspace.type(gspace.regular_repr)
    convolutions = [
        enn.R2Conv(a, b, 3, padding=1, padding_mode="circular") for a, b in [(scalar, hidden), (hidden, scalar)]
    ]
    result = gbias.analyze(
        enn.SequentialModule(*convolutions), torch.randn(2, 1, 8, 8), output=lambda y: y.tensor.mean((1, 2, 3))
    )
    assert result.spectrum.rank().tolist() == [1, 1]
    assert_close(result.spectrum.energy()[:, 0], [1.0, 1.0])


def test_what_a_wrapper_does_to_the_input():
    x = torch.randn(3, 1, 6, 6)
    model = Net(lambda x: x.view(-1, 1, 6, 6))
    flat = gbias.analyze(model, x.flatten(1))
    assert torch.equal(flat.norm, gbias.analyze(model, x).norm)
    assert flat.linearization.shape == (3, 36)
    assert "is changed before" in gbias.analyze(Net(lambda x: (x - 0.1) / 0.3), x).notes[0]
    assert gbias.analyze(Net(), torch.randn(2, 1, 6, 9)).group.name == "pmm"
    with pytest.raises(ValueError, match=r"weighted layer.*space="):
        gbias.analyze(Net(nn.Conv2d(1, 1, 3, padding=1)), x)
    with pytest.raises(ValueError, match=r"does not fit.*space="):
        gbias.analyze(Net(lambda x: x.mean(1, keepdim=True)), x.expand(3, 3, 6, 6))


def test_batch_statistics_that_leave_no_trace_in_the_gradient_are_refused():
    model = Net(norm=lambda hidden: enn.IIDBatchNorm2d(hidden, track_running_stats=False))
    with pytest.raises(ValueError, match="track_running_stats"):
        gbias.analyze(model, torch.randn(3, 1, 6, 6))


def test_training_ends_on_the_same_bits():
    assert len(assert_same_training(Net, (4, 1, 7, 7)).history) == 3
