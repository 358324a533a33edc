"""What a group is: elements, products and complex unitary irreps."""

from gbias.groups._abelian import cyclic
from gbias.groups._base import FiniteGroup
from gbias.groups._circle import o2, so2
from gbias.groups._dihedral import dihedral
from gbias.groups._lie import LieGroup
from gbias.groups._names import from_name
from gbias.groups._permutations import from_permutations
from gbias.groups._product import direct_product
from gbias.groups._quaternion import quaternion
from gbias.groups._rotations import o3, so3
from gbias.groups._sampled import Group, Irrep, SampledGroup
from gbias.groups._semidirect import semidirect_product
from gbias.groups._su2 import su2
from gbias.groups._symmetric import symmetric
from gbias.groups._table import from_table

__all__ = [
    "FiniteGroup",
    "Group",
    "Irrep",
    "LieGroup",
    "SampledGroup",
    "cyclic",
    "dihedral",
    "direct_product",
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
