import math
import pickle
import re

import pytest
import torch

import gbias
from gbias import fourier, groups, spaces
from gbias.groups import direct_product, o2, so2, so3, su2
from tests.reference import assert_close

PRODUCTS = [
    direct_product(so2(3), so2(2)),
    direct_product(so3(1), "S3"),
    direct_product("C3", "C2", o2(1)),
    direct_product(su2(1), "Q8"),
    direct_product(direct_product(so2(1), "D3"), su2(1)),
    direct_product(so3(2).limited_to(0, 2), groups.dihedral(4).limited_to("E1")),
]


def noise(*shape):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def in_band(group, *batch):
    return fourier.inverse(fourier.transform(noise(*batch, *group.grid_shape), group))


@pytest.mark.parametrize("group", [*PRODUCTS, direct_product(so2(2).limited_to(0, 1), "C3")], ids=str)
def test_the_transform_is_the_quadrature_of_kronecker_products(group):
    x, weights = noise(2, *group.grid_shape), group.weights()
    assert weights.sum().item() == pytest.approx(1)
    blocks, back = fourier.transform(x, group), 0
    for irrep, block in zip(group.irreps, blocks, strict=True):
        matrices = irrep.matrices().flatten(0, -3)
        assert_close(block, torch.einsum("bu,uij->bij", (x * weights).flatten(1).to(matrices), matrices))
        back = back + irrep.dim * torch.einsum("bij,uij->bu", block, matrices.conj())
        squares = (matrices @ matrices).diagonal(dim1=1, dim2=2).sum(1)
        assert (squares.real @ weights.flatten()).item() == pytest.approx(irrep.indicator, abs=1e-9)
    assert_close(fourier.inverse(blocks).flatten(1).to(back), back)


def test_the_torus_is_the_two_dimensional_fft():
    torus = direct_product(so2(3), so2(3))
    x = noise(*torus.grid_shape)
    assert (torus.grid_shape, torus.order, torus.symbol) == ((8, 8), math.inf, "SO(2) x SO(2)")
    assert_close(fourier.transform(x, torus)["k=2 x k=-1"][0, 0], torch.fft.fft2(x)[2, -1] / 64)


def test_the_spectrum_is_that_of_the_orbit_matrix():
    """On an exact grid, O(2) × S3 is Dn × S3, whose orbit matrix needs no irreps."""
    group, finite = direct_product(o2(2), "S3"), direct_product(groups.dihedral(6), "S3")
    x = in_band(group, 1)
    values = torch.linalg.svdvals(x.flatten()[finite.table()]) / finite.order
    spectrum = gbias.spectrum(x, group)
    assert_close(spectrum.norm(1), values.sum()[None])
    assert (spectrum.rank(), spectrum.beyond_band) == ((values > 1e-12).sum(), 0)


def test_an_element_is_a_tuple():
    group, rotations = PRODUCTS[1], so3(1).sample(2, seed=0)
    irrep, table = group.irreps[-1], groups.symmetric(3).table()
    product = irrep.matrices((rotations[0], 1)) @ irrep.matrices((rotations[1], 4))
    assert_close(product, irrep.matrices((rotations[0] @ rotations[1], table[1, 4])))
    with pytest.raises(TypeError, match="tuple with an entry for each of its 2 factors"):
        irrep.matrices(rotations)


@pytest.mark.parametrize("group", PRODUCTS[:5], ids=str)
def test_a_product_is_read_from_its_name_and_from_a_pickle(group):
    for again in (groups.from_name(group.name), pickle.loads(pickle.dumps(group))):
        assert again.grid_shape == group.grid_shape
        assert [irrep.label for irrep in again.irreps] == [irrep.label for irrep in group.irreps]
    assert groups.from_name("SO(2)^2").grid_shape == (10, 10)


@pytest.mark.parametrize("group", PRODUCTS, ids=str)
def test_a_model_is_analysed_and_a_signal_projected(group):
    beta, x = in_band(group, 2)
    result = gbias.analyze(lambda x: (x * beta * group.weights()).flatten(1).sum(1), x[None], group, depth=2)
    assert_close(result.norm, gbias.spectrum(beta[None], group).norm(1))
    assert group.name in str(result)
    action = spaces.regular(group)
    assert_close(action.merge(action.split(x[None]), x[None]), x[None])


def test_a_huge_product_is_refused():
    for factors in ([so3(64), so3(64)], [so2(0)] * 17):
        with pytest.raises(ValueError, match="too large"):
            direct_product(*factors)


@pytest.mark.parametrize(
    "name",
    "p1 p2 pm pg cm pmm pmg pgg cmm p4 p4m p4g p3 p3m1 p31m p6 p6m p6mm p4mm p211 c1m1 c2mm p5".split(),  # noqa: SIM905
)
def test_the_line_that_is_recommended_for_a_plane_group_runs(name):
    with pytest.raises(ValueError, match="Cannot read") as caught:
        groups.from_name(name)
    built = eval(re.search(r"(spaces|groups)\.\w+\(.*\)", str(caught.value))[0])
    if turns := {"p3": 3, "p3m1": 6, "p31m": 6, "p6": 6, "p6m": 12}.get(name):
        assert built.order == 144 * turns
        # The abelianisations tell the two groups of order 6 apart.
        assert sum(irrep.dim == 1 for irrep in built.irreps) == {"p3": 9, "p3m1": 2, "p6m": 4}.get(name, 6)
