import math

import pytest
import torch
from torch import nn

import gbias
from gbias import spaces
from gbias.groups import dihedral, so2, so3
from tests.cases import Lambda
from tests.groups.lie_cases import FINITE_BANDS, LIE_GROUPS, evaluate, random_blocks, weights_of
from tests.reference import assert_close, assert_matches_orbit, left_translates

SAMPLED_SPACES = {
    "SO(3)": so3(3),
    "O(3)": LIE_GROUPS["O(3), limited"],
    "SU(2)": LIE_GROUPS["SU(2)"],
    "SO(2)": so2(2).limited_to(0, 1, -1, 2),
    "sphere": spaces.sphere(4, quadrature="clenshaw-curtis"),
    "vectors": spaces.vector_field(spaces.sphere(2)),
}


@pytest.mark.slow
@pytest.mark.parametrize("is_real", [True, False])
@pytest.mark.parametrize("name", LIE_GROUPS)
def test_signals_match_the_orbit_operator(name, is_real):
    group = LIE_GROUPS[name]
    blocks, grid, roots = random_blocks(group, 2), group.grid().flatten(0, -3), group.weights().flatten().sqrt()
    x = evaluate(blocks, group)
    # ρ(g⁻¹u)† = ρ(u)† ρ(g), so the translate by g has the blocks ρ(g) f̂.
    moved = [irrep.matrices(grid)[:, None] @ block for irrep, block in zip(group.irreps, blocks, strict=True)]
    orbit = evaluate(moved, group, grid) * roots * roots[:, None, None]
    spectrum = gbias.spectrum((x.real if is_real else x)[None], group)
    assert_matches_orbit(spectrum, orbit.real if is_real else orbit)
    assert spectrum.beyond_band == 0
    assert "beyond" not in str(spectrum)


@pytest.mark.parametrize("name", FINITE_BANDS)
def test_a_finite_band_is_a_part_of_the_whole_spectrum(name):
    band = FINITE_BANDS[name]
    x = torch.randn(1, 2, band.order, dtype=torch.float64)
    spectrum, whole = gbias.spectrum(x, band), gbias.spectrum(x, band._whole)
    assert_matches_orbit(
        spectrum, left_translates(gbias.fourier.inverse(gbias.fourier.transform(x[0], band)), band)
    )
    kept = [irrep in band.irreps for irrep in whole.group.irreps]
    assert_close(spectrum.beyond_band, 1 - whole.energy()[:, kept].sum(1))
    assert whole.beyond_band == 0


@pytest.mark.parametrize("scale", [1, 1e-30, 1e30])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_energy_beyond_the_band_is_reported_and_left_out(dtype, scale):
    fine = so3(4)
    low, high = (fine.irreps[degree].character().real for degree in (1, 4))
    x = (torch.stack([3**0.5 * low + high, low, high, 0 * low]) * scale).to(dtype)
    spectrum = gbias.spectrum(x, so3(2, grid_shape=fine.grid_shape))
    assert_close(spectrum.beyond_band, [0.25, 0, 1, 0], 1e-6)
    assert (spectrum.beyond_band > 0).tolist() == [True, False, True, False]
    assert_close(spectrum.norm(2) / scale, [3**0.5, 1, 0, 0], 1e-6)
    assert spectrum.rank().tolist() == [9, 9, 0, 0]
    assert_close(spectrum.energy()[0], [0, 1, 0], 1e-6)
    assert "Energy beyond the band: 12.5% in the median, and at most 100%" in str(spectrum)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_round_off_is_neither_rank_nor_energy_beyond_the_band(dtype):
    group = so3(20)
    x = gbias.fourier.inverse(gbias.fourier.from_blocks({7: torch.ones(7 * 2 + 1, 15).double()}, group))
    spectrum = gbias.spectrum(x[None].to(dtype), group)
    assert (spectrum.rank().item(), spectrum.beyond_band.item()) == (15, 0)


def test_the_real_norm_is_an_integral():
    sphere = spaces.sphere(2, grid_shape=(9, 8))
    height = sphere.points()[..., 2]
    spectrum = gbias.spectrum(torch.stack([height, 2 * height])[None], sphere)
    assert spectrum.real_norm(2).item() == pytest.approx(math.sqrt(5 / 3), rel=1e-12)
    assert spectrum.norm(2).item() == pytest.approx(math.sqrt(5 / 3), rel=1e-12)
    assert spectrum.real_norm(4).item() == pytest.approx((17 / 5) ** 0.25, rel=1e-12)


def test_coefficients_have_the_singular_values_of_their_blocks():
    block = torch.randn(2, 5, 5, dtype=torch.float64)
    spectrum = gbias.spectrum(gbias.fourier.from_blocks({2: block}, so3(3)))
    assert_close(spectrum.singular_values["l=2"], torch.linalg.svdvals(block))
    assert spectrum.rank().tolist() == [25, 25]


@pytest.mark.parametrize("name", SAMPLED_SPACES)
def test_chance_is_white_in_the_band(name):
    space = gbias.as_space(SAMPLED_SPACES[name])
    chance = gbias.spectrum(torch.ones(1, *space.shape), space).chance
    copies = {"sphere": lambda d: 1, "vectors": lambda d: min(d, 3)}.get(name, lambda d: d)
    for irrep in space.group.irreps:
        energies = irrep.dim * chance.singular_values[irrep.label].square().sum(1)
        freedom = irrep.dim * copies(irrep.dim)
        assert abs(energies.mean() / freedom - 1) < 4 * math.sqrt(2 / (freedom * len(chance)))
    assert name == "SO(2)" or not chance.beyond_band.any()


@pytest.mark.parametrize("group", [so3(3), LIE_GROUPS["SU(2), limited"], dihedral(4).limited_to("E1")], ids=str)
def test_a_linear_model_is_analysed_as_the_function_it_integrates_against(group):
    beta = evaluate([block[:, :1] @ block[:1] for block in random_blocks(group)], group).real
    model = nn.Sequential(Lambda(lambda x: (x * beta * weights_of(group)).flatten(1).sum(1)))
    result = gbias.analyze(model, torch.randn(2, *group.grid_shape, dtype=torch.float64), group, depth=3)
    expected = gbias.spectrum(beta.expand(2, *beta.shape), group)
    assert_close(result.norm, expected.norm(2 / 3))
    assert torch.equal(result.spectrum.rank(), expected.rank())
    assert not result.notes


def test_an_analysis_notes_energy_beyond_the_band():
    sphere = spaces.sphere(1, grid_shape=(8, 8))
    height = sphere.points()[..., 2]
    beta = 3**0.5 * height + 5**0.5 * (3 * height**2 - 1) / 2
    model = Lambda(lambda x: (x * beta * sphere.weights()).sum((1, 2)))
    result = gbias.analyze(model, torch.randn(2, 8, 8, dtype=torch.float64), sphere, depth=2)
    assert result.notes[0].startswith("Energy beyond the band: 50%.")
    assert str(result).count("Energy beyond the band") == 1
