"""The page of a framework's own model."""

import torch
from escnn import gspaces
from escnn import nn as enn

import gbias
from tests.report.cases import page_data


def test_the_page_says_if_a_cut_empties_a_layer_or_breaks_regular_fields_and_points_to_shrink(tmp_path):
    gspace = gspaces.flipRot2dOnR2(4)
    image, hidden = gspace.type(gspace.trivial_repr), gspace.type(*2 * [gspace.regular_repr])
    layers = enn.R2Conv(image, hidden, 3), enn.ReLU(hidden), enn.R2Conv(hidden, image, 3)
    survey = gbias.survey(enn.SequentialModule(*layers), image(torch.randn(16, 1, 5, 5)), layers="1")
    (surveys,) = page_data(gbias.report.write_page(survey, tmp_path / "page.html"))["surveys"]
    ((layer,), leads) = (surveys["stops"][0][key] for key in ("layers", "leads"))
    assert "empties '1'" in leads[0][0]
    assert "Regular fields cannot take it" in leads[30][0]
    assert "cannot" not in leads[100][0]
    assert all("gbias.shrink" in detail for _, detail, *_ in leads)
    assert not any("gspace" in words or "nothing" in words for words in layer["words"])
