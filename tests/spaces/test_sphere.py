import numpy as np
import pytest
import torch
from scipy.special import sph_harm_y

import gbias
from gbias import fourier, groups, spaces
from gbias.fourier import _harmonics
from tests.reference import assert_close, assert_matches_orbit

QUADRATURES = ["equiangular", "gauss-legendre", "clenshaw-curtis"]


def harmonics(points, degrees):
    """scipy's, made real, with a mean square of 1 and no Condon-Shortley phase."""
    x, y, z = points.numpy().T
    polar, azimuth = np.arctan2(np.hypot(x, y), z), np.arctan2(y, x)
    rows = []
    for degree in degrees:
        for m in range(-degree, degree + 1):
            wave = (
                sph_harm_y(degree, abs(m), polar, azimuth) * (-1) ** abs(m) * np.sqrt((8 if m else 4) * np.pi)
            )
            rows.append((wave.imag if m < 0 else wave.real).T)
    return torch.from_numpy(np.stack(rows))


def cubic(points, tensor):
    """Polynomials of degree 3, one for each leading index of the tensor."""
    padded = torch.cat([points, torch.ones_like(points[..., :1])], dim=-1)
    return torch.einsum("cijk,...i,...j,...k->c...", tensor, padded, padded, padded)


@pytest.mark.parametrize("shape", [None, (11, 11), (14, 17)])
@pytest.mark.parametrize("quadrature", QUADRATURES)
def test_the_transform_is_in_scipys_harmonics(quadrature, shape):
    sphere = spaces.sphere(5, grid_shape=shape, quadrature=quadrature)
    basis, identity = harmonics(sphere.points(), range(6)), torch.eye(36, dtype=torch.float64)
    assert_close(sphere.transform(basis), identity, 1e-13)
    assert_close(sphere.inverse(identity), basis, 1e-13)
    x = torch.randn(2, 3, *sphere.grid_shape, dtype=torch.complex128)
    expected = torch.einsum("...ab,cab->...c", x * sphere.weights(), basis + 0j)
    assert_close(sphere.transform(x), expected, 1e-13)
    assert_close(sphere.inverse(expected), torch.tensordot(expected, basis + 0j, 1), 1e-13)


@pytest.mark.parametrize("quadrature", QUADRATURES)
def test_the_round_trip_has_eleven_digits_at_degree_63(quadrature):
    sphere, coefficients = spaces.sphere(63, quadrature=quadrature), torch.randn(64**2, dtype=torch.float64)
    assert (sphere.transform(sphere.inverse(coefficients)) - coefficients).abs().max() < 1e-11
    coefficients[: 63**2] = 0
    expected = coefficients[63**2 :] @ harmonics(sphere.points()[:, 5], [63])
    assert_close(sphere.inverse(coefficients)[:, 5], expected, 1e-11)


@pytest.mark.parametrize("quadrature", QUADRATURES)
def test_signals_match_the_orbit_operator(quadrature):
    sphere, tensor = spaces.sphere(3, quadrature=quadrature), torch.randn(2, 4, 4, 4, dtype=torch.float64)
    rotations = sphere.group.grid().flatten(0, 2)
    orbit = cubic(sphere.points() @ rotations[:, None], tensor).movedim(0, 1) * sphere.weights().sqrt()
    orbit = orbit * sphere.group.weights().sqrt().view(-1, 1, 1, 1)
    assert_matches_orbit(gbias.spectrum(cubic(sphere.points(), tensor)[None], sphere), orbit)


def test_a_lift_is_the_function_of_where_the_pole_goes():
    sphere, tensor = spaces.sphere(3, grid_shape=(9, 12)), torch.randn(2, 4, 4, 4, dtype=torch.float64)
    x = cubic(sphere.points(), tensor)
    lifted = fourier.inverse(sphere.lift(x))
    assert_close(lifted, cubic(groups.so3(3).grid()[..., 2], tensor), 1e-13)
    assert_close(gbias.spectrum(lifted, sphere.group).norm(0.5), gbias.spectrum(x, sphere).norm(0.5))


def test_transforms_keep_the_precision_and_have_gradients():
    sphere = spaces.sphere(3)
    x = torch.randn(2, 8, 8, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: sphere.inverse(sphere.transform(x) ** 2), x, fast_mode=True)
    with torch.autocast("cpu"):
        single = sphere.transform(x.float())
    assert single.dtype == sphere.inverse(single).dtype == torch.float32
    assert_close(single, sphere.transform(x.detach().numpy()), 1e-6)
    assert sphere.inverse(sphere.transform(x[:0])).shape == (0, 8, 8)


def test_another_grid_is_refused_with_the_remedy():
    sphere = spaces.sphere(3)
    for call in (sphere.transform, sphere.lift, lambda x: gbias.spectrum(x, sphere)):
        with pytest.raises(ValueError, match=r"8, 8\), received \(2, 4, 8\).*grid_shape="):
            call(torch.ones(2, 4, 8))
    with pytest.raises(ValueError, match=r"expected \(..., 16\)"):
        sphere.inverse(torch.ones(9))


@pytest.mark.parametrize(("degree", "shape"), [(0, None), (1, None), (12, None), (14, (31, 33))])
@pytest.mark.parametrize("quadrature", QUADRATURES)
def test_a_large_batchs_way_has_scipys_coefficients_and_gradients(monkeypatch, quadrature, degree, shape):
    monkeypatch.setattr(_harmonics, "_FEWEST_IN_BANDS", 0)
    sphere = spaces.sphere(degree, grid_shape=shape, quadrature=quadrature)
    x = torch.randn(3, *sphere.grid_shape, dtype=torch.float64, requires_grad=True)
    basis = harmonics(sphere.points(), range(degree + 1)) * sphere.weights()
    found, expected = sphere.transform(x), x.flatten(1) @ basis.flatten(1).T
    assert_close(found, expected, 1e-13)
    assert_close(sphere.transform(x.float()), expected.float(), 1e-6)
    assert_close(*(torch.autograd.grad(each.square().sum(), x)[0] for each in (found, expected)))


@pytest.mark.parametrize("quadrature", QUADRATURES)
def test_vectors_have_the_same_blocks_in_a_large_batchs_way(monkeypatch, quadrature):
    sphere = spaces.sphere(13, quadrature=quadrature)
    x = torch.randn(2, 3, *sphere.grid_shape, dtype=torch.float64)
    action = spaces.vector_field(sphere).bind(x.shape)
    expected = action.split(x)
    monkeypatch.setattr(_harmonics, "_FEWEST_IN_BANDS", 0)
    for label, block in action.split(x).items():
        assert_close(block, expected[label], 1e-13)
