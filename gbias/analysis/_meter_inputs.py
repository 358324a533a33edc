"""The meter's inputs: transformed ones, and a shuffled one that shows where the samples lie in an output."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gbias.common import as_tensor
from gbias.models import Output, Path, copied, leaves, replace_leaves
from gbias.plugin import Foreign, first_answer
from gbias.spaces import Element, Mover, doubts_about, read_mover, reversed_axes, with_fibre

_ROUND_OFF = 4  # Outputs that differ by no more than this many last digits do not vary.


class Variants:
    """Pairs of an element, which is 0 for a function, and the input that it gives."""

    def __init__(self, x: object, transform: Any, most: int, declared: Foreign) -> None:
        self.original, self._transform = x, transform
        self.mover: Mover | None = None
        self.notes: list[str] = []
        self.elements: list[Element] = [0]
        self.reversed_axes: list[int] = []
        if is_function(transform):
            return
        found = leaves(x)
        if len(found) > 1:
            raise ValueError(
                "x holds several tensors, and a space moves one. Pass a function as the transform."
            )
        shape, own = tuple(found[0].tensor.shape), found[0].feature_type
        try:
            mover = self.mover = read_mover(with_fibre(transform, declared if own is None else own), shape)
        except TypeError as error:
            raise TypeError(
                f"transform must be a function from a batch to a batch, or else: {error}"
            ) from error
        self.notes = [*mover.action.notes, *(doubts_about(transform, shape) if own is None else ())]
        self.elements, self.reversed_axes = mover.trials(most), reversed_axes(mover)
        self.original = replace_leaves(x, lambda leaf: mover.in_band(leaf.tensor))

    def __iter__(self) -> Iterator[tuple[Element, object]]:
        is_moved = False
        for element in self.elements:
            variant = self._transformed() if self.mover is None else self._moved(self.mover, element)
            is_moved = is_moved or not is_same(self.original, variant)
            yield element, variant
        if not is_moved:
            self.notes.append("The transform leaves x as it is, so any model would pass.")

    def _moved(self, mover: Mover, element: Element) -> object:
        return replace_leaves(self.original, lambda leaf: mover(element, leaf.tensor))

    def _transformed(self) -> object:
        result, before = self._transform(copied(self.original)), leaves(self.original)
        if isinstance(result, np.ndarray):
            result = as_tensor(result, "The transform's result").to(before[0].tensor)
        after = leaves(result)
        if len(after) != len(before):
            raise TypeError(f"transform must return a batch such as x, and returned {type(result).__name__}.")
        if len(before) == 1:
            self.reversed_axes = _axes_reversed(before[0].tensor, after[0].tensor)
        return result


def _axes_reversed(x: Tensor, moved: Tensor) -> list[int]:
    """If a function turns or mirrors an image, whatever it does to the channels."""
    if x.ndim < 3 or x.layout != torch.strided or x.shape != moved.shape:
        return []
    x, moved = (wide(each[0]).abs().square().reshape(-1, *x.shape[-2:]).sum(dim=0) for each in (x, moved))
    for axes, turned in itertools.product(([-1], [-2], [-2, -1]), (x, x.T)):
        if turned.shape == x.shape and length(turned.flip(axes) - moved) < 1e-4 * length(x):
            return axes if turned is x else [-2, -1]
    return []


class Rows(NamedTuple):
    """Without `follows_x` they differ only by their place in the batch, as a constant model's may."""

    axis: int = 0
    follows_x: bool = True


class Shuffled:
    """The outputs for x with its rows in another order. Of several tensors, those of indices stay."""

    def __init__(self, x: object, run: Callable[[object], dict[str, list[Output]]]) -> None:
        before = [leaf.tensor for leaf in leaves(x)]
        self._is_single, self._counts = len(before) == 1, {len(part) for part in before if part.ndim}
        self._outputs: dict[str, list[Output]] = {}
        self._is_whole = all(map(self._is_shuffled, before))
        shuffled = replace_leaves(
            x, lambda leaf: reordered(leaf.tensor, 0) if self._is_shuffled(leaf.tensor) else leaf.tensor
        )
        if not is_same(x, shuffled):
            with suppress(Exception):  # The rows may be nodes, whose order the model is free to insist on.
                self._outputs = run(shuffled)

    def rows(self, name: str, calls: list[Output]) -> list[dict[Path, Rows]]:
        """For each call of a module, the tensors that have a row for each sample."""
        others = self._outputs.get(name, [])
        result = []
        for index, call in enumerate(calls):
            other = leaves(others[index].value) if len(others) == len(calls) else []
            after = {leaf.path: leaf.tensor for leaf in other}
            found = {leaf.path: self._rows(leaf.tensor, after.get(leaf.path)) for leaf in leaves(call.value)}
            result.append({path: rows for path, rows in found.items() if rows is not None})
        return result

    def _is_shuffled(self, x: Tensor) -> bool:
        return x.ndim > 0 and x.layout == torch.strided and (self._is_single or x.is_floating_point())

    def _rows(self, y: Tensor, after: Tensor | None) -> Rows | None:
        if not y.ndim or not y.numel():
            return None
        if after is not None and after.shape == y.shape:
            change = length(wide(after) - wide(y))
            if change <= round_off(y) * length(wide(y) * (after != y)):
                # It may follow a tensor that stayed.
                return Rows(follows_x=not self._is_whole) if len(y) in self._counts - {1} else None
            for axis, size in enumerate(y.shape):
                if size in self._counts and length(wide(after) - wide(reordered(y, axis))) < change / 10:
                    return Rows(axis)
        return Rows() if len(y) > 1 else None


def reordered(y: Tensor, axis: int) -> Tensor:
    """By one fixed random cycle, which leaves no row in its place."""
    cycle = torch.randperm(y.shape[axis], generator=torch.Generator().manual_seed(0), device="cpu")
    return y.index_select(axis, cycle.roll(1)[cycle.argsort()].to(y.device))


def is_same(x: object, other: object) -> bool:
    """Up to round-off, which a group's matrices bring in."""
    return all(is_close(a.tensor, b.tensor) for a, b in zip(leaves(x), leaves(other), strict=True))


def is_close(a: Tensor, b: Tensor) -> bool:
    if a.shape != b.shape or a.layout != b.layout:
        return False
    if a.layout != torch.strided:
        a, b = a.to_sparse_coo().coalesce(), b.to_sparse_coo().coalesce()
        return torch.equal(a.indices(), b.indices()) and is_close(a.values(), b.values())
    return bool(((wide(a) - wide(b)).abs() <= round_off(a) * wide(a).abs()).all())


def wide(y: Tensor) -> Tensor:
    return y.to(torch.promote_types(y.dtype, torch.float64))


def length(y: Tensor) -> float:
    """Without overflow. It is NaN unless y is finite."""
    largest = float(y.abs().max())
    return largest and largest * float(torch.linalg.vector_norm(y / largest))


def lengths(y: Tensor) -> np.ndarray:
    """Of each row."""
    largest = float(y.abs().max()) or 1.0
    return largest * torch.linalg.vector_norm((y / largest).reshape(len(y), -1), dim=1).cpu().numpy()


def round_off(y: Tensor) -> float:
    """Relative to y's length."""
    return _ROUND_OFF * torch.finfo(y.dtype if y.is_floating_point() or y.is_complex() else torch.float64).eps


def is_function(value: object) -> bool:
    """escnn's field types and representations can be called too, and so can e3nn's grids."""
    return callable(value) and first_answer("as_space", value) is None
