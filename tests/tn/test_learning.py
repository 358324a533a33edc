import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sympy.combinatorics import Permutation, PermutationGroup

import gbias
from gbias import tn
from tests.reference import assert_close
from tests.tn.cases import (
    DOUBLE,
    TURNS,
    assert_invariant,
    dense_action,
    planar_turns,
    quarter_turn,
    randn,
    stack,
    turn_patches,
)


def test_sampled_templates_are_patches_of_the_data_and_of_the_learnt_features():
    network, x = stack((TURNS, 3, 5, {}), (TURNS, 2, 7, {})), randn(30, 1, 6, 6)
    x[:20] = 0
    state = torch.get_rng_state()
    tn.learn_templates(network, x, centre=False, seed=0)
    assert torch.equal(state, torch.get_rng_state())
    patches = x.unfold(2, 3, 3).unfold(3, 3, 3).reshape(-1, 9)
    for layer, rows in zip(network.layers, (patches, network.layers[0](x).flatten(1)), strict=True):
        cosines = layer.nodes[0].templates.flatten(1) @ torch.nn.functional.normalize(rows).T
        assert_close(cosines.amax(1), torch.ones(len(cosines)), 1e-12)
        assert len(set(cosines.argmax(1).tolist())) == len(cosines)
    assert_invariant(network, x[20:], turn_patches(quarter_turn(x[20:]), 3))


def test_centred_templates_do_not_see_an_offset():
    x, layers = randn(30, 1, 3, 3), [tn.Layer(TURNS, 3, 5, **DOUBLE) for _ in range(2)]
    for layer, data in zip(layers, (x, (x + 5).numpy()), strict=True):
        tn.learn_templates(layer, data, seed=0)
    assert_close(layers[0].nodes[0].templates, layers[1].nodes[0].templates)


def test_ica_finds_the_filters_that_unmix_the_sources():
    mixing, sources = randn(4, 4), randn(4000, 4) ** 3
    layer = tn.Layer(TURNS, 2, 4, **DOUBLE)
    tn.learn_templates(layer, (sources @ mixing.T).view(-1, 2, 2), "ica", seed=0)
    unmixed = torch.nn.functional.normalize(layer.nodes[0].templates.flatten(1) @ mixing).abs()
    assert unmixed.amax(0).min() > 0.99


@pytest.mark.parametrize(("method", "message"), [("sample", "only 6 distinct"), ("ica", "span only 5")])
def test_too_little_data_is_reported_and_changes_nothing(method, message):
    network = stack((TURNS, 3, 2, {}), (TURNS, 2, 7, {}))
    before = [weight.clone() for weight in network.parameters()]
    with pytest.raises(ValueError, match=message):
        tn.learn_templates(network, randn(6, 6, 6) ** 3, method, seed=0)
    assert all(map(torch.equal, before, network.parameters()))


def test_the_quarter_turn_is_recovered_exactly_under_noise():
    x = torch.rand(500, 7, 7, dtype=torch.float64)
    learnt = tn.learn_group(x + 0.05 * randn(500, 7, 7), quarter_turn(x) + 0.05 * randn(500, 7, 7))
    (turn,) = learnt.group.generators
    assert learnt.group.order == 4
    assert torch.equal(x.flatten(1) @ learnt.matrices[turn].T, quarter_turn(x).flatten(1))
    assert learnt.residual == pytest.approx(0.05 * 6**0.5, rel=0.05)
    assert_close(gbias.spectrum(x, learnt.space).norm(1), gbias.spectrum(x, TURNS).norm(1))


@settings(max_examples=15)
@given(st.permutations(range(5)), st.permutations(range(5)))
def test_two_permutations_close_into_the_group_that_sympy_finds(first, second):
    x = randn(16, 5)
    after = torch.cat([x[:8, first], x[8:, second]])
    learnt = tn.learn_group(x.numpy(), after.numpy(), labels=[0] * 8 + [1] * 8)
    assert learnt.group.order == PermutationGroup(Permutation(first), Permutation(second)).order()


@pytest.mark.parametrize("noise", [0, 0.02])
def test_a_dense_action_closes_into_exact_matrices(noise):
    matrices, x = dense_action(6, 5)[1], randn(300, 5)
    frames = torch.stack([x @ matrices[k].T for k in range(3)], dim=1)
    learnt = tn.learn_group(frames + noise * torch.randn_like(frames))
    assert_close(learnt.matrices, matrices, max(noise, 1e-12))
    assert_invariant(
        tn.Node(learnt.space, templates=16, activation=None, **DOUBLE), x, x @ learnt.matrices[1].T
    )


def test_a_network_is_learnt_from_sequences_layer_by_layer():
    def turning(x):
        return torch.stack([x, quarter_turn(x)], dim=1)

    first = tn.learn_layer(turning(randn(20, 1, 3, 3)), 4, seed=0)
    features = first(turning(randn(20, 1, 6, 6)).flatten(0, 1)).unflatten(0, (20, 2))
    network, x = tn.Network(first, tn.learn_layer(features, 8, seed=0)), randn(30, 1, 6, 6)
    assert network.order == 4**5
    assert_invariant(network, x, turn_patches(quarter_turn(x), 3))


@pytest.mark.parametrize("noise", [0, 0.01, 0.05])
def test_a_turn_by_one_radian_does_not_close(noise):
    x, turn = randn(500, 2), torch.linalg.matrix_exp(planar_turns(4)[1].round())
    with pytest.raises(ValueError, match="does not close"):
        tn.learn_group(x, x @ turn.T + noise * randn(500, 2), max_order=40)


def with_a_blank_row(x):
    x = x * torch.tensor([0, 1, 1])[:, None]
    return x + 0.01 * torch.randn_like(x), quarter_turn(x) + 0.01 * torch.randn_like(x)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda x: (x[:5], quarter_turn(x[:5])), "Too few pairs.*5 of 9"),
        (lambda x: (x[:1].expand(40, 3, 3),) * 2, "Too few pairs.*1 of 9"),
        (lambda x: (x, randn(40, 3, 3)), "No orthogonal map"),
        (with_a_blank_row, "Too few pairs for their noise"),
        (lambda x: (x, 2 * x), "No orthogonal map"),
        (lambda x: (x, x[:3]), "must both be"),
        (lambda x: (x.flatten(1),), "two frames or more"),
        (lambda x: (x, x / 0), "NaN or infinite"),
    ],
)
def test_pairs_that_determine_no_group_are_reported(arguments, message):
    with pytest.raises(ValueError, match=message):
        tn.learn_group(*arguments(randn(40, 3, 3)))
