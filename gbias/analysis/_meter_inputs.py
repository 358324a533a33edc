"""The meter's input, and its transformed variants."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np
from torch import Tensor, nn

from gbias.analysis._meter_errors import is_function
from gbias.analysis._meter_rows import is_same
from gbias.analysis._meter_runs import copied
from gbias.common import as_tensor
from gbias.models import leaves, replace_leaves
from gbias.spaces import Mover, mistaken_for_image, read_mover, with_fibre


class Variants:
    """Pairs of an element, which is None for a function, and the input that it gives."""

    def __init__(self, x: Any, transform: Any, most: int, declared: Any) -> None:
        self.original, self._transform, self._most = x, transform, most
        self.mover: Mover | None = None
        self.notes: list[str] = []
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
        self.notes = [*mover.action.notes, *mistaken_for_image(transform, shape[1:])]
        self.original = replace_leaves(x, lambda leaf: mover.in_band(leaf.tensor))

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        is_moved = False
        for element in [None] if self.mover is None else self.mover.trials(self._most):
            variant = self._transformed() if self.mover is None else self._moved(self.mover, element)
            is_moved = is_moved or not is_same(self.original, variant)
            yield element, variant
        if not is_moved:
            self.notes.append("The transform leaves x as it is, so any model would pass.")

    def _moved(self, mover: Mover, element: Any) -> Any:
        return replace_leaves(self.original, lambda leaf: mover(element, leaf.tensor))

    def _transformed(self) -> Any:
        result, before = self._transform(copied(self.original)), leaves(self.original)
        if isinstance(result, np.ndarray):
            result = as_tensor(result, "The transform's result").to(before[0].tensor)
        after = leaves(result)
        if len(after) != len(before):
            raise TypeError(f"transform must return a batch such as x, and returned {type(result).__name__}.")
        return result


def holder_of(model: Any) -> nn.Module:
    """The model, or for a function such as `lambda x: net(x).logits` the modules that it names."""
    if isinstance(model, nn.Module):
        return model
    found, seen = [model], {id(model)}
    for value in found:
        for part in [] if isinstance(value, nn.Module) else _named_by(value):
            if id(part) not in seen and callable(part) and not isinstance(part, type):
                seen.add(id(part))
                found.append(part)
    return nn.ModuleList([value for value in found if isinstance(value, nn.Module)])


def _named_by(function: Any) -> list[Any]:
    if isinstance(function, partial):
        return [function.func, *function.args, *function.keywords.values()]
    if isinstance(function, MethodType):
        owner = function.__self__
        return [owner] if isinstance(owner, nn.Module) else list(getattr(owner, "__dict__", {}).values())
    if not isinstance(function, FunctionType):
        return list(getattr(function, "__dict__", {}).values())
    named = [*(function.__defaults__ or ()), *map(function.__globals__.get, _names(function.__code__))]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            named.append(cell.cell_contents)
    return named


def _names(code: CodeType) -> list[str]:
    """A comprehension or an inner function has code of its own."""
    inner = [name for part in code.co_consts if isinstance(part, CodeType) for name in _names(part)]
    return [*code.co_names, *inner]


def read_input(x: Any, model: nn.Module) -> Any:
    """An array takes the weights' device, and their dtype unless it holds indices."""
    if isinstance(x, tuple) and not hasattr(x, "_fields"):
        x = tuple(_from_array(part, model) if isinstance(part, np.ndarray) else part for part in x)
    elif not leaves(x):
        x = _from_array(x, model)
    if not any(leaf.tensor.ndim and len(leaf.tensor) > 1 for leaf in leaves(x)):
        raise ValueError("x needs two samples or more, since the error is relative to their outputs' spread.")
    return copied(x)


def read_layers(layers: Any) -> dict[str, Any]:
    names = [] if layers is None else [layers] if isinstance(layers, str) else layers
    names = list(names) if hasattr(names, "__iter__") else [names]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f'layers must be "all", a name, or a list or dict of names, received {layers!r:.60}.')
    return dict(layers) if isinstance(layers, Mapping) else dict.fromkeys(names)


def _from_array(value: Any, model: nn.Module) -> Tensor:
    tensor = as_tensor(value, "x")
    weight = next((weight for weight in model.parameters() if weight.is_floating_point()), None)
    if weight is None:
        return tensor
    is_indices = not tensor.is_floating_point() and any(
        isinstance(part, nn.Embedding) for part in model.modules()
    )
    return tensor.to(weight.device, tensor.dtype if is_indices or tensor.is_complex() else weight.dtype)
