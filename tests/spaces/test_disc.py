import numpy as np
import pytest
import torch
from scipy.special import jn_zeros, jv

import gbias
from gbias import groups, spaces
from gbias.spaces import _disc_harmonics
from tests.reference import all_values, assert_close, assert_matches_orbit


def blobs(angle=0.0, mirror=1, grid=(28, 28)):
    """Smooth, far from the rim, and with no symmetry. It is turned before it is sampled, so exactly."""
    down, right = np.indices(grid) - (np.array(grid)[:, None, None] - 1) / 2
    points = (down + 1j * mirror * right) * np.exp(1j * angle)
    centres = {3 + 1j: 1.0, -2j: -0.7, -1.5 + 2j: 0.4}
    return torch.from_numpy(sum(h * np.exp(-(abs(points - c) ** 2) / 6) for c, h in centres.items()))


@pytest.mark.parametrize(
    ("group", "turns", "mirrors"),
    [("C8", 8, [1]), ("C16", 16, [1]), ("D6", 6, [1, -1]), ("SO(2)", 61, [1]), ("O(2)", 61, [1, -1])],
)
@pytest.mark.parametrize("grid", [(28, 28), (29, 32)])
def test_a_smooth_image_matches_the_orbit_of_its_exact_turns(group, turns, mirrors, grid):
    orbit = torch.stack(
        [blobs(2 * np.pi * k / turns, mirror, grid) for k in range(turns) for mirror in mirrors]
    )
    spectrum = gbias.spectrum(orbit[:2], spaces.disc(group))
    expected = torch.linalg.svdvals(orbit.flatten(1)) / (len(orbit) ** 0.5 if "O" in group else 1)
    for sample in (0, 1):
        values = all_values(spectrum, sample)
        assert_close(values[: len(expected)], expected[: len(values)], 1e-6)
    assert spectrum.beyond_band.max() < 1e-9


def dense_blocks(x, max_degree):
    """Each degree's coefficients, from scipy's Bessel functions at every pixel and the polar factor."""
    down, right = np.indices(x.shape[1:]).reshape(2, -1, 1) - (np.array(x.shape[1:])[:, None, None] - 1) / 2
    r, angle, radius, columns = np.hypot(down, right), np.arctan2(right, down), min(x.shape[1:]) / 2, []
    for k in range(max_degree + 1):
        if len(z := (z := jn_zeros(k, 20))[z <= np.pi * radius]):
            profiles = (r < radius) * jv(k, r * z / radius) / abs(jv(k + 1, z)) * (2**0.5 if k else 1)
            columns.append(np.hstack([profiles * wave(k * angle) for wave in (np.cos, np.sin)[: 1 + (k > 0)]]))
    left, _, turn = np.linalg.svd(np.hstack(columns), full_matrices=False)
    parts = (x.flatten(1) @ torch.from_numpy(left @ turn)).split([c.shape[1] for c in columns], dim=1)
    return [part.unflatten(1, (1 + (k > 0), -1)) for k, part in enumerate(parts)]


@pytest.mark.slow
@pytest.mark.parametrize("most_dense", [0, 2**27])
@pytest.mark.parametrize(
    ("grid", "degree"),
    [((20, 20), 99), ((19, 19), 99), ((17, 22), 99), ((29, 28), 99), ((35, 35), 0), ((34, 33), 1)],
)
def test_small_and_large_discs_ways_match_the_dense_basis(monkeypatch, most_dense, grid, degree):
    monkeypatch.setattr(_disc_harmonics, "_MOST_DENSE_ENTRIES", most_dense)
    x = torch.randn(3, *grid, dtype=torch.float64)
    action = spaces.disc("O(2)", degree).bind(x.shape)
    for dtype, tolerance in [(torch.float64, 1e-11), (torch.float32, 1e-5)]:
        blocks = action.split(x.to(dtype))
        for block, expected in zip(blocks.values(), dense_blocks(x, degree), strict=True):
            assert_close(torch.linalg.svdvals(block).double(), torch.linalg.svdvals(expected), tolerance)
    inside = action.merge(action.split(x), x)
    assert_close(action.merge(action.split(inside), x), inside)


@pytest.mark.parametrize("side", [130, 376])
def test_the_rings_interpolate_the_finest_profiles_of_a_large_disc(side):
    radii = np.linspace(0, side / 2, 2000, endpoint=False)
    for nodes_per_ring, tolerance in [
        (_disc_harmonics._RING_NODES, 1e-12),
        (_disc_harmonics._ROUGH_RING_NODES, 2e-3),
    ]:
        nodes, rings = _disc_harmonics._rings(radii, nodes_per_ring)
        at_nodes = torch.from_numpy(np.stack([np.cos(np.pi * nodes), np.sin(np.pi * nodes)]))
        found = rings.image(at_nodes[None], torch.ones(len(radii), 1, dtype=torch.float64)).numpy()
        assert abs(found - [np.cos(np.pi * radii), np.sin(np.pi * radii)]).max() < tolerance


def test_labels_name_the_angular_frequency():
    down, right = np.indices((28, 28)) - 13.5
    image = torch.from_numpy(((down + 1j * right) ** 3).real * np.exp(-(down**2 + right**2) / 8))[None].float()
    for group, labels in [("O(2)", {"E3"}), (groups.so2(5), {"k=3", "k=-3"}), ("C8", {"k=3", "k=-3"})]:
        spectrum = gbias.spectrum(image, spaces.disc(group), floor=1e-5)
        assert {label for label, values in spectrum.singular_values.items() if values.any()} == labels


def test_noise_is_invariant_under_the_grids_own_symmetries_and_partly_captured():
    x = torch.randn(64, 2, 20, 20, dtype=torch.float64)
    spectrum = gbias.spectrum(x, spaces.disc("O(2)"))
    assert_close(
        gbias.spectrum(x.rot90(1, (2, 3)).flip(2), spaces.disc("O(2)")).norm(2 / 3), spectrum.norm(2 / 3)
    )
    captured = 1 - spectrum.beyond_band
    assert_close(captured, spectrum.norm(2).square() / x.square().sum((1, 2, 3)))
    # A disc holds π/4 of the pixels, and a disc of frequencies π/4 of those, less a little at the rim.
    assert 0.55 < captured.mean() < (np.pi / 4) ** 2
    assert f"capture {100 * (1 - spectrum.beyond_band.median()):.3g}% of the energy" in " ".join(
        str(spectrum).split()
    )
    assert gbias.spectrum(x, spaces.disc("O(2)", 2)).beyond_band.min() > spectrum.beyond_band.max()


def test_under_d4_it_is_the_image_space():
    x = blobs()[None]
    turned = torch.cat([image.rot90(k, (1, 2)) for k in range(4) for image in (x, x.flip(2))])
    assert_matches_orbit(gbias.spectrum(x, spaces.disc(groups.dihedral(4))), turned, tolerance=1e-7)


@pytest.mark.parametrize(
    ("group", "shape", "message"),
    [
        ("p4m", (1, 8, 8), "turns under"),
        ("C5000", (1, 8, 8), "up to 4,096"),
        (spaces.sphere(1), (1, 8, 8), "planar FieldType"),
        ("O(2)", (1, 8), "height, width"),
        ("O(2)", (1, 3, 3), "at least 4 pixels"),
        ("O(2)", (1, 500, 500), "limit.*max_degree"),
    ],
)
def test_bad_input_names_its_cause(group, shape, message):
    with pytest.raises(ValueError, match=message):
        gbias.spectrum(torch.ones(shape), spaces.disc(group))
