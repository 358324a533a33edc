import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gbias
from gbias import groups, spaces
from tests.cases import GROUP_NAMES, group_named, random_action
from tests.reference import assert_matches_orbit, assert_right_irreps


@given(st.sampled_from(GROUP_NAMES), st.lists(st.integers(-3, 3), min_size=1, max_size=4), st.integers(1, 3))
def test_any_orthogonal_action_matches_the_orbit_matrix(name, picks, channels):
    group = group_named(name)
    matrices = random_action(group, picks)
    x = torch.randn(1, channels, matrices.shape[-1], dtype=torch.float64)
    spectrum = gbias.spectrum(x, spaces.from_matrices(group, matrices))
    assert_matches_orbit(spectrum, x[0] @ matrices.mT)
    assert_right_irreps(spectrum, x[0] @ matrices.mT)


@pytest.mark.parametrize(("name", "rank"), [("C7", 2), ("Q8", 4)])
def test_complex_and_quaternionic_irreps_are_split(name, rank):
    group = group_named(name)
    matrices = random_action(group, [-1])
    x = torch.randn(1, rank, dtype=torch.float64)
    spectrum = gbias.spectrum(x, spaces.from_matrices(group, list(matrices.numpy())))
    assert spectrum.rank() == rank
    assert_matches_orbit(spectrum, x @ matrices.mT)


def test_single_precision_matrices_raise_the_floor_of_double_data():
    group = groups.dihedral(9)
    matrices = random_action(group, [0, -1, -2])
    invariant = matrices.mean(0) @ torch.randn(10, dtype=torch.float64)
    assert gbias.spectrum(invariant[None], spaces.from_matrices(group, matrices.float())).rank() == 1


def test_bad_input_names_its_cause():
    group = groups.symmetric(3)
    matrices = np.eye(3)[np.array(group.elements)].swapaxes(1, 2)
    space = spaces.from_matrices(group, matrices)
    shear = np.triu(np.ones((3, 3)))
    for wrong, message in [
        (matrices.swapaxes(1, 2), "not a representation.*transpose"),
        (shear @ matrices @ np.linalg.inv(shear), r"matrices\[\d\] is not orthogonal"),
        (matrices * np.nan, "not orthogonal"),
        (matrices * 1j, "must be real"),
        (matrices[:2], r"expected \(6, size, size\).*received \(2, 3, 3\)"),
        (torch.zeros(()).expand(6, 10**5, 10**5), "too large"),
    ]:
        with pytest.raises(ValueError, match=message):
            spaces.from_matrices(group, wrong)
    with pytest.raises(ValueError, match=r"expected \(batch, \.\.\., 3\), received \(2, 4\)"):
        gbias.spectrum(torch.ones(2, 4), space)
