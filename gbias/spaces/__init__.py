"""How a group acts on a tensor. A group stands for its own regular action."""

from gbias.spaces._base import Action, Space, read_shape, wrong_shape
from gbias.spaces._blocks import Blocks, Stack, exact, map_blocks, split
from gbias.spaces._channels import by_channel, channel_irreps, describe_element, has_plain_channels
from gbias.spaces._convert import SpaceLike, as_space, from_coefficients, read_tensor, to_coefficients
from gbias.spaces._disc import disc
from gbias.spaces._fields import from_matrices
from gbias.spaces._grid import Grid, grid, image, volume
from gbias.spaces._irreps import from_irreps, without_parity
from gbias.spaces._layouts import rearranged, tokens
from gbias.spaces._matching import (
    STILL,
    Match,
    Move,
    cannot_match,
    is_trivial,
    matches,
    matching_move,
    read_mover,
    with_fibre,
)
from gbias.spaces._motions import reversed_axes
from gbias.spaces._movers import Element, GridMover, Mover, mover_of
from gbias.spaces._orbit import Orbit, orbit_under
from gbias.spaces._periodic import FrequencyPlane, frequency_plane
from gbias.spaces._point_groups import fit, move_cells
from gbias.spaces._regular import Regular, regular
from gbias.spaces._sets import SetMover, sets
from gbias.spaces._site import Site, channel_axes, site_of
from gbias.spaces._sphere import Sphere, sphere
from gbias.spaces._vectors import point_cloud, vector_field

__all__ = [
    "Action",
    "Space",
    "Sphere",
    "disc",
    "from_coefficients",
    "from_irreps",
    "from_matrices",
    "grid",
    "image",
    "point_cloud",
    "rearranged",
    "regular",
    "sets",
    "sphere",
    "to_coefficients",
    "tokens",
    "vector_field",
    "volume",
]
