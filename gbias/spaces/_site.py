"""A tensor as channels at sites, which are its pixels, voxels, nodes or tokens, and the action at one site."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from gbias.common import Selection
from gbias.spaces._base import Action
from gbias.spaces._irreps import OnIrreps
from gbias.spaces._relaid import Relaid


@dataclass(frozen=True, eq=False)
class Site:
    """The last axes of a tensor in the space `whole` hold `count` sites, on whose channels `action` acts.

    `places` says where, unless the sites come last. Axes between those and the batch are further channels,
    or with `has_rows` further sites.
    """

    whole: Action
    action: Action
    count: int = 1
    places: Int[np.ndarray, "channels count"] | None = None
    has_rows: bool = False

    def width(self, shape: Sequence[int]) -> int:
        """The channels at one site, in a batch of this shape."""
        return math.prod(self.whole.shape if self.has_rows else shape[1:]) // self.count

    def gather(self, x: Tensor) -> Float[Tensor, "rows width count"]:
        flat = x.reshape(-1, math.prod(self.whole.shape))
        flat = flat if self.places is None else self._selections[0](flat)
        return flat.reshape(-1, self.width(x.shape), self.count)

    def scatter(self, gathered: Float[Tensor, "rows width count"], shape: torch.Size) -> Tensor:
        flat = gathered.reshape(-1, math.prod(self.whole.shape))
        return (flat if self.places is None else self._selections[1](flat)).reshape(shape)

    @cached_property
    def _selections(self) -> tuple[Selection, Selection]:
        places = np.ravel(np.asarray(self.places))
        return Selection(places), Selection(places.argsort())


def site_of(action: Action, is_declared: bool = False) -> Site:
    """A module that declares irreps treats all its leading axes alike, so there they are sites."""
    if is_declared and isinstance(action, OnIrreps):
        return Site(action, action, has_rows=True)
    if "site" not in action._cache:
        action._cache["site"] = _relaid(action) if isinstance(action, Relaid) else _plain(action)
    return action._cache["site"]


def channel_axes(site: Site, shape: Sequence[int]) -> list[int]:
    """The lengths of the axes that count as copies, where they are longer than 1."""
    outer = () if site.has_rows else shape[1 : -len(site.whole.shape)]
    inner = site.whole.channel_axes if isinstance(site.whole, Relaid) else ()
    return [length for length in (*outer, *inner) if length > 1]


def _plain(action: Action) -> Site:
    if not action._site_axes:
        return Site(action, action)
    if "at a site" not in action._cache:
        raise ValueError(f"A pickled space, {action.name}, does not know its sites. Build it again.")
    return Site(action, action._cache["at a site"](), math.prod(action.shape[-action._site_axes :]))


def _relaid(action: Relaid) -> Site:
    inner = site_of(action.inner)
    if inner.action is action.inner and action.site_rows == 1:
        return Site(action, action)
    everything = torch.arange(math.prod(action.shape), device="cpu")
    rows = action._moved(everything).reshape(action.site_rows, -1, *action.inner.shape)
    places = inner.gather(rows).transpose(0, 1).flatten(1)
    # The entries that stay fixed are tokens too, such as the class token.
    places = torch.cat([places, action._fixed(everything).view(-1, len(places)).T], dim=1)
    return Site(action, inner.action, places.shape[1], places.numpy())
