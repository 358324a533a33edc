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

_SET_FLAGS = (Tensor.requires_grad_, Tensor.requires_grad.__set__)  # type: ignore[attr-defined]


_QUANTIZERS = (torch.quantize_per_tensor, torch.quantize_per_channel, torch.quantize_per_tensor_dynamic)


_WATCHED = frozenset({torch.autograd.grad, Tensor.detach, Tensor.clone, *_SET_FLAGS, *_QUANTIZERS})


def passes_no_gradient(culprit: str) -> ValueError:
    return ValueError(
        f"{culprit} passes no gradient, so the model's linearization would lack that path. Measure the model "
        "before it is quantized, or use gbias.orbit_spectrum, which needs no gradient."
    )


class KeepGraph(TorchFunctionMode):
    """Inside, torch.autograd.grad extends the graph, and x.detach().requires_grad_() stays joined to x."""

    def __init__(self) -> None:
        super().__init__()
        self.inner_gradients: set[Node] = set()
        self.was_needed = False
        self._detached: dict[int, tuple[Tensor, Tensor, int]] = {}  # the copy, its origin, its version

    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function not in _WATCHED:
            return function(*args, **kwargs)
        self.was_needed |= function is torch.autograd.grad or function in _SET_FLAGS
        if function is torch.autograd.grad:
            gradients = function(*args, **kwargs | {"retain_graph": True, "create_graph": True})
            self.inner_gradients |= {each.grad_fn for each in gradients if each is not None} - {None}
            return gradients
        if function in _QUANTIZERS and torch.is_grad_enabled() and args[0].requires_grad:
            raise passes_no_gradient("A quantized layer")
        if function is Tensor.detach and args[0].grad_fn is not None:
            # It shares the memory but not the count of writes, so that joining it is no write to the origin.
            return self._remember(args[0].data if args[0].is_contiguous() else args[0].data.clone(), args[0])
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
