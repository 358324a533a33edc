import pickle

import pytest
import torch
from torch import nn

import gbias
from gbias import groups, spaces, tn
from tests.reference import assert_close, assert_matches_orbit, gradients_one_by_one
from tests.tn.cases import (
    DOUBLE,
    TURNS,
    assert_invariant,
    assert_not_invariant,
    dense_action,
    quarter_turn,
    randn,
    stack,
    turn_patches,
    unexplained,
)

MEAN = {"pooling": "mean"}
LEAKY_MEAN = {"pooling": "mean", "activation": "leaky"}
ONE_HOT = torch.eye(9).view(9, 3, 3)[[0, 1, 4]]


def test_three_layers_are_invariant_to_turns_at_every_scale():
    network, x = stack((TURNS, 3, 4, {}), (TURNS, 2, 6, {}), (TURNS, 2, 16, {})), randn(50, 1, 12, 12)
    assert_invariant(network, x, turn_patches(turn_patches(quarter_turn(x), 6), 3))
    assert_not_invariant(network, x, turn_patches(x, 4))
    assert network.order == 4 ** (16 + 4 + 1)


def test_mirrors_above_turns_are_refused_and_rightly():
    layers = (TURNS, 3, 4, {}), (spaces.image("D4"), 2, 8, {})
    with pytest.raises(ValueError, match=r"Property 3\.4.*mirrors each 3x3 patch of layer 1"):
        stack(*layers)
    network, x = stack(*layers, check=False), randn(5, 1, 6, 6)
    assert_not_invariant(network, x, x.flip(-1))
    with pytest.raises(ValueError, match="not invariant"):
        network.random_transformation()
    assert_invariant(stack((spaces.image("D4"), 3, 4, {}), layers[1]), x, x.flip(-1))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: stack(([[TURNS] * 2] * 2, 3, 4, {}), (TURNS, 2, 8, {})), "do not share their templates"),
        (lambda: stack((TURNS, 3, 4, {}), (dense_action(3, 2)[0], (1, 2), 8, {})), "mixes or negates"),
        (lambda: stack((TURNS, 3, 4, {}), (groups.cyclic(2), None, 8, {})), "same number of axes"),
        (lambda: stack(([[TURNS] * 3], 3, 4, {}), (spaces.image("C1"), (1, 2), 8, {})), "not nested"),
        (lambda: tn.Network(tn.Layer(TURNS, 3, 4), tn.Layer(TURNS, 2, 8)), "in_channels=4"),
        (lambda: stack((TURNS, 3, 4, {}), (TURNS, 2, 8, {}))(torch.ones(2, 9, 9)), "a multiple of 6"),
    ],
)
def test_layers_that_do_not_fit_say_why(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def mixing(size):
    return dense_action(5, size)[0]


NETWORKS = {
    ("linear", "images"): lambda: stack((spaces.image("p4m"), 3, 4, {}), (spaces.image("p4"), 2, 16, {})),
    ("linear", "own groups"): lambda: stack(
        ([mixing(4), groups.cyclic(4)], 4, 4, {}), (spaces.from_matrices("C1", [torch.eye(2)]), 2, 16, {})
    ),
    ("linear", "circles"): lambda: stack((groups.so2(2), None, 4, {"pooling": "moment"}), ("S3", None, 16, {})),
    ("pointwise", "2 layers"): lambda: stack((TURNS, 3, ONE_HOT, {}), (TURNS, 2, 16, {})),
    ("pointwise", "3 layers"): lambda: stack((TURNS, 3, ONE_HOT, {}), (TURNS, 2, 8, {}), (TURNS, 2, 16, {})),
    ("lifted", "2 layers"): lambda: stack((TURNS, 3, 3, MEAN), (TURNS, 3, 16, {})),
    ("lifted", "3 layers"): lambda: stack((TURNS, 3, 3, MEAN), (TURNS, 2, 8, {}), (TURNS, 2, 16, {})),
    ("lifted", "in layer 2"): lambda: stack((TURNS, 3, 3, LEAKY_MEAN), (TURNS, 2, 3, MEAN), (TURNS, 3, 16, {})),
    ("conjugate", "2 layers"): lambda: stack((TURNS, 3, 3, LEAKY_MEAN), (mixing(4), (1, 4), 16, {})),
    ("conjugate", "3 layers"): lambda: stack(
        (TURNS, 2, 1, LEAKY_MEAN), (mixing(3), (2, 3), 2, LEAKY_MEAN), (mixing(4), (1, 4), 16, {})
    ),
}


@pytest.mark.parametrize(("kind", "name"), NETWORKS)
def test_a_network_hands_out_transformations_that_it_ignores(kind, name):
    network = NETWORKS[kind, name]()
    h, x = network.random_transformation(kind, seed=1), randn(1000, 1, *network.support)
    assert_invariant(network, x, h(x))
    assert unexplained(x, h(x)) < 1e-12 if kind == "linear" else unexplained(x, h(x)) > 0.05
    assert torch.equal(h(x[:3].numpy()), network.random_transformation(kind, seed=1)(x[:3]))
    assert not torch.equal(h(x[:3]), network.random_transformation(kind, seed=2)(x[:3]))


def test_linear_transformations_reach_the_whole_wreath_product():
    network, x = stack(("C2", None, 2, {}), ("C3", None, 2, {})), torch.arange(6.0)[None]
    reached = {tuple(network.random_transformation(seed=seed)(x)[0].tolist()) for seed in range(200)}
    assert len(reached) == network.order == 2**3 * 3


def test_a_network_survives_pickling_and_its_transformations_notice_training():
    network, x = NETWORKS["pointwise", "2 layers"](), randn(4, 1, 6, 6)
    h = network.random_transformation("pointwise")
    assert torch.equal(pickle.loads(pickle.dumps(network))(x), network(x))
    network.layers[0].nodes[0].templates.data += 0.1
    with pytest.raises(ValueError, match="one-hot"):
        h(x)


def test_the_lift_respects_a_bias():
    network = stack((TURNS, 3, 3, {**MEAN, "bias": True}), (TURNS, 3, 16, {}))
    network.layers[0].nodes[0].bias.data.normal_(std=0.3)
    x = randn(20, 1, 9, 9)
    assert_invariant(network, x, network.random_transformation("lifted")(x))


@pytest.mark.parametrize(
    ("kind", "first", "message"),
    [
        ("pointwise", (TURNS, 3, 3, {}), "one-hot"),
        ("lifted", (TURNS, 3, 3, {}), "mean pooling"),
        ("lifted", (TURNS, 3, 3, {**MEAN, "activation": "power"}), "stable"),
        ("lifted", (TURNS, 3, torch.stack([ONE_HOT[0], -ONE_HOT[0]]), MEAN), "rank 1"),
        ("conjugate", (TURNS, 3, 3, LEAKY_MEAN), "mixes or negates"),
        ("wavy", (TURNS, 3, 3, {}), "kind must be one of"),
    ],
)
def test_a_transformation_that_would_not_be_exact_is_refused(kind, first, message):
    with pytest.raises(ValueError, match=message):
        stack(first, (TURNS, 2, 4, {})).random_transformation(kind)


def test_training_keeps_the_invariance_and_attach_reads_the_space():
    network = stack((TURNS, 3, 6, {"bias": True}), (TURNS, 2, 16, {"activation": "leaky"}))
    model, x, y = nn.Sequential(network, nn.Linear(16, 2, **DOUBLE)), randn(16, 1, 6, 6), torch.arange(16) % 2
    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    with gbias.attach(model, every=20) as probe:
        for _ in range(60):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
            assert_invariant(network, x, turn_patches(quarter_turn(x), 3))
    assert torch.equal(model(x).argmax(1), y)
    assert_close(probe.history[0].depth, 3)
    assert probe.history[0].spectrum.group.order == 4


def test_analyze_reads_the_turns_of_the_whole_image_and_of_the_features():
    network, x = stack((TURNS, 3, 4, {}), (TURNS, 2, 1, {"activation": None})), randn(3, 1, 6, 6)
    read = gbias.analyze(network, x, layers="all")
    named = gbias.analyze(network, x, TURNS, depth=2, layers=["layers.0"])
    assert read.depth == 2
    assert_close(read.norm, named.norm)
    assert_close(read.layers["layers.0"].norm, named.layers["layers.0"].norm)


def test_analyze_reads_groups_that_move_whole_patches_or_act_inside_each():
    x = randn(2, 1, 12)
    network = stack(("C4", None, 4, {}), ("C3", None, 1, {"activation": None}))
    gradient = gradients_one_by_one(network, x)[0]
    assert_matches_orbit(
        gbias.analyze(network, x).spectrum, torch.stack([gradient.roll(4 * k, -1) for k in range(3)])
    )
    model = nn.Sequential(network.layers[0], nn.Flatten(), nn.Linear(12, 1, **DOUBLE))
    patches = gradients_one_by_one(model, x)[0].view(3, 4)
    assert_matches_orbit(gbias.analyze(model, x).spectrum, torch.stack([patches.roll(k, -1) for k in range(4)]))


def test_analyze_takes_spheres_side_by_side_for_channels():
    sphere = spaces.sphere(2)
    layer = tn.Layer(sphere, templates=1, pooling="moment", **DOUBLE)
    x = sphere.inverse(randn(3, 2, 9))

    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = layer

        def forward(self, x):
            return self.layer(torch.cat(x.unbind(1), dim=-1)).sum((1, 2, 3))

    side_by_side = gbias.analyze(layer, torch.cat(x.unbind(1), dim=-1), output=lambda y: y.sum((1, 2, 3)))
    assert_close(side_by_side.norm, gbias.analyze(Total(), x, sphere, depth=1).norm)


def test_the_group_of_a_network_is_the_one_that_analyze_uses():
    lower, upper = tn.Layer(spaces.image("D4"), 2, 3), tn.Layer(spaces.image("C4"), 2, 2, in_channels=3)
    network = tn.Network(lower, upper)
    assert (lower.group.order, upper.group.order) == (8, 4)
    assert network.group.name == gbias.analyze(network, torch.randn(3, 1, 4, 4)).group.name == "C4"
    mixed = tn.Layer([[spaces.image("D4"), spaces.image("C4")]], 2)
    assert mixed.group is tn.Network(mixed).group is None
