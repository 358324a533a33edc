import pytest
import torch

import gbias
from gbias import fourier, groups
from tests.cases import GROUP_NAMES, group_named
from tests.reference import assert_close, assert_matches_orbit, assert_right_irreps, left_translates


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize("channels", [(), (3,), (2, 2)])
@pytest.mark.parametrize("name", GROUP_NAMES)
def test_signals_match_the_orbit_matrix(name, channels, dtype):
    group = group_named(name)
    x = torch.randn(2, *channels, group.order, dtype=dtype)
    spectrum = gbias.spectrum(x, group)
    assert_matches_orbit(spectrum, left_translates(x[1], group), sample=1)
    assert_right_irreps(spectrum, left_translates(x[0], group))


@pytest.mark.parametrize("name", GROUP_NAMES)
def test_a_signals_spectrum_is_the_papers(name):
    group = group_named(name)
    x = torch.randn(2, group.order, dtype=torch.float64)
    spectrum = gbias.spectrum(x, group)
    for index, block in enumerate(fourier.transform(x, group)):
        irrep = group.irreps[index]
        assert_close(spectrum.singular_values[irrep.label], torch.linalg.svdvals(block))
        share = irrep.dim * block.abs().square().sum((1, 2)) / group.order / x.square().sum(1)
        assert_close(spectrum.energy()[:, index], share)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", GROUP_NAMES)
def test_one_matrix_entry_of_an_irrep_has_low_rank(name, dtype):
    group = group_named(name)
    irrep = group.irreps[-1]
    x = irrep.matrices()[None, :, 0, 0].real
    expected = torch.linalg.matrix_rank(left_translates(x[0], group), rtol=1e-9)
    assert irrep.dim <= expected <= 2 * irrep.dim
    assert gbias.spectrum(x.to(dtype), group).rank() == expected


TURN, MIRROR = [[0, -1], [1, 0]], [[1, 0], [0, -1]]
# Real signals take a path of their own where a central element of order 1 or 2 inverts the normal subgroup.
SEMIDIRECT = {
    "p4": ("C4 x C4", "C4", [TURN]),
    "p6": ("C4 x C4", "C6", [[[1, -1], [1, 0]]]),
    "p4m": ("C5 x C5", "D4", [TURN, MIRROR]),
    "quaternions": ("C3 x C3", "Q8", [TURN, [[1, 1], [1, -1]]]),
    "complex irreps of a stabiliser": ("C5 x C3", "C3 x C2", [[[1, 0], [0, 1]], [[-1, 0], [0, -1]]]),
    "inverted at order 4": ("C5", "C4", [[[-1]]]),
    "inverted off the centre": ("C5", "D3", [[[1]], [[-1]]]),
    "its own inverse, on eight axes": ("C2^8", "C2", [torch.eye(8, dtype=torch.int64).flip(0).tolist()]),
    "nothing to invert": ("C1", "C3", [[[1]]]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SEMIDIRECT)
def test_real_signals_on_semidirect_products_match_the_orbit_matrix(name):
    normal, acting, action = SEMIDIRECT[name]
    group = groups.semidirect_product(groups.from_name(normal), groups.from_name(acting), action)
    x = torch.randn(1, 2, group.order, dtype=torch.float64)
    spectrum, orbit = gbias.spectrum(x, group), left_translates(x[0], group)
    assert_matches_orbit(spectrum, orbit)
    assert_right_irreps(spectrum, orbit)
