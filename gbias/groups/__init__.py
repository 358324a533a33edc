"""What a group is: elements, products and complex unitary irreps."""

from gbias.groups._group import (
    Band,
    Compact,
    Family,
    Group,
    Irrep,
    IrrepNames,
    SampledGroup,
    check_same_band,
    find_irreps,
    irrep_names,
)
from gbias.groups._limits import (
    MAX_DEGREE,
    MAX_ENTRIES,
    MAX_ENUMERATED_ORDER,
    MAX_SQUARE_ORDER,
    check_degree,
    check_entries,
    check_order,
    check_square,
)
from gbias.groups._names import GroupLike, as_finite_group, as_group, direct_product, find_group, from_name
from gbias.groups.finite import _young as young
from gbias.groups.finite._abelian import Abelian, cyclic
from gbias.groups.finite._base import FiniteGroup, FiniteIrrep
from gbias.groups.finite._dihedral import Dihedral, dihedral
from gbias.groups.finite._enumerated import group_of_table, quaternion
from gbias.groups.finite._orbits import OrbitType, orbit_types
from gbias.groups.finite._permutations import from_permutations
from gbias.groups.finite._product import Product, factor_axes
from gbias.groups.finite._semidirect import Semidirect, semidirect_product
from gbias.groups.finite._symmetric import Symmetric, symmetric
from gbias.groups.finite._table import from_elements, from_table
from gbias.groups.finite._words import embeddings, extend_homomorphism, table_from_steps
from gbias.groups.finite._young import Partition
from gbias.groups.lie._base import LieGroup, LieIrrep
from gbias.groups.lie._circle import O2, SO2, Circle, o2, so2
from gbias.groups.lie._product import LieProduct
from gbias.groups.lie._quadrature import (
    OTHER_GRID,
    Rings,
    azimuth_counts,
    azimuths,
    checked_rings,
    read_grid,
    read_quadrature,
    ring_counts,
)
from gbias.groups.lie._rotations import O3, SO3, Spatial, o3, so3
from gbias.groups.lie._su2 import SU2, su2
from gbias.groups.lie._wigner import real_basis, real_wigner_d, wigner_d

__all__ = [
    "FiniteGroup",
    "Group",
    "Irrep",
    "LieGroup",
    "SampledGroup",
    "cyclic",
    "dihedral",
    "direct_product",
    "from_elements",
    "from_name",
    "from_permutations",
    "from_table",
    "o2",
    "o3",
    "quaternion",
    "semidirect_product",
    "so2",
    "so3",
    "su2",
    "symmetric",
]
