import math

import mpmath
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gbias.groups import o2, o3, so2, so3, su2
from tests.groups.lie_cases import LIE_GROUPS
from tests.reference import assert_close

# The poles, their neighbourhoods, and both sides of the change of chart.
POLAR_ANGLES = [0.0, 1e-9, 1e-4, 0.317, 0.318, 1.1, math.pi / 2, 2.9, math.pi - 1e-8, math.pi]


def wigner_entry(two_j, two_m, two_n, alpha, beta, gamma):
    """Wigner's sum of factorials, with digits to spare."""
    a, b, c, d = ((two_j + k) // 2 for k in (two_m, -two_m, two_n, -two_n))
    f = math.factorial
    with mpmath.workdps(80):
        cos, sin = mpmath.cos(mpmath.mpf(beta) / 2), mpmath.sin(mpmath.mpf(beta) / 2)
        small = mpmath.sqrt(f(a) * f(b) * f(c) * f(d)) * mpmath.fsum(
            (-1) ** (a - c + s)
            * cos ** (b + c - 2 * s)
            * sin ** (a - c + 2 * s)
            / (f(c - s) * f(s) * f(a - c + s) * f(b - s))
            for s in range(max(0, c - a), min(b, c) + 1)
        )
        return complex(small * mpmath.expj(-(two_m * mpmath.mpf(alpha) + two_n * mpmath.mpf(gamma)) / 2))


def real_harmonic_terms(m):
    """The real harmonic m in terms of the complex ones, with the Condon-Shortley phase taken out."""
    if m == 0:
        return {0: 1}
    sign = (-1) ** abs(m)
    return {m: sign / 2**0.5, -m: 1 / 2**0.5} if m > 0 else {-m: -1j * sign / 2**0.5, m: 1j / 2**0.5}


@pytest.mark.parametrize("beta", POLAR_ANGLES)
def test_degree_64_has_twelve_digits(beta):
    group, angles = so3(64), (2.9, beta, -1.3)
    matrix = group.irreps[64].matrices(group.from_angles(*angles))
    for m, n in [(64, 64), (-64, 64), (0, 0), (1, 0), (-33, 32), (40, -40), (-7, -8), (63, -64)]:
        expected = sum(
            np.conj(left) * wigner_entry(128, 2 * a, 2 * b, *angles) * right
            for a, left in real_harmonic_terms(m).items()
            for b, right in real_harmonic_terms(n).items()
        )
        assert abs(matrix[64 + m, 64 + n].item() - expected) < 1e-12


@pytest.mark.parametrize("beta", POLAR_ANGLES)
@pytest.mark.parametrize("degree", [63, 128])
def test_spinors_have_twelve_digits(degree, beta):
    group, angles = su2(degree), (7.0, beta, -1.3)
    matrix = group.irreps[degree].matrices(group.from_angles(*angles))
    for row, column in [(0, 0), (0, degree), (degree, 0), (1, 0), (30, 31), (20, degree - 20), (50, 50)]:
        expected = wigner_entry(degree, degree - 2 * row, degree - 2 * column, *angles)
        assert abs(matrix[row, column].item() - expected) < 1e-12


@pytest.mark.parametrize("build", [so2, o2, so3, o3, su2])
def test_high_degrees_multiply_as_the_group_does(build):
    group = build(64)
    a, b = group.sample(60, seed=1), group.sample(60, seed=2)
    for irrep in (group.irreps[63], group.irreps[64], group.irreps[-1]):
        assert (irrep.matrices(a) @ irrep.matrices(b).mH - irrep.matrices(a @ b.mH)).abs().max() < 1e-12
        assert_close(irrep.matrices(group.identity), torch.eye(irrep.dim), 1e-12)


@given(st.integers(0, 12), *[st.sampled_from(POLAR_ANGLES) | st.floats(-7, 7)] * 3)
def test_su2_covers_so3(degree, alpha, beta, gamma):
    spinors, rotations = su2(2 * degree), so3(degree)
    above = spinors.irreps[-1].character(spinors.from_angles(alpha, beta, gamma))
    assert abs(above - rotations.irreps[-1].character(rotations.from_angles(alpha, beta, gamma))) < 1e-12


@pytest.mark.parametrize("name", LIE_GROUPS)
def test_the_grid_makes_the_irreps_orthonormal(name):
    group = LIE_GROUPS[name]
    roots = group.weights().flatten().sqrt()
    rows = torch.cat([irrep.matrices().reshape(len(roots), -1).T * irrep.dim**0.5 for irrep in group.irreps])
    assert_close((rows * roots) @ (rows * roots).mH, torch.eye(len(rows)), 1e-13)
    assert group.order == math.inf
    assert group.weights().shape == group.grid().shape[:-2] == group.grid_shape


@pytest.mark.parametrize("build", [so2, o2, so3, o3, su2])
def test_indicators_are_the_mean_character_of_a_square(build):
    group = build(3)
    for irrep in group.irreps:
        mean = (irrep.character(group.grid() @ group.grid()) * group.weights()).sum()
        assert abs(mean - irrep.indicator) < 1e-12


def test_the_defining_irreps_are_the_elements():
    yzx = [1, 2, 0]
    g = o3(1).sample(9, seed=0)
    assert_close(o3(1).irreps[3].matrices(g), g[:, yzx][:, :, yzx], 1e-14)
    assert_close(o3(1).irreps[1].character(g), torch.linalg.det(g), 1e-14)
    for group, index in ((su2(1), 1), (o2(1), 2)):
        assert_close(group.irreps[index].matrices(group.sample(9, seed=0)), group.sample(9, seed=0), 1e-14)
    assert_close(so2(3).irreps[-2].character(so2(3).from_angles(0.4)), np.exp(0.8j), 1e-14)


@pytest.mark.parametrize("beta", [0.0, 1.0, math.pi])
@pytest.mark.parametrize("build", [so3, o3, su2])
def test_two_derivatives_exist_at_the_poles_too(build, beta):
    group = build(3)
    start = group.from_angles(0.0, beta, 0.0)
    directions = group.sample(3, seed=0) @ group.sample(3, seed=1)
    directions = directions - directions.mH

    def matrix(steps):
        turn = torch.linalg.matrix_exp((steps[:, None, None] * directions).sum(0))
        return torch.view_as_real(group.irreps[-1].matrices(turn @ start))

    steps = torch.zeros(3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(matrix, steps, fast_mode=True)
    assert torch.autograd.gradgradcheck(matrix, steps, fast_mode=True)


@pytest.mark.parametrize("build", [so2, o2, so3, o3, su2])
def test_precision_follows_the_elements_and_not_the_default(build):
    group = build(9)
    elements, irrep = group.sample(6, seed=0).unflatten(0, (2, 3)), group.irreps[-1]
    expected = irrep.matrices(elements)
    assert (expected.dtype, expected.shape) == (torch.complex128, (2, 3, irrep.dim, irrep.dim))
    assert torch.equal(irrep.matrices(elements.numpy()), expected)
    assert torch.equal(irrep.matrices(elements.tolist()), expected)
    single = irrep.matrices(elements.to(torch.complex64 if elements.is_complex() else torch.float32))
    assert single.dtype == torch.complex64
    assert_close(single, expected, 1e-5)
    assert irrep.matrices(elements[:0]).shape == (0, 3, irrep.dim, irrep.dim)
