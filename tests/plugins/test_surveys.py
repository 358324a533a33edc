"""Surveys and cuts of the frameworks' own models."""

import pytest
import torch
from e3nn import o3
from escnn import gspaces
from escnn import nn as enn
from torch import nn

import gbias
from tests.plugins.graphs import collate, graphs, potential
from tests.reference import assert_close
from tests.widths.cases import assert_same_values


@pytest.mark.filterwarnings("ignore:Only 4 elements")
@pytest.mark.parametrize("turns", [4, 8])
def test_an_escnn_model_stays_equivariant_and_its_cut_can_be_pasted(turns):
    gspace = gspaces.rot2dOnR2(turns)
    scalar, hidden = gspace.type(gspace.trivial_repr), gspace.type(*3 * [gspace.regular_repr])
    body = enn.SequentialModule(
        enn.R2Conv(scalar, hidden, 3), enn.ReLU(hidden, inplace=True), enn.R2Conv(hidden, hidden, 3)
    )
    x = torch.randn(12, 1, 7, 7)
    survey = gbias.survey(body, x, layers=["1"], output=lambda y: y.tensor.square().sum((1, 2, 3)))
    cut = survey.cut(0.5)
    assert survey.layers["1"].sites == 12 * 25
    assert len(cut.layers["1"].copies) == turns
    assert enn.FieldType(gspace, eval(str(cut.layers["1"]))).size == cut.layers["1"].channels
    field, whole = scalar(x), body(scalar(x)).tensor
    with cut.applied(body):
        assert not torch.allclose(body(field).tensor, whole, 0.01)
        assert gbias.invariance_error(body, x, scalar) < 1e-5
        # Also for the turns that do not keep the grid.
        g, h = gspace.fibergroup.elements[1], hidden(torch.rand(2, hidden.size, 3, 3))
        assert_close(body[1](h.transform_fibers(g)).tensor, body[1](h).transform_fibers(g).tensor, 1e-5)


def test_nodes_and_edges_are_sites_however_the_graphs_are_batched():
    model, parts = potential(), graphs(5, 9, 2, 7)
    whole = gbias.survey(model, collate(parts), layers=["message", "update"])
    assert [layer.sites for layer in whole.layers.values()] == [20 + 72 + 2 + 42, 23]
    batches = [collate(parts[:1]), collate(parts[1:])]
    assert_same_values(gbias.survey(model, batches, layers=["message", "update"]), whole, 1e-5)
    cut = whole.cut(0.6)
    assert [o3.Irreps(str(layer)).dim for layer in cut.layers.values()] == [
        each.channels for each in cut.layers.values()
    ]
    assert " " not in str(cut.layers["message"])


def test_the_leading_axes_of_an_e3nn_module_are_sites():
    model = nn.Sequential(o3.Linear("2x0e + 3x1o", "2x0e + 2x1o"), nn.Flatten(), nn.Linear(32, 1))
    layer = gbias.survey(model, torch.randn(5, 4, 11), layers="0").layers["0"]
    assert (layer.sites, layer.channels) == (20, 8)
