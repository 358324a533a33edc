"""Uses of the meter in which a wrong figure would look plausible."""

import math
from functools import partial

import escnn.gspaces
import escnn.nn
import pytest
import torch
from torch import nn

import gbias
from gbias import groups, invariance_error, spaces, tn
from tests.reference import state_of
from tests.tn.cases import DOUBLE, TURNS, randn, stack


def mirror(x):
    return x.flip(-1)


def by_definition(before, after):
    before, after = before.detach().flatten(1), after.detach().flatten(1)
    return ((after - before).square().sum(1).mean() / torch.pdist(before).square().mean()).sqrt().item()


def test_a_constant_cannot_pass_by_varying_along_its_first_axis():
    x, five, eight = randn(8, 6), randn(5), randn(8, 3)
    for model in (lambda x: five, lambda x: five.repeat(len(x)), lambda x: x.square().mean(0)):
        with pytest.raises(ValueError, match="row for each sample"):
            invariance_error(model, x, torch.neg)
    with pytest.warns(gbias.GbiasWarning, match="same for every sample"):
        assert invariance_error(lambda x: eight, x, mirror) == math.inf
    with pytest.warns(gbias.GbiasWarning, match=r"changes the model's output\[1\]"):
        assert invariance_error(lambda x: (x.amax(1), x.mean(0)), x, mirror) == 0
    assert invariance_error(lambda x: (x.amax(1), x.amax(1).mean()), x, mirror) == 0


@pytest.mark.parametrize("depth", [1, 2, 8])
def test_samples_are_found_on_another_axis(depth):
    lstm, x = nn.LSTM(6, 4, depth, batch_first=True, **DOUBLE), randn(8, 5, 6)
    expected = by_definition(*(lstm(each)[1][0].transpose(0, 1) for each in (x, mirror(x))))
    assert invariance_error(lambda x: lstm(x)[1][0], x, mirror) == pytest.approx(expected)


def test_graphs_are_the_samples_of_an_output_pooled_over_nodes():
    x, graph = randn(12, 3), torch.arange(12) // 4

    def pooled(x, graph=graph):
        return x.new_zeros(3, 3).index_add(0, graph, x)

    expected = pytest.approx(by_definition(pooled(x), pooled(mirror(x))))
    assert invariance_error(pooled, x, mirror) == expected
    assert invariance_error(pooled, (x, graph), lambda pair: (mirror(pair[0]), pair[1])) == expected


def test_a_sparse_argument_may_stand_beside_x():
    matrix, x = randn(8, 8).relu().to_sparse(), randn(8, 3)
    error = invariance_error(torch.mm, (matrix, x), lambda pair: (pair[0], mirror(pair[1])))
    assert error == pytest.approx(by_definition(matrix @ x, matrix @ mirror(x)))


def test_a_large_constant_entry_hides_nothing():
    x = randn(8, 6).float()
    error = invariance_error(lambda x: (x.amax(1), torch.stack([x[:, 0], 1e9 + 0 * x[:, 0]], 1)), x, mirror)
    assert error == pytest.approx(by_definition(x[:, :1], x[:, -1:]))


def test_a_dict_s_tensors_are_matched_by_key():
    def move(y):
        return {"b": mirror(y["b"]), "a": mirror(y["a"])}

    assert invariance_error(lambda x: {"a": x, "b": 2 * x}, randn(8, 6), mirror, output_transform=move) == 0


def test_the_modules_behind_a_function_evaluate_and_are_left_as_found():
    net, x = nn.Sequential(nn.BatchNorm1d(6), nn.Dropout()), torch.randn(8, 6)
    before = state_of(net)
    for model in (lambda x: net(x), net.forward, partial(lambda model, x: model(x), net)):
        assert invariance_error(model, x, mirror) == pytest.approx(by_definition(x, mirror(x)), rel=1e-5)
        assert state_of(net) == before


def test_a_group_that_leaves_x_as_it_is_is_reported():
    for x, space in ((randn(8, 1).repeat(1, 6), "C6"), (randn(8, 6), "6x0e")):
        with pytest.warns(gbias.GbiasWarning, match="any model would pass"):
            invariance_error(nn.Linear(6, 2, **DOUBLE), x, space, elements=6)


def test_a_group_s_name_is_not_silently_taken_for_turns_of_an_image():
    with pytest.raises(ValueError, match="may mean square images"):
        invariance_error(nn.Flatten(), randn(5, 1, 8, 8), "D4")
    with pytest.raises(ValueError, match="may mean square images"):
        tn.Layer("C4", (4, 4))
    invariance_error(nn.Flatten(), randn(5, 1, 8, 8), groups.dihedral(4))


@pytest.mark.parametrize("size", [2, 3])
def test_few_elements_still_hold_a_reflection_and_a_rotation(size):
    x, space = randn(8, size, size), spaces.point_cloud(f"O({size})")
    expected = by_definition(x.det()[:, None], -x.det()[:, None])
    assert invariance_error(torch.det, x, space, elements=1) == pytest.approx(expected)


def test_vectors_in_the_input_turn_with_the_image():
    plane = escnn.gspaces.rot2dOnR2(8)
    vectors, x = plane.type(plane.trivial_repr, plane.irrep(1)), torch.randn(6, 3, 5, 5)
    model = escnn.nn.R2Conv(vectors, plane.type(plane.regular_repr), 3, 1, padding_mode="circular")
    for space in ("p4", TURNS, spaces.image("C2")):
        assert invariance_error(model, x, space, elements=8) < 1e-5
        assert invariance_error(nn.Sequential(model), x, space, elements=8) < 1e-5
        assert invariance_error(lambda x: model(x), vectors(x), space, elements=8) < 1e-5
    with pytest.raises(ValueError, match="does not say how"):
        invariance_error(model, x, "p4m")


@pytest.mark.parametrize("side", [6, 12])
def test_a_layer_is_equivariant_in_a_second_network_and_on_a_larger_input(side):
    network = tn.Network(stack((TURNS, 3, 4, {}), (TURNS, 2, 8, {})).layers)
    assert invariance_error(network, randn(6, 1, side, side), TURNS, layers="layers.0")["layers.0"] < 1e-12
