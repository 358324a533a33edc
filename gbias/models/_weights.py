"""Tensors that belong to the model and are indexed by the group, such as an embedding."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from gbias.models._arguments import Arguments
from gbias.models._layouts import spare_rows
from gbias.models._sites import uncompiled_name
from gbias.models._trees import Leaf, leaves
from gbias.spaces import Action, Grid, Space, as_space

if TYPE_CHECKING:
    from gbias.models._replica import Replica

_TABLES = (nn.Embedding, nn.EmbeddingBag)


@dataclass(frozen=True)
class Weight:
    """`arrange` makes a batch of one of `tensor`, on which the `action` is."""

    tensor: Tensor
    arrange: Callable[[Tensor], Tensor]
    action: Action
    notes: list[str]
    is_padded: bool = False


@dataclass(frozen=True)
class Watched:
    """`place` is the module's name and the attribute, where the tensor was named."""

    name: str
    read: Callable[[nn.Module], object]
    space: Space
    place: tuple[str, str] | None

    def in_copy(self, replica: Replica, arguments: Arguments) -> Weight:
        """The group acts on an embedding's rows, and else on the last axes, or on rows if only they fit."""
        replica.prepare()
        with torch.no_grad():
            tensor = replica.copy_of(self.read)(replica.root)
        if not isinstance(tensor, Tensor) or not tensor.numel():
            raise TypeError(f"watch: {self.name!r} must be a tensor with entries, received {tensor!r:.60}.")
        module = None if self.place is None else replica.root.get_submodule(self.place[0])
        space, grid = self.space, None
        # Under turns and mirrors alone, a kernel has the same spectrum on any grid.
        if (
            module is not None
            and isinstance(space, Grid)
            and space.translations
            and tensor.ndim == 2 + space._grid_axes
        ):
            grid = _grid_under(module, replica, arguments, tensor.ndim)
        if grid is not None and tensor.ndim == 2 + len(grid) and tensor.shape[2:] != grid:
            on_grid = partial(_as_filter, grid, getattr(module, "dilation", (1,) * len(grid)))
            note = f"{self.name!r} is taken as a filter on the {'x'.join(map(str, grid))} grid of its input."
            return Weight(tensor, on_grid, space._bind((1, *tensor.shape[:2], *grid)), [note], is_padded=True)
        is_table = isinstance(module, _TABLES) and tensor.ndim == 2
        if is_table and isinstance(space, Action) and (spare := spare_rows(len(tensor), space)):
            rows = len(tensor) - spare
            note = f"Of {self.name!r}, the first {rows:,} rows are taken for the group's, and {spare} left out."
            return Weight(tensor, lambda table: _by_rows(table[:rows]), space._bind((1, 1, rows)), [note])
        views = [_as_given]
        if tensor.ndim == 2:
            views = [_by_rows, _as_given] if is_table else [_as_given, _by_rows]
        # A transposed view shows that the axis was chosen.
        is_square = views[1:] and len(tensor) == tensor.shape[1] > 1 and tensor.is_contiguous() and not is_table
        causes = []
        for view in views:
            try:
                action = space._bind(tuple(view(tensor).shape))
            except ValueError as error:
                causes.append(error)
                continue
            note = f"Both axes of {self.name!r} fit, and the last is taken. For its rows, watch its transpose."
            return Weight(tensor, view, action, [note] if is_square and len(action.shape) == 1 else [])
        raise ValueError(
            f"watch: {self.name!r} of shape {tuple(tensor.shape)} does not fit its space. {causes[0]}"
        )


def _grid_under(module: nn.Module, replica: Replica, arguments: Arguments, axes: int) -> tuple[int, ...] | None:
    """That of the first batch of images that the module takes, or that a transposed convolution makes."""
    if isinstance(module, torch.jit.ScriptModule):
        return None
    seen: list[Leaf] = []
    is_transposed = getattr(module, "transposed", False)
    with module.register_forward_hook(
        lambda _, args, result: seen.extend(leaves(result if is_transposed else args))
    ):
        replica.run(arguments)
    found = (leaf.tensor for leaf in [*seen, *leaves(arguments)] if leaf.tensor.ndim == axes)
    return next((tuple(each.shape[2:]) for each in found), None)


def _as_filter(grid: tuple[int, ...], dilation: tuple[int, ...], kernel: Tensor) -> Tensor:
    """Where it lies changes no singular value. One that is larger than the grid wraps around."""
    for axis, (length, step) in enumerate(zip(grid, dilation, strict=True), 2):
        cells = torch.arange(kernel.shape[axis], device=kernel.device) * step % length
        kernel = kernel.new_zeros(*kernel.shape[:axis], length, *kernel.shape[axis + 1 :]).index_add(
            axis, cells, kernel
        )
    return kernel[None]


def _as_given(tensor: Tensor) -> Tensor:
    return tensor[None]


def _by_rows(tensor: Tensor) -> Tensor:
    return tensor.mT[None]


def read_watch(model: nn.Module, wanted: Mapping[str, Any], default: Space | None) -> dict[str, Watched]:
    """Each value is a space, or a pair of a space and a tensor or a function from the model to one."""
    watched = {}
    for name, value in wanted.items():
        is_pair = type(value) is tuple and len(value) == 2
        place = None if is_pair else _resolve(model, name)
        source, space = value if place is None else (partial(_tensor_named, place), value)
        if space is None and default is None:
            raise ValueError(f"watch: say how the group acts on {name!r}, as in watch={{{name!r}: group}}.")
        if not (callable(source) or isinstance(source, Tensor)):
            raise TypeError(f"watch: the pair for {name!r} must be (tensor, space) or (function, space).")
        read = source if callable(source) else partial(_itself, source)
        watched[name] = Watched(name, read, as_space(default if space is None else space), place)
    return watched


def _resolve(model: nn.Module, name: str) -> tuple[str, str]:
    """The module and the attribute. A module's name stands for its weight."""
    modules = {uncompiled_name(path): path for path, _ in model.named_modules(remove_duplicate=False)}
    for owner, _, attribute in (name.rpartition("."), (name, "", "weight")):
        if (path := modules.get(uncompiled_name(owner))) is not None:
            module = model.get_submodule(path)
            # Reading a parametrized weight would compute it, which may change the model.
            is_computed = attribute in getattr(module, "parametrizations", ())
            if is_computed or isinstance(getattr(module, attribute, None), Tensor):
                return path, attribute
    known = ", ".join(repr(uncompiled_name(path)) for path, _ in list(model.named_parameters())[:5])
    raise ValueError(f"watch: the model has no tensor {name!r}. Some of its names are {known}.")


def _tensor_named(place: tuple[str, str], model: nn.Module) -> Tensor:
    return getattr(model.get_submodule(place[0]), place[1])


def _itself(tensor: Tensor, model: nn.Module) -> Tensor:
    return tensor
