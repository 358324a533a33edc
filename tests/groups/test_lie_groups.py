import copy
import math
import pickle

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from gbias import fourier, groups, spaces
from gbias.groups import cyclic, dihedral, o2, o3, so2, so3, su2
from tests.reference import assert_close


def labels(group):
    return [irrep.label for irrep in group.irreps]


@pytest.mark.parametrize("build", [so2, o2, so3, o3, su2])
def test_haar_samples_average_every_other_irrep_to_zero(build):
    group, count = build(3), 20_000
    elements = group.sample(count, seed=0)
    for irrep in group.irreps[1:]:
        assert irrep.matrices(elements).mean(0).abs().max() < 4.5 / math.sqrt(count * irrep.dim)


def test_a_seed_leaves_the_global_stream_alone():
    before = torch.get_rng_state()
    first = so3(1).sample(4, seed=7)
    assert torch.equal(first, so3(5).sample(4, torch.Generator().manual_seed(7)))
    assert not torch.equal(first, so3(1).sample(4, seed=8))
    assert torch.equal(torch.get_rng_state(), before)


def test_angles_are_zyz_and_broadcast():
    rotations = so3(0).from_angles(np.array([[0.3], [2.0]]), 1.1, [0.0, -0.7, 5.0])
    assert_close(rotations[1, 2], Rotation.from_euler("ZYZ", [2.0, 1.1, 5.0]).as_matrix(), 1e-15)
    assert so3(0).from_angles(torch.zeros(2), 1.0, 0).dtype == torch.float32
    assert_close(su2(0).from_angles(2 * math.pi, 0, 0), -torch.eye(2), 1e-15)


@pytest.mark.parametrize("count", [1, 2, 9, 64, 257])
def test_gauss_legendre_rings_are_numpys(count):
    sphere = spaces.sphere(0, grid_shape=(count, 1), quadrature="Legendre-Gauss")
    heights, weights = np.polynomial.legendre.leggauss(count)
    assert np.abs(sphere.points()[:, 0, 2].numpy() + heights).max() < 1e-14
    assert_close(sphere.weights()[:, 0], weights / 2, 1e-11)


@pytest.mark.parametrize(
    ("group", "typed", "expected"),
    [
        (so3(4), [3, "L = 1", "1"], ["l=1", "l=3"]),
        (so3(4), [range(2), np.array([4])], ["l=0", "l=1", "l=4"]),
        (so2(3), [torch.tensor([-3, 2])], ["k=2", "k=-3"]),
        (su2(4), [0.5, "3/2", 2], ["j=1/2", "j=3/2", "j=2"]),
        (o3(2), [{"1O", "0e"}], ["0e", "1o"]),
        (dihedral(6), [("e2", "B1")], ["B1", "E2"]),
        (dihedral(6), [dihedral(6).irreps[-2:]], ["E1", "E2"]),
        (so3(5).limited_to(1, 3, 5), [5, 3], ["l=3", "l=5"]),
    ],
)
def test_irreps_are_named_as_users_type_them(group, typed, expected):
    band = group.limited_to(*typed)
    assert labels(band) == expected
    assert (band.grid_shape, band.order) == (group.grid_shape, group.order)


def test_a_band_has_the_whole_groups_elements():
    assert torch.equal(dihedral(4).limited_to("E1").table(), dihedral(4).table())
    assert torch.equal(so3(2).limited_to(2).grid(), so3(2).grid())


@pytest.mark.parametrize("group", [so3(2), su2(2).limited_to(1), o2(2), dihedral(4).limited_to("E1")], ids=str)
def test_a_used_group_can_be_pickled_and_is_shared_by_copies(group):
    x = torch.randn(group.grid_shape)
    before = fourier.transform(x, group)[-1]
    assert torch.equal(fourier.transform(x, pickle.loads(pickle.dumps(group)))[-1], before)
    assert copy.deepcopy(group) is group


SHEAR = [[1, 0.01, 0], [0, 1, 0], [0, 0, 1]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: so3(129), ValueError, "limit for SO.3. is 128"),
        (lambda: su2(10**9), ValueError, "limit for SU.2. is 128"),
        (lambda: o2(4097), ValueError, "limit for O.2. is 4,096"),
        (lambda: spaces.sphere(129), ValueError, "limit for the sphere is 128"),
        (lambda: so3(-1), ValueError, "at least 0"),
        (lambda: su2(1.5), TypeError, "whole number"),
        (lambda: so2(3, grid_shape=6), ValueError, r"too coarse.*\(7,\)"),
        (lambda: so3(3, grid_shape=(7, 6, 7)), ValueError, r"too coarse.*\(7, 7, 7\)"),
        (lambda: o3(3, grid_shape=(7, 3, 7), quadrature="gauss-legendre"), ValueError, r"\(2, 7, 4, 7\)"),
        (lambda: su2(4, grid_shape=(9, 4, 9)), ValueError, "too coarse"),
        (lambda: spaces.sphere(8, grid_shape=(18, 16)), ValueError, "too coarse"),
        (lambda: so3(3, grid_shape=(8, 8)), ValueError, r"shape such as \(8, 8, 8\)"),
        (lambda: o2(1, grid_shape=(3, 8)), ValueError, r"shape such as \(2, 4\)"),
        (lambda: so3(1, grid_shape=(10**4,) * 3), ValueError, "too large"),
        (lambda: so3(1, grid_shape=(4, 5000, 4)), ValueError, "polar angles is too large"),
        (lambda: so3(1, quadrature="driscoll-healy"), ValueError, "must be one of 'equiangular'"),
        (lambda: so3(1).irreps[1].matrices(SHEAR), ValueError, "not a rotation.*not orthogonal"),
        (lambda: o3(1).irreps[0].matrices([np.eye(3), SHEAR]), ValueError, r"elements\[1\] is not a rotation"),
        (lambda: so3(1).irreps[1].matrices(np.full((3, 3), np.nan)), ValueError, "not a rotation"),
        (lambda: so3(1).irreps[1].matrices(-np.eye(3)), ValueError, "determinant is -1.*groups.o3"),
        (lambda: so2(1).irreps[1].matrices([[0, 1], [1, 0]]), ValueError, "groups.o2"),
        (lambda: su2(1).irreps[1].matrices(1j * np.eye(2)), ValueError, "determinant"),
        (lambda: su2(1).irreps[1].matrices(2 * np.eye(2)), ValueError, "not unitary"),
        (lambda: so3(1).irreps[1].matrices(np.eye(3) + 0j), TypeError, "real matrices"),
        (lambda: so3(1).irreps[1].matrices([0.1, 0.2, 0.3]), ValueError, "from_angles"),
        (lambda: so3(63).irreps[63].matrices(), ValueError, "fewer elements"),
        (lambda: so3(1).sample(10**9), ValueError, "fewer elements"),
        (lambda: so3(1).from_angles(0.1), TypeError, "three angles"),
        (lambda: so3(1).from_angles([0, 1], [0, 1, 2], 0), ValueError, "do not broadcast"),
        (lambda: so2(1).from_angles(math.inf), ValueError, "finite"),
        (lambda: so3(2).limited_to(3), ValueError, "no irrep '3'. Its labels are l=0, l=1, l=2"),
        (lambda: o3(2).limited_to(1), ValueError, "Its labels are 0e, 0o"),
        (lambda: so3(2).limited_to(1).limited_to(2), ValueError, "no irrep"),
        (lambda: so3(2).limited_to([]), ValueError, "at least one irrep"),
        (lambda: groups.semidirect_product(cyclic(3), o2(1), [-1]), ValueError, "needs a finite group"),
        (lambda: spaces.from_matrices(cyclic(2).limited_to(0), np.ones((2, 1, 1))), ValueError, "all its"),
        (lambda: fourier.unitary_matrix(so3(1)), ValueError, "needs a finite group"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
