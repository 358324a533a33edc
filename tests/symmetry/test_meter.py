import math
import subprocess
import sys

import escnn.gspaces
import escnn.nn
import numpy as np
import pytest
import torch
from e3nn import o3
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import gbias
from gbias import groups, spaces
from tests.reference import left_translates, state_of
from tests.tn.cases import DOUBLE, TURNS, quarter_turn, randn, stack


def mirror(x):
    return x.flip(-1)


@given(st.floats(-1e4, 1e4), st.floats(0.01, 1e6))
def test_the_error_is_the_change_over_the_distance_between_samples_at_any_offset_and_scale(offset, scale):
    x, weights = randn(9, 5), randn(5, 3)
    expected = (mirror(x) @ weights - x @ weights).square().sum(1).mean() / torch.pdist(
        x @ weights
    ).square().mean()
    error = gbias.invariance_error(lambda x: scale * (x @ weights) + offset, x, mirror)
    assert type(error) is float
    assert error == pytest.approx(expected.sqrt().item(), rel=1e-6)


@pytest.mark.parametrize("jitter", [0, 1e-7])
def test_a_constant_model_cannot_pass(jitter):
    with pytest.warns(gbias.GbiasWarning, match="same for every sample"):
        error = gbias.invariance_error(lambda x: 1 + jitter * torch.arange(2.0), randn(2, 3), mirror)
    assert error == math.inf


def test_a_large_output_does_not_hide_a_small_one():
    def model(x):
        return {"sum": 1e9 * x.sum(1), "first": x[:, 0], "constant": torch.ones(len(x)), "loss": x.mean()}

    x = randn(9, 4)
    assert gbias.invariance_error(model, x, mirror) == gbias.invariance_error(lambda x: x[:, 0], x, mirror)


def test_a_group_s_error_is_that_of_its_worst_element():
    model, x, group = nn.Linear(6, 2, **DOUBLE), randn(7, 6), groups.symmetric(3)
    each = [gbias.invariance_error(model, x, lambda _, to=to: to) for to in left_translates(x, group)[1:]]
    assert gbias.invariance_error(model, x.numpy(), group) == pytest.approx(max(each))


def test_the_model_the_input_and_the_streams_are_left_as_found():
    model = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout())
    x = torch.randn(8, 4)
    before = state_of(model), x.tolist(), np.random.get_state()[1].tolist()

    def noisy(x):
        return x.add_(torch.randn_like(x) * np.random.rand())

    for transform in (noisy, "C4"):
        gbias.invariance_error(model, x, transform, layers="all")
    with pytest.raises(RuntimeError):
        gbias.invariance_error(model, x, lambda x: x[:, :2], layers="all")
    assert (state_of(model), x.tolist(), np.random.get_state()[1].tolist()) == before
    with torch.inference_mode():
        assert gbias.invariance_error(model, x, lambda x: x - (x < 0).float()) == 0


def test_a_c8_model_is_exact_at_90_degrees_and_not_at_45():
    gspace = escnn.gspaces.rot2dOnR2(8)
    scalar, regular = gspace.type(gspace.trivial_repr), gspace.type(*[gspace.regular_repr] * 2)
    model = escnn.nn.SequentialModule(
        escnn.nn.R2Conv(scalar, regular, 5, padding=2),
        escnn.nn.ReLU(regular, inplace=True),
        escnn.nn.PointwiseAdaptiveMaxPool2D(regular, 1),
        escnn.nn.GroupPooling(regular),
    )
    x, (_, eighth, quarter, *_), before = (
        torch.randn(8, 1, 9, 9),
        gspace.fibergroup.elements,
        state_of(model)[0],
    )
    assert gbias.invariance_error(model, x, quarter_turn) < 1e-5
    assert gbias.invariance_error(model, scalar(x), lambda x: x.transform(eighth)) > 0.1
    with pytest.warns(gbias.GbiasWarning, match="Only 4 elements of C8"):
        errors = gbias.invariance_error(model, x, scalar, layers="all")
    assert set(errors) == {"", "0", "1", "2", "3"}
    assert max(errors.values()) < 1e-5

    def turn(x):
        return x.transform(quarter)

    errors = gbias.invariance_error(model, scalar(x), turn, layers={"0": turn, "1": None})
    assert errors["0"] < 1e-5 < 0.5 < errors["1"]
    assert state_of(model)[0] == before


def test_translations_and_mirrors_move_escnn_s_vector_fields():
    gspace = escnn.gspaces.flipRot2dOnR2(4)
    scalar, vectors = gspace.type(gspace.trivial_repr), gspace.type(gspace.irrep(1, 1), gspace.regular_repr)
    x = torch.randn(4, 1, 6, 6)
    periodic, padded = (
        escnn.nn.R2Conv(scalar, vectors, 3, 1, padding_mode=mode) for mode in ("circular", "zeros")
    )
    assert gbias.invariance_error(periodic, x, "p4m") < 1e-5 < 0.1 < gbias.invariance_error(padded, x, "p4m")
    assert gbias.invariance_error(padded, x, scalar) < 1e-5
    assert gbias.invariance_error(padded, x, scalar, output_transform="invariant") > 0.5


def test_e3nn_models_are_equivariant_and_a_wrong_parity_shows():
    product = o3.TensorSquare("2x1o + 2e", "0e + 1o + 1e + 2e")
    x = product.irreps_in.randn(8, -1)
    assert gbias.invariance_error(product, x, product.irreps_in, elements=8) < 1e-5
    assert (
        gbias.invariance_error(product, x, product.irreps_in, output_transform="0e + 2x1o + 2e", elements=8)
        > 0.1
    )
    harmonics = o3.SphericalHarmonics("1o + 2e + 3o", normalize=True)
    assert gbias.invariance_error(harmonics, randn(8, 3), spaces.point_cloud("SO(3)"), elements=8) < 1e-9


@pytest.mark.parametrize("name", ["so2", "o2", "so3", "o3"])
def test_escnn_s_continuous_fields_turn_as_escnn_turns_them(name):
    source = getattr(escnn.group, f"{name}_group")(2)
    vector = source.standard_representation()
    product = source.irrep(*{"so2": (2,), "o2": (1, 2), "so3": (2,), "o3": (0, 2)}[name])
    if name.endswith("2"):

        def square(x):
            return torch.view_as_real(torch.view_as_complex(x) ** 2)
    else:

        def square(x):
            return o3.spherical_harmonics(2, x[:, [1, 2, 0]], normalize=False)

    x, g = randn(6, vector.size), source.sample()
    assert np.allclose(square(x @ torch.from_numpy(vector(g)).T), square(x).numpy() @ product(g).T)
    for space in (vector, spaces.point_cloud(f"{name[:-1].upper()}({name[-1]})")):
        assert gbias.invariance_error(square, x, space, output_transform=product, elements=6) < 1e-9
    assert (
        gbias.invariance_error(lambda x: square(x).flip(1), x, vector, output_transform=product, elements=6)
        > 0.1
    )


def test_the_sphere_s_rotations_keep_the_power_spectrum_and_move_a_point():
    sphere = spaces.sphere(2)
    x = randn(5, *sphere.grid_shape)

    def dipole(x):
        return torch.einsum("brs,rsi->bi", x * sphere.weights(), sphere.points())

    assert gbias.invariance_error(dipole, x, sphere, output_transform=spaces.point_cloud(), elements=6) < 1e-12
    assert gbias.invariance_error(dipole, x, sphere, elements=6) > 0.5


def test_a_transformation_network_is_equivariant_inside_and_invariant_at_the_end():
    network, x = stack((TURNS, 3, 4, {}), (TURNS, 2, 8, {})), randn(6, 1, 6, 6)
    assert max(gbias.invariance_error(network, x, TURNS, layers="all").values()) < 1e-12
    shifts = stack((TURNS, 1, 4, {}), ("p4", 6, 8, {}))
    assert max(gbias.invariance_error(shifts, x, "p4", layers="all", elements=12).values()) < 1e-12
    assert gbias.invariance_error(network, x, quarter_turn, layers="layers.0")["layers.0"] > 0.5
    assert gbias.invariance_error(network, x, network.random_transformation(seed=0)) < 1e-12
    assert gbias.invariance_error(network, x, spaces.image("D4")) > 0.1


def test_indices_are_permuted_without_being_rounded_down():
    group = groups.symmetric(3)
    space = spaces.from_matrices(group, torch.eye(3)[torch.tensor(group.elements)].mT)
    model = nn.Sequential(nn.Embedding(50, 4), nn.AdaptiveMaxPool2d((1, 4)))
    assert gbias.invariance_error(model, torch.randint(50, (9, 3)).numpy(), space) == 0
    with pytest.raises(TypeError, match="cannot hold"):
        gbias.invariance_error(model, torch.randint(50, (9, 3)), spaces.point_cloud())


def test_outputs_on_the_group_and_several_arguments():
    x, t = randn(5, 4, 4), randn(4, 4)

    def lifted(x):
        return torch.stack([(x * quarter_turn(t, k)).sum((1, 2)) for k in range(4)], dim=1)

    assert gbias.invariance_error(lifted, x, TURNS, output_transform="C4") < 1e-12
    with pytest.raises(ValueError, match="cannot be matched"):
        gbias.invariance_error(lifted, x, TURNS, output_transform="D2")
    both = gbias.invariance_error(
        lambda a, b: (a * b).sum(-1), (x, x + 1), lambda pair: tuple(map(mirror, pair))
    )
    assert both < 1e-12


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"x": torch.ones(1, 4)}, ValueError, "two samples"),
        ({"x": torch.full((3, 4), math.nan), "transform": "C4"}, ValueError, "NaN"),
        ({"model": 3}, TypeError, "model must be"),
        ({"model": lambda x: x.sum(0)}, ValueError, "row for each sample"),
        ({"transform": 3}, TypeError, "transform must be a function"),
        ({"transform": lambda x: None}, TypeError, "must return a batch"),
        ({"transform": lambda x: x[:2]}, ValueError, "changes the shapes"),
        ({"transform": lambda x: x}, gbias.GbiasWarning, "any model would pass"),
        ({"transform": "C5"}, ValueError, "Wrong shape"),
        ({"output_transform": "C2"}, TypeError, "both be functions"),
        ({"layers": "hidden"}, ValueError, "matches no module"),
    ],
)
def test_bad_arguments_are_named(changes, error, message):
    with pytest.raises(error, match=message):
        gbias.invariance_error(
            **{"model": nn.Linear(4, 2), "x": torch.randn(3, 4), "transform": mirror, **changes}
        )


@pytest.mark.slow
def test_tn_is_loaded_on_first_use_and_scikit_learn_only_for_ica():
    program = (
        "import sys, gbias; print('gbias.tn' in sys.modules); "
        "print(callable(gbias.invariance_error), 'sklearn' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == [
        "False",
        "True",
        "False",
    ]
