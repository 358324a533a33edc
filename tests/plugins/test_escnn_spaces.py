import itertools

import numpy as np
import pytest
import torch
from escnn import group as escnn_groups
from escnn import gspaces

import gbias
from tests.reference import (
    all_values,
    assert_close,
    assert_complete_unitary_irreps,
    assert_matches_orbit,
    assert_right_irreps,
    with_shifts,
)

GROUPS = {
    "C1": escnn_groups.trivial_group,
    "C8": lambda: escnn_groups.cyclic_group(8),
    "D1": lambda: escnn_groups.dihedral_group(1),
    "D4": lambda: escnn_groups.dihedral_group(4),
    "D5": lambda: escnn_groups.dihedral_group(5),
    "C3 x C4": lambda: escnn_groups.direct_product(escnn_groups.cyclic_group(3), escnn_groups.cyclic_group(4)),
    "D3 x C4": lambda: escnn_groups.direct_product(
        escnn_groups.dihedral_group(3), escnn_groups.cyclic_group(4)
    ),
    "octahedral": escnn_groups.octa_group,
    "icosahedral": escnn_groups.ico_group,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", GROUPS)
def test_groups_keep_escnns_order_and_characters(name):
    source = GROUPS[name]()
    group, elements = gbias.as_group(source), source.elements
    table = group.table()
    for a, b in itertools.product(range(group.order), repeat=2):
        assert elements[a] @ elements[b] == elements[table[a, b]]
    assert_complete_unitary_irreps(group)
    characters = torch.stack([irrep.character() for irrep in group.irreps])
    covered = set()
    for real in source.irreps():
        character = torch.tensor([np.trace(real(g)) for g in elements], dtype=torch.complex128)
        counts = (characters.conj() @ character / group.order).real.round()
        assert_close(counts.cdouble() @ characters, character, 1e-7)
        parts = [(group.irreps[i].indicator, counts[i]) for i in counts.nonzero().flatten()]
        assert parts == {"R": [(1, 1)], "C": [(0, 1), (0, 1)]}[real.type]
        covered |= set(counts.nonzero().flatten().tolist())
    assert len(covered) == len(group.irreps)


def test_dihedral_irreps_are_escnns_own_matrices():
    source = escnn_groups.dihedral_group(5)
    expected = np.array([source.irrep(1, 2)(g) for g in source.elements])
    assert_close(gbias.as_group(source).irreps[-1].matrices(), expected)


def mixed_fields(gspace):
    group = gspace.fibergroup
    regular = [] if group.continuous else [gspace.regular_repr]
    return gspace.type(group.irreps()[-1], *regular, gspace.trivial_repr, *group.irreps()[:3], *regular)


def orbit_of(field_type, x, elements):
    return torch.cat([field_type.transform(x, g) for g in elements])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["C8", "D5", "D3 x C4", "octahedral"])
def test_fields_with_no_base_space_match_the_orbit_matrix(name):
    field_type = mixed_fields(gspaces.no_base_space(GROUPS[name]()))
    x = torch.randn(1, field_type.size, dtype=torch.float64)
    orbit = torch.cat([field_type.transform_fibers(x, g) for g in field_type.fibergroup.elements])
    assert_matches_orbit(gbias.spectrum(x, field_type), orbit)
    assert_right_irreps(gbias.spectrum(field_type(x)), orbit)


PLANES = {
    "p1": gspaces.trivialOnR2,
    "p2": lambda: gspaces.rot2dOnR2(2),
    "p4": lambda: gspaces.rot2dOnR2(4),
    "pm": gspaces.flip2dOnR2,
    "pm, up-down": lambda: gspaces.flip2dOnR2(axis=0.0),
    "cm": lambda: gspaces.flip2dOnR2(axis=np.pi / 4),
    "cmm": lambda: gspaces.flipRot2dOnR2(2, axis=np.pi / 4),
    "p4m": lambda: gspaces.flipRot2dOnR2(4),
    "p4, of C8": lambda: gspaces.rot2dOnR2(8),
    "pmm, of D6": lambda: gspaces.flipRot2dOnR2(6),
    "p4, of SO(2)": lambda: gspaces.rot2dOnR2(-1, maximum_frequency=3),
    "p4m, of O(2)": lambda: gspaces.flipRot2dOnR2(-1, maximum_frequency=3),
}


def exact_elements(gspace):
    """Those under which escnn's own transform only moves pixels."""
    group, scalar = gspace.fibergroup, gspace.type(gspace.trivial_repr)
    x = torch.randn(1, 1, *[5] * gspace.dimensionality, dtype=torch.float64)
    candidates = group.grid(N=8, type="regular") if group.continuous else group.elements
    return [
        g
        for g in candidates
        if torch.allclose(scalar.transform(x, g).flatten().sort()[0], x.flatten().sort()[0])
    ]


@pytest.mark.parametrize("size", [4, 5])
@pytest.mark.parametrize("name", PLANES)
def test_planar_fields_match_escnns_transform_with_shifts(name, size):
    field_type = mixed_fields(PLANES[name]())
    x = torch.randn(1, field_type.size, size, size, dtype=torch.float64)
    spectrum = gbias.spectrum(x, field_type)
    assert spectrum.group.name == name.split(",")[0]
    assert ("exact subgroup" in " ".join(str(spectrum).split())) == (" of " in name)
    assert_matches_orbit(spectrum, with_shifts(orbit_of(field_type, x, exact_elements(field_type.gspace))))


@pytest.mark.parametrize("build", [gspaces.octaOnR3, lambda: gspaces.rot2dOnR3(4)], ids=["cube", "axis"])
def test_voxel_fields_match_escnns_transform_with_shifts(build):
    gspace = build()
    field_type = gspace.type(gspace.trivial_repr, gspace.basespace_action)
    x = torch.randn(1, 4, 4, 4, 4, dtype=torch.float64)
    orbit = with_shifts(orbit_of(field_type, x, gspace.fibergroup.elements), axes=3)
    assert_matches_orbit(gbias.spectrum(x, field_type), orbit)


def test_an_oblong_grid_narrows_a_space_that_was_read_and_refuses_one_that_was_named():
    field_type = mixed_fields(gspaces.flipRot2dOnR2(4))
    x = torch.randn(1, field_type.size, 4, 7, dtype=torch.float64)
    fitting = [g for g in field_type.fibergroup.elements if field_type.transform(x, g).shape == x.shape]
    spectrum = gbias.spectrum(field_type(x))
    assert_matches_orbit(spectrum, with_shifts(orbit_of(field_type, x, fitting)))
    assert "oblong" in str(spectrum)
    with pytest.raises(ValueError, match="square grid"):
        gbias.spectrum(x, field_type)
    with pytest.raises(
        ValueError, match=r"expected \(batch, \.\.\., 22, height, width\), received \(1, 3, 4, 4\)"
    ):
        gbias.spectrum(torch.ones(1, 3, 4, 4), field_type)


@pytest.mark.parametrize(
    ("build", "quadrature", "top"),
    [
        (escnn_groups.so2_group, lambda group: group.grid(N=9, type="regular"), 3),
        (escnn_groups.o2_group, lambda group: group.grid(N=9, type="regular"), 3),
        (escnn_groups.so3_group, lambda group: group.grid("ico"), 2),
    ],
    ids=["SO(2)", "O(2)", "SO(3)"],
)
def test_lie_group_fields_match_the_orbit_on_an_exact_quadrature(build, quadrature, top):
    source = build()
    band = source.bl_regular_representation(top)
    field_type = gspaces.no_base_space(source).type(band, source.trivial_representation, band)
    x = torch.randn(1, field_type.size, dtype=torch.float64)
    orbit = torch.cat([field_type.transform_fibers(x, g) for g in quadrature(source)])
    values = all_values(gbias.spectrum(x, field_type))
    assert_close(values, torch.linalg.svdvals(orbit / len(orbit) ** 0.5)[: len(values)], 1e-7)
    assert_close(values.norm(), x.norm())
    assert gbias.as_group(source).name.startswith(f"{source.name} up to degree")
