import json
import sqlite3
from contextlib import closing

import pandas
import pytest
import torch
from torch import nn

import gbias
from tests.reference import assert_close, assert_same_training
from tests.widths.cases import assert_same_values, linear_g_cnn, surveyed


def format_of(path):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("PRAGMA user_version").fetchone()[0]


@pytest.mark.parametrize("name", ["Q8 turned", "irreps", "escnn C8", "tokens"])
def test_a_loaded_survey_merges_and_cuts_as_the_original(name, tmp_path):
    case, model, x, survey = surveyed(name)
    survey.save(tmp_path / "survey.gbias")
    loaded, layers = gbias.Survey.load(tmp_path / "survey.gbias"), {"hidden": case.space}
    assert (str(loaded), str(loaded.cut(0.5))) == (str(survey), str(survey.cut(0.5)))
    assert_same_values(loaded.merge(survey), gbias.survey(model, x.repeat(2, 1), layers=layers))
    with survey.cut(0.5).applied(model):
        expected = model(x)
    with loaded.cut(0.5).applied(model, layers):
        assert_close(model(x), expected)
    assert gbias.sweep(model, x, torch.abs, loaded, 0.5, layers=layers).rows[0]["loss"] == pytest.approx(
        expected.abs().mean().item()
    )
    with pytest.raises(ValueError, match=r"Pass layers=\{'hidden': space\}"), loaded.cut(0.5).applied(model):
        model(x)


def test_a_survey_and_a_run_are_told_apart_and_neither_is_replaced(tmp_path):
    _, model, _, survey = surveyed("D4")
    survey.save(path := tmp_path / "survey.gbias")
    gbias.Run([]).save(tmp_path / "run.gbias")
    assert (format_of(path), format_of(tmp_path / "run.gbias")) == (2, 1)
    for call in (gbias.load, lambda path: gbias.attach(model, "C16", path=path)):
        with pytest.raises(ValueError, match=r"gbias\.Survey\.load opens it"):
            call(path)
    with pytest.raises(ValueError, match=r"is a run\. gbias\.load"):
        gbias.Survey.load(tmp_path / "run.gbias")
    for write in (survey.save, survey.to_csv):
        with pytest.raises(FileExistsError):
            write(path)
    path.write_bytes(path.read_bytes().replace(b'"samples": 60', b'"samples": 90'))
    with pytest.raises(ValueError, match="checksum"):
        gbias.Survey.load(path)


def test_the_exports_have_every_value(tmp_path):
    survey = surveyed("C5")[-1]
    for _ in range(2):  # An export replaces an earlier one.
        survey.to_csv(tmp_path / "rows.csv")
        survey.to_json(tmp_path / "rows.json")
    frame = survey.to_frame()
    for read in (
        pandas.read_csv(tmp_path / "rows.csv"),
        pandas.DataFrame(json.loads((tmp_path / "rows.json").read_text())),
    ):
        pandas.testing.assert_frame_equal(read, frame)
    assert len(frame) == 10
    for row in frame.to_dict("records"):
        for kind in ("balanced", "activations", "gradients"):
            assert row[kind] == getattr(survey.layers[row["name"]], kind)[row["irrep"]][row["index"]]


def test_a_probe_records_surveys_in_which_the_rank_falls(tmp_path):
    group, path, logged = gbias.groups.cyclic(8), tmp_path / "run.gbias", []
    model, x = linear_g_cnn(group, 2), torch.randn(64, 8, dtype=torch.float64)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with gbias.attach(model, group, inputs=x, path=path) as probe:
        probe.record()
    assert format_of(path) == 1
    options = {"survey": {"0": group}, "path": path, "resume": True, "log": logged.append}
    with gbias.attach(model, group, every=1000, inputs=iter(x.split(40)), **options) as probe:
        probe.record()
        for _ in range(200):
            optimizer.zero_grad()
            (model(x)[:, 0] - x.mean(1)).square().mean().backward()
            model[0].weight.grad = None
            optimizer.step()
        probe.record()
    assert_same_values(probe.history[-1].survey, gbias.survey(model, x, layers={"0": group}))
    first, last = (scalars["gbias/survey/0/effective_rank"] for scalars in logged)
    assert last < first
    old, *new = run = gbias.load(path)
    assert (old.survey, format_of(path)) == (None, 2)
    for record, expected in zip(new, probe.history, strict=True):
        assert_same_values(record.survey, expected.survey, 0)
        assert "Survey of 64 samples" in str(record)
    frame = run.to_frame("copy")
    assert frame[frame.step == run[-1].step].balanced.tolist() == run[-1].survey.to_frame().balanced.tolist()


def test_a_probes_survey_does_not_disturb_training():
    def build():
        return nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2))

    probe = assert_same_training(build, (16, 8), space=gbias.groups.dihedral(4), layers="1", survey=True)
    assert [record.survey.samples for record in probe.history] == [16] * 3
