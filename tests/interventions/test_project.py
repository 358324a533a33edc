import pytest
import torch
from escnn import gspaces

import gbias
from gbias import groups, spaces
from gbias.interventions import project
from tests.cases import group_named
from tests.interventions.cases import FINITE, SPACES
from tests.reference import all_values, assert_close, left_translates

DOUBLE = {"dtype": torch.float64}


@pytest.mark.parametrize("name", FINITE)
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_an_irreps_projection_is_the_character_formula(name, dtype):
    group = group_named(name)
    x = torch.randn(2, 3, group.order, dtype=dtype)
    orbit = left_translates(x, group).to(torch.complex128)
    for irrep in group.irreps:
        expected = torch.einsum("g,g...->...", irrep.character().conj(), orbit) * irrep.dim / group.order
        if not dtype.is_complex:
            expected = expected.real * (1 if irrep.indicator else 2)
        assert_close(project(x, group, irreps=irrep.label), expected)


@pytest.mark.parametrize("name", FINITE)
@pytest.mark.parametrize("rank", [1, 5])
def test_the_top_directions_are_the_truncated_svd_of_the_orbit_matrix(name, rank):
    group = group_named(name)
    x = torch.randn(3, 2, group.order, **DOUBLE)
    for sample, result in zip(x, project(x, group, rank=rank), strict=True):
        u, values, v = torch.linalg.svd(left_translates(sample, group).flatten(1), full_matrices=False)
        kept = values * (values > values[rank - 1] - 1e-9)
        assert_close(left_translates(result, group).flatten(1), u * kept @ v)


@pytest.mark.parametrize("name", SPACES)
def test_in_every_space_it_keeps_the_chosen_values_and_the_rest_has_the_others(name):
    space, shape = SPACES[name]
    x = torch.randn(2, *shape, **DOUBLE)
    whole = gbias.spectrum(x, space)
    label = whole.group.irreps[whole.energy()[0].argmax()].label
    part, top = project(x, space, irreps=[label]), project(x, space, rank=3)
    assert_close(gbias.spectrum(part, space).singular_values[label], whole.singular_values[label])
    assert gbias.spectrum(x - part, space).singular_values[label].max() < 1e-12
    assert_close(project(part, space, irreps=[label]), part)
    kept, rest = (all_values(gbias.spectrum(one, space)) for one in (top, x - top))
    assert_close(torch.cat([kept[kept > 0], rest[rest > 1e-12]]), all_values(whole))


def test_it_is_differentiable_and_keeps_the_type_and_dtype():
    plane = gspaces.rot2dOnR2(4)
    field = plane.type(plane.regular_repr)(torch.randn(2, 4, 5, 5).half())
    result = project(field, rank=4)
    assert (result.type, result.tensor.dtype) == (field.type, torch.float16)
    x = torch.randn(2, 5, 5, **DOUBLE, requires_grad=True)
    label = gbias.spectrum(x, spaces.image("p4")).group.irreps[1].label
    assert torch.autograd.gradcheck(lambda x: project(x, spaces.image("p4"), irreps=label), x)
    with torch.inference_mode():
        assert_close(project(x.clone(), spaces.image("p4"), rank=25), x)
    assert not project(x, spaces.image("p4"), rank=0).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "either irreps="), ({"irreps": "E1", "rank": 1}, "either"), ({"irreps": "E9"}, "no irrep 'E9'.*A1")],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises(ValueError, match=message):
        project(torch.ones(2, 8), groups.dihedral(4), **options)
