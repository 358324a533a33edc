import pytest
import torch

import gbias
from gbias import spaces
from tests.reference import POINT_ORBITS, assert_close, assert_matches_orbit, assert_right_irreps, with_shifts

POINT_GROUPS = {"C1": "p1", "C2": "p2", "C4": "p4", "D1": "pm", "D2": "pmm", "D4": "p4m"}
SHAPES = [(1, 1), (2, 2), (5, 5), (6, 6), (3, 5, 5), (2, 2, 4, 4), (9, 4, 4)]
OBLONG = [(name, shape) for name in ("p1", "p2", "pm", "pmm") for shape in [(4, 7), (2, 3, 6), (1, 5)]]


@pytest.mark.parametrize(
    ("name", "shape"), [(name, shape) for name in POINT_ORBITS for shape in SHAPES] + OBLONG
)
def test_plane_groups_match_the_orbit_matrix(name, shape):
    x = torch.randn(2, *shape, dtype=torch.float64)
    orbit = with_shifts(torch.stack(POINT_ORBITS[name](x[1])))
    spectrum = gbias.spectrum(x, spaces.image(name))
    assert spectrum.group.order == len(orbit)
    assert_matches_orbit(spectrum, orbit, sample=1)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", POINT_GROUPS)
def test_point_groups_match_the_orbit_matrix(name, shape, dtype):
    x = torch.randn(1, *shape, dtype=dtype)
    orbit = torch.stack(POINT_ORBITS[POINT_GROUPS[name]](x[0]))
    spectrum = gbias.spectrum(x, spaces.image(name))
    assert_matches_orbit(spectrum, orbit)
    assert_right_irreps(spectrum, orbit)


@pytest.mark.parametrize("name", POINT_ORBITS)
def test_plane_groups_file_each_value_under_its_irrep(name):
    # On an odd grid the centre is a pixel. Shifted to the origin, the turns are the group's own.
    x = torch.randn(1, 2, 5, 5, dtype=torch.complex128)
    turned = torch.stack(POINT_ORBITS[name](x[0].roll((2, 2), (-2, -1)))).roll((-2, -2), (-2, -1))
    orbit = torch.cat([with_shifts(image[None]) for image in turned])
    assert_right_irreps(gbias.spectrum(x, spaces.image(name)), orbit)


def test_a_plane_wave_is_named_by_its_frequency():
    rows, columns = torch.meshgrid(torch.arange(28), torch.arange(28), indexing="ij")
    wave = torch.cos(2 * torch.pi * (2 * rows + 3 * columns) / 28)
    spectrum = gbias.spectrum(wave[None], spaces.image("p4m"))
    assert spectrum.group.irreps[spectrum.energy().argmax()].label == "k=(2,3)"
    assert_close(spectrum.effective_rank(2 / 3), [8.0], 1e-5)


@pytest.mark.parametrize(
    ("typed", "clean"), [(" P4M ", "p4m"), ("p4mm", "p4m"), ("d_4", "D4"), ("C_{4}", "C4")]
)
def test_names_as_people_type_them(typed, clean):
    assert spaces.image(typed) is spaces.image(clean)


def test_bad_input_names_its_cause():
    for name in ("p6m", "C8", "D8", "p4g"):
        with pytest.raises(ValueError, match="Choose from p1"):
            spaces.image(name)
    for name in ("p4m", "C4", "cm"):
        with pytest.raises(ValueError, match="square grid, received 4x6"):
            gbias.spectrum(torch.ones(1, 4, 6), spaces.image(name))
    with pytest.raises(ValueError, match=r"expected \(batch, \.\.\., height, width\), received \(6, 6\)"):
        gbias.spectrum(torch.ones(6, 6), spaces.image("p4m"))
