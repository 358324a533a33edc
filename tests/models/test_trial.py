"""Every call refuses a model that breaks an assumption, and measures the same model once it is mended."""

import warnings

import numpy as np
import pytest
import torch
from e3nn import o3
from torch import nn
from torch.nn import functional as F

import gbias
from gbias import spaces
from tests.cases import Lambda, Shared
from tests.reference import assert_close

G = gbias.groups.dihedral(4)


def recorded(model, x):
    with warnings.catch_warnings(record=True) as caught, gbias.attach(model, G, depth=2) as probe:
        warnings.simplefilter("always")
        model(x)
    if not probe.history:
        raise ValueError(caught[0].message)


CALLS = {
    "analyze": lambda model, x: gbias.analyze(model, x, G, depth=2),
    "layers alone": lambda model, x: gbias.analyze(model, x, G, depth=2, layers="2", wrt=False),
    "attach": recorded,
    "survey": lambda model, x: gbias.survey(model, x, G, layers="2"),
    "penalty": lambda model, x: gbias.linearization_penalty(model, x, G),
    "ablate": lambda model, x: gbias.ablate(model, x, torch.square, G, irreps="E1"),
    "ablate a weight": lambda model, x: gbias.ablate(model, x, torch.square, G, irreps="E1", layer="3.weight"),
    "orbit_spectrum": lambda model, x: gbias.orbit_spectrum(model, x, G),
    "invariance_error": lambda model, x: gbias.invariance_error(model, x, G),
}
RANDOM = {
    "dropout": lambda h: F.dropout(h, 0.1),
    "numpy": lambda h: h * np.random.rand(),
    "its own generator": lambda h, own=torch.Generator(): h + torch.rand(h.shape, generator=own),  # noqa: B008
    "fresh entropy": lambda h: h * torch.from_numpy(np.random.default_rng().random(h.shape, np.float32)),
}
MIXING = {
    "statistics": lambda h: (h - h.mean(0)) / h.std(0),
    "detached statistics": lambda h: h - h.mean(0).detach(),
    "a recurrence": lambda h: h.detach().cumsum(0) + h,
    "the size of the batch": lambda h: h / len(h),
    "batch norm": nn.BatchNorm1d(8, track_running_stats=False),
}


def around(step):
    return nn.Sequential(
        nn.Linear(8, 8), Lambda(step), nn.Linear(8, 8, bias=False), nn.Linear(8, 2, bias=False)
    )


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("step", RANDOM)
@pytest.mark.parametrize("count", [2, 12])
def test_a_random_model_is_refused(call, step, count):
    with pytest.raises(ValueError, match="model is random"):
        CALLS[call](around(RANDOM[step]), torch.randn(count, 8))


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("step", MIXING)
def test_samples_that_interact_are_refused(call, step):
    with pytest.raises(ValueError, match="mixes the samples"):
        CALLS[call](around(MIXING[step]), torch.randn(12, 8))


ORDINARY = {
    "dropout that stops": nn.Dropout(),
    "a draw that is not used": lambda h: h if torch.rand(()) < 2 else 0,
    "a fixed size of batch": lambda h: h.view(12, 2, 4).flip(1).view(12, 8),
    "a shift that cancels": lambda h: (h - h.max()).softmax(1),
    "squeeze": lambda h: h[:, None].squeeze().tanh(),
    "half precision inside": lambda h: h.bfloat16().tanh().float(),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("step", ORDINARY)
def test_an_ordinary_model_is_not(call, step):
    CALLS[call](around(ORDINARY[step]), torch.randn(12, 8))


def graphs(sizes=(4, 3, 5)):
    batch = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    return {"pos": torch.randn(len(batch), 3), "batch": batch}


@pytest.mark.parametrize("call", [gbias.orbit_spectrum, gbias.invariance_error, gbias.linearization_penalty])
def test_graphs_that_interact_are_refused(call):
    def energy(data, is_centred_on_all=True):
        pos = data["pos"] - is_centred_on_all * data["pos"].mean(0).detach()
        return pos.new_zeros(int(data["batch"].max()) + 1).index_add(0, data["batch"], pos.square().sum(1))

    call(lambda data: energy(data, False), graphs(), spaces.point_cloud())
    with pytest.raises(ValueError, match="mixes the samples"):
        call(lambda data: energy(data), graphs(), spaces.point_cloud())


def test_a_probe_makes_the_trial_once():
    sizes = Shared()
    model = around(lambda h: sizes.append(len(h)) or h)
    with gbias.attach(model, G, every=1):
        for _ in range(3):
            model(torch.randn(12, 8))
    assert sizes == [12, 2] + [12] * 5


def test_a_trial_that_showed_nothing_is_made_again():
    model = around(MIXING["detached statistics"])
    nn.init.zeros_(model[3].weight)
    with gbias.attach(model, G, inputs=torch.randn(12, 8), layers="2", activations=True, every=99) as probe:
        with pytest.warns(gbias.GbiasWarning, match="NaN"):
            probe.record()
        nn.init.normal_(model[3].weight)
        with pytest.raises(ValueError, match="mixes the samples"):
            probe.record()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_dynamic", [True, False])
def test_a_quantized_branch_is_refused(is_dynamic):
    branch = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(8, 8)), {nn.Linear})
    if not is_dynamic:
        branch = Lambda(lambda h: torch.quantize_per_tensor(h, 0.1, 0, torch.qint8).dequantize())
    with pytest.raises(ValueError, match="passes no gradient"):
        gbias.analyze(lambda x: (x + branch(x)).sum(1), torch.randn(4, 8), G, depth=2)


def test_constants_that_were_computed_in_float32_set_the_floor_of_a_double_model():
    square = o3.TensorSquare("1x2e").double()
    y = o3.spherical_harmonics(2, torch.randn(4, 3).double(), True)
    z = torch.stack([y, square(y)[:, 1:6]], 1)  # The two are parallel.

    def model(z):
        return z[:, 0].square().sum(1) + (z[:, 1] * square(z[:, 0].detach())[:, 1:6]).sum(1)

    result = gbias.analyze(model, z, "2e", depth=10)
    assert result.spectrum.rank().tolist() == [5] * 4
    assert "computed in torch.float32" in str(result.notes)


def test_an_ambiguous_layout_is_refused_and_each_reading_works():
    x = torch.randn(2, 16, 16, 3)

    def model(x):
        return x.square().sum((1, 2, 3))

    for call in (lambda space: gbias.analyze(model, x, space, depth=2), lambda space: gbias.spectrum(x, space)):
        with pytest.raises(ValueError, match="channels come last"):
            call("p1")
        call(spaces.image("p1").bind(x.shape))
    last = gbias.analyze(model, x, spaces.rearranged("p1", "b h w c -> b c h w"), depth=2)
    assert_close(last.norm, gbias.spectrum(2 * x.permute(0, 3, 1, 2), "p1").norm(1), 1e-5)
    x = torch.randn(2, 1, 8, 8)
    with pytest.raises(ValueError, match=r'spaces\.image\("D4"\).*spaces\.regular\("D4"\)'):
        gbias.analyze(model, x, "D4", depth=2)
    assert gbias.analyze(model, x, spaces.regular("D4"), depth=2).space.shape == (8,)


def test_a_map_of_outputs_is_no_list_of_logits():
    model, x = nn.Conv2d(1, 3, 3), torch.randn(2, 1, 4, 4)
    with pytest.raises(ValueError, match="no list of logits"):
        gbias.analyze(model, x, "p4m")
    assert gbias.analyze(model, x, "p4m", output="all").spectrum.outputs == 12
    assert "runner-up, of 3" in gbias.analyze(model, x[..., :3, :3], "p4m").output


def test_a_field_that_turns_is_no_list_of_logits():
    from escnn import gspaces
    from escnn import nn as enn

    plane, x = gspaces.rot2dOnR2(4), torch.randn(4, 1, 3, 3)
    scalar = plane.type(plane.trivial_repr)
    logits, vector = (enn.R2Conv(scalar, out, 3) for out in (scalar + scalar, plane.type(plane.irrep(1))))
    assert "runner-up, of 2" in gbias.analyze(logits, x).output
    with pytest.raises(ValueError, match=r"no list of logits.*out\.tensor\.flatten\(1\)\.square\(\)\.sum\(1\)"):
        gbias.analyze(vector, x)
    assert gbias.analyze(vector, x, output=lambda out: out.tensor.flatten(1).square().sum(1)).norm.all()


def test_a_declared_vector_is_no_list_of_logits():
    layer, x = o3.Linear("2x1o", "1x1o"), torch.randn(4, 6)
    for model in (layer, nn.Sequential(layer)):
        with pytest.raises(ValueError, match=r"declared as 1x1o.*out\.flatten\(1\)\.square\(\)\.sum\(1\)"):
            gbias.analyze(model, x)
        assert gbias.analyze(model, x, output=lambda out: out.flatten(1).square().sum(1)).norm.all()
    assert "runner-up, of 3" in gbias.analyze(o3.Linear("3x0e+1x1o", "3x0e"), x).output


def test_an_output_of_several_parts_is_refused_with_a_choice_that_runs():
    x = torch.randn(4, 8)
    with pytest.raises(TypeError, match="one of its keys, 'a', 'b', or"):
        gbias.analyze(lambda x: {"a": x, "n": x.argmax(1), "b": x.sum(1)}, x, G, depth=2)
    with pytest.raises(TypeError, match=r"lambda out: out\[1\]\[:, 0\]\."):
        gbias.analyze(lambda x: (x.sum(), x, x), x, G, depth=2)
    result = gbias.analyze(lambda x: {"a": x, "inferred_total_energy": x.sum(1)}, x, G, depth=2)
    assert "inferred_total_energy" in result.output


@pytest.mark.parametrize("output", ["forces", ("all", "forces")])
def test_forces_are_not_summed_over_their_graph(output):
    def model(data):
        return {"forces": data["pos"] ** 3}

    data = graphs()
    with pytest.raises(ValueError, match="sum over each graph may cancel") as refusal:
        gbias.analyze(model, data, depth=2, output=output)
    line = str(refusal.value).partition("such as ")[2].partition(", which")[0]
    assert_close(
        gbias.analyze(model, data, depth=2, output=eval(line)).linearization, 6 * data["pos"] ** 5, 1e-5
    )


def test_a_layers_type_is_not_taken_for_an_input_that_is_laid_out_otherwise():
    norm, x = o3.Norm("2x1o", squared=True), torch.randn(4, 6)
    assert gbias.analyze(lambda x: norm(x / x.norm(dim=1, keepdim=True))[:, 0], x, depth=2).group.name == "O(3)"
    with pytest.raises(ValueError, match=r"not equivariantly.*space="):
        gbias.analyze(lambda x: norm(2 * x.view(-1, 3, 2).mT.flatten(1))[:, 0], x, depth=2)


@pytest.mark.parametrize("count", [4, 12])
def test_the_size_of_the_batch_may_not_count_with_several_inputs(count):
    inputs, net = (torch.randn(count, 8), torch.rand(count, 1)), around(torch.tanh)
    gbias.analyze(lambda x, t: net(x * t), inputs, G)
    with pytest.raises(ValueError, match="mixes the samples"):
        gbias.analyze(lambda x, t: net(x * t) / len(x), inputs, G)


def test_graphs_may_not_share_their_mean_size():
    def energy(data, size=None):
        count = int(data["batch"].max()) + 1
        by_node = (data["pos"].square().sum(1) / (size or len(data["pos"]) / count)).tanh()
        return torch.zeros(count).index_add(0, data["batch"], by_node)

    gbias.analyze(lambda data: energy(data, 4), graphs((9, 3, 12)), depth=1)
    with pytest.raises(ValueError, match="mixes the samples"):
        gbias.analyze(lambda data: energy(data), graphs((9, 3, 12)), depth=1)
