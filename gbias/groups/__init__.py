"""What a group is: elements, products and complex unitary irreps."""

from gbias.groups._abelian import cyclic
from gbias.groups._base import FiniteGroup, Group, Irrep
from gbias.groups._dihedral import dihedral
from gbias.groups._permutations import from_permutations
from gbias.groups._product import direct_product
from gbias.groups._quaternion import quaternion
from gbias.groups._semidirect import semidirect_product
from gbias.groups._symmetric import symmetric
from gbias.groups._table import from_table

__all__ = [
    "FiniteGroup",
    "Group",
    "Irrep",
    "cyclic",
    "dihedral",
    "direct_product",
    "from_permutations",
    "from_table",
    "quaternion",
    "semidirect_product",
    "symmetric",
]
