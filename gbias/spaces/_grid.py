"""Images and other fields on a grid. The group is settled when the grid's size is known."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial

import numpy as np

from gbias.common import ArrayLike, as_array, one_of, plain_name, truth_value
from gbias.groups import Abelian, FiniteGroup, SampledGroup, Semidirect, check_order, orbit_types
from gbias.spaces._base import Action, Space, read_shape, wrong_shape
from gbias.spaces._fields import (
    Field,
    Fields,
    SplitField,
    T,
    at_a_point,
    check_representation,
    split_field,
    tabulate,
)
from gbias.spaces._movers import Element, GridMover
from gbias.spaces._periodic import Periodic
from gbias.spaces._planar import PlanarAction, declared_action
from gbias.spaces._point_groups import (
    PLANE_GROUPS,
    Symmetries,
    fit,
    identify,
    move_cells,
    planar_symmetries,
    read_symmetries,
)

_POINT_GROUPS = {"c1": "p1", "c2": "p2", "c4": "p4", "d1": "pm", "d2": "pmm", "d4": "p4m"}
_FULL_SYMBOLS = {"p211": "p2", "p1m1": "pm", "c1m1": "cm", "p2mm": "pmm", "c2mm": "cmm", "p4mm": "p4m"}
_CHANNELS = "Channels must stand before the grid's axes: x.movedim(-1, 1) puts them there."


class Grid(Space):
    """`fibre` says how each symmetry mixes the channels before the grid's axes. Without it, none does."""

    _round_off = 0.0
    _given_name: str | None = None
    _at_a_site: Callable[[], Action] | None = None

    def __init__(
        self,
        symmetries: Symmetries,
        *,
        translations: bool = True,
        fibre: Sequence[Field] = (),
        notes: Sequence[str] = (),
        whole: PlanarAction | None = None,
        name: str | None = None,
    ) -> None:
        self._whole, self._given_name = whole, name
        self.symmetries, self.translations, self.fibre, self.notes = symmetries, translations, fibre, notes
        self.fibre_shape = (sum(field.channels.size for field in fibre),) if fibre else ()
        point_group, _, plane_name = identify(symmetries)
        self.name = name or (plane_name if translations else point_group.name)

    @property
    def _grid_axes(self) -> int:  # type: ignore[override]
        return self.symmetries.shape[-1]

    def bind(self, shape: Sequence[int]) -> Action:
        return self._bind(read_shape(shape))

    def _bind(self, shape: tuple[int, ...], narrow: bool = False) -> Action:
        axes = self.symmetries.shape[-1]
        grid, before = shape[-axes:], shape[1:-axes]
        if len(shape) <= axes or 0 in grid or before[len(before) - len(self.fibre_shape) :] != self.fibre_shape:
            raise wrong_shape(self, (*self.fibre_shape, *("depth", "height", "width")[-axes:]), shape)
        if not narrow and not fit(self.symmetries, grid).all():
            if self._given_name:
                raise ValueError(f"{self.name} needs a cube, received {_describe(grid)}. Pad it. {_CHANNELS}")
            raise ValueError(
                f"{self.name} needs a square grid, received {_describe(grid)}: an oblong one has no rotations "
                'by 90° or diagonal mirrors. Pad it, or name a subgroup such as "pmm", "p2" or "D2". '
                + _CHANNELS
            )
        return _action(self, grid)

    def turns_only(self) -> Space:
        return Grid(self.symmetries, translations=False, fibre=self.fibre, notes=self.notes)

    def _ambiguity(self, shape: tuple[int, ...]) -> str | None:
        return None if self.fibre or self.symmetries.shape[-1] != 2 else ambiguity_of_image(shape)

    def _planar_action(self) -> PlanarAction:
        return self._whole or super()._planar_action()

    def _vector_field(self) -> Space:
        if self.fibre:
            return super()._vector_field()
        vectors = Field(self.symmetries.astype(float), np.arange(self.symmetries.shape[-1])[None])
        return Grid(self.symmetries, translations=self.translations, fibre=[vectors], name=self._given_name)


@lru_cache(maxsize=32)
def _action(space: Grid, grid: tuple[int, ...]) -> Action:
    fitting = np.flatnonzero(fit(space.symmetries, grid))
    check_order(len(fitting) * math.prod(grid), f"{space.name} on a {_describe(grid)} grid")
    point_group, order, plane_name = identify(space.symmetries[fitting])
    symmetries = space.symmetries[fitting[order]]
    if space._given_name and len(fitting) == len(space.symmetries):
        point_group.name = plane_name = space._given_name
    name = f"{plane_name if space.translations else point_group.name} on a {_describe(grid)} grid"
    scalar = Field(np.ones((len(order), 1, 1)), np.array([[0]]))
    fibre = [field.restricted(fitting[order]) for field in space.fibre] or [scalar]
    action: Action
    if space.translations:
        group = Semidirect(Abelian(grid), point_group, symmetries % np.array(grid)[:, None], plane_name)
        action = Periodic(group, fibre, (*space.fibre_shape, *grid), name)
    else:
        fields = _cell_orbits(point_group, move_cells(symmetries, grid), fibre)
        action = Fields(point_group, fields, (*space.fibre_shape, *grid), name)
    action.notes, action._round_off = tuple(space.notes), space._round_off
    action._site_axes = len(grid)
    action._cache["at a site"] = space._at_a_site or partial(_at_a_site, space)
    action._mover = GridMover(
        action, space.symmetries[fitting], [f.restricted(fitting) for f in space.fibre], order
    )
    if len(fitting) < len(space.symmetries):
        action.notes += (f"The grid is oblong, so {space.name} is narrowed to its exact subgroup {name}.",)
    return action


def _at_a_site(space: Grid) -> Action:
    """One site has no shape, so here no element is left out for not keeping the grid."""
    if space._whole is not None:
        return space._whole.at_a_site()
    group, order, _ = identify(space.symmetries)
    action = at_a_point(group, [field.restricted(order) for field in space.fibre], group)
    action._round_off = space._round_off
    return action


def _cell_orbits(group: FiniteGroup, images: np.ndarray, fibre: Sequence[Field]) -> list[SplitField]:
    """Each part of the fibre over each orbit of cells, which the group permutes, is a field."""
    fields = []
    for orbits, part in itertools.product(orbit_types(group, images), fibre):
        cells = orbits.points[0]
        permutations = images[:, None, cells] == cells[:, None]
        fields.append(split_field(group, part.over(Field(permutations, orbits.points), images.shape[1])))
    return fields


def _describe(grid: tuple[int, ...]) -> str:
    return "x".join(map(str, grid))


def ambiguity_of_image(shape: tuple[int, ...]) -> str | None:
    """Channels last: a square, or much longer axes, before the last. Tokens: a square number and a few more."""
    *_, before, height, width = shape
    if len(shape) > 3 and (
        2 < before == height != width or (width in (1, 3, 4) and min(before, height) > max(4, 2 * width))
    ):
        question = 'Do the channels come last? Then pass spaces.rearranged(space, "b h w c -> b c h w")'
    elif (
        len(shape) == 3
        and height != width >= 16
        and (prefix := height - math.isqrt(height) ** 2) in (0, 1, 2, 5)
        and height > 3
    ):
        question = f"Is it (batch, tokens, width)? Then pass spaces.tokens(group, prefix={prefix})"
    else:
        return None
    return (
        f"The shape {shape} may not be a {height}x{width} grid. {question}, and otherwise space.bind(x.shape)."
    )


def grid(
    elements: Sequence[T],
    move: Callable[[T], ArrayLike],
    fields: Sequence[tuple[Callable[[T], ArrayLike], ArrayLike]] = (),
    *,
    notes: Sequence[str] = (),
    whole: tuple[SampledGroup, Callable[[Element], T]] | None = None,
    site: Callable[[], Action] | None = None,
) -> Space:
    """Fields on a grid, under periodic translations and a group that keeps the grid. Plugins build on it.

    Args:
        elements: That group's elements, as any objects.
        move: Takes an element to a signed permutation matrix on the grid's one to three axes.
        fields: Pairs of a function from an element to the matrix that mixes a field's channels, and those
            channels as an array (copies, size). By default the channels stay as they are.
        notes: Printed with the figures.
        whole: For `disc`, if a larger planar group acts. It is a pair of that group (a finite one, or `so2` or
            `o2` up to the fields' highest frequency) and a function from one of its indices or matrices to an
            element.
        site: For `gbias.survey`, if a larger group acts. It builds that group's action on the channels alone.

    Returns:
        The space of (batch, ..., channels, *grid).

    Examples:
        >>> from gbias import spaces
        >>> spaces.grid([1, -1], lambda sign: [[sign]]).bind((1, 10)).group.order
        20
    """
    symmetries = read_symmetries(tabulate(move, elements) if len(elements) else np.zeros((0, 0, 0)))
    fibre = _fibre(fields, elements)
    channels = np.sort(np.concatenate([[-1], *(field.channels.ravel() for field in fibre)]))
    if (np.diff(channels) != 1).any() or any(f.channels.shape[1:] != f.matrices.shape[2:] for f in fibre):
        raise ValueError("Give each field's channels as (copies, size), and use each channel from 0 up once.")
    planar = whole and declared_action(*whole, move, partial(_fibre, fields), len(channels) - 1)
    space = Grid(symmetries, fibre=fibre, notes=notes, whole=planar)
    space._at_a_site = site
    group, order, _ = identify(symmetries)
    space._round_off = 4 * max((check_representation(group, f.matrices[order]) for f in fibre), default=0)
    return space


def _fibre(fields: Sequence[tuple[Callable[[T], ArrayLike], ArrayLike]], elements: Sequence[T]) -> list[Field]:
    return [
        Field(tabulate(matrix, elements).astype(float), as_array(channels, "channels").astype(np.int64))
        for matrix, channels in fields
    ]


def image(group: str) -> Space:
    """Images under exact symmetries of the pixel grid.

    The irreps of a plane group are labelled by a frequency, as in "k=(1,2)", and then an irrep of the rotations
    and mirrors that fix it. An oblong grid has no rotations by 90° and no diagonal mirrors.

    Args:
        group: With periodic translations, which suit a convolutional model, p1, p2, p4, pm, cm, pmm, cmm or
            p4m. Without them, C1, C2, C4, D1, D2 or D4. The mirror of pm and D1 swaps left and right, and that
            of cm transposes.

    Returns:
        The space of (batch, ..., height, width).

    Examples:
        >>> from gbias import spaces
        >>> spaces.image("p4m").bind((8, 3, 28, 28)).group  # 28 · 28 shifts, 4 rotations, and a mirror or none
        p4m (order 6,272)
    """
    if not isinstance(group, str):
        raise TypeError(f'spaces.image takes a name such as "p4m" or "D4", received {group!r}.')
    name = plain_name(group)
    plane_name = {**_POINT_GROUPS, **_FULL_SYMBOLS}.get(name, name)
    if plane_name not in PLANE_GROUPS:
        raise ValueError(
            f"{group!r} is not a group of exact symmetries of the square pixel grid. Choose from "
            f"{', '.join(PLANE_GROUPS)} or, without translations, {', '.join(_POINT_GROUPS).upper()}. "
            "D4 is the square's group, of order 8."
        )
    return _image(plane_name, name not in _POINT_GROUPS)


@cache
def _image(plane_name: str, translations: bool) -> Space:
    return Grid(planar_symmetries(*PLANE_GROUPS[plane_name]), translations=translations)


def volume(group: str, translations: bool = False) -> Space:
    """Cubes of voxels, under the symmetries of the cube.

    Args:
        group: "O" for the 24 rotations, or "Oh" for the reflections too.
        translations: Whether to add periodic translations.

    Returns:
        The space of (batch, ..., depth, height, width).

    Examples:
        >>> from gbias import spaces
        >>> spaces.volume("Oh", translations=True).bind((8, 4, 4, 4)).group
        Pm-3m (order 3,072)
    """
    return _volume(one_of(group, ("O", "Oh"), "group"), truth_value(translations, "translations"))


@cache
def _volume(name: str, translations: bool) -> Space:
    choices = itertools.product(itertools.permutations(np.eye(3, dtype=np.int64)), *[(1, -1)] * 3)
    symmetries = np.array([np.multiply(rows, signs) for rows, *signs in choices])
    kept = symmetries if name == "Oh" else symmetries[np.linalg.det(symmetries) > 0]
    return Grid(
        kept, translations=translations, name={"O": "P432", "Oh": "Pm-3m"}[name] if translations else name
    )
