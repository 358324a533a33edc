"""What the page holds. tests/browser reads it as a user does."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import gbias
from tests.cases import Lambda, mlp
from tests.report.cases import page_data
from tests.runs.cases import convolutional, record_run


def claims(runs, tmp_path, name=0):
    """The bold sentences for a reader who has chosen the name in that place."""
    lead = page_data(gbias.report.write_page(runs, tmp_path / "page.html"))["leads"][name]
    return [claim for claim, *_ in lead if claim]


def test_a_long_run_is_thinned_and_keeps_its_ends_and_its_gaps(tmp_path):
    (record,) = record_run(steps=1, activations=False).history
    records = [replace(record, step=step, layers={} if step == 1501 else record.layers) for step in range(3000)]
    _, layer = page_data(gbias.report.write_page(records, tmp_path / "page.html"))["tensors"]
    (steps,), facts = layer["steps"], layer["series"][0]["facts"]
    assert (steps[0], steps[-1]) == (0, 2999)
    assert 990 < len(steps) <= 1000
    assert [step for step, place in zip(steps, facts, strict=True) if layer["facts"][place]["gap"]] == [1501]


def test_a_run_whose_schedule_changes_is_one_curve_of_its_own_steps(tmp_path):
    (record,) = record_run(steps=1, layers=None, activations=False).history
    steps = [0, 10, 20, 30, 31, 40, 50, 100, 150, 160, 170]
    data = page_data(gbias.report.write_page([replace(record, step=s) for s in steps], tmp_path / "page.html"))
    (tensor,) = data["tensors"]
    assert tensor["steps"] == [steps]
    assert [facts["gap"] for facts in tensor["facts"]] == [""]


def test_recorded_controls_stand_beside_their_seeds(tmp_path):
    seeds = [record_run(control=True) for _ in range(2)]
    data = page_data(gbias.report.write_page({"net": seeds, "plain": record_run()}, tmp_path / "page.html"))
    wholes = [(choice["name"], len(choice["seeds"])) for choice in data["choices"] if choice["isWhole"]]
    assert wholes == [("net", 2), ("net, control", 2), ("plain", 1)]
    found = gbias.compare(seeds)
    figures = [found.first, found.second, found.difference, *found.interval]
    assert data["differences"]["rows"][0][:2] == ["net at step 6", "net, control at step 6"]
    assert data["differences"]["rows"][0][4:9] == figures


def test_seeds_that_learn_nothing_and_stop_at_different_steps_show_no_change(tmp_path):
    def still(steps, x=torch.randn(4, 1, 6, 6)):  # noqa: B008
        model = convolutional()
        with gbias.attach(model, "p4m", every=10, inputs=x, layers=["middle"]) as probe:
            for _ in range(steps + 1):
                model(x)
        return probe

    data = page_data(gbias.report.write_page({"still": [*map(still, (20, 20, 30))]}, tmp_path / "page.html"))
    (claim, *_), (_, inside, *_), _ = data["leads"][0]
    assert claim.startswith("In still, the effective rank did not change from step 0 to step 20")
    assert inside.endswith("The effective rank is the same in all 2 tensors.")
    assert data["tensors"][0]["steps"] == [[0, 10, 20]] * 3 + [[0, 10, 20, 30]]


def test_single_runs_of_a_watched_embedding_give_both_figures_and_no_interval(tmp_path):
    def watching(weight):
        model = nn.Sequential(nn.Embedding.from_pretrained(weight, freeze=False), nn.Linear(4, 1))
        with gbias.attach(model, "C31", 2, watch="0") as probe:
            model(torch.arange(3))
        return probe

    wave = torch.cos(2 * torch.pi * torch.arange(31) / 31)[:, None].repeat(1, 4)
    runs = {"wave": watching(wave), "spike": watching(torch.eye(31)[:, :4].clone())}
    (claim,) = claims(runs, tmp_path)[:1]
    assert f"rank of the {runs['wave'].history[0].subject} is 2 for “wave” against 31 for “spike”" in claim
    assert claim.endswith("One seed gives no interval.")


def test_each_model_is_compared_with_its_own_control(tmp_path):
    def seeds(model):
        probes = [gbias.attach(model(), "D4", inputs=torch.randn(4, 8)) for _ in range(2)]
        return [[probe.record()] for probe in probes]

    models = {"linear": lambda: nn.Linear(8, 1), "mlp": mlp}
    runs = {f"{name} {kind}": seeds(model) for name, model in models.items() for kind in ("true", "shuffled")}
    rows = page_data(gbias.report.write_page(runs, tmp_path / "page.html"))["differences"]["rows"]
    assert {(first, second) for first, second, *_ in rows} == {
        (f"{name} true at step 0", f"{name} shuffled at step 0") for name in models
    }
    for place, order in ((0, ["linear", "mlp"]), (3, ["mlp", "linear"])):
        for claim, name in zip(claims(runs, tmp_path, place), order, strict=True):
            assert f"{name} true" in claim
            assert f"{name} shuffled" in claim
    del runs["linear shuffled"], runs["mlp shuffled"]
    assert "mlp true" in claims(runs, tmp_path)[0]


def test_runs_of_unequal_length_are_compared_where_both_are_and_at_their_ends(tmp_path):
    runs = {"long": record_run(), "short": record_run(steps=4)}
    rows = page_data(gbias.report.write_page(runs, tmp_path / "page.html"))["differences"]["rows"]
    assert [row[:2] for row in rows[:2]] == [[f"long at step {step}", "short at step 3"] for step in (3, 6)]
    assert rows[0][6] == gbias.compare(*runs.values()).difference


class Convolutions(nn.Module):
    """Five circular ones. Shifts commute with all but one that has a stride."""

    def __init__(self, stride):
        super().__init__()
        options = {"padding": 1, "padding_mode": "circular"}
        self.conv = nn.ModuleList(nn.Conv2d(2, 2, 3, stride if n == 2 else 1, **options) for n in range(5))
        self.pool = nn.ModuleList(nn.AdaptiveAvgPool2d(1) for _ in range(5))

    def forward(self, x):
        return sum(
            pool(x := conv(x).tanh()).flatten(1) for conv, pool in zip(self.conv, self.pool, strict=True)
        )


def orbits_of(stride, layers):
    with gbias.attach(Convolutions(stride), "p1", orbits=layers, wrt=False) as probe:
        probe.record(torch.randn(3, 2, 4, 4))
    return probe


def test_orbits_of_pooled_features_name_the_layer_that_loses_invariance(tmp_path):
    runs = {"strided": orbits_of(2, "pool.*"), "plain": orbits_of(1, "pool.*")}
    share = np.median(1 - runs["strided"].history[0].orbits["pool.2"].spectrum.energy()[:, 0])
    claim = claims(runs, tmp_path)[0]
    assert "invariance is first lost at 'pool.2'" in claim
    assert float(re.search(r": (\S+)% of", claim)[1]) == pytest.approx(100 * share, rel=0.05)
    assert claim.endswith("against 0% in plain.")
    assert "invariance holds in 'pool.0', 'pool.1', 'pool.2' and 2 more" in claims(runs, tmp_path, 1)[0]
    assert not re.search("depth", str(page_data(tmp_path / "page.html")["leads"]))


def test_seeds_must_be_alike(tmp_path):
    with pytest.raises(ValueError, match="differ in their group"):
        gbias.report.write_page(
            {"mixed": [record_run(steps=1), record_run(steps=1, space="p4")]}, tmp_path / "page"
        )


@pytest.mark.slow
def test_200_layers_of_1000_irreps_stay_under_10_mb(tmp_path):
    (record,) = record_run(steps=1).history
    group, model = gbias.groups.cyclic(1000), torch.nn.Linear(1000, 1)

    def noise(name):
        return replace(
            record.layers["middle"], subject=name, spectrum=gbias.spectrum(torch.randn(1, 1000), group)
        )

    with gbias.attach(model, group) as probe:
        model(torch.randn(1, 1000))
    names = [f"layer {n}" for n in range(200)]
    records = [replace(probe.history[0], step=step, layers={n: noise(n) for n in names}) for step in range(9)]
    path = gbias.report.write_page(records, tmp_path / "page.html")
    lead, *layers = page_data(path)["tensors"]
    assert path.stat().st_size <= 1e7
    assert [layer["name"] for layer in layers] == names
    assert (len(lead["labels"]), len(layers[0]["labels"]), layers[0]["steps"]) == (501, 256, [list(range(9))])


@pytest.mark.slow
def test_surveys_lose_steps_to_fit_and_keep_the_last(tmp_path):
    (record,) = record_run(steps=1, survey=True, layers=["middle"], activations=False).history
    wide = replace(record.survey, layers={str(n): record.survey.layers["middle"] for n in range(200)})
    records = [replace(record, step=step, survey=wide) for step in range(150)]
    path = gbias.report.write_page(records, tmp_path / "page.html")
    (surveys,) = page_data(path)["surveys"]
    assert path.stat().st_size <= 1e7
    steps = surveys["courses"][0]["steps"]
    assert (steps[0], steps[-1], surveys["stops"][-1]["step"]) == (0, 149, 149)
    assert f"{len(surveys['stops'])} of the 150 surveys" in surveys["stopsNote"]
    with pytest.raises(ValueError, match="either runs or saved surveys"):
        gbias.report.write_page([records, wide], path)


def test_orbits_with_spaces_name_the_strided_layer_beside_its_control(tmp_path):
    model, square = Convolutions(2), gbias.spaces.image("D4")
    for conv in model.conv:  # Flat kernels commute with D4, but a stride on an even grid does not.
        conv.weight.data[:] = conv.weight.data[..., :1, :1].clone()
    options = {"orbits": {f"conv.{n}": square for n in range(5)}, "wrt": False, "control": True}
    with gbias.attach(model, square, path=tmp_path / "net", **options) as probe:
        record = probe.record(torch.randn(3, 2, 8, 8))
    ours, theirs = (one.orbits["conv.2"].equivariance_error for one in (record, record.control))
    expected = f"first lost at 'conv.2': its error is {ours:.2g}, against {theirs:.2g} in net, control."
    assert claims(tmp_path / "net", tmp_path)[0].endswith(expected)
    rows = gbias.load(tmp_path / "net").to_frame().query("name == 'conv.2'")
    assert {*rows.equivariance_error} == {ours}


def test_orbits_whose_bands_differ_are_seeds_of_one_name(tmp_path):
    def seed(power):
        model = Lambda(lambda x: x[:, 0, :1] ** power)
        with gbias.attach(model, gbias.spaces.point_cloud("SO(3)"), orbits=True, wrt=False) as probe:
            return [probe.record(torch.randn(2, 1, 3))]

    seeds = [seed(1), seed(5)]
    assert seeds[0][0].group.name != seeds[1][0].group.name
    rank = np.mean([run[0].summary().median for run in seeds])
    assert f" is {rank:.3g} in both at step 0" in claims({"both": seeds}, tmp_path)[0]
