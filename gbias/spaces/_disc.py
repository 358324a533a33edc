"""Images and planar fields under turns by any angle, through their angular harmonics on a disc."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gbias import groups
from gbias.common import Constant, whole_number
from gbias.spaces._base import Action, Space, read_shape, wrong_shape
from gbias.spaces._blocks import Blocks
from gbias.spaces._convert import SpaceLike, as_space
from gbias.spaces._disc_harmonics import Dense, DiscHarmonics, Parity, disc_harmonics
from gbias.spaces._fields import Field, Fields, check_matrix_entries, split_field
from gbias.spaces._grid import ambiguity_of_image
from gbias.spaces._planar import PlanarAction, planar_action, turns_by

_SMALLEST_GRID = 4


class Disc(Space):
    _grid_axes = 2

    def __init__(self, planar: PlanarAction, max_degree: int | None) -> None:
        self.planar, self.max_degree = planar, max_degree
        group = planar.continuous(0)._symbol if planar.continuous else planar.sample(1)[0].name
        self.name = f"{group} on the disc"

    def bind(self, shape: Sequence[int]) -> Action:
        shape = read_shape(shape)
        fibre, before = self.planar.fibre_shape, shape[1:-2]
        if len(shape) < 3 or before[len(before) - len(fibre) :] != fibre:
            raise wrong_shape(self, (*fibre, "height", "width"), shape)
        if min(shape[-2:]) < _SMALLEST_GRID:
            raise ValueError(f"A disc needs at least {_SMALLEST_GRID} pixels each way, received {shape}.")
        return _action(self, shape[-2:])

    def _ambiguity(self, shape: tuple[int, ...]) -> str | None:
        return None if self.planar.fibre_shape else ambiguity_of_image(shape)


class OnDisc(Action):
    _is_band_limited = True
    _site_axes = 2
    _band_name = "The disc's harmonics"

    def __init__(self, space: Disc, grid: tuple[int, ...]) -> None:
        planar, harmonics = space.planar, disc_harmonics(grid, space.max_degree)
        # With this many turns, no two of the frequencies that occur are the same irrep.
        top = len(harmonics.places) - 1 + planar.top_frequency
        finite, moves, fibre = planar.sample(2 * top + 1)
        self.group = planar.continuous(top) if planar.continuous else finite
        self.shape, self.name = (*planar.fibre_shape, *grid), f"{space.name} of a {grid[0]}x{grid[1]} grid"
        self._parities = harmonics.parities
        self._planar = planar
        scalar = Field(np.ones((len(moves), 1, 1)), np.array([[0]]))
        fields = [
            split_field(finite, field)
            for part in fibre or [scalar]
            for field in _by_degree(part, moves, harmonics)
        ]
        self._fields = Fields(self.group, fields, (), self.name)
        self._cache["at a site"] = planar.at_a_site

    def _split(self, x: Tensor) -> list[Blocks]:
        images = x.flatten(-2).flatten(0, -2)
        coefficients = torch.cat([parity(images) for parity in self._parities], dim=1)
        return self._fields._split(coefficients.unflatten(0, x.shape[:-2]))

    def __getstate__(self) -> dict[str, object]:
        """Without a framework's functions, so that a result loads where the framework is absent."""
        is_own = self._planar is not None and isinstance(self._planar.sample, partial)
        return super().__getstate__() | ({} if is_own else {"_planar": None})

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_basis" in state:  # The first release kept one matrix for the whole disc.
            pixels = Constant(state.pop("_pixels").array[None])
            state["_parities"] = [Parity(pixels, Constant(np.ones(1)), Dense(state.pop("_basis")))]
        vars(self).update(state)


_action = lru_cache(maxsize=8)(OnDisc)


def _by_degree(part: Field, moves: np.ndarray, harmonics: DiscHarmonics) -> Iterator[Field]:
    """The coefficients of cos kθ and sin kθ turn k times as fast as the plane."""
    check_matrix_entries(len(moves), 2 * part.matrices.shape[-1])
    angles, mirrors = np.arctan2(moves[:, 1, 0], moves[:, 0, 0]), np.linalg.det(moves).round()
    for degree, places in enumerate(harmonics.places):
        turns, parts = turns_by(degree * angles), places.shape[1]
        turns[:, :, 1] *= mirrors[:, None]
        yield part.over(Field(turns[:, :parts, :parts], places), harmonics.count)


def disc(group: SpaceLike, max_degree: int | None = None) -> Space:
    """Images under rotations about their centre by any angle, through their harmonics on a disc.

    The harmonics miss the corners and the finest detail. `Spectrum.beyond_band` gives that share of the energy.

    The action is exact for rotations by 90° and the grid's mirrors. For other angles it is the true rotation of
    an image that is smooth and vanishes at the rim. A side needs at least 4 pixels.

    Args:
        group: "SO(2)", "O(2)", a name such as "C8" or "D16", or a planar escnn `FieldType`, whose channels
            rotate too.
        max_degree: The highest angular frequency. By default, as far as the pixels resolve.

    Returns:
        The space of (batch, ..., height, width).

    Examples:
        >>> from gbias import spaces
        >>> spaces.disc("C8")
        C8 on the disc
    """
    if max_degree is None:
        max_degree = getattr(group, "max_degree", None)
    degree = None if max_degree is None else whole_number(max_degree, "max_degree", minimum=0)
    if not isinstance(group, str | groups.SampledGroup):
        return Disc(as_space(group)._planar_action(), degree)
    return Disc(planar_action(group if isinstance(group, str) else group._symbol), degree)
