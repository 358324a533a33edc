"""Spaces whose axes lie as a model has them: in any order, or as a sequence of tokens."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from gbias.common import whole_number
from gbias.groups import check_entries
from gbias.spaces._base import Action, Space, read_shape, wrong_shape
from gbias.spaces._convert import SpaceLike, as_space
from gbias.spaces._grid import Grid, image
from gbias.spaces._relaid import Relaid


class Rearranged(Space):
    def __init__(self, inner: Space, pattern: str, sizes: dict[str, int], is_named: bool) -> None:
        self._inner, self._pattern, self._sizes, self._is_named = inner, pattern, sizes, is_named
        self.name = f"{inner.name}, after {pattern}"

    def bind(self, shape: Sequence[int]) -> Action:
        return self._bind(read_shape(shape))

    def _bind(self, shape: tuple[int, ...], narrow: bool = False) -> Action:
        return _rearranged(self, shape[1:], narrow)

    def _following(self, shape: tuple[int, ...], is_from_grid: bool) -> Space:
        if self._is_named or not isinstance(self._inner, Grid):
            return self
        return Rearranged(self._inner.turns_only(), self._pattern, self._sizes, True)


@lru_cache(maxsize=32)
def _rearranged(space: Rearranged, sample: tuple[int, ...], narrow: bool) -> Action:
    from einops import EinopsError, rearrange

    size, shown = math.prod(sample), f"({', '.join(map(str, ('batch', *sample)))})"
    check_entries(size, "One sample", "Use a smaller one.")
    try:
        places = rearrange(np.arange(2 * size).reshape(2, *sample), space._pattern, **space._sizes)
    except EinopsError as error:
        cause = str(error).splitlines()[-1].strip(" .")
        raise ValueError(
            f"The pattern {space._pattern!r} does not fit the shape {shown}: {cause}. "
            "Name each axis, with the batch first, and give the sizes of those that are split as keywords."
        ) from None
    rows = len(places) // 2 if places.ndim else 0
    if not size or places.ndim < 2 or not rows or len(places) % 2 or places[:rows].max() >= size:
        raise ValueError(f"The pattern {space._pattern!r} must keep the batch of {shown} as its first axis.")
    inner = space._inner._bind((1, *places.shape[1:]), narrow)
    relaid = Relaid(inner, places[:rows], sample, f"{inner.name}, after {space._pattern}")
    relaid.site_rows, relaid.channel_axes = rows, places.shape[1 : -len(inner.shape)]
    return relaid


def rearranged(space: SpaceLike, pattern: str, **sizes: int) -> Space:
    """A space for a tensor with another order of axes, such as images with their channels last.

    Args:
        space: The space of the rearranged tensor.
        pattern: In einops' notation, from the tensor's axes to the space's. The batch stays first. Axes that
            are joined to it, as in "b c d n -> (b n) c d", are sites in a survey, such as points or tokens.
        **sizes: The lengths of axes that the pattern splits.

    Returns:
        The space of the pattern's left side.

    Examples:
        >>> from gbias import spaces
        >>> spaces.rearranged("p4m", "b h w c -> b c h w").bind((8, 5, 5, 3))
        p4m on a 5x5 grid, after b h w c -> b c h w
    """
    if not isinstance(pattern, str) or pattern.count("->") != 1:
        raise ValueError(f'pattern must be text such as "b h w c -> b c h w", received {pattern!r:.60}.')
    lengths = {name: whole_number(length, name) for name, length in sizes.items()}
    return Rearranged(as_space(space), " ".join(pattern.split()), lengths, isinstance(space, Space | str))


class Tokens(Space):
    def __init__(self, inner: Space, prefix: int, grid: tuple[int, ...] | None) -> None:
        self._inner, self._prefix, self._grid = inner, prefix, grid
        self._suffix = f" of tokens, after {prefix:,} fixed" if prefix else " of tokens"
        self.name = f"{inner.name} on a grid{self._suffix}"

    def bind(self, shape: Sequence[int]) -> Action:
        shape = read_shape(shape)
        if len(shape) < 3 or not shape[-1]:
            raise wrong_shape(self, ("tokens", "width"), shape)
        return _tokens(self, *shape[-2:])


@lru_cache(maxsize=32)
def _tokens(space: Tokens, count: int, width: int) -> Action:
    cells = count - space._prefix
    grid = space._grid or (math.isqrt(max(cells, 1)),) * 2
    if cells != math.prod(grid):
        raise ValueError(
            f"{count:,} tokens are not {space._prefix:,} and a {grid[0]}x{grid[1]} grid. Pass prefix=, "
            "the number of class and register tokens, and for an oblong grid grid=(rows, columns)."
        )
    inner = space._inner.bind((1, width, *grid))
    places = np.arange(count * width).reshape(count, width)[space._prefix :].T
    return Relaid(inner, places, (count, width), inner.name + space._suffix)


def tokens(group: str, prefix: int = 0, grid: Sequence[int] | None = None) -> Space:
    """A vision transformer's tokens, whose patches lie row by row.

    Args:
        group: A name that `image` takes.
        prefix: The number of leading tokens that stay fixed, such as a class token.
        grid: The patches' (rows, columns). The default is a square.

    Returns:
        The space of (batch, prefix + rows · columns, width).

    Examples:
        >>> from gbias import spaces
        >>> spaces.tokens("D4", prefix=1).bind((8, 65, 384))
        D4 on a 8x8 grid of tokens, after 1 fixed
    """
    if grid is not None and np.shape(grid) != (2,):
        raise ValueError(f"grid must be (rows, columns), received {grid!r:.60}.")
    lengths = None if grid is None else tuple(whole_number(length, "Each length in grid") for length in grid)
    return Tokens(image(group), whole_number(prefix, "prefix", minimum=0), lengths)
