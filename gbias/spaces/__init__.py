"""How a group acts on a tensor. A group stands for its own regular action."""

from gbias.spaces._base import Action, Blocks, Space, wrong_shape
from gbias.spaces._blocks import Stack, exact, map_blocks, read_tensor, split
from gbias.spaces._convert import SpaceLike, as_space
from gbias.spaces._disc import disc
from gbias.spaces._fields import Field, Fields, SplitField, check_matrix_entries, split_field
from gbias.spaces._frequencies import FrequencyPlane, frequency_plane
from gbias.spaces._grid import Grid, image
from gbias.spaces._irreps import from_irreps
from gbias.spaces._matching import Move, matching_move, read_mover, with_fibre
from gbias.spaces._matrices import from_matrices
from gbias.spaces._movers import BlockMover, GridMover, Mover, RegularMover, mistaken_for_image, mover_of
from gbias.spaces._planar import PlanarAction
from gbias.spaces._point_groups import fit, move_cells
from gbias.spaces._regular import RightRegular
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
