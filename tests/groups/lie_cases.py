"""Band-limited groups that several test files share, and signals on them that need no transform."""

import torch

from gbias import groups
from gbias.groups import o2, o3, so2, so3, su2

LIE_GROUPS = {
    "SO(2)": so2(3),
    "SO(2), degree 0": so2(0, grid_shape=1),
    "SO(2), odd grid": so2(3, grid_shape=7),
    "SO(2), limited": so2(4).limited_to(1, -1, 4, -4),
    "O(2)": o2(3),
    "O(2), degree 0": o2(0, grid_shape=1),
    "O(2), fine grid": o2(2, grid_shape=(2, 9)),
    "O(2), limited": o2(3).limited_to("A2", "E2"),
    "SO(3)": so3(3),
    "SO(3), degree 0": so3(0),
    "SO(3), Gauss-Legendre": so3(3, quadrature="gauss-legendre"),
    "SO(3), with the poles": so3(3, grid_shape=(7, 7, 9), quadrature="clenshaw-curtis"),
    "SO(3), least grid": so3(2, grid_shape=(5, 5, 5)),
    "SO(3), limited": so3(3).limited_to(1, 3),
    "O(3)": o3(2),
    "O(3), limited": o3(2, quadrature="clenshaw-curtis").limited_to("0o", "1e", "1o", "2e"),
    "SU(2)": su2(5),
    "SU(2), degree 0": su2(0),
    "SU(2), least grid": su2(4, grid_shape=(9, 3, 9), quadrature="gauss-legendre"),
    "SU(2), limited": su2(3).limited_to("j=1/2", 1.5),
}

FINITE_BANDS = {
    "D4": groups.dihedral(4).limited_to("A2", "E1"),
    "C7": groups.cyclic(7).limited_to(0, 2, -2),
    "Q8 x C3": groups.direct_product(groups.quaternion(), groups.cyclic(3)).limited_to(
        "2a x k=0", "2a x k=1", "2a x k=-1"
    ),
    "S4": groups.symmetric(4).limited_to("[3,1]", "[2,2]"),
}


def random_blocks(group, *batch):
    return [torch.randn(*batch, irrep.dim, irrep.dim, dtype=torch.complex128) for irrep in group.irreps]


def evaluate(blocks, group, elements=None):
    """Σ d tr(f̂ ρ(g)†) / |G|, term by term."""
    pairs = zip(group.irreps, blocks, strict=True)
    terms = (
        irrep.dim * torch.tensordot(b, irrep.matrices(elements).conj(), ([-2, -1], [-2, -1]))
        for irrep, b in pairs
    )
    return sum(terms) / (1 if group.order == float("inf") else group.order)


def weights_of(group):
    return group.weights() if group.order == float("inf") else torch.ones(group.order, dtype=torch.float64)
