"""How a group acts on a tensor. A group stands for its own regular action."""

from gbias.spaces._base import Space
from gbias.spaces._disc import disc
from gbias.spaces._grid import image
from gbias.spaces._irreps import from_irreps
from gbias.spaces._matrices import from_matrices
from gbias.spaces._sphere import Sphere, sphere
from gbias.spaces._vectors import point_cloud, vector_field

__all__ = [
    "Space",
    "Sphere",
    "disc",
    "from_irreps",
    "from_matrices",
    "image",
    "point_cloud",
    "sphere",
    "vector_field",
]
