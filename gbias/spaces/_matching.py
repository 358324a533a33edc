"""How an element that moves the input moves an output, which lies in another space of the same group."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from gbias.spaces._base import Space
from gbias.spaces._convert import SpaceLike, as_space
from gbias.spaces._grid import Grid
from gbias.spaces._movers import Element, GridMover, Mover, mistaken_for_image, mover_of
from gbias.spaces._relaid import Relaid
from gbias.spaces._sets import SetMover

Move = Callable[[Element, Tensor], Tensor]


def read_mover(value: SpaceLike, shape: tuple[int, ...], source: Mover | None = None) -> Mover:
    """A framework's field type stands for its turns and mirrors, as it does in that framework."""
    space, is_named = as_space(value), isinstance(value, Space | str)
    space = space._following(shape, isinstance(_plain(source), GridMover))
    if isinstance(space, Grid) and not is_named:
        space = space.turns_only()
    return mover_of(space, shape, narrow=not is_named)


def doubts_about(value: SpaceLike, shape: tuple[int, ...]) -> list[str]:
    """Warnings for a plain tensor that fits the space, but may well be laid out otherwise."""
    return [*as_space(value)._doubts(shape), *mistaken_for_image(value, shape[1:])]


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


def matching_move(source: Mover, target: Mover) -> Move:
    """Takes an element of `source`."""
    if isinstance(source.action, Relaid):
        inner = source.action.inner._mover
        move = matching_move(inner, target)
        return lambda element, y: move(inner.own(element), y)
    if isinstance(outer := target.action, Relaid):
        move = matching_move(source, outer.inner._mover)
        return lambda element, y: outer.through(partial(move, element), y)
    if isinstance(source, SetMover) or isinstance(target, SetMover):
        if type(source) is type(target) and source.action.shape == target.action.shape:
            return target
    elif isinstance(source, GridMover) and isinstance(target, GridMover):
        if source.symmetries.shape[1:] == target.symmetries.shape[1:]:
            same = (source.symmetries[:, None] == target.symmetries).all(axis=(2, 3))
            if same.any(axis=1).all():
                return partial(_on_grid, source, target, same.argmax(axis=1))
    elif source.lie is not None and target.lie is not None:
        # The second is the first with its reflections.
        if target.lie.symbol in (source.lie.symbol, source.lie.symbol.replace("SO", "O")):
            return target
    elif source.lie is None and target.lie is None:
        if source.order == target.order and _multiply_alike(source, target):
            return target
        shifts = source.shifts if isinstance(source, GridMover) else 1
        if source.order == shifts * target.order and _multiply_alike(source, target, shifts):
            return lambda element, y: target(element // shifts, y)
    if _is_trivial(target):
        return lambda element, y: y
    raise ValueError(
        f"The input is moved by {source.action.name}, which cannot be matched with {target.action.name}. "
        'Say how the output moves with output_transform= or layers={name: space}, or pass "invariant" there.'
    )


def _plain(mover: Mover | None) -> Mover | None:
    return _plain(mover.action.inner._mover) if mover and isinstance(mover.action, Relaid) else mover


def _on_grid(source: GridMover, target: GridMover, turns: np.ndarray, element: Element, y: Tensor) -> Tensor:
    turn, shift = source.parts(int(element))
    steps = [
        divmod(a * m, n) if m > 1 else (0, 0) for a, m, n in zip(shift, target.grid, source.grid, strict=True)
    ]
    if any(rest for _, rest in steps):
        raise ValueError(
            f"A shift by {shift} on the input's grid {source.grid} is no whole shift on an output's grid "
            f'{target.grid}. Use a group without translations, such as spaces.image("D4"), or a function.'
        )
    return target.turn(int(turns[turn]), y).roll([step for step, _ in steps], list(range(-len(shift), 0)))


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


def _is_trivial(mover: Mover) -> bool:
    size = math.prod(mover.action.shape)
    probe = torch.arange(1, size + 1, dtype=torch.float64, device="cpu").sqrt().reshape(1, *mover.action.shape)
    return all(torch.allclose(mover(g, probe), probe, 1e-9, 0) for g in mover.trials(8))
