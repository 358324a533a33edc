import pytest
import torch
from matplotlib.figure import Figure
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import gbias
from gbias.widths._cut import at_random
from tests.programs import curves
from tests.reference import assert_close, state_of
from tests.widths.cases import Around, case_named, repeated, surveyed


def test_each_row_is_the_loss_and_the_change_under_that_cut():
    case, model, _, survey = surveyed("irreps")
    x, y = model.inputs(50), torch.randn(50, 1, dtype=torch.float64)
    before, uncut = state_of(model), model(x).detach()
    batches = iter(DataLoader(TensorDataset(x, y), 20, generator=torch.Generator()))
    sweep = gbias.sweep(model, batches, lambda out, y: (out - y).square(), survey, [0.7, 0.4], drop=[2, "1o"])
    assert state_of(model) == before
    assert sweep.full == pytest.approx(float((uncut - y).square().mean()))
    here = gbias.survey(model, x, layers={"hidden": case.space})
    cuts = [survey.cut(share, by=by) for by in ("balanced", "activations") for share in (0.7, 0.4)]
    cuts += [survey.cut(drop=2), survey.cut(drop="1o")]
    for row, cut in zip([row for row in sweep.rows if row["cut"] != "random"], cuts, strict=True):
        with cut.applied(model), torch.no_grad():
            loss, change = (float((model(x) - each).square().mean()) for each in (y, uncut))
        assert list(row.values())[1:] == pytest.approx(
            [cut.share, loss, change**0.5, cut.error, cut.error_on(here)]
        )
    for balanced, random in zip(sweep.rows[:2], sweep.rows[4:6], strict=True):
        assert (random["cut"], random["share"]) == ("random", balanced["share"])
        assert random["predicted"] >= balanced["predicted"] * (1 - 1e-9)
    assert "without 1o" in str(sweep)
    for errors, key in ((False, "loss"), (True, "measured")):
        drawn = curves(gbias.report.plot_sweep(sweep, errors=errors, ax=Figure().subplots()))
        assert drawn["activations"].tolist() == [row[key] for row in sweep.rows[3:1:-1]]


@pytest.mark.parametrize("name", ["Q8 turned", "C3 turned", "S3 by its table"])
def test_a_random_cut_is_an_orthogonal_projector_that_commutes_with_the_group(name):
    case, model, x, survey = surveyed(name)
    cut = at_random(survey.cut(0.6), {"hidden": case.space})
    with cut.applied(model):
        matrix = model.hidden(torch.eye(x.shape[1], dtype=x.dtype))
    assert_close(matrix @ matrix.T, matrix)
    assert_close(case.matrices @ matrix, matrix @ case.matrices)
    assert float(matrix.trace()) == pytest.approx(cut.layers["hidden"].channels)


def test_data_that_the_survey_never_saw_is_reported():
    model = nn.Sequential(nn.Linear(8, 8, bias=False), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 1))
    x, faint = torch.randn(400, 8), torch.tensor([1.0] * 4 + [1e-3] * 4)
    survey = gbias.survey(model, x[:200] * faint, layers={"0": "8x0e"})
    assert gbias.sweep(model, x[200:] * faint, torch.abs, survey, 0.5).notes == ()
    with pytest.warns(gbias.GbiasWarning, match="unlike the survey's"):
        (row, *_) = gbias.sweep(model, x[200:], torch.abs, survey, 0.5).rows
    assert row["measured"] > 30 * row["predicted"]
    assert row["measured"] == pytest.approx(row["predicted_here"], rel=0.5)


def test_wrong_arguments():
    _, model, x, survey = surveyed("D4", output=torch.tanh)
    assert "tanh" in gbias.sweep(model, x, torch.abs, survey, 0.5).output
    with pytest.raises(ValueError, match="different outputs"):
        gbias.sweep(model, x, torch.abs, survey, output=0)
    with pytest.raises(ValueError, match="not those that were surveyed"):
        gbias.sweep(Around(case_named("D4").shape), x, torch.abs, survey)
    with pytest.raises(ValueError, match="no batch"):
        gbias.sweep(model, iter([]), torch.abs, survey)
    with pytest.raises(TypeError, match=r"what gbias\.survey returns"):
        gbias.sweep(model, x, torch.abs, survey.cut(0.5))


def test_the_picture_of_a_survey_has_its_values():
    survey = surveyed("D4")[-1]
    whole, one = (
        curves(gbias.report.plot_survey(survey, layer=name, ax=Figure().subplots()))
        for name in (None, "hidden")
    )
    assert_close(whole["hidden"], repeated(survey.layers["hidden"], "balanced"))
    assert_close(one["E1"], survey.layers["hidden"].balanced["E1"])
