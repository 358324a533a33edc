"""The claims of "How ConvNets model non-linear transformations": the true ones, and counterexamples."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import gbias
from gbias import groups, spaces, tn
from tests.reference import assert_close
from tests.tn.cases import (
    DOUBLE,
    TURNS,
    assert_invariant,
    assert_not_invariant,
    dense_action,
    planar_turns,
    quarter_turn,
    randn,
    stack,
    turn_patches,
)

NEGATION = spaces.from_matrices("C2", [[[1]], [[-1]]])
SIGNED = spaces.from_matrices("C4", planar_turns(4).round())
COLLAPSES = pytest.mark.filterwarnings("ignore:Mean pooling")


def test_lemma_3_1_the_averaged_template_is_fixed():
    space, matrices = dense_action(5, 5)
    node = tn.Node(space, pooling="mean", activation=None, **DOUBLE)
    averaged = node(torch.eye(5, **DOUBLE))[:, 0]
    assert_close(matrices @ averaged, averaged.expand(5, 5), 1e-12)
    assert averaged.norm() > 0.01


def test_lemma_3_2_needs_orthogonality():
    matrices, t, x = torch.tensor([[[1.0, 0], [0, 1]], [[1, 1], [0, -1]]]), torch.eye(2)[0], torch.eye(2)[1]
    assert torch.equal(matrices[1] @ matrices[1], matrices[0])
    assert (matrices @ t @ x).mean() == 0
    assert (matrices @ t @ (matrices[1] @ x)).mean() == 1
    with pytest.raises(ValueError, match="not orthogonal"):
        spaces.from_matrices("C2", matrices)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("activation", "under_signs", "under_any", "is_stable"),
    [
        ("relu", False, False, True),
        ("power", False, False, False),
        ("leaky", False, False, False),
        (nn.PReLU(), False, False, False),
        (torch.tanh, True, False, False),
        (torch.square, True, False, False),
        (torch.abs, True, False, True),
        (nn.Hardtanh(inplace=True), True, False, True),
        ("radial", True, True, True),
        (tn.Radial(unit=True), True, True, True),
    ],
)
def test_conditions_1_and_2(activation, under_signs, under_any, is_stable):
    cases = [("S3", 6, True), (SIGNED, 2, under_signs), (dense_action(5, 4)[0], 4, under_any)]
    for space, size, is_unitary in [*cases, (spaces.from_irreps("1o + 2e"), 8, under_any)]:
        found = tn.check_conditions(activation, space, randn(40, size))
        assert (found.is_unitary, found.is_stable) == (is_unitary, is_stable)
        assert found.unitarity <= 1e-12 if is_unitary else found.unitarity > 0.01
        assert found.stability <= 1e-12 if is_stable else found.stability > 0.01


def test_the_counterexample_to_condition_1():
    assert tn.check_conditions("relu", NEGATION, [[1]]).unitarity == 1


def test_the_fractional_power_is_far_from_stable():
    unit = torch.linspace(0, 1, 1001)[:, None]
    assert tn.check_conditions("power", "C1", unit).stability == pytest.approx(0.039, abs=5e-4)
    assert tn.check_conditions("power", "C1", [[100]]).stability == pytest.approx(0.34, abs=5e-3)


def test_a_fractional_power_of_the_inner_product_is_no_kernel():
    points = torch.tensor([[1.0, 0], [1, 1], [0, 1]])
    assert torch.linalg.eigvalsh(tn.FractionalPower(0.9)(points @ points.T))[0] == pytest.approx(
        -0.046, abs=1e-3
    )


def test_theorem_3_3_gives_the_induced_action():
    space, matrices = dense_action(5, 3)
    assert_close(tn.induced_action("radial", space, randn(20, 3)), matrices, 1e-12)
    assert_close(tn.induced_action(torch.abs, SIGNED, randn(20, 2)), planar_turns(4).round().abs(), 1e-12)
    rotations = groups.so3(0).sample(3, seed=0)
    assert_close(tn.induced_action("radial", spaces.point_cloud(), randn(9, 3), rotations), rotations, 1e-12)
    with pytest.raises(ValueError, match="fails Condition 1"):
        tn.induced_action("relu", SIGNED, randn(20, 2))


def test_theorem_3_3_holds_in_the_feature_space_of_a_kernel():
    def squares(x):
        return (x[:, :, None] * x[:, None]).flatten(1)

    (space, matrices), x = dense_action(5, 3), randn(7, 3)
    induced = tn.induced_action(squares, space, randn(20, 3))
    assert_close(squares(x) @ induced[2].T, squares(x @ matrices[2].T), 1e-12)
    assert_close(induced[1] @ induced[2], induced[3], 1e-12)
    assert_close(induced[1] @ induced[1].T, torch.eye(9), 1e-12)


def test_property_3_4_fails_for_a_shift_across_patches_and_holds_for_whole_ones():
    layer, x = tn.Layer("C2", None, [[1, 1]], pooling="mean"), torch.tensor([[1.0, -1, 0, 0], [0, 0, 0, 0]])
    assert torch.equal(*layer(x))
    assert not torch.equal(*layer(x.roll(1, -1)))
    layer, x = tn.Layer(TURNS, 3, 4, **DOUBLE), randn(5, 1, 9, 9)
    assert_close(layer(quarter_turn(x)), quarter_turn(layer(x)), 1e-12)


def test_theorem_3_5_holds_on_pre_activations_and_not_on_pixels():
    upper, z = nn.Sequential(nn.ReLU(), tn.Node(TURNS, 2, 16, in_channels=6, **DOUBLE)), randn(30, 6, 2, 2)
    assert_invariant(upper, z, quarter_turn(z).relu())
    node, x = tn.Node("S2", None, [[1, 1]], pooling="mean"), torch.tensor([[1.0, -1]])
    assert (node(x).item(), node(x.relu()).item()) == (0, 1)


def test_over_permutations_depth_adds_no_non_linearity():
    one_hot = torch.eye(4).view(4, 2, 2)[:1]
    network, x = stack((TURNS, 2, one_hot, {}), (TURNS, 2, 4, {}), (TURNS, 2, 4, {})), randn(5, 1, 8, 8)
    linear, pointwise = (network.random_transformation(kind, seed=0) for kind in ("linear", "pointwise"))
    assert torch.equal(pointwise(x), linear(x).relu())


@COLLAPSES
@pytest.mark.parametrize("pooling", ["mean", "max"])
@pytest.mark.parametrize("patches", [2, 3, 4])
def test_nested_pooling_is_flat_pooling_over_the_wreath_product(pooling, patches):
    t, weights, x = randn(2, 2), randn(patches), randn(9, 2, 2 * patches)
    weights = weights.abs() if pooling == "max" else weights
    options = {"pooling": pooling, "activation": None}
    network = stack(
        (TURNS, 2, t[None], options), (f"C{patches}", (1, patches), weights.view(1, 1, 1, -1), options)
    )
    orbit = [
        torch.cat([w * quarter_turn(t, k) for w, k in zip(weights.roll(shift), turns, strict=True)], dim=1)
        for shift in range(patches)
        for turns in itertools.product(range(4), repeat=patches)
    ]
    responses = torch.einsum("bhw,ghw->bg", x, torch.stack(orbit))
    assert len(orbit) == network.order
    assert_close(network(x)[:, 0], responses.mean(1) if pooling == "mean" else responses.amax(1), 1e-12)


def test_mean_pooling_collapses_the_rank_and_warns():
    x, options = randn(400, 16), {"activation": None, **DOUBLE}
    with pytest.warns(gbias.GbiasWarning, match="200 templates with rank 1"):
        mean = tn.Node("C16", None, 200, pooling="mean", **options)
    assert torch.linalg.matrix_rank(mean(x)) == 1
    assert torch.linalg.matrix_rank(tn.Node("C16", None, 200, pooling="max", **options)(x)) == 200
    with pytest.warns(gbias.GbiasWarning, match="rank 13"):
        tn.Layer(TURNS, 7, 14, pooling="mean")
    tn.Layer(TURNS, 7, 13, pooling="mean")


def test_zero_padding_and_local_pooling_break_a_convnet_s_invariance():
    x, filters = randn(6, 2, 8, 8), randn(4, 2, 3, 3)

    def convnet(padding, window):
        return lambda x: F.max_pool2d(F.conv2d(F.pad(x, (1, 1, 1, 1), padding), filters), window).relu()

    assert_invariant(convnet("circular", 8), x, x.roll((3, 1), (2, 3)))
    assert_not_invariant(convnet("constant", 8), x, x.roll((3, 1), (2, 3)))
    assert_not_invariant(convnet("circular", 2), x, x.roll((3, 1), (2, 3)))


def test_three_frames_of_four_are_no_orbit_but_teach_the_whole_one():
    starts, x = randn(20, 1, 3, 3), randn(10, 1, 6, 6)
    frames = torch.stack([quarter_turn(starts, k) for k in range(3)], dim=1)
    moved = turn_patches(x, 3)
    assert_not_invariant(lambda x: F.conv2d(x, frames[0], stride=3).amax(1), x, moved)
    assert_invariant(tn.learn_layer(frames, 4, seed=0), x, moved)
