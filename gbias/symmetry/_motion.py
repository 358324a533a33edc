"""Which of a model's inputs a space moves: one tensor, or a graph's positions with its cell and vectors."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import cast

import torch
from torch import Tensor

from gbias.models import EDGE_VECTORS, POSITIONS, Arguments, Call, Leaf, Path, Runner, by_name
from gbias.plugin import Foreign
from gbias.spaces import (
    Element,
    Grid,
    GridMover,
    Move,
    Mover,
    SetMover,
    SpaceLike,
    is_trivial,
    matching_move,
    read_mover,
    with_fibre,
)

Inputs = str | Iterable[str] | Mapping[str, SpaceLike | None] | None
"""The names of some of a model's inputs, or a dict from those to their own spaces."""

# Their rows are Cartesian vectors, in ASE, torch_geometric, e3nn, MACE, NequIP, SevenNet and SchNetPack.
_CELLS = ("cell", "cells", "lattice", "lattices", "box", "boxes", "cell_lattice_vectors")
_VECTORS = (*POSITIONS, *EDGE_VECTORS, *_CELLS, "forces", "force", "velocities", "vel", "normal")
_SHIFTS = ("shifts", "offsets")
_COUNTS_OF_CELLS = ("unit_shifts", "pbc_shift", "edge_cell_shift", "cell_offsets", "edge_shift")
_FEATURES = ("x", "node_attrs")
_ENTRIES_AT_ONCE = 2**21


class Motion:
    """`mover` acts on `lead`, and the leaves that go with it follow. `unplaced` may be geometric, and stay.

    Of those, `likely_scalars` have no axis that must be a vector's.
    """

    def __init__(
        self, call: Call, space: SpaceLike, runner: Runner, moves: Inputs = None, lead: Leaf | None = None
    ) -> None:
        found, spaces = call.leaves, by_name(moves, "moves")
        if unknown := [name for name in spaces if all(leaf.name != name for leaf in found)]:
            known = ", ".join(repr(leaf.name) for leaf in found)
            raise ValueError(f"moves={unknown[0]!r} names no input. The tensors are {known}.")
        named = [leaf for name in spaces for leaf in found if leaf.name == name]
        alike = [leaf for leaf in named if spaces[leaf.name] is None]
        self._call, self.lead = call, lead or (alike or named or [_main_input(call, space)])[0]
        shape, own, declared = tuple(self.lead.tensor.shape), self.lead.feature_type, runner.input_type()
        typed = with_fibre(space, declared if own is None else own)
        self.mover = read_mover(typed, shape, is_plain=own is None and typed is space)
        self._sites = _sites(self.mover)
        self.moved, self._followers = [self.lead], dict[Path, tuple[Move, Tensor]]()
        self.unplaced, self.likely_scalars, self._named = list[Leaf](), list[Leaf](), spaces
        kinds = _argument_types(runner)
        for leaf in (leaf for leaf in named or found if leaf is not self.lead):
            kind = kinds.get(leaf.path) if leaf.feature_type is None else leaf.feature_type
            if kind is None and _name(leaf) == "x" and self._are_points():
                kind = declared
            if spaces.get(leaf.name) is not None:
                self._followers[leaf.path] = self._follow(leaf, spaces[leaf.name])
            elif not named and (leaf.tensor.layout != torch.strided or not leaf.tensor.any()):
                continue
            elif kind is not None and _fits(kind, leaf) and not (named and self._holds(leaf)):
                self.move_as(leaf, kind)
            elif not named:
                self._place(leaf)
            elif self._holds(leaf):
                self.moved.append(leaf)
            elif (follower := self._on_sites(leaf)) is not None:
                self._followers[leaf.path] = follower
            else:
                self.unplaced.append(leaf)

    def move_as(self, leaf: Leaf, kind: Foreign) -> None:
        """By the type that the model declares for it."""
        if not is_trivial(read_mover(kind, tuple(leaf.tensor.shape), self.mover)):
            self._followers[leaf.path] = self._follow(leaf, kind)
        self.unplaced = [each for each in self.unplaced if each is not leaf]

    def start(self) -> Call:
        """The batch as the group can move it: without what lies beyond a band."""
        if not self.mover.action._is_band_limited:
            return self._call
        within = {leaf.path: self.mover.in_band(self._batch(leaf)) for leaf in self.moved}
        return self._call.with_leaves(partial(_replaced, within))

    def along(self, elements: Sequence[Element]) -> Iterator[Arguments]:
        """The batch after each element."""
        streams = {leaf.path: self._moved_by_each(elements, self._batch(leaf)) for leaf in self.moved}
        for element in elements:
            moved = {path: next(stream) for path, stream in streams.items()}
            moved |= {path: move(element, y) for path, (move, y) in self._followers.items()}
            yield self._call.changed(partial(_replaced, moved))

    def cannot_place(self, leaves: Sequence[Leaf]) -> ValueError:
        known = [leaf for leaf in self._call.leaves if leaf.path in self._followers]
        given = {
            name: repr(own) if isinstance(own, str) else "<space>"
            for name, own in self._named.items()
            if own is not None
        }
        moved = {leaf.name: given.get(leaf.name) for leaf in (*self.moved, *known)}
        offers = {leaf.name: self._space_to_offer(leaf) for leaf in leaves}
        advice = " Put in the space that each really has, such as its irreps."
        return ValueError(
            f"The group moves the input {self.lead.name!r}, and gbias cannot tell "
            f"{'how' if self._named else 'whether'} it moves {', '.join(map(repr, offers))} too. Pass "
            f"moves={_written(moved | offers)} if so, and moves={_written(moved)} if not."
            + (advice if any(offers.values()) else "")
        )

    def _batch(self, leaf: Leaf) -> Tensor:
        return leaf.tensor.detach().reshape(-1, *self.mover.action.shape)

    def _moved_by_each(self, elements: Sequence[Element], x: Tensor) -> Iterator[Tensor]:
        if self.mover.lie is None or not x.numel():
            yield from (self.mover(element, x) if x.numel() else x for element in elements)
            return
        for chunk in torch.stack(cast(list[Tensor], elements)).split(max(_ENTRIES_AT_ONCE // x.numel(), 1)):
            yield from self.mover.act_by_each(chunk, x)

    def _follow(self, leaf: Leaf, space: SpaceLike) -> tuple[Move, Tensor]:
        target = read_mover(space, tuple(leaf.tensor.shape), self.mover)
        return matching_move(self.mover, target), leaf.tensor.detach()

    def _holds(self, leaf: Leaf) -> bool:
        shape, axes = leaf.tensor.shape, self.mover.action.shape
        is_lone_vector = shape == axes and self._are_points()
        is_flat_cell = _name(leaf) in _CELLS and shape[-1:] == (axes[0] ** 2,)
        return is_lone_vector or is_flat_cell or shape[1:][-len(axes) :] == axes

    def _are_points(self) -> bool:
        if len(self.mover.action.shape) > 1 or isinstance(self.mover, SetMover):
            return False
        return _name(self.lead) in (*POSITIONS, *EDGE_VECTORS) or self.mover.lie is not None

    def _place(self, leaf: Leaf) -> None:
        """It is moved, left as it is, or unplaced."""
        y, lead, axes = leaf.tensor, self.lead.tensor, self.mover.action.shape
        if not self._are_points():
            is_other_grid = len(axes) > 1 and y.ndim == lead.ndim and y.shape[-2:].numel() > 1
            is_on_sites = self._axes_of_sites(leaf) and (y != y.flatten()[0]).any()
            if self._holds(leaf) or is_other_grid or is_on_sites:
                self.unplaced.append(leaf)
        elif y.is_floating_point() and (self._holds(leaf) or y.shape[-1:] == (axes[0] ** 2,)):
            is_vector = _is_vector(leaf, {_name(each): each.tensor for each in self._call.leaves})
            if is_vector:
                self.moved.append(leaf)
            elif is_vector is None and self._holds(leaf) and y.ndim > 1 and y.shape != lead.shape[:-1]:
                self.unplaced.append(leaf)
            elif is_vector is None:
                self._doubt(leaf)
        # The components of irreps take both signs, unlike those of a one-hot code or a radial basis.
        elif y.is_floating_point() and y.ndim > 1 and max(y.shape[1:]) > 2 and (y < 0).any():
            self._doubt(leaf)

    def _doubt(self, leaf: Leaf) -> None:
        self.unplaced.append(leaf)
        self.likely_scalars.append(leaf)

    def _axes_of_sites(self, leaf: Leaf) -> list[tuple[int, ...]]:
        """Each run of its axes that may be the lead's cells or items. The samples may share such a tensor."""
        shape, sites = tuple(leaf.tensor.shape), self._sites.action.shape
        is_shared = shape == sites and shape != (self._call.samples.count,)
        starts = range(0 if is_shared else 1, len(shape))
        return [tuple(range(at, at + len(sites))) for at in starts if shape[at : at + len(sites)] == sites]

    def _on_sites(self, leaf: Leaf) -> tuple[Move, Tensor] | None:
        """For scalars at the lead's cells or items, such as a mask, also on a grid of another size."""
        y, runs, target = leaf.tensor.detach(), self._axes_of_sites(leaf), self._sites
        last = tuple(range(-len(target.action.shape), 0))
        if not runs and isinstance(self.mover, GridMover) and _fits(cells := _cells(self.mover), leaf):
            runs, target = [last], read_mover(cells, tuple(y.shape))
        if len(runs) != 1:
            return None
        move = matching_move(self.mover, target)
        return lambda element, y: move(element, y.movedim(runs[0], last)[None])[0].movedim(last, runs[0]), y

    def _space_to_offer(self, leaf: Leaf) -> str | None:
        """As it is written in `moves`. A width that is a square suggests spherical harmonics."""
        if self._holds(leaf) or self._on_sites(leaf) is not None:
            return None
        degrees = range(math.isqrt(leaf.tensor.shape[-1:].numel()))
        harmonics = "+".join(f"{degree}{'eo'[degree % 2]}" for degree in degrees)
        is_spatial = self.mover.lie is not None and self.mover.lie.symbol.endswith("O(3)")
        return repr(harmonics) if is_spatial and _fits(harmonics, leaf) else "<space>"


def _written(moves: Mapping[str, str | None]) -> str:
    if not any(moves.values()):
        return str(list(moves))
    return "{" + ", ".join(f"{name!r}: {space}" for name, space in moves.items()) + "}"


def _argument_types(runner: Runner) -> dict[Path, Foreign]:
    plugins = runner.plugins if isinstance(runner.model, torch.nn.Module) else ()
    kinds = next(filter(None, (plugin.input_types(runner.model) for plugin in plugins)), ())
    return {(name,): kind for name, kind in zip(runner.signature.positional, kinds, strict=False)}


def _sites(mover: Mover) -> Mover:
    """The same motion of bare cells or items, whatever the lead's order of axes and its fields."""
    if (inner := getattr(mover.action, "inner", None)) is not None:
        return _sites(read_mover(inner, (1, *inner.shape)))
    return read_mover(_cells(mover), (1, *mover.grid)) if isinstance(mover, GridMover) else mover


def _cells(mover: GridMover) -> Grid:
    return Grid(mover.symmetries, translations=mover.shifts > 1)


def _main_input(call: Call, space: SpaceLike) -> Leaf:
    named = {_name(leaf): leaf for leaf in reversed(call.leaves)}
    likely = (
        []
        if call.is_one_tensor
        else [named[name] for name in (*POSITIONS, *EDGE_VECTORS, "x") if name in named]
    )
    real = [leaf for leaf in call.leaves if leaf.tensor.is_floating_point()]
    fitting = [leaf for leaf in likely if leaf in real and _fits(space, leaf)]
    return [*fitting, *(likely or real), *call.leaves][0]


def _is_vector(leaf: Leaf, named: Mapping[str, Tensor]) -> bool | None:
    """None if it cannot be told."""
    name, y = _name(leaf), leaf.tensor
    if name in _FEATURES:
        return False if ((y == 0) | (y == 1)).all() else None
    if name not in _SHIFTS:
        return True if name in _VECTORS else False if name in _COUNTS_OF_CELLS else None
    # Some libraries count a neighbour's shift in cells, and others give it as a vector.
    if any(each in named for each in _COUNTS_OF_CELLS) or not _is_whole(y).all():
        return True
    cells = [named[each].double().reshape(-1, y.shape[-1], y.shape[-1]) for each in _CELLS if each in named]
    if not cells or (cells[0].det().abs() < 1.5).any():  # In a unit cell, counts are lattice vectors too.
        return None
    in_cells = y.double().reshape(-1, y.shape[-1]) @ torch.linalg.inv(cells[0])
    return bool(_is_whole(in_cells).all(dim=-1).any(dim=0).all())


def _is_whole(y: Tensor) -> Tensor:
    return (y - y.round()).abs() < 1e-5


def _replaced(moved: Mapping[Path, Tensor], leaf: Leaf) -> Tensor:
    return moved[leaf.path].reshape(leaf.tensor.shape) if leaf.path in moved else leaf.tensor.detach()


def _name(leaf: Leaf) -> str:
    return leaf.name.lstrip("_").lower()


def _fits(space: SpaceLike, leaf: Leaf) -> bool:
    with suppress(ValueError):
        return bool(read_mover(space, tuple(leaf.tensor.shape)))
    return False
