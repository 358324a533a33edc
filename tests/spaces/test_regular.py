import pytest
import torch

import gbias
from gbias import fourier
from tests.cases import GROUP_NAMES, group_named
from tests.reference import assert_close, assert_matches_orbit, assert_right_irreps, left_translates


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
