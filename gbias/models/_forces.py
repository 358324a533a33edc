"""Models that differentiate inside `forward`, as a potential does for its forces.

In evaluation mode they free the graph that the analysis needs, and they treat their input as a leaf.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gbias.common import torch_internals
from gbias.models._graph import Node

_SYMPTOMS = ("backward through the graph a second time", "requires_grad flags of leaf variables")
_SET_FLAGS = (Tensor.requires_grad_, Tensor.requires_grad.__set__)  # type: ignore[attr-defined]


class NoGradientError(ValueError):
    """The output does not depend on the input, as far as autograd can tell."""


def may_differentiate_inside(error: Exception) -> bool:
    return isinstance(error, NoGradientError) or any(symptom in str(error) for symptom in _SYMPTOMS)


def out_of_reach() -> ValueError:
    return ValueError(
        "The model differentiates inside forward and frees its graph, where gbias cannot prevent it: in "
        "scripted code, or with backward(). Analyse it before scripting, or switch that off with its own "
        'argument, such as kwargs={"compute_force": False} for MACE.'
    )


class KeepGraph(TorchFunctionMode):
    """Inside, torch.autograd.grad extends the graph, and x.detach().requires_grad_() stays joined to x.

    It slows every operation, so it is used only for a model that fails without it.
    """

    def __init__(self) -> None:
        super().__init__()
        self.inner_gradients: set[Node] = set()
        self._detached: dict[int, tuple[Tensor, Tensor, int]] = {}  # the copy, its origin, its version

    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is torch.autograd.grad:
            gradients = function(*args, **kwargs | {"retain_graph": True, "create_graph": True})
            self.inner_gradients |= {each.grad_fn for each in gradients if each is not None} - {None}
            return gradients
        if function is Tensor.detach and args[0].grad_fn is not None:
            return self._remember(args[0].detach().clone(), args[0])
        if function is Tensor.clone and (origin := self._origin(args[0])) is not None:
            return self._remember(function(*args, **kwargs), origin)
        if function in _SET_FLAGS:
            is_wanted = args[1] if args[1:] else kwargs.get("requires_grad", True)
            if is_wanted and (origin := self._origin(args[0])) is not None:
                with torch.enable_grad():
                    args[0].copy_(origin)
            if not args[0].is_leaf:
                return args[0] if function is Tensor.requires_grad_ else None
        return function(*args, **kwargs)

    def _remember(self, copy: Tensor, origin: Tensor) -> Tensor:
        self._detached[id(copy)] = copy, origin, _versions(copy, origin)
        return copy

    def _origin(self, tensor: Tensor) -> Tensor | None:
        """What the tensor was detached from, if the two still hold the same values."""
        if id(tensor) not in self._detached:
            return None
        copy, origin, version = self._detached[id(tensor)]
        return origin if _versions(copy, origin) == version else None


def _versions(*tensors: Tensor) -> int:
    return sum(map(torch_internals.version_of, tensors))
