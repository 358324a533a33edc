"""Outputs that the meter must not pass over, and pairs of spaces that must agree on a motion."""

import copy
import math

import pytest
import torch
from e3nn import nn as e3nn_nn
from e3nn import o3
from escnn import gspaces
from escnn import nn as enn
from torch import nn

import gbias
from gbias import groups, invariance_error, spaces
from tests.tn.cases import randn

pytestmark = pytest.mark.filterwarnings("ignore:Only .* elements of:gbias.GbiasWarning")


@pytest.mark.parametrize("shape", [(), (1,), (1, 1), (3,), (1, 3, 3)])
@pytest.mark.parametrize("is_dict", [False, True])
def test_one_molecule_s_own_output_counts(shape, is_dict):
    def model(data, axes):
        pos = data["pos"] if is_dict else data
        charges = pos.norm(dim=1) - pos.norm(dim=1).mean()
        return {"energy": pos[:, axes].square().sum().expand(shape), "charges": charges, "net": charges.sum()}

    def turn(data):
        return {"pos": data["pos"] @ matrix} if is_dict else data @ matrix

    pos, matrix = randn(5, 3).float(), groups.so3(0).sample(1, seed=1)[0].float()
    data, expected = (
        {"pos": pos} if is_dict else pos,
        (pos @ matrix)[:, 0].square().sum() / pos[:, 0].square().sum() - 1,
    )
    assert invariance_error(lambda data: model(data, [0]), data, turn) == pytest.approx(
        expected.abs().item(), 1e-4
    )
    assert invariance_error(lambda data: model(data, [0, 1, 2]), data, turn) < 1e-5


def test_one_molecule_s_dipole_moves_with_the_output_s_space():
    pos, space = randn(5, 3), spaces.point_cloud()
    for dipole, is_exact in ((lambda x: x.sum(0), True), (lambda x: x.abs().sum(0), False)):
        error = invariance_error(
            lambda x, f=dipole: (x, f(x), x.norm()), pos, space, output_transform=space, elements=4
        )
        assert (error < 1e-12) == is_exact


def test_labels_that_change_beside_invariant_numbers_warn():
    with pytest.warns(gbias.GbiasWarning, match=r"changes the model's output\[1\]"):
        assert invariance_error(lambda x: tuple(x.max(1)), randn(8, 6), lambda x: x.flip(1)) == 0


def test_e3nn_s_grids_turn_with_its_irreps_and_its_vectors():
    irreps, harmonics = "0e + 1e + 2e", randn(6, 9).float()
    rotations, to, back = spaces.from_irreps(irreps, "SO(3)"), o3.ToS2Grid(2, (6, 7)), o3.FromS2Grid((6, 7), 2)
    signal, own = to(harmonics), spaces.sphere(2, grid_shape=(6, 7))
    grid, wigner = o3.SO3Grid(1, 3), spaces.from_irreps("0e + 3x1e", "SO(3)")
    weights = own.weights().float()

    def dipole(x, points=to.grid):
        return torch.einsum("brs,rsi->bi", x * weights, points)

    exact = [
        (back, signal, back, None),
        (back, signal, own, None),
        (to, harmonics, rotations, None),
        (torch.clone, signal, own, to),
        (dipole, signal, to, spaces.point_cloud()),
        (dipole, signal, to, "1o"),
        (own.transform, signal, own, rotations),
        (own.inverse, harmonics, rotations, own),
        (lambda x: dipole(x, own.points().float()), signal, own, "1o"),
        (grid.to_grid, randn(6, 10).float(), wigner, grid),
        (grid.from_grid, grid.to_grid(randn(6, 10).float()), grid, wigner),
    ]
    for model, x, space, moves in exact:
        assert invariance_error(model, x, space, output_transform=moves, elements=4) < 1e-5
    for model, space in ((dipole, own), (lambda x: dipole(x, own.points().float()), to)):
        assert invariance_error(model, signal, space, output_transform=spaces.point_cloud(), elements=4) > 0.5
    assert (
        invariance_error(lambda x: back(x).flip(1), signal, own, output_transform=rotations, elements=4) > 0.5
    )
    activation = e3nn_nn.S2Activation(o3.Irreps.spherical_harmonics(2), lambda x: x, 6)
    with pytest.warns(gbias.GbiasWarning, match="restricted for the output of 'to_s2'"):
        errors = invariance_error(activation, harmonics, activation.irreps_in, layers="*s2", elements=4)
    assert max(errors.values()) < 1e-5


PLANES = {
    "C8": lambda: (gspaces.rot2dOnR2(8), (1,)),
    "SO(2)": lambda: (gspaces.rot2dOnR2(-1, maximum_frequency=2), (1,)),
    "D4": lambda: (gspaces.flipRot2dOnR2(4), (1, 1)),
    "D4 about x": lambda: (gspaces.flipRot2dOnR2(4, axis=0.0), (1, 1)),
    "D8 about a diagonal": lambda: (gspaces.flipRot2dOnR2(8, axis=math.pi / 4), (1, 1)),
    "O(2)": lambda: (gspaces.flipRot2dOnR2(-1, maximum_frequency=2), (1, 1)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PLANES)
def test_a_pooled_vector_turns_with_the_image(name):
    plane, irrep = PLANES[name]()
    scalar, pooled = (
        plane.type(plane.trivial_repr),
        gspaces.no_base_space(plane.fibergroup).type(plane.irrep(*irrep)),
    )
    convolution, x = enn.R2Conv(scalar, plane.type(plane.irrep(*irrep)), 3).eval(), randn(6, 1, 5, 5).float()

    def model(x):
        return convolution(scalar(x)).tensor.mean((2, 3))

    for space in (scalar, spaces.image("D4" if irrep[1:] else "C4")):
        assert invariance_error(model, x, space, output_transform=pooled) < 1e-5
        assert invariance_error(lambda x: model(x).flip(1), x, space, output_transform=pooled) > 0.5
    exported = convolution.export()
    assert invariance_error(lambda x: exported(x).mean((2, 3)), x, space, output_transform=pooled) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("axes", [2, 3])
def test_escnn_s_axes_are_told_from_the_array_s(axes):
    base = gspaces.flipRot2dOnR2(-1, 1, axis=math.pi / 4) if axes == 2 else gspaces.flipRot3dOnR3(1)
    cells = torch.cartesian_prod(*[torch.arange(3.0, dtype=torch.float64) - 1] * axes)
    x, points = randn(6, 1, *[3] * axes), cells.flip(1) * torch.tensor([1, -1, -1][:axes])
    pooled = gspaces.no_base_space(base.fibergroup).type(base.basespace_action)
    exact, wrong = (
        invariance_error(
            lambda x, p=p: x.flatten(1) @ p, x, base.type(base.trivial_repr), output_transform=pooled
        )
        for p in (points, cells)
    )
    assert exact < 1e-9 < 0.5 < wrong


@pytest.mark.parametrize(("space", "axes"), [(spaces.image("D4"), 2), (spaces.volume("Oh"), 3)])
def test_a_centre_of_mass_turns_with_its_grid(space, axes):
    cells = torch.cartesian_prod(*[torch.arange(3.0, dtype=torch.float64) - 1] * axes)
    x, vectors = randn(6, 1, *[3] * axes), spaces.point_cloud(f"O({axes})")
    assert invariance_error(lambda x: x.flatten(1) @ cells, x, space, output_transform=vectors) < 1e-12
    assert invariance_error(lambda x: x.flatten(1) @ cells.flip(1), x, space, output_transform=vectors) > 0.5


def test_a_group_may_list_its_elements_in_another_order():
    group, order = groups.dihedral(3), torch.tensor([0, 4, 1, 5, 3, 2])
    other = groups.from_table(order.argsort()[group.table()[order][:, order]])
    assert invariance_error(lambda x: x[:, order], randn(6, 6), group, output_transform=other) < 1e-12
    assert invariance_error(lambda x: x[:, order] * order, randn(6, 6), group, output_transform=other) > 0.1


def test_a_module_s_inner_workings_are_not_blamed():
    plane = gspaces.rot2dOnR2(4)
    scalar, regular = plane.type(plane.trivial_repr), plane.type(*2 * [plane.regular_repr])
    model = enn.SequentialModule(enn.R2Conv(scalar, regular, 3), enn.InnerBatchNorm(regular), enn.ReLU(regular))
    errors = invariance_error(model, randn(4, 1, 5, 5).float(), scalar, layers="all")
    assert set(errors) == {"0", "1", "2", ""}
    assert max(errors.values()) < 1e-5


def test_a_model_may_restrict_its_group_midway():
    plane = gspaces.flipRot2dOnR2(4)
    scalar, regular = plane.type(plane.trivial_repr), plane.type(plane.regular_repr)
    restriction = enn.RestrictionModule(regular, (None, 4))
    turns = restriction.out_type.gspace.type(restriction.out_type.gspace.regular_repr)
    model = enn.SequentialModule(
        enn.R2Conv(scalar, regular, 3), restriction, enn.R2Conv(restriction.out_type, turns, 3)
    )
    x = randn(4, 1, 7, 7).float()
    with pytest.warns(gbias.GbiasWarning, match="restricted for the output of '1', the output of '2'"):
        assert max(invariance_error(model, x, scalar, layers="all").values()) < 1e-5
    model.eval()[2].filter.add_(randn(4, 8, 3, 3))
    with pytest.warns(gbias.GbiasWarning, match="restricted"):
        errors = invariance_error(model, x, scalar, layers="all")
    assert errors["1"] < 1e-5 < 0.1 < errors["2"]


def test_vectors_may_restrict_their_group_too():
    base = gspaces.no_base_space(gspaces.flipRot2dOnR2(4).fibergroup)
    regular = base.type(base.fibergroup.regular_representation)
    restriction = enn.RestrictionModule(regular, (1, 2))
    model = enn.SequentialModule(restriction, enn.Linear(restriction.out_type, restriction.out_type))
    with pytest.warns(gbias.GbiasWarning, match="restricted"):
        assert max(invariance_error(model, randn(4, 8).float(), regular, layers="all").values()) < 1e-5


@pytest.mark.parametrize("is_function", [False, True])
def test_a_stride_that_breaks_the_symmetry_is_named_with_the_sides_that_keep_it(is_function):
    plane = gspaces.rot2dOnR2(4)
    scalar, regular = plane.type(plane.trivial_repr), plane.type(plane.regular_repr)
    model = enn.SequentialModule(
        enn.R2Conv(scalar, regular, 3, stride=2, padding=1),
        enn.PointwiseMaxPool2D(regular, 2),
        enn.PointwiseAdaptiveAvgPool2D(regular, 1),
        enn.GroupPooling(regular),
    )
    turn = (lambda x: x.rot90(1, (2, 3))) if is_function else scalar
    for side, layer, sides in ((8, "0", "3 or 7 or 11"), (13, "1", "7 or 11 or 15")):
        with pytest.warns(gbias.GbiasWarning, match=f"stride of '{layer}' breaks.*side {sides} centre"):
            assert invariance_error(model, randn(4, 1, side, side).float(), turn) > 0.01
    for side in (3, 7, 11, 15):
        assert invariance_error(model, randn(4, 1, side, side).float(), turn) < 1e-5


def test_an_output_whose_layout_is_in_doubt_is_refused():
    model, x = nn.Sequential(nn.Flatten(2), nn.Linear(64, 384)), randn(2, 65, 8, 8).float()
    for layers in ({"1": spaces.image("D2")}, "1"):
        with pytest.raises(ValueError, match=r"spaces\.tokens"):
            invariance_error(model, x, spaces.image("D2"), layers=layers)
    with pytest.raises(ValueError, match=r"spaces.tokens\(group, prefix=1\)"):
        invariance_error(model, x, spaces.image("D4"), layers={"1": spaces.image("D4")})


def test_channels_that_move_with_the_group_are_pointed_out():
    plane = gspaces.flipRot2dOnR2(4)
    scalar, regular = plane.type(plane.trivial_repr), plane.type(*2 * [plane.regular_repr])
    model = enn.SequentialModule(enn.R2Conv(scalar, regular, 3), enn.ReLU(regular)).eval().export()
    x, turns = randn(4, 1, 6, 6).float(), spaces.image("D4")
    with pytest.warns(gbias.GbiasWarning, match="change of channels would explain.*'1'.*field type"):
        assert invariance_error(model, x, turns, layers={"1": turns})["1"] > 0.5
    assert invariance_error(model, x, turns, layers={"1": regular})["1"] < 1e-5
    broken = copy.deepcopy(model)
    broken[0].weight.data.add_(randn(16, 1, 3, 3))
    assert invariance_error(broken, x, turns, layers={"1": turns})["1"] > 0.5
