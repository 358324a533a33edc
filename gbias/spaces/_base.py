"""What every space offers: the split of a tensor into one block for each irrep."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Inexact, Int
from torch import Tensor

from gbias.common import Constant
from gbias.groups import Group


@dataclass(frozen=True)
class Blocks:
    """The blocks B_ρ of one shape. Their singular values times `gain` are the orbit matrix's.

    `twins` names for each block a conjugate irrep that has the same singular values and no block, or is -1.
    `imaginary` is the blocks' imaginary part, where `values` holds only the real one.
    """

    values: Inexact[Tensor, "batch *irreps dim columns"]
    irreps: Int[np.ndarray, " irreps"]
    gain: float
    twins: Int[np.ndarray, " irreps"] | None = None
    imaginary: Tensor | None = None


class Space(ABC):
    """A way in which a group acts on the last axes of a tensor, by orthogonal maps."""

    name: str

    @abstractmethod
    def _bind(self, shape: tuple[int, ...], narrow: bool = False) -> Action:
        """The action on a batch of this shape. With `narrow`, elements that do not fit it are dropped."""

    def _following(self, shape: tuple[int, ...], is_from_grid: bool) -> Space:
        """The space in which an output of this shape follows a move of the model's input."""
        return self

    def _vector_field(self) -> Space:
        """Vectors at each point of this space's grid."""
        raise ValueError(
            f"A vector field lies over spaces.sphere(...) or spaces.image(...), received {self.name}."
        )

    def _planar_action(self) -> Any:
        """The whole group of a planar field, of which this space may use only a part."""
        raise ValueError(f'A disc takes a name such as "O(2)" or a planar FieldType, received {self.name}.')

    def __repr__(self) -> str:
        return self.name


class Action(Space):
    """A space whose group and axes are settled."""

    group: Group
    shape: tuple[int, ...]
    notes: tuple[str, ...] = ()
    _round_off: float = 0.0
    """The relative error of the action's own matrices."""
    _weights: Constant | None = None
    """A quadrature's weights in the inner product, which broadcast to `shape`."""
    _is_band_limited = False
    """Whether the blocks may hold only a part of a tensor."""
    _band_name: str | None = None
    """What holds that part, where it is not a band of irreps."""

    @abstractmethod
    def _split(self, x: Inexact[Tensor, "batch channels ..."]) -> list[Blocks]:
        """Linear in x, with B_ρ(g·x) = ρ(g) B_ρ(x). Channels become further columns."""

    def _from_gradient(self, gradient: Tensor) -> Tensor:
        """The β whose inner product with x, in this space, is the sum of gradient · x."""
        return gradient

    def _isotropic(self, noise: Inexact[Tensor, "batch channels ..."]) -> Tensor:
        """From independent standard Gaussian entries, a tensor whose blocks have such entries."""
        return noise

    def _bind(self, shape: tuple[int, ...], narrow: bool = False) -> Action:
        if shape[1:][-len(self.shape) :] != self.shape:
            raise wrong_shape(self, self.shape, shape)
        return self

    @cached_property
    def _cache(self) -> dict[Any, Any]:
        """What other packages derive from this action, kept for as long as it lives."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_cache"}


def wrong_shape(
    space: Space,
    axes: tuple[int | str, ...],
    received: tuple[int, ...],
    remedy: str = "Reshape x, or name another space.",
) -> ValueError:
    if len(received) == len(axes):
        remedy = "Pass one sample as x[None]" + (", and reshape a flattened batch." if len(axes) > 1 else ".")
    return ValueError(
        f"Wrong shape for {space.name}: expected (batch, ..., {', '.join(map(str, axes))}), "
        f"received {received}. {remedy}"
    )


def channels_to_columns(
    blocks: Inexact[Tensor, "batch channels *irreps dim copies"],
) -> Inexact[Tensor, "batch *irreps dim columns"]:
    return blocks.squeeze(1) if blocks.shape[1] == 1 else blocks.movedim(1, -2).flatten(-2)
