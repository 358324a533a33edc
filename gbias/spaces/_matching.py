"""How an element that moves the input moves an output, which lies in another space of the same group."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from gbias.groups import embeddings
from gbias.spaces._base import Space
from gbias.spaces._convert import SpaceLike, as_space
from gbias.spaces._grid import Grid
from gbias.spaces._motions import Framed, Motions, is_foreign, motions_of
from gbias.spaces._movers import Element, GridMover, Mover, mover_of
from gbias.spaces._planar import PlanarAction
from gbias.spaces._relaid import Relaid
from gbias.spaces._sets import SetMover

Move = Callable[[Element, Tensor], Tensor]
T = TypeVar("T")

_LARGEST_SEARCH = 120


def read_mover(
    value: SpaceLike, shape: tuple[int, ...], source: Mover | None = None, is_plain: bool = False
) -> Mover:
    """A framework's field type stands for its turns and mirrors, as it does in that framework.

    With `is_plain` the tensor declares no type, and a layout that is ambiguous is refused.
    """
    space, is_named = as_space(value), isinstance(value, Space | str)
    if is_plain and (ambiguity := space._ambiguity(shape)):
        raise ValueError(ambiguity)
    space = space._following(shape, isinstance(_plain(source), GridMover))
    if isinstance(space, Grid) and not is_named:
        space = space.turns_only()
    return mover_of(space, shape, narrow=not is_named)


def with_fibre(transform: SpaceLike, declared: SpaceLike | None) -> SpaceLike:
    """An image's group moves only the cells. Vectors or other fields that x is declared to hold turn too."""
    if declared is None or not isinstance(transform, Space | str):
        return transform
    space, typed = as_space(transform), as_space(declared)
    if not isinstance(space, Grid) or not isinstance(typed, Grid) or space.fibre:
        return transform
    if all(np.allclose(field.matrices, np.eye(field.matrices.shape[-1])) for field in typed.fibre):
        return transform
    known = typed.symmetries.tolist()
    if any(symmetry not in known for symmetry in space.symmetries.tolist()):
        raise ValueError(
            f"x holds fields of the type {declared}, which does not say how all of {space.name} moves them. "
            "Pass that type as the transform, or a function."
        )
    places = np.array([known.index(symmetry) for symmetry in space.symmetries.tolist()])
    fibre = [field.restricted(places) for field in typed.fibre]
    return Grid(space.symmetries, translations=space.translations, fibre=fibre)


@dataclass(frozen=True)
class Match:
    """`move` takes those elements of the input's group that the output's group `has`."""

    move: Move
    has: Callable[[Element], bool] = lambda element: True


def matching_move(source: Mover, target: Mover) -> Move:
    """The likeliest. It takes an element of `source`, and refuses one that `target` lacks."""
    found = matches(source, target)
    if not found or (found[1:] and source.lie is None):
        raise cannot_match(source, target)
    return found[0].move


def cannot_match(source: Mover, target: Mover) -> ValueError:
    return ValueError(
        f"The input is moved by {source.action.name}, which cannot be matched with {target.action.name}. "
        'Say how the output moves with output_transform= or layers={name: space}, or pass "invariant" there.'
    )


def matches(source: Mover, target: Mover, types: Callable[[], Iterable[SpaceLike]] = tuple) -> list[Match]:
    """The ways in which both can stand for the same motions of space. Only data can choose between several.

    `types` gives those that the model declares, which say how their groups move a grid.
    """
    if isinstance(source.action, Relaid):
        inner = source.action.inner._mover
        return [
            Match(partial(_from_inner, inner, each.move), partial(_from_inner, inner, each.has))
            for each in matches(inner, target, types)
        ]
    if isinstance(outer := target.action, Relaid):
        found = matches(source, outer.inner._mover, types)
        return [Match(partial(_through, outer, each.move), each.has) for each in found]
    if isinstance(source, SetMover) or isinstance(target, SetMover):
        is_same = type(source) is type(target) and source.action.shape == target.action.shape
        found = [Match(target)] if is_same else []
    elif "SU(2)" in (symbols := [each.lie and each.lie.symbol for each in (source, target)]):
        found = [Match(target)] if symbols[0] == symbols[1] else []
    else:
        ours, theirs = (motions_of(a, b, _planar(types)) for a, b in ((source, target), (target, source)))
        if ours and theirs:
            pairs = itertools.product(ours, theirs)
            found = [_by_motion(source, target, *pair) for pair in pairs if _share_some(source, *pair)]
        else:
            found = _by_products(source, target) if source.lie is None and target.lie is None else []
    return [STILL] if not found and is_trivial(target) else found


STILL = Match(lambda element, y: y)


def _from_inner(inner: Mover, function: Callable[..., T], element: Element, *y: Tensor) -> T:
    return function(inner.own(element), *y)


def _through(outer: Relaid, move: Move, element: Element, y: Tensor) -> Tensor:
    return outer.through(partial(move, element), y)


def _planar(types: Callable[[], Iterable[SpaceLike]]) -> Iterator[PlanarAction]:
    for each in types():
        with suppress(ValueError):
            yield as_space(each)._planar_action()


def _share_some(source: Mover, ours: Motions, theirs: Motions) -> bool:
    """More than the identity."""
    if isinstance(ours, Framed):
        return isinstance(theirs, Framed) and ours.frame.shape == theirs.frame.shape
    shared = sum(theirs.element(motion) is not None for motion in ours.motions)
    return shared * ours.shifts > 1 or shared == source.order


def _by_motion(source: Mover, target: Mover, ours: Motions, theirs: Motions) -> Match:
    def move(element: Element, y: Tensor) -> Tensor:
        if (own := theirs.element(ours.motion(element))) is None:
            raise cannot_match(source, target)
        if isinstance(source, GridMover) and isinstance(target, GridMover):
            return _shifted(source, target, element, target(own, y))
        return target(own, y)

    return Match(move, lambda element: theirs.element(ours.motion(element)) is not None)


def _by_products(source: Mover, target: Mover) -> list[Match]:
    """Like indices stand for like elements, unless a framework numbers them or the products say otherwise."""
    shifts = source.shifts if isinstance(source, GridMover) else 1
    is_open = is_foreign(target) and isinstance(source, GridMover)
    found = [
        Match(partial(_by_table, target, stride, np.arange(int(target.order))))
        for stride in (1, shifts)
        if source.order == stride * target.order and _multiply_alike(source, target, stride)
    ][:1]
    if (found and not is_open) or max(source.order // shifts, target.order) > _LARGEST_SEARCH:
        return found
    ours, theirs = _table(source, shifts), _table(target, 1)
    if len(ours) != len(theirs) and not (is_foreign(target) and len(theirs) > 1):
        return found
    if len(ours) <= len(theirs):
        tables = embeddings(ours, theirs)
    else:
        tables = [
            np.where((at := each == np.arange(len(ours))[:, None]).any(1), at.argmax(1), -1)
            for each in embeddings(theirs, ours)
        ]
    return [
        Match(partial(_by_table, target, shifts, each), partial(_is_in, shifts, each)) for each in tables
    ] or found


def _by_table(target: Mover, stride: int, table: np.ndarray, element: Element, y: Tensor) -> Tensor:
    return target(int(table[int(element) // stride]), y)  # which refuses -1


def _is_in(stride: int, table: np.ndarray, element: Element) -> bool:
    return bool(table[int(element) // stride] >= 0)


def _table(mover: Mover, stride: int) -> np.ndarray:
    everyone = np.arange(0, int(mover.order), stride)
    return np.stack([_times(mover, a, everyone) for a in everyone.tolist()]) // stride


def _plain(mover: Mover | None) -> Mover | None:
    return _plain(mover.action.inner._mover) if mover and isinstance(mover.action, Relaid) else mover


def _shifted(source: GridMover, target: GridMover, element: Element, y: Tensor) -> Tensor:
    shift = source.parts(int(element))[1]
    steps = [
        divmod(a * m, n) if m > 1 else (0, 0) for a, m, n in zip(shift, target.grid, source.grid, strict=True)
    ]
    if any(rest for _, rest in steps):
        raise ValueError(
            f"A shift by {shift} on the input's grid {source.grid} is not a whole shift on an output's grid "
            f'{target.grid}. Use a group without translations, such as spaces.image("D4"), or a function.'
        )
    return y.roll([step for step, _ in steps], list(range(-len(shift), 0)))


def _multiply_alike(source: Mover, target: Mover, stride: int = 1) -> bool:
    """Whether the same indices stand for the same elements. Of the source, every `stride`th one is taken."""
    everyone = np.arange(int(target.order))
    generators = [g // stride for g in source.generators() if not g % stride]
    return all(
        np.array_equal(_times(source, s * stride, everyone * stride) // stride, _times(target, s, everyone))
        for s in generators
    )


def _times(mover: Mover, a: int, b: np.ndarray) -> np.ndarray:
    if not isinstance(mover, GridMover):
        return mover.finite._multiply(np.array(a), b)
    (turn, shift), (turns, cells) = mover.parts(a), np.divmod(b, mover.shifts)
    products = mover.symmetries[turn] @ mover.symmetries[turns]
    product = (products[:, None] == mover.symmetries).all(axis=(2, 3)).argmax(axis=1)
    moved = mover.symmetries[turn] @ np.array(np.unravel_index(cells, mover.grid)) + np.array(shift)[:, None]
    return product * mover.shifts + np.ravel_multi_index(tuple(moved), mover.grid, mode="wrap")


def is_trivial(mover: Mover) -> bool:
    size = math.prod(mover.action.shape)
    probe = torch.arange(1, size + 1, dtype=torch.float64, device="cpu").sqrt().reshape(1, *mover.action.shape)
    return all(torch.allclose(mover(g, probe), probe, 1e-9, 0) for g in mover.trials(8))
