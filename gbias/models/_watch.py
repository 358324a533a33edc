"""Tensors that belong to the model and are indexed by the group, such as an embedding."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gbias.models._layers import uncompiled_name
from gbias.spaces import Action, Space, as_space


@dataclass(frozen=True)
class Watched:
    read: Callable[[nn.Module], Any]
    space: Space

    def sample(self, name: str, model: nn.Module) -> tuple[Tensor, Action, list[str]]:
        """As a batch of one. The group acts on the last axes, or on a matrix's rows if only they fit."""
        with torch.no_grad():
            tensor = self.read(model)
        if not isinstance(tensor, Tensor) or not tensor.numel():
            raise TypeError(f"watch: {name!r} must be a tensor with entries, received {tensor!r:.60}.")
        causes = []
        # A transposed view shows that the axis was chosen.
        is_unclear = tensor.ndim == 2 and len(tensor) == tensor.shape[1] and tensor.is_contiguous()
        doubts = [
            f"Both axes of {name!r} fit the group, and the last is taken. For its rows, watch its transpose."
        ]
        for view in (tensor, tensor.mT) if tensor.ndim == 2 else (tensor,):
            try:
                action = self.space._bind((1, *view.shape))
                return view.detach().clone()[None], action, doubts * (is_unclear and len(action.shape) == 1)
            except ValueError as error:
                causes.append(error)
        raise ValueError(f"watch: {name!r} of shape {tuple(tensor.shape)} does not fit its space. {causes[0]}")


def read_watch(model: nn.Module, wanted: Mapping[str, Any], default: Space | None) -> dict[str, Watched]:
    """Each value is a space, or a pair of a space and a tensor or a function from the model to one."""
    watched = {}
    for name, value in wanted.items():
        is_pair = type(value) is tuple and len(value) == 2
        source, space = value if is_pair else (partial(_tensor_named, _resolve(model, name)), value)
        if space is None and default is None:
            raise ValueError(f"watch: say how the group acts on {name!r}, as in watch={{{name!r}: group}}.")
        if not (callable(source) or isinstance(source, Tensor)):
            raise TypeError(f"watch: the pair for {name!r} must be (tensor, space) or (function, space).")
        read = source if callable(source) else partial(_itself, source)
        watched[name] = Watched(read, as_space(default if space is None else space))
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
    module = model.get_submodule(place[0])
    tensor = getattr(module, place[1])
    return tensor.mT if isinstance(module, nn.Embedding | nn.EmbeddingBag) else tensor


def _itself(tensor: Tensor, model: nn.Module) -> Tensor:
    return tensor
