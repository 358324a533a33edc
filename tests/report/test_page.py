"""What the page holds. tests/browser reads it as a user does."""

from dataclasses import replace

import pytest
import torch

import gbias
from tests.report.cases import page_data
from tests.runs.cases import record_run


def test_a_long_run_is_thinned_and_keeps_its_ends_and_its_gaps(tmp_path):
    (record,) = record_run(steps=1, layers=None, activations=False).history
    records = [replace(record, step=step) for step in range(3000) if step != 1501]
    (tensor,) = page_data(gbias.report.write_page(records, tmp_path / "page.html"))["tensors"]
    (steps,), facts = tensor["steps"], tensor["series"][0][0]["facts"]
    assert (steps[0], steps[-1]) == (0, 2999)
    assert 990 < len(steps) <= 1000
    assert [step for step, fact in zip(steps, facts, strict=True) if fact is None] == [1501]


def test_recorded_controls_stand_beside_their_seeds(tmp_path):
    seeds = [record_run(control=True) for _ in range(2)]
    data = page_data(gbias.report.write_page({"net": seeds, "plain": record_run()}, tmp_path / "page.html"))
    assert [(group["name"], len(group["runs"])) for group in data["groups"]] == [
        ("net", 2),
        ("net, control", 2),
        ("plain", 1),
    ]
    assert data["findings"][0]["names"] == ["net", "net, control"]
    assert data["findings"][0]["notes"] == list(gbias.compare(seeds).notes)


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
    assert (len(lead["labels"]), len(layers[0]["labels"]), layers[0]["steps"]) == (1000, 256, [list(range(9))])


@pytest.mark.slow
def test_surveys_lose_steps_to_fit_and_keep_the_last(tmp_path):
    (record,) = record_run(steps=1, survey=True, layers=["middle"], activations=False).history
    wide = replace(record.survey, layers={str(n): record.survey.layers["middle"] for n in range(200)})
    records = [replace(record, step=step, survey=wide) for step in range(150)]
    path = gbias.report.write_page(records, tmp_path / "page.html")
    (group,) = page_data(path)["surveys"]["groups"]
    assert path.stat().st_size <= 1e7
    assert (group["steps"][0], group["steps"][-1], group["count"]) == (0, 149, 150)
    assert len(group["steps"]) == group["held"] < 150
    with pytest.raises(ValueError, match="either runs or saved surveys"):
        gbias.report.write_page([records, wide], path)
