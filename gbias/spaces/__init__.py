"""How a group acts on a tensor. A finite group stands for its own regular action."""

from gbias.spaces._base import Space
from gbias.spaces._grid import image
from gbias.spaces._irreps import from_irreps
from gbias.spaces._matrices import from_matrices

__all__ = ["Space", "from_irreps", "from_matrices", "image"]
