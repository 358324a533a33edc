"""Padding: the sites that a mask hides from the output, whether the model is given the mask or builds it.

A zero gradient alone does not tell. The losers of a max pooling have one too, and a cut can make them win.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from jaxtyping import Bool
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gbias.common import torch_internals
from gbias.models import Call
from gbias.spaces import Site


class Masks(TorchFunctionMode):
    """What may be a mask, among the inputs and the tensors made in the block.

    That is a boolean tensor, an input with "mask" in its name, or an integer a sample, which may be its length.
    """

    def __init__(self, call: Call) -> None:
        super().__init__()
        self._samples = call.samples.count
        self._masks: dict[int, Tensor] = {}
        self._lengths: dict[int, Tensor] = {}
        for leaf in call.leaves:
            self._note(leaf.tensor != 0 if "mask" in leaf.name.lower() else leaf.tensor)

    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **kwargs or {})
        self._note(result)
        return result

    def padding(
        self, site: Site, shape: torch.Size, has_gradient: Bool[Tensor, "rows count"]
    ) -> Bool[Tensor, "rows count"]:
        """Libraries differ in which value hides a site. It is the one under which none reaches the output."""
        hidden = torch.zeros_like(has_gradient)
        if has_gradient.any() and not has_gradient.all():
            for mask in self._at_sites(site, shape, has_gradient.device):
                for side in (mask, ~mask):
                    if not (side & has_gradient).any():
                        hidden |= side
            if len(shape) == 3 and shape[0] == self._samples:
                hidden |= self._past_the_end(has_gradient.reshape(shape[0], -1)).view_as(hidden)
        return hidden

    def _note(self, value: object) -> None:
        if not isinstance(value, Tensor) or value.is_nested or torch_internals.is_under_transform():
            return
        if value.dtype == torch.bool and value.ndim and value.layout == torch.strided:
            self._masks[id(value)] = value
        elif value.dtype in (torch.int32, torch.int64) and value.shape == (self._samples,):
            self._lengths[id(value)] = value

    def _past_the_end(self, has_gradient: Bool[Tensor, "batch steps"]) -> Bool[Tensor, "batch steps"]:
        """Packing and slicing build no mask. Lengths end where the gradient does, and past a class token."""
        steps = torch.arange(1, 1 + has_gradient.shape[1], device=has_gradient.device)
        ends = (steps * has_gradient).amax(dim=1)
        for lengths in (each.to(ends.device) for each in self._lengths.values()):
            if ends.max() > 1 and ((ends == lengths) | (ends == 0)).all():
                return steps > lengths[:, None]
        return torch.zeros_like(has_gradient)

    def _at_sites(
        self, site: Site, shape: torch.Size, device: torch.device
    ) -> Iterator[Bool[Tensor, "rows count"]]:
        """The masks that have one entry for each site of a tensor."""
        for mask in self._masks.values():
            bare = mask.squeeze(tuple(range(1, mask.ndim)))  # Attention takes (batch, 1, 1, tokens).
            for view in (mask, bare[..., None], bare[:, None]):
                if view.ndim == len(shape) and all(a in (1, b) for a, b in zip(view.shape, shape, strict=True)):
                    at_sites = site.gather(view.to(device).expand(shape))
                    if (at_sites == at_sites[:, :1]).all():
                        yield at_sites[:, 0]
