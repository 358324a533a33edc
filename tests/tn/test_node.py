import copy
import math
import pickle

import escnn.group
import escnn.gspaces
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from e3nn import o3
from hypothesis import given
from hypothesis import strategies as st

import gbias
from gbias import groups, spaces, tn
from tests.reference import assert_close, left_translates, with_shifts
from tests.tn.cases import DOUBLE, TURNS, assert_invariant, dense_action, quarter_turn, randn

POOLINGS = [
    ("mean", lambda r: r.mean(-1)),
    ("max", lambda r: r.amax(-1)),
    ("moment", lambda r: r.square().mean(-1)),
    (tn.Moment(3), lambda r: r.pow(3).mean(-1)),
    (tn.LogSumExp(2.0), lambda r: (2 * r).exp().mean(-1).log() / 2),
    ("mean-relu", lambda r: r.relu().mean(-1)),
]
COLLAPSES = pytest.mark.filterwarnings("ignore:Mean pooling")


def turns_and_mirrors(t):
    return torch.stack([quarter_turn(each, k) for each in (t, t.flip(-1)) for k in range(4)])


def by_matrices(space, matrices):
    return space, None, lambda t: torch.einsum("gij,tcj->gtci", matrices, t)


def on_itself(group):
    return group, None, lambda t: left_translates(t, gbias.as_group(group))


def permuted_points():
    group = groups.symmetric(4)
    matrices = torch.eye(4, dtype=torch.float64)[torch.tensor(group.elements)].mT
    return by_matrices(spaces.from_matrices(group, matrices), matrices)


def escnn_representation():
    source = escnn.group.dihedral_group(3)
    representation = source.irrep(1, 1) + source.regular_representation
    return by_matrices(representation, torch.from_numpy(np.array([representation(g) for g in source.elements])))


def escnn_fields():
    gspace = escnn.gspaces.flipRot2dOnR2(4)
    kind = gspace.type(gspace.irrep(1, 1), gspace.trivial_repr)

    def orbit(t):
        moved = []
        for g in gspace.fibergroup.elements:
            flip, turns = g.to("int")
            mixed = torch.einsum("ij,tjhw->tihw", torch.from_numpy(kind.representation(g)).round(), t)
            moved.append(quarter_turn(mixed.flip(-1) if flip else mixed, turns))
        return with_shifts(torch.stack(moved))

    return kind, 3, orbit


ACTIONS = {
    "D4 on pixels": lambda: (spaces.image("D4"), 5, turns_and_mirrors),
    "p1": lambda: (spaces.image("p1"), (3, 4), lambda t: with_shifts(t[None])),
    "p4m by FFT": lambda: (spaces.image("p4m"), 7, lambda t: with_shifts(turns_and_mirrors(t))),
    "Q8": lambda: on_itself(groups.quaternion()),
    "D150 by its transform": lambda: on_itself(groups.dihedral(150)),
    "escnn's C6": lambda: on_itself(escnn.group.cyclic_group(6)),
    "dense C5": lambda: by_matrices(*dense_action(5, 5)),
    "S4 on points": permuted_points,
    "an escnn representation": escnn_representation,
    "escnn fields": escnn_fields,
}


@COLLAPSES
@pytest.mark.parametrize("action", ACTIONS)
def test_a_node_pools_over_the_written_out_orbit_and_is_invariant(action):
    """Lemma 3.2, with every pooling."""
    space, patch, orbit = ACTIONS[action]()
    for pooling, pool in POOLINGS:
        node = tn.Node(space, patch, 6, in_channels=3, pooling=pooling, activation="leaky", **DOUBLE)
        x = randn(5, *node.templates.shape[1:])
        expected = F.leaky_relu(
            pool(torch.einsum("bi,gti->btg", x.flatten(1), orbit(node.templates).flatten(2))), 0.1
        )
        assert_close(node(x), expected, 1e-12)
        gradients = (torch.autograd.grad(y.sum(), node.templates)[0] for y in (node(x), expected))
        assert_close(*gradients, 1e-11)
        assert_invariant(node, x, orbit(x)[-2])
        assert list(node.state_dict()) == ["templates"]


@COLLAPSES
@pytest.mark.parametrize("size", [6, 18])
def test_with_translations_a_node_is_a_circular_convnet(size):
    x = randn(4, 3, size, size)
    for pooling, pool in (("mean", F.avg_pool2d), ("max", F.max_pool2d)):
        filters = randn(5, 3, 3, 3)
        convolution = torch.nn.Conv2d(3, 5, 3, padding=1, padding_mode="circular", **DOUBLE)
        convolution.weight.data = filters
        layer = tn.Layer("p1", size, F.pad(filters, (0, size - 3, 0, size - 3)), pooling=pooling, bias=True)
        layer.nodes[0].bias.data = convolution.bias.data
        assert_close(layer(x), pool(convolution(x), size).relu(), 1e-12)


@COLLAPSES
@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_moments_over_the_circle_are_the_integrals(order):
    circle, angles = groups.so2(3), torch.arange(1000, dtype=torch.float64) * (math.tau / 1000)

    def wave(coefficients, at):
        return (coefficients[..., None] * (1j * torch.arange(4)[:, None] * at).exp()).real.sum(-2)

    x, t = torch.randn(2, 3, 4, dtype=torch.complex128)
    grid = torch.arange(8, dtype=torch.float64) * (math.tau / 8)
    node = tn.Node(circle, None, wave(t, grid), pooling=tn.Moment(order), activation=None)
    responses = torch.stack([wave(x, grid) @ wave(t, grid - angle).T / 8 for angle in angles[::10]])
    assert_close(node(wave(x, grid)), responses.pow(order).mean(0), 1e-12)
    assert_invariant(node, wave(x, grid), wave(x, grid - 0.777))


@COLLAPSES
@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_moments_over_so3_are_invariant_on_the_sphere(order):
    sphere, rotation = spaces.sphere(3), torch.linalg.matrix_exp((lambda a: a - a.T)(randn(3, 3)))
    directions = randn(6, 2, 3)

    def cubic(points):
        return (1 + torch.einsum("bci,rsi->bcrs", directions, points)) ** 3

    node = tn.Node(sphere, templates=4, in_channels=2, pooling=tn.Moment(order), activation=None, **DOUBLE)
    assert_invariant(node, cubic(sphere.points()), cubic(sphere.points() @ rotation))


def test_moments_of_a_vector_have_their_closed_form():
    x, t = randn(5, 3), randn(2, 3)
    for order in (2, 4, 6):
        node = tn.Node(spaces.point_cloud("SO(3)"), None, t, pooling=tn.Moment(order))
        assert_close(node(x), (x.norm(dim=1)[:, None] * t.norm(dim=1)) ** order / (order + 1), 1e-12)


def test_e3nn_irreps_are_pooled_over_o3():
    irreps = o3.Irreps("2x0e + 1o + 1e + 2e")
    node, x = tn.Node(irreps, templates=5, pooling=tn.Moment(3), activation=None), irreps.randn(6, -1)
    assert_close(node(x @ irreps.D_from_matrix(-o3.rand_matrix()).T), node(x), 1e-4)
    assert node(x).std(0).min() > 1e-3


@given(
    st.sampled_from(["C1", "C2", "D2", "p1", "pmm"]), st.integers(1, 4), st.integers(1, 4), st.integers(1, 3)
)
def test_a_layer_is_its_node_on_each_patch(name, height, width, channels):
    layer = tn.Layer(spaces.image(name), (height, width), 2, in_channels=channels, seed=1, **DOUBLE)
    x = randn(2, channels, 2 * height, 3 * width)
    assert_close(layer(x)[:, :, 1, 2], layer.nodes[0](x[:, :, height:, 2 * width :]), 1e-12)


def test_each_patch_may_have_a_group_of_its_own():
    layer = tn.Layer([[TURNS, spaces.image("D1")]], 3, 8, **DOUBLE)
    x = randn(6, 1, 3, 6)
    left, right = x.chunk(2, dim=-1)
    assert_invariant(layer, x, torch.cat([quarter_turn(left), right.flip(-1)], dim=-1))
    assert not torch.allclose(layer(torch.cat([left, quarter_turn(right)], dim=-1)), layer(x))


@pytest.mark.parametrize("action", ["D4 on pixels", "p4m by FFT", "dense C5", "D150 by its transform"])
def test_arrays_dtypes_copies_and_empty_batches(action):
    space, patch, _ = ACTIONS[action]()
    state = torch.get_rng_state()
    layer = tn.Layer(space, patch, 3, seed=0)
    assert torch.equal(state, torch.get_rng_state())
    x = torch.randn(4, *layer.patch)
    with torch.inference_mode():
        y = layer(x)
    assert torch.equal(layer(x.double().numpy()), y)
    assert layer(x.double()).dtype == torch.float64
    assert layer(x[:0]).shape == (0, *y.shape[1:])
    assert torch.equal(pickle.loads(pickle.dumps(layer))(x), y)
    assert copy.deepcopy(layer).bfloat16()(x.bfloat16()).dtype == torch.bfloat16
    assert copy.deepcopy(layer).to("meta")(x.to("meta")).is_meta


def test_the_fractional_power_has_finite_gradients():
    x = torch.tensor([-1.0, 0.0, 2.0], requires_grad=True)
    assert_close(torch.autograd.grad(tn.FractionalPower()(x).sum(), x)[0], [0, 0, 0.9 * 2**-0.1], 1e-6)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: tn.Node(TURNS), ValueError, "patch="),
        (lambda: tn.Node(TURNS, (3, 4)), ValueError, "square"),
        (lambda: tn.Node(TURNS, 3, 0), ValueError, "at least 1"),
        (lambda: tn.Node(TURNS, 3, torch.ones(2, 4, 4)), ValueError, "Wrong shape for templates"),
        (lambda: tn.Node(TURNS, 3, pooling="median"), ValueError, "pooling must be one of"),
        (lambda: tn.Node(TURNS, 3, activation=torch.nn.ReLU), TypeError, r"ReLU\(\)"),
        (lambda: tn.Node(TURNS, 3, 10**9), ValueError, "limit"),
        (lambda: tn.Node(groups.so3(2)), ValueError, "No quadrature is exact"),
        (lambda: tn.Node(groups.so3(20), pooling=tn.Moment(6)), ValueError, "limit"),
        (lambda: tn.Layer(TURNS, 3)(torch.ones(2, 1, 6, 7)), ValueError, "a multiple of 3"),
        (lambda: tn.Layer(TURNS, 3)(torch.ones(2, 2, 6, 6)), ValueError, "in_channels="),
        (lambda: tn.Layer([TURNS, TURNS], 3), ValueError, "Nest it"),
        (lambda: tn.Layer([[TURNS], []], 3), ValueError, "one for each patch"),
    ],
)
def test_bad_arguments_are_named(build, error, message):
    with pytest.raises(error, match=message):
        build()


@pytest.mark.parametrize("sharpness", [1e-6, 0.1, 1, 1e3])
def test_log_sum_exp_keeps_its_digits_at_any_sharpness(sharpness):
    x, template = randn(5, 6).requires_grad_(), randn(1, 6)
    responses = torch.stack([x @ template[0].roll(k) for k in range(6)], dim=1)
    expected = ((sharpness * responses).logsumexp(1) - torch.tensor(6.0).double().log()) / sharpness
    node = tn.Node("C6", templates=template.float(), pooling=tn.LogSumExp(sharpness), activation=None)
    pooled = node(x.float())[:, 0].double()
    assert torch.allclose(pooled, expected, 0, 1e-5)
    assert torch.allclose(*(torch.autograd.grad(y.sum(), x)[0] for y in (pooled, expected)), 0, 1e-4)
