import collections.abc
import math

import numpy as np
import pytest
import torch
from e3nn import o3
from escnn import group as escnn_groups
from escnn import gspaces
from lie_learn.representations.SO3.wigner_d import wigner_D_matrix
from lie_learn.spaces import S3
from lie_learn.spectral.SO3FFT_Naive import SO3_FFT_NaiveReal, SO3_FT_Naive
from torch import nn

import gbias
import gbias_e3nn
import gbias_escnn
import gbias_lie_learn
from gbias import fourier, groups, spaces
from tests.cases import Lambda
from tests.groups.lie_cases import evaluate
from tests.reference import all_values, assert_close

ESCNN_GROUPS = [escnn_groups.so2_group, escnn_groups.o2_group, escnn_groups.so3_group, escnn_groups.o3_group]


@pytest.fixture
def _double_default():
    """e3nn's matrices have the precision of the default dtype."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.fixture
def _old_collections(monkeypatch):
    """lie_learn's complex matrices use a name that Python 3.10 removed."""
    monkeypatch.setattr(collections, "Iterable", collections.abc.Iterable, raising=False)


def flat(blocks):
    return torch.cat([torch.as_tensor(block).flatten(-2) for block in blocks], dim=-1)


def translated(coefficients, element):
    pairs = zip(coefficients.group.irreps, coefficients, strict=True)
    return flat(irrep.matrices(element) @ block for irrep, block in pairs)


@pytest.mark.usefixtures("_double_default")
@pytest.mark.parametrize("degree", [0, 1, 2, 5, 11])
def test_wigner_matrices_are_those_of_all_three(degree):
    group, source = groups.so3(degree), escnn_groups.so3_group()
    rotations = group.sample(4, seed=degree)
    ours = group.irreps[degree].matrices(rotations)
    angles = zip(*gbias_lie_learn.export_rotations(rotations), strict=True)
    assert_close(ours, np.array([wigner_D_matrix(degree, *three) for three in angles]), 1e-12)
    elements = gbias_escnn.export_rotations(rotations, source)
    assert_close(ours, np.array([source.irrep(degree)(g) for g in elements]), 1e-12)
    assert_close(ours, o3.Irrep(degree, 1).D_from_matrix(gbias_e3nn.export_rotations(rotations)), 1e-11)


@pytest.mark.parametrize("beta", [0, 1e-9, 0.7, math.pi - 1e-9, math.pi])
def test_rotations_return_from_each_library_at_the_poles_too(beta):
    rotation = gbias_lie_learn.import_rotations(0.4, beta, 2.5)
    assert_close(gbias_lie_learn.import_rotations(*gbias_lie_learn.export_rotations(rotation)), rotation, 1e-14)
    assert torch.equal(gbias_e3nn.import_rotations(gbias_e3nn.export_rotations(rotation)), rotation)
    element = gbias_escnn.export_rotations(-rotation.float(), escnn_groups.o3_group())
    assert_close(gbias_escnn.import_rotations(element), -rotation, 1e-6)
    assert_close(groups.so3(64).irreps[64].matrices(rotation), wigner_D_matrix(64, 0.4, beta, 2.5), 1e-12)


@pytest.mark.usefixtures("_double_default")
def test_one_function_has_one_spectrum_through_each_library():
    group, naive, grid = groups.so3(2), SO3_FT_Naive(2, field="real"), o3.SO3Grid(2, 4)
    blocks = [torch.randn(d, 2, dtype=torch.complex128).real @ torch.randn(2, d) + 0j for d in (1, 3, 5)]
    direct = gbias.spectrum(evaluate(blocks, group).real[None], group)
    assert direct.rank() == 1 + 2 * 3 + 2 * 5

    samples = evaluate(blocks, group, gbias_lie_learn.import_rotations(*S3.meshgrid(3))).real.numpy()
    through_lie_learn = fourier.inverse(gbias_lie_learn.import_coefficients(naive.analyze(samples)))

    e3nn_angles = torch.meshgrid(grid.alpha, grid.beta, grid.gamma, indexing="ij")
    on_e3nn_grid = evaluate(blocks, group, gbias_e3nn.import_rotations(o3.angles_to_matrix(*e3nn_angles))).real
    e3nn_features = grid.from_grid(on_e3nn_grid) / math.sqrt(35)

    source = escnn_groups.so3_group()
    regular = source.bl_regular_representation(2)
    # escnn's Fourier non-linearities read f(g) as the features' product with g times this kernel.
    kernel = np.concatenate([np.eye(d).ravel() * math.sqrt(d) for d in (1, 3, 5)])
    elements = gbias_escnn.export_rotations(group.sample(80, seed=0), source)
    values = evaluate(blocks, group, gbias_escnn.import_rotations(elements)).real.numpy()
    escnn_features = np.linalg.lstsq(np.array([regular(g) @ kernel for g in elements]), values, rcond=None)[0]
    assert_close(flat(gbias_escnn.import_coefficients(escnn_features, regular)), flat(blocks))

    for x, space in [
        (samples, naive),
        (through_lie_learn, group),
        (on_e3nn_grid, grid),
        (e3nn_features, o3.Irreps("1x0e + 3x1e + 5x2e")),
        (escnn_features, regular),
    ]:
        spectrum = gbias.spectrum(x[None], space)
        assert_close(all_values(spectrum), all_values(direct))
        assert spectrum.rank() == direct.rank()


@pytest.mark.usefixtures("_old_collections")
@pytest.mark.parametrize("field", ["real", "complex"])
def test_lie_learns_coefficients_convert_both_ways(field):
    naive = SO3_FT_Naive(2, field=field)
    group = gbias.as_group(naive)
    assert group.grid_shape == gbias.as_group(SO3_FFT_NaiveReal(2)).grid_shape == (6, 6, 6)
    x = np.random.default_rng(0).standard_normal(group.grid_shape)
    ours = fourier.transform(x, group)
    assert_close(flat(gbias_lie_learn.import_coefficients(naive.analyze(x), field)), flat(ours), 1e-13)
    assert_close(flat(gbias_lie_learn.export_coefficients(ours, field)), flat(naive.analyze(x)), 1e-13)


def test_lie_learn_synthesizes_a_band_with_gaps():
    band = groups.so3(2).limited_to(2)
    coefficients = fourier.transform(torch.randn(band.grid_shape, dtype=torch.float64), band)
    signal = SO3_FT_Naive(2, field="real").synthesize(gbias_lie_learn.export_coefficients(coefficients))
    assert_close(signal, fourier.inverse(coefficients), 1e-13)


@pytest.mark.parametrize("build", ESCNN_GROUPS)
def test_escnns_features_turn_as_their_signal_does(build):
    source = build()
    regular = source.bl_regular_representation(2)
    mixing = np.linalg.qr(np.random.default_rng(0).standard_normal((regular.size, regular.size)))[0]
    mixed = escnn_groups.change_basis(regular, mixing, "mixed")
    x = torch.randn(3, mixed.size, dtype=torch.float64)
    coefficients = gbias_escnn.import_coefficients(x, mixed)
    group = coefficients.group
    assert group.name == gbias.as_group(regular).name == f"{source.name} up to degree 2"
    assert gbias.as_group(source).name.startswith(f"{source.name} up to degree")
    elements = group.sample(6, seed=0)
    theirs = gbias_escnn.export_rotations(elements, source)
    assert_close(gbias_escnn.import_rotations(theirs), elements, 1e-14)
    for ours, g in zip(elements, theirs, strict=True):
        turned = gbias_escnn.import_coefficients(x.numpy() @ mixed(g).T, mixed)
        assert_close(flat(turned), translated(coefficients, ours), 1e-12)
    signal = fourier.inverse(coefficients)
    field_type = gspaces.no_base_space(source).type(mixed)
    assert_close(gbias_escnn.export_coefficients(fourier.transform(signal, group), field_type), x, 1e-12)
    assert_close(gbias.spectrum(signal, group).norm(0.5), gbias.spectrum(x, field_type).norm(0.5))


@pytest.mark.usefixtures("_double_default")
@pytest.mark.parametrize(("name", "text"), [("O(3)", "0o+2x1o+0e+1o+2x2e+0x3e"), ("SO(3)", "1o+0e+1e+3x3o")])
def test_e3nns_features_turn_as_their_signal_does(name, text):
    irreps = o3.Irreps(text)
    x = torch.randn(2, irreps.dim)
    coefficients = gbias_e3nn.import_coefficients(x, irreps, name)
    matrix = o3.rand_matrix() * (-1 if name == "O(3)" else 1)
    turned = gbias_e3nn.import_coefficients(x @ irreps.D_from_matrix(matrix).T, text, name)
    assert_close(flat(turned), translated(coefficients, gbias_e3nn.import_rotations(matrix)))
    assert_close(gbias_e3nn.export_coefficients(coefficients, irreps), x, 1e-14)
    spectrum = gbias.spectrum(fourier.inverse(coefficients), coefficients.group)
    assert_close(spectrum.norm(0.5), gbias.spectrum(x, spaces.from_irreps(irreps, name)).norm(0.5))


def test_irreps_name_a_band():
    assert str(gbias.as_group(o3.Irreps("4x2e + 0e + 0x5o"))) == "O(3) limited to 0e, 2e"
    assert str(groups.o3(2).limited_to(o3.Irrep("1o"))) == str(gbias.as_group(o3.Irrep("1o")))


@pytest.mark.usefixtures("_double_default")
@pytest.mark.parametrize("resolution", [None, (12, 14)])
def test_e3nns_sphere_is_the_equiangular_one(resolution):
    to_grid = o3.ToS2Grid(3, resolution, normalization="integral")
    sphere, features = gbias.as_space(to_grid), torch.randn(2, 16)
    assert_close(sphere.points()[..., [1, 2, 0]], to_grid.grid, 1e-14)
    assert_close(sphere.transform(to_grid(features)) * math.sqrt(4 * math.pi), features, 1e-12)
    imported = gbias_e3nn.import_coefficients(features, o3.Irreps.spherical_harmonics(3), "SO(3)")
    assert_close(flat(sphere.lift(to_grid(features))) * math.sqrt(4 * math.pi), flat(imported), 1e-12)


def test_a_spherical_cnn_is_read_and_its_figures_are_invariant():
    irreps, to_grid = o3.Irreps.spherical_harmonics(3), o3.ToS2Grid(3, (10, 11))
    square = o3.TensorSquare(irreps, irreps)
    model = nn.Sequential(
        o3.FromS2Grid((10, 11), 3), o3.Linear(irreps, irreps), square, Lambda(lambda x: x.square().sum(-1))
    )
    features = torch.randn(1, irreps.dim)
    turned = (irreps.D_from_matrix(o3.rand_matrix(3)) @ features.T)[..., 0]
    result = gbias.analyze(model, to_grid(torch.cat([features, turned])))
    assert str(result.space) == "SO(3) up to degree 3 on the sphere's 10x11 equiangular grid"
    assert not result.notes
    assert_close(result.norm, result.norm[:1].expand(4), 1e-4)
    assert_close(result.spectrum.energy(), result.spectrum.energy()[:1].expand(4, -1), 1e-4)
    assert str(gbias.analyze(nn.Sequential(to_grid, model), features).space) == "O(3) on 1x0e+1x1o+1x2e+1x3o"


def whole_signal(group):
    return fourier.transform(torch.randn(group.grid_shape), group)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gbias_e3nn.import_rotations([[1, 0.1, 0], [0, 1, 0], [0, 0, 1]]), "not a rotation"),
        (lambda: gbias_lie_learn.export_rotations(-np.eye(3)), "not a rotation"),
        (lambda: gbias_escnn.export_rotations(-np.eye(3), escnn_groups.so3_group()), "not a rotation"),
        (lambda: gbias_e3nn.import_coefficients(torch.ones(2), "2x0e"), "at most 1 of the irrep 0e"),
        (lambda: gbias_e3nn.import_coefficients(torch.ones(2), "1o"), r"expected \(..., 3\)"),
        (lambda: gbias_e3nn.export_coefficients(whole_signal(groups.so3(1)), "0e+1o"), "no place for"),
        (lambda: gbias_e3nn.export_coefficients(whole_signal(groups.su2(1)), "0e"), "Expected coefficients"),
        (lambda: gbias_lie_learn.export_coefficients(whole_signal(groups.o3(1))), "on SO.3., received"),
        (lambda: gbias_lie_learn.import_coefficients([[[1j]]]), "is_real=False"),
        (lambda: gbias.as_group(escnn_groups.cylinder_group()), "pass a FieldType"),
        (lambda: gbias.as_group(o3.SO3Grid(3, 2)), "too coarse"),
        (lambda: gbias.as_space(o3.ToS2Grid(3, (8, 6))), "too coarse"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.usefixtures("_double_default")
def test_channels_on_e3nns_so3_grid_have_the_spectrum_of_their_features():
    grid, irreps = o3.SO3Grid(2, 4), o3.Irreps("1x0e + 3x1e + 5x2e")
    features = torch.randn(2, 3, irreps.dim)
    features[0] = 0
    features[0, :, 1:4] = torch.eye(3)
    on_grid, expected = gbias.spectrum(grid.to_grid(features), grid), gbias.spectrum(features, irreps)
    assert on_grid.rank().tolist() == [9, 35]
    assert_close(on_grid.effective_rank(1), expected.effective_rank(1), 1e-6)
