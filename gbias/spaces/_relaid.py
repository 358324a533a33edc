"""An action on a tensor whose entries lie in another order than the action's own."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from gbias.common import Constant, Selection
from gbias.spaces._base import Action
from gbias.spaces._blocks import Blocks
from gbias.spaces._movers import Element, Mover
from gbias.spaces._periodic import FrequencyPlane, frequency_plane
from gbias.spaces._sets import SetMover


class Relaid(Action):
    """`places` are those in the flattened `shape` of what `inner` acts on. The other entries stay fixed.

    A sample holds `site_rows` tensors of the inner space, each with these `channel_axes`.
    """

    site_rows = 1
    channel_axes: tuple[int, ...] = ()

    def __init__(
        self, inner: Action, places: Int[np.ndarray, "..."], shape: tuple[int, ...], name: str
    ) -> None:
        self.inner, self.group, self.shape, self.name = inner, inner.group, shape, name
        for fact in ("notes", "_round_off", "_is_band_limited", "_band_name", "_has_shortcut", "_gain"):
            setattr(self, fact, getattr(inner, fact))
        places, is_fixed = places.reshape(-1, *inner.shape), np.ones(math.prod(shape), dtype=bool)
        is_fixed[places] = False
        self._moved, self._fixed = Selection(places), Selection(np.flatnonzero(is_fixed))
        order = np.concatenate([places.ravel(), np.flatnonzero(is_fixed)]).argsort()
        self._back, self._has_fixed = Selection(order), is_fixed.any()
        if inner._weights is not None:
            self._weights = Constant(
                np.broadcast_to(inner._weights.array, places.shape).flat[order].reshape(shape)
            )

    def through(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """Applies a function of the inner action's tensors."""
        flat = x.flatten(-len(self.shape))
        changed = function(self._moved(flat)).flatten(flat.ndim - 1)
        return self._back(torch.cat([changed, self._fixed(flat)], dim=-1)).reshape(x.shape)

    def _split(self, x: Tensor) -> list[Blocks]:
        split = self.inner._split(self._moved(x.flatten(2)).flatten(1, 2))
        if not self._has_fixed:
            return split
        # Fixed entries are further columns of the trivial irrep, which leads its stack.
        first = next(blocks for blocks in split if not blocks.irreps[0])
        fixed = self._fixed(x.flatten(2)).flatten(1)[:, None, None] * (math.sqrt(self.group._mass) / first.gain)
        trivial = replace(first, values=torch.cat([first.values[:, :1], fixed], -1), irreps=first.irreps[:1])
        rest = (
            [replace(first, values=first.values[:, 1:], irreps=first.irreps[1:])]
            if first.irreps[1:].size
            else []
        )
        return [trivial, *rest, *(blocks for blocks in split if blocks is not first)]

    def _act(self, element: Element, x: Tensor) -> Tensor:
        return self.through(partial(self.inner.act, element), x)

    @cached_property
    def _mover(self) -> Mover:
        return SetMover(self) if isinstance(self.inner._mover, SetMover) else Mover(self)

    def _from_gradient(self, gradient: Tensor) -> Tensor:
        return gradient if self._weights is None else self.through(self.inner._from_gradient, gradient)

    def _isotropic(self, noise: Tensor) -> Tensor:
        return self.through(self.inner._isotropic, noise)


@frequency_plane.register
def _(action: Relaid) -> FrequencyPlane | None:
    return frequency_plane(action.inner)
