import pytest
import torch

import gbias
from gbias import groups, spaces
from tests.reference import assert_close, assert_matches_orbit, with_shifts


@pytest.mark.parametrize("points", [1, 2, 5])
@pytest.mark.parametrize("name", ["so2", "O(2)", "SO(3)", "o3"])
def test_point_clouds_match_the_orbit_operator(name, points):
    group = getattr(groups, name.lower().replace("(", "").replace(")", ""))(1)
    elements, roots = group.grid().flatten(0, -3), group.weights().sqrt().view(-1, 1, 1)
    x = torch.randn(1, points, len(group.identity), dtype=torch.float64)
    assert_matches_orbit(gbias.spectrum(x, spaces.point_cloud(name)), x @ elements.mT * roots)


def test_a_circular_vector_has_one_frequency():
    # Turning (1, i) by θ multiplies it by exp(-iθ), which is the irrep k=1.
    assert_close(gbias.spectrum([[1, 1j]], spaces.point_cloud("SO(2)")).energy(), [[1.0, 0.0]])


@pytest.mark.parametrize("quadrature", ["equiangular", "gauss-legendre", "clenshaw-curtis"])
def test_fields_on_the_sphere_match_the_orbit_operator(quadrature):
    sphere, tensor = spaces.sphere(3, quadrature=quadrature), torch.randn(3, 4, 4, dtype=torch.float64)

    def quadratic(points):
        padded = torch.cat([points, torch.ones_like(points[..., :1])], dim=-1)
        return torch.einsum("cij,...i,...j->...c", tensor, padded, padded)

    rotations = sphere.group.grid().flatten(0, 2)[:, None]
    orbit = quadratic(sphere.points() @ rotations) @ rotations.mT * sphere.weights().sqrt()[..., None]
    spectrum = gbias.spectrum(quadratic(sphere.points()).movedim(-1, 0)[None], spaces.vector_field(sphere))
    assert_matches_orbit(spectrum, orbit * sphere.group.weights().sqrt().view(-1, 1, 1, 1))
    assert spectrum.beyond_band == 0
    assert spectrum.full_rank == 1 + 3 * (3 + 5 + 7)


def test_familiar_fields_on_the_sphere():
    sphere = spaces.sphere(2)
    outwards = sphere.points()
    spin = torch.linalg.cross(outwards, outwards.new_tensor([[[0, 0, 1]]]))
    spectrum = gbias.spectrum(torch.stack([outwards, spin]).movedim(-1, 1), spaces.vector_field(sphere))
    assert_close(spectrum.energy(), [[1.0, 0, 0], [0, 1, 0]])


@pytest.mark.parametrize("size", [3, 4])
@pytest.mark.parametrize("name", ["p4", "p4m", "C4", "D4"])
def test_fields_on_an_image_match_the_orbit_matrix(name, size):
    x = torch.randn(1, 2, 2, size, size, dtype=torch.float64)
    orbit = [x]
    for _ in range(3):
        # torch.rot90 takes what pointed right to point up, and what pointed down to point right.
        down, right = orbit[-1].rot90(1, (-2, -1)).unbind(2)
        orbit.append(torch.stack([-right, down], dim=2))
    if name in ("p4m", "D4"):
        orbit += [field.flip(-1) * torch.tensor([1, -1]).view(2, 1, 1) for field in orbit]
    orbit = with_shifts(torch.cat(orbit)) if name.startswith("p") else torch.cat(orbit)
    assert_matches_orbit(gbias.spectrum(x, spaces.vector_field(spaces.image(name))), orbit)


def test_bad_input_is_refused_with_its_cause():
    for space in (groups.so3(1), spaces.vector_field(spaces.image("p4")), spaces.point_cloud()):
        with pytest.raises(ValueError, match=r"lies over spaces\.sphere"):
            spaces.vector_field(space)
    with pytest.raises(ValueError, match=r"must be one of 'O\(3\)'"):
        spaces.point_cloud("SE(3)")
    with pytest.raises(ValueError, match=r"expected \(batch, ..., 3\)"):
        gbias.spectrum(torch.ones(2, 3, 5), spaces.point_cloud())
