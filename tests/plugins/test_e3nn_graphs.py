import contextlib
import copy

import pytest
import torch
from e3nn import o3
from e3nn.nn.models.v2106.gate_points_networks import SimpleNetwork
from e3nn.util import jit
from torch import nn
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader

import gbias
from gbias import spaces
from tests.cases import Lambda, Shared
from tests.plugins.graphs import FEATURES, Potential, Taking, collate, graphs, potential
from tests.plugins.test_e3nn import sampled_orbit
from tests.reference import assert_close, assert_matches_orbit, assert_same_figures, gradients_at, state_of

LAYERS = ["harmonics", "message", "update"]


def from_keys(model, data):
    return model.net(data["pos"], data["x"], data["batch"])


# With 3, 1, 1, 1 there are as many edges as nodes, and with 2, 2, 1, 1 as many as graphs.
@pytest.mark.filterwarnings("ignore:Some figures:gbias.GbiasWarning")
@pytest.mark.parametrize("sizes", [(4, 2, 6), (3, 1, 1, 1), (2, 2, 1, 1), (5,)])
def test_each_graph_gets_the_spectra_of_its_own_nodes_and_edges(sizes):
    model, parts = potential(), graphs(*sizes)
    result = gbias.analyze(model, collate(parts), layers=LAYERS, activations=True)
    by_features = gbias.analyze(model, collate(parts), wrt="x")
    assert (result.subject, str(result.space), result.depth) == (
        "local linearizations in 'pos'",
        "O(3) on 1x1o",
        3,
    )
    assert result.layers["update"].spectrum.channels.tolist() == list(sizes)
    assert result.layers["message"].spectrum.channels.tolist() == [size * (size - 1) for size in sizes]
    assert list(result.skipped) == [index for index, size in enumerate(sizes) if size == 1]
    for index in set(range(len(sizes))) - set(result.skipped):
        alone = {key: x.requires_grad_(key != "batch") for key, x in collate([parts[index]]).items()}
        by_pos, by_x = torch.autograd.grad(model(**alone), [alone["pos"], alone["x"]])
        expected = [(result, o3.Irreps("1o"), by_pos), (by_features, FEATURES, by_x)]
        for name in LAYERS:
            module, outputs = model.get_submodule(name), []
            irreps = (module[-1] if name == "update" else module).irreps_out
            with module.register_forward_hook(lambda module, args, y: outputs.append(y.detach())):  # noqa: B023
                gradient = gradients_at(model, name, lambda: model(**alone))  # noqa: B023
            expected += [
                (result.layers[name], irreps, gradient),
                (result.activations[name], irreps, outputs[0]),
            ]
        for part, irreps, tensor in expected:
            assert_close(part.norm[index], gbias.spectrum(tensor[None], irreps).norm(part.p)[0], 1e-3)
        assert_matches_orbit(by_features.spectrum, sampled_orbit(FEATURES, by_x.double(), (1, -1)), index, 1e-4)
        assert result.spectrum.rank()[index] == 3 * min(sizes[index] - 1, 3)


def test_every_way_to_pass_graphs_gives_the_same():
    parts = graphs(4, 2, 6, 3)
    data, objects = collate(parts), [Data(y=torch.ones(1, 1), **part) for part in parts]
    expected = gbias.analyze(potential(), data)
    order = torch.randperm(15)
    by_attribute = Taking(lambda model, data: model.net(data.pos, data.x, data.batch))
    renamed = {"r": data["pos"], "x": data["x"], "idx": data["batch"]}
    for model, inputs, options in [
        (potential(), (data["pos"], data["x"], data["batch"]), {}),
        (potential(), (data["pos"], data["x"]), {"kwargs": {"batch": data["batch"]}}),
        (potential(), {key: x[order] for key, x in data.items()}, {}),
        (potential(), DataLoader(objects, 3), {}),
        (Taking(from_keys), data, {}),
        (Taking(from_keys), [collate(parts[:1]), collate(parts[1:])], {}),
        (by_attribute, Batch.from_data_list(objects), {}),
        (
            Taking(lambda m, d: m.net(*d.values())),
            renamed,
            {"wrt": "r", "batch": "idx", "space": spaces.point_cloud()},
        ),
        (torch.compile(potential(), backend="eager"), data, {}),
    ]:
        assert_same_figures(gbias.analyze(model, inputs, **options), expected, 1e-4)
    assert gbias.analyze(potential(), data, FEATURES).subject == "local linearizations in 'x'"
    single = Taking(lambda model, data: model.net(data.pos, data.x, torch.zeros(data.num_nodes).long()))
    assert_close(gbias.analyze(single, objects[0]).norm, expected.norm[:1], 1e-4)


def test_layers_of_a_loader_and_of_a_whole_jacobian():
    parts = graphs(2, 2, 6, 3)
    model = Taking(lambda model, data: torch.cat([y := from_keys(model, data), y.sin()], dim=1))
    options = {"layers": "net.*", "activations": True, "output": "all"}
    whole = gbias.analyze(model, collate(parts), **options)
    assert_same_figures(gbias.analyze(model, [collate([part]) for part in parts], **options), whole, 1e-3)
    assert whole.linearization.shape == (13, 2, 3)


def test_chance_has_the_graphs_own_sizes():
    spectrum = (
        gbias.analyze(potential(), collate(graphs(2, 2, 2, 9)), layers="update").layers["update"].spectrum
    )
    noise = [
        gbias.spectrum(torch.randn(500, size, 19), spectrum._action).effective_rank(1) for size in (2, 2, 2, 9)
    ]
    levels = torch.tensor([0.2, 0.5, 0.9]).double()
    assert_close(spectrum.chance.effective_rank(1).quantile(levels), torch.cat(noise).quantile(levels), 0.02)


def test_edges_that_are_found_inside_cost_no_further_pass():
    passes = Shared()

    def counted(model, data):
        data["pos"].register_hook(passes.append)
        return from_keys(model, data)

    assert len(gbias.analyze(Taking(counted), collate(graphs(4, 3, 6)), layers="all").layers) > 5
    assert len(passes) == 1


@pytest.mark.parametrize(
    "mix", [lambda pos: pos - pos.mean(0).square() * pos, lambda pos: pos / pos.abs().max()]
)
def test_graphs_that_interact_are_refused(mix):
    data = collate(graphs(4, 3, 6))
    data["pos"][0, 0] = 3
    with pytest.raises(ValueError, match="mixes the samples"):
        gbias.analyze(Taking(lambda model, d: from_keys(model, d | {"pos": mix(d["pos"])})), data)


def set_the_flag(pos):
    pos.requires_grad = True
    return pos


@pytest.mark.parametrize(
    "prepare",
    [torch.Tensor.requires_grad_, set_the_flag, lambda pos: pos.detach().clone().requires_grad_()],
    ids=["in place", "flag", "detached"],
)
def test_forces_inside_forward(prepare):
    def with_forces(model, data):
        data["pos"] = prepare(data["pos"])
        energy = from_keys(model, data)
        (slope,) = torch.autograd.grad(energy.sum(), data["pos"], create_graph=model.training)
        return {"forces": -slope, "energy": energy}

    def power(out):
        return out["forces"].square().sum(1)

    model, data = Taking(with_forces), collate(graphs(4, 3))
    before = state_of(model)
    result = gbias.analyze(model, data, layers="net.update")
    assert (state_of(model), data["pos"].requires_grad) == (before, False)
    assert_same_figures(result, gbias.analyze(Taking(from_keys), data, layers="net.update"))
    own = copy.deepcopy(data)
    out = model.train()(own)
    assert_close(result.linearization, -out["forces"], 1e-5)
    (expected,) = torch.autograd.grad(power(out).sum(), own["pos"])
    assert_close(gbias.analyze(model, data, depth=3, output=power).linearization, expected, 1e-5)
    with pytest.raises(ValueError, match=r"itself a gradient.*depth="):
        gbias.analyze(model, data, output=power)


def test_training_on_forces_ends_on_the_same_bits():
    endings = []
    for watched in (False, True):
        torch.manual_seed(0)
        model = Potential()
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        with gbias.attach(model, every=2, layers="all") if watched else contextlib.nullcontext() as probe:
            for size in range(2, 7):
                data = collate(graphs(size, 3))
                energy = model(data["pos"].requires_grad_(), data["x"], batch=data["batch"])
                optimizer.zero_grad()
                torch.autograd.grad(energy.sum(), data["pos"], create_graph=True)[0].square().sum().backward()
                optimizer.step()
        endings.append([*model.state_dict().values(), torch.get_rng_state()])
    assert all(map(torch.equal, *endings))
    assert len(probe.history) == 3


@pytest.mark.slow
def test_a_scripted_model_works_at_the_input_and_names_its_layers():
    model, data = jit.script(Potential()), collate(graphs(4, 3))
    model.load_state_dict(potential().state_dict())
    assert_same_figures(gbias.analyze(model, data, depth=3), gbias.analyze(potential(), data), 1e-4)
    with pytest.raises(ValueError, match="'message' cannot be hooked: it is scripted"):
        gbias.analyze(model, data, depth=3, layers="message")


class Spring(nn.Module):
    def forward(self, pos, batch, forces: bool = True):
        energy = pos.pow(4).sum(1)
        return {"energy": energy, "slope": torch.autograd.grad([energy.sum()], [pos])[0] if forces else None}


def test_a_scripted_model_that_frees_its_graph_is_explained():
    model, data = torch.jit.script(Spring()), collate(graphs(4, 3))
    inputs = (data["pos"], data["batch"])
    with pytest.raises(ValueError, match=r"frees its graph.*kwargs="):
        gbias.analyze(model, inputs, depth=1)
    result = gbias.analyze(model, inputs, depth=1, kwargs={"forces": False})
    assert_close(result.linearization, 4 * data["pos"] ** 3, 1e-6)
    assert "summed over each graph's nodes" in result.output


def test_the_simple_networks_zero_forces_are_named_and_its_layers_measured():
    model = SimpleNetwork(FEATURES, "0e", 9.0, 3.0, 4.0, mul=1, layers=0, lmax=1)
    data = collate(graphs(4, 3))
    with pytest.raises(ValueError, match="zero gradient in samples 0, 1"):
        gbias.analyze(model, data)
    with pytest.warns(gbias.GbiasWarning, match="zero gradient in samples 0, 1"):
        result = gbias.analyze(model, data, layers="mp.layers.?")
    assert result.norm.isnan().all()
    assert result.layers["mp.layers.0"].norm.isfinite().all()


def test_a_non_finite_gradient_stays_in_its_graph():
    def with_an_angle(model, data):
        off_axis = data["pos"][:, :2].square().sum(1, keepdim=True).sqrt()
        return from_keys(model, data).index_add(0, data["batch"], off_axis)

    data = collate(graphs(3, 4, 2))
    data["pos"][4, :2] = 0
    with pytest.warns(gbias.GbiasWarning, match="non-finite gradient in sample 1"):
        assert gbias.analyze(Taking(with_an_angle), data).norm.isnan().tolist() == [False, True, False]


def test_after_double_the_constants_need_the_floor_of_single_precision():
    """For the harmonics x of one direction, the 2e part of x ⊗ x is parallel to x, and so is each gradient."""
    product = o3.FullTensorProduct("2e", "2e", ["2e"]).double()
    model = Lambda(lambda x: (product(x[:, 0], x[:, 0]) * x[:, 1]).sum(1) + x[:, 2].square().sum(1))
    x = o3.spherical_harmonics(2, torch.randn(1, 1, 3).double(), True).expand(1, 3, 5)
    ranks = [gbias.analyze(model, x, o3.Irreps("2e"), 2, floor=floor).spectrum.rank() for floor in (None, 1e-6)]
    assert ranks[0] > ranks[1] == 5
