"""Which of a model's inputs a space moves: one tensor, or a graph's positions with its cell and vectors."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import cast

import torch
from torch import Tensor

from gbias.models import EDGE_VECTORS, POSITIONS, Arguments, Call, Leaf, Path, by_name
from gbias.plugin import Foreign
from gbias.spaces import Element, Move, SpaceLike, is_trivial, matching_move, read_mover, with_fibre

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

    `declared` is the type that the model declares for its input.
    """

    def __init__(
        self, call: Call, space: SpaceLike, declared: Foreign, moves: Inputs = None, lead: Leaf | None = None
    ) -> None:
        found, spaces = call.leaves, by_name(moves, "moves")
        if unknown := [name for name in spaces if all(leaf.name != name for leaf in found)]:
            known = ", ".join(repr(leaf.name) for leaf in found)
            raise ValueError(f"moves={unknown[0]!r} names no input. The tensors are {known}.")
        named = [leaf for name in spaces for leaf in found if leaf.name == name]
        alike = [leaf for leaf in named if spaces[leaf.name] is None]
        self._call, self.lead = call, lead or (alike or named or [_main_input(call, space)])[0]
        shape, own = tuple(self.lead.tensor.shape), self.lead.feature_type
        typed = with_fibre(space, declared if own is None else own)
        self.mover = read_mover(typed, shape, is_plain=own is None and typed is space)
        self._followers = {
            leaf.path: self._follow(leaf, spaces[leaf.name]) for leaf in named if leaf not in alike
        }
        self._followers.pop(self.lead.path, None)
        self._moved, self.unplaced = list(dict.fromkeys([self.lead, *alike])), list[Leaf]()
        for leaf in alike:
            if not self._holds(leaf):
                self.mover.action.bind(leaf.tensor.shape)
        if not named:
            self._place([leaf for leaf in found if leaf is not self.lead], declared)

    def start(self) -> Call:
        """The batch as the group can move it: without what lies beyond a band."""
        if not self.mover.action._is_band_limited:
            return self._call
        within = {leaf.path: self.mover.in_band(self._batch(leaf)) for leaf in self._moved}
        return self._call.with_leaves(partial(_replaced, within))

    def along(self, elements: Sequence[Element]) -> Iterator[Arguments]:
        """The batch after each element."""
        streams = {leaf.path: self._moved_by_each(elements, self._batch(leaf)) for leaf in self._moved}
        for element in elements:
            moved = {path: next(stream) for path, stream in streams.items()}
            moved |= {path: move(element, y) for path, (move, y) in self._followers.items()}
            yield self._call.changed(partial(_replaced, moved))

    def cannot_place(self, leaves: Sequence[Leaf]) -> ValueError:
        moved, others = ([leaf.name for leaf in each] for each in (self._moved, leaves))
        return ValueError(
            f"The group moves the input {self.lead.name!r}, and gbias cannot tell whether it moves "
            f"{', '.join(map(repr, others))} too. Pass moves={[*moved, *others]} if so, and moves={moved} if "
            "not."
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
        is_lone_vector = shape == axes and self._call.samples.nodes is not None
        is_flat_cell = _name(leaf) in _CELLS and shape[-1:] == (axes[0] ** 2,)
        return is_lone_vector or is_flat_cell or shape[1:][-len(axes) :] == axes

    def _place(self, others: list[Leaf], declared: Foreign) -> None:
        """Each is moved, left as it is, or unplaced."""
        axes, lead = self.mover.action.shape, self.lead
        are_points = len(axes) == 1 and (
            _name(lead) in (*POSITIONS, *EDGE_VECTORS) or self.mover.lie is not None
        )
        for leaf in (leaf for leaf in others if leaf.tensor.layout == torch.strided and leaf.tensor.any()):
            is_features = are_points and _name(leaf) == "x"
            kind = declared if leaf.feature_type is None and is_features else leaf.feature_type
            if kind is not None and _fits(kind, leaf):
                if not is_trivial(read_mover(kind, tuple(leaf.tensor.shape), self.mover)):
                    self._followers[leaf.path] = self._follow(leaf, kind)
            elif not are_points:
                is_other_grid = len(axes) > 1 and leaf.tensor.ndim == lead.tensor.ndim
                if self._holds(leaf) or (is_other_grid and leaf.tensor.shape[-2:].numel() > 1):
                    self.unplaced.append(leaf)
            elif leaf.tensor.is_floating_point() and (
                self._holds(leaf) or leaf.tensor.shape[-1:] == (axes[0] ** 2,)
            ):
                if (is_vector := _is_vector(leaf, {_name(each): each.tensor for each in others})) is None:
                    self.unplaced.append(leaf)
                elif is_vector:
                    self._moved.append(leaf)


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
