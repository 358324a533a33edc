"""Graph models layer by layer, an error for each output, and a band that follows the function."""

import math
from functools import partial

import pytest
import torch
from e3nn import o3
from torch import nn

import gbias
from gbias import cli, spaces
from tests.cases import Lambda, Shared
from tests.reference import assert_close

POINTS = spaces.point_cloud()
OUTPUTS = {"energy": "invariant", "forces": POINTS}


class Potential(nn.Module):
    """Exact, unless `fault` is set: its second layer then favours one axis."""

    def __init__(self, fault=0.0):
        super().__init__()
        self.first, self.second = o3.Linear("1o", "3x1o"), o3.Linear("3x1o", "2x1o")
        self.second.register_forward_hook(lambda module, args, y: y * (1 + fault * torch.eye(6)[0]))
        self.last = o3.Norm("2x1o", squared=True)
        self.double()

    def forward(self, data):
        pos, (source, target) = data["pos"].requires_grad_(), data["edge_index"]
        shifts = data["shifts"] if "shifts" in data else data["unit_shifts"] @ data["cells"][0]
        edges = (-self.last(self.second(self.first(pos[target] - pos[source] + shifts))) / 9).exp().sum(1)
        batch = data.get("batch", torch.zeros(len(pos), dtype=torch.int64))
        energy = edges.new_zeros(int(batch.max()) + 1).index_add(0, batch[source], edges)
        forces = -torch.autograd.grad(energy.sum(), pos, create_graph=True)[0]
        return {"energy": energy, "forces": forces, "positions": 2 * pos}


def crystals(count=3, side=3.0, with_shifts=True):
    cell, counts = side * torch.eye(3).double(), torch.randint(-1, 2, (10 * count, 3)).double()
    edges = torch.randint(4, (2, 10 * count)) + 4 * (torch.arange(10 * count) // 10)
    data = {
        "pos": torch.rand(4 * count, 3).double() @ cell,
        "edge_index": edges,
        "cells": cell.repeat(count, 1, 1),
    }
    data |= {"shifts": counts @ cell} if with_shifts else {"unit_shifts": counts}
    return data | {"batch": torch.arange(4 * count) // 4} if count > 1 else data


def built(fault):
    torch.manual_seed(0)
    return Potential(fault)


@pytest.mark.parametrize("with_shifts", [True, False])
@pytest.mark.parametrize("count", [1, 3])
def test_an_exact_potential_is_exact_in_every_layer_and_output(count, with_shifts):
    data = crystals(count, with_shifts=with_shifts)
    result = gbias.equivariance(built(0), data, POINTS, output_transform=OUTPUTS, layers="all", elements=4)
    assert (list(result.outputs), result.breaks_at) == (["energy", "forces"], None)
    assert {"first", "second", "last"} <= result.layers.keys()
    assert max(part.error for part in (result, *result.layers.values())) < 1e-6
    share = gbias.orbit_spectrum(lambda data, model=built(0): model(data)["energy"], data, POINTS, max_degree=1)  # noqa: B008
    assert_close(share.energy()[:, 0], torch.ones(count), 1e-9)


def test_the_first_broken_layer_is_named_and_each_output_has_its_own_units():
    model, data = built(0.5), crystals()
    result = gbias.equivariance(model, data, POINTS, output_transform=OUTPUTS, layers="all", elements=4)
    assert result.breaks_at == "second"
    assert "round-off at 'second'" in str(result)
    turns = POINTS.bind((1, 3))._mover.trials(4)
    moved = [
        {name: POINTS.act(g, y) if y.is_floating_point() else y for name, y in data.items()} for g in turns
    ]
    before, after = model(dict(data)), list(map(model, moved))
    energy = max((each["energy"] - before["energy"]).square().mean().sqrt() for each in after)
    forces = max(
        (each["forces"] - POINTS.act(g, before["forces"])).square().mean().sqrt()
        for g, each in zip(turns, after, strict=True)
    )
    assert [part.absolute for part in result.outputs.values()] == pytest.approx([energy.item(), forces.item()])
    assert result.error == max(part.error for part in result.outputs.values())


def test_an_output_that_is_not_there_is_named():
    with pytest.raises(ValueError, match=r"no 'stress'.*'energy', 'forces'"):
        gbias.invariance_error(built(0), crystals(), POINTS, output_transform={"stress": "invariant"})


def test_a_function_has_a_rule_for_each_output_too():
    def inverted(data):
        return {name: -y if y.is_floating_point() else y for name, y in data.items()}

    rules = {"energy": "invariant", "forces": torch.neg}
    assert gbias.invariance_error(built(0), crystals(), inverted, output_transform=rules) < 1e-12


@pytest.mark.parametrize("call", [gbias.invariance_error, gbias.orbit_spectrum])
def test_an_input_that_may_be_geometric_is_refused_by_name_if_the_model_reads_it(call):
    data = {"pos": torch.randn(6, 3), "batch": torch.arange(6) // 2, "field": torch.randn(6, 3).round()}

    def energy(data):
        return torch.zeros(3).index_add(0, data["batch"], (data["pos"] * data["field"]).sum(1))

    with pytest.raises(ValueError, match=r"moves=\['pos', 'field'\] if so, and moves=\['pos'\] if not"):
        call(energy, data, POINTS)
    both, alone = (call(energy, data, POINTS, moves=names) for names in (["pos", "field"], ["pos"]))
    if call is gbias.orbit_spectrum:
        both, alone = (1 - each.energy()[:, 0].min() for each in (both, alone))
    assert both < 1e-5 < 0.5 < alone


def test_features_move_in_their_own_space():
    data = {"pos": torch.randn(6, 3), "x": torch.randn(6, 4), "batch": torch.arange(6) // 2}

    def energy(data):
        return torch.zeros(3).index_add(
            0, data["batch"], (data["pos"] * data["x"][:, 1:]).sum(1) * data["x"][:, 0]
        )

    assert gbias.invariance_error(energy, data, POINTS, moves={"pos": None, "x": "0e + 1o"}) < 1e-5


@pytest.mark.parametrize("shape", [(), (1,), (1, 1)])
@pytest.mark.parametrize("as_graph", [True, False])
def test_one_molecule_with_one_output_is_measured_against_its_own_length(shape, as_graph):
    pos = torch.randn(5, 3).double()

    def energy(x, power):
        pos = x["pos"] if as_graph else x
        return torch.pdist(pos, power).sum().reshape(shape)

    x = {"pos": pos, "z": torch.ones(5).long()} if as_graph else pos
    assert gbias.invariance_error(lambda x: energy(x, 2), x, POINTS) < 1e-12
    turns = POINTS.bind((1, 3))._mover.trials(3)
    expected = max(abs(torch.pdist(POINTS.act(g, pos), 1).sum() / torch.pdist(pos, 1).sum() - 1) for g in turns)
    assert gbias.invariance_error(lambda x: energy(x, 1), x, POINTS, elements=3) == pytest.approx(
        expected.item()
    )


def test_a_loss_alone_counts_against_its_own_length():
    x = torch.rand(6, 4).double()
    expected = abs(x[:, -1].mean() / x[:, 0].mean() - 1).item()
    assert gbias.invariance_error(lambda x: x[:, 0].mean(), x, lambda x: x.flip(1)) == pytest.approx(expected)


def test_a_layer_norm_is_not_taken_for_a_change_of_channels():
    places, embed = torch.randn(16, 8), nn.Linear(3, 8)

    def tokens(x):
        return nn.functional.layer_norm(embed(x.flatten(2).mT) + places, (8,))

    x = torch.randn(16, 3, 4, 4)
    assert gbias.invariance_error(tokens, x, spaces.image("D4"), output_transform=spaces.tokens("D4")) > 0.5


@pytest.mark.slow
def test_a_pattern_leaves_out_what_it_cannot_read_and_measures_the_rest():
    import cuequivariance as cue
    import cuequivariance_torch as cuet
    from e3nn.nn.models.v2104.voxel_convolution import Convolution

    irreps = cue.Irreps("O3", "2x0e + 3x1o")
    model = nn.Sequential(cuet.Linear(irreps, irreps, layout=cue.ir_mul, method="naive"))
    errors = gbias.invariance_error(
        model, torch.randn(8, 11), cue.IrrepsAndLayout(irreps, cue.ir_mul), layers="all"
    )
    assert errors["0"] <= max(errors.values()) < 1e-5
    voxels = Convolution("0e", "2x0e+2x1o", "0e+1o", diameter=3.0, num_radial_basis=2)
    pool = Lambda(lambda h: (h * h[:, :1].tanh()).mean((2, 3, 4)))
    model = nn.Sequential(nn.Identity(), voxels, pool, o3.Linear("2x0e+2x1o", "0e+2x1o"))
    with pytest.warns(gbias.GbiasWarning, match="Left out is the output of '1'"):
        errors = gbias.invariance_error(model, torch.randn(6, 1, 5, 5, 5), spaces.volume("Oh"), layers="[13]")
    assert max(errors["3"], errors[""]) < 1e-4


@pytest.mark.parametrize(("group", "label"), [("SO(2)", "k=7"), ("O(2)", "E7"), ("SO(3)", "l=7")])
def test_the_band_rises_to_a_pure_degree_even_where_it_folds_onto_the_grid(group, label):
    x = torch.eye(3 if group == "SO(3)" else 2).double()

    def wave(x):
        if group == "SO(3)":
            return o3.spherical_harmonics(7, x, False)[:, 0]
        return torch.view_as_complex(x.contiguous()).pow(7).real

    spectrum = gbias.orbit_spectrum(wave, x, spaces.point_cloud(group))
    shares = dict(
        zip((irrep.label for irrep in spectrum.group.irreps), spectrum.energy().mean(0).tolist(), strict=True)
    )
    assert shares[label] + shares.get("k=-7", 0) == pytest.approx(1)


def test_batches_that_need_different_bands_are_one_spectrum():
    def model(x):
        z = torch.view_as_complex(x.contiguous())
        return z.real + (z.abs() > 1) * z.pow(5).real

    x = torch.tensor([[0.5, 0.0], [0.0, 0.7], [2.0, 0.0], [1.0, 1.0]]).double()
    parts, whole = (
        gbias.orbit_spectrum(model, each, spaces.point_cloud("O(2)")) for each in (iter(x.split(2)), x)
    )
    assert_close(parts.energy(), whole.energy())


def test_a_function_with_no_band_is_refused_with_a_line_that_works():
    x, space = torch.randn(2, 2).double(), spaces.point_cloud("SO(2)")
    with pytest.raises(ValueError, match=r"beyond the band.*max_degree=93"):
        gbias.orbit_spectrum(lambda x: (1e4 * x[:, 0]).sin(), x, space)
    with pytest.warns(gbias.GbiasWarning, match="beyond the band"):
        assert (
            gbias.orbit_spectrum(lambda x: (1e4 * x[:, 0]).sin(), x, space, max_degree=93).beyond_band.min()
            > 0.1
        )


def test_a_probe_has_each_layers_error_from_the_orbits_own_passes(tmp_path):
    passes, square, x = Shared(), spaces.image("D4"), torch.randn(8, 1, 5, 5)
    model = nn.Sequential(Lambda(lambda x: passes.append(len(x)) or x.sin()), nn.Conv2d(1, 2, 3), nn.Flatten())
    layers, logged = {"0": square, "1": square, "2": None}, []
    options = {"inputs": iter(x.split(4)), "wrt": False, "path": tmp_path / "run.gbias", "log": logged.append}
    with gbias.attach(model, square, orbits=layers, **options) as probe:
        probe.record()
    assert passes.count(4) == 2 * 8
    expected = gbias.invariance_error(model, x, square, layers={"1": square})["1"]
    for record in (probe.history[0], gbias.load(tmp_path / "run.gbias")[0]):
        errors = [part.equivariance_error for part in record.orbits.values()]
        assert errors == [0, pytest.approx(expected), None]
    assert logged[0]["gbias/orbits/1/equivariance_error"] == pytest.approx(expected)
    assert "equivariance error" in str(record)


def test_a_probe_under_a_lie_group_follows_a_band_that_rises(tmp_path):
    model = nn.Sequential(o3.Linear("1o", "2x1o"), Lambda(lambda y: y + model.gain * y**5))
    model.gain = 0.0
    with gbias.attach(
        model, "1o", inputs=torch.randn(4, 3), orbits=["0", "1"], wrt=False, path=tmp_path / "r"
    ) as probe:
        for model.gain, probe.step in ((0.0, 0), (1.0, 1)):
            probe.record()
    assert [record.orbits["1"].group.max_degree for record in probe.history] == [3, 5]
    assert all(record.orbits["0"].equivariance_error < 1e-5 for record in probe.history)
    gbias.report.plot_irreps(probe, layer="orbits/1")
    gbias.report.plot_layers(probe)
    assert cli.main(["report", str(tmp_path / "r"), "-o", str(tmp_path / "page.html")]) == 0
    assert math.isfinite(gbias.compare(probe, probe, layer="orbits/1", step=(1, 0)).difference)


def test_the_meter_runs_in_full_float32_and_puts_the_setting_back():
    seen, before = Shared(), torch.get_float32_matmul_precision()

    def model(x):
        seen.append(
            getattr(torch.backends.cuda.matmul, "fp32_precision", None) or torch.get_float32_matmul_precision()
        )
        return x.amax(1)

    torch.set_float32_matmul_precision("high")
    try:
        gbias.invariance_error(model, torch.randn(4, 4), "C4")
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision(before)
    assert set(seen) <= {"ieee", "highest"}


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("reference", [0.0, -1030.0])
def test_a_reference_energy_neither_hides_a_break_nor_makes_one(count, reference):
    data = {"pos": torch.randn(5 * count, 3), "batch": torch.arange(5 * count) // 5}

    def energy(data, power):
        atoms = 0.2 * data["pos"].norm(power, dim=1) + reference
        return torch.zeros(count).index_add(0, data["batch"], atoms)

    broken, exact = (
        gbias.equivariance(partial(energy, power=power), data, POINTS, elements=16, control=False)
        for power in (1, 2)
    )
    assert (broken.breaks_at, exact.breaks_at) == ("", None)


def test_a_layer_is_blamed_neither_for_what_it_passes_on_nor_for_having_no_space():
    model = nn.Sequential(
        Lambda(lambda data: data | {"length": data["pos"].norm(dim=1)}),
        Lambda(lambda data: data | {"unit": data["pos"] / data["length"][:, None]}),
        Lambda(lambda data: (data["unit"] * data["pos"]).sum(1)),
    )
    data = {"pos": torch.randn(6, 3), "batch": torch.arange(6) // 2}
    result = gbias.equivariance(model, data, POINTS, layers="all", elements=4, control=False)
    assert result.layers["0"].error < 1e-5 < 0.5 < result.layers["1"].error
    assert result.breaks_at is None
    assert "No space is declared for the output of '1'" in result.notes[0]
    for rule, expected in (("invariant", "1"), ("1o", None)):
        assert gbias.equivariance(model, data, POINTS, layers={"1": rule}, elements=4).breaks_at == expected


@pytest.mark.parametrize("value", [0.0, 2.0])
def test_a_layer_that_is_the_same_for_every_sample_and_stays_has_no_error(value):
    class Gated(nn.Module):
        def __init__(self):
            super().__init__()
            self.gate = Lambda(lambda x: 0 * x[:, 0] + value)

        def forward(self, x):
            return x.norm(dim=1) + self.gate(x)

    assert gbias.invariance_error(Gated(), torch.randn(6, 3), POINTS, layers="gate", elements=4)["gate"] == 0
