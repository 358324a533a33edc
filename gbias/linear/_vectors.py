"""Signals as vectors whose dot product is the signals' inner product. The networks compute on these."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import cast

import torch
from jaxtyping import Float
from torch import Tensor

from gbias.common import ArrayLike, as_tensor, full_precision, to_working_dtype
from gbias.fourier import Coefficients, RealTransform, real_fourier
from gbias.groups import FiniteGroup, SampledGroup, factor_axes
from gbias.linear._real_split import RealSplit
from gbias.plugin import Foreign, first_answer
from gbias.spaces import Action, SpaceLike, as_space, read_tensor, regular

Inputs = ArrayLike | Coefficients | Foreign

Vector = Float[Tensor, "... size"]
Signal = Float[Tensor, "... grid"]


class Vectors(ABC):
    def __init__(self, group: SampledGroup, size: int) -> None:
        self.group, self.size = group, size

    @property
    def space(self) -> Action:
        return regular(self.group)

    @property
    def fourier(self) -> RealTransform:
        return real_fourier(self.group)

    def __deepcopy__(self, memo: dict[int, object]) -> "Vectors":
        """They never change, so the copies of a network share theirs."""
        return self

    @property
    def is_band_limited(self) -> bool:
        """Whether a signal may have a part that the vectors leave out."""
        return self.size < math.prod(self.space.shape)

    @abstractmethod
    def from_signal(self, signal: Signal) -> Vector: ...

    @abstractmethod
    def to_signal(self, vectors: Vector) -> Signal: ...

    @abstractmethod
    def from_fourier(self, coordinates: Vector) -> Vector: ...

    @abstractmethod
    def to_fourier(self, vectors: Vector) -> Vector: ...

    def read(self, x: Tensor | Coefficients, dtype: torch.dtype, axes: Sequence[int | str]) -> Vector:
        """`axes` are those that the caller expects before the group's, for the message."""
        if isinstance(x, Tensor) and (factors := factor_axes(self.group, x.shape)):
            x = x.flatten(-len(factors))
        if isinstance(x, Tensor) and x.shape[-len(self.group.grid_shape) :] != self.group.grid_shape:
            raise self.wrong_shape(x, axes)
        with full_precision(template_of(x).device):
            if isinstance(x, Tensor):
                return self.from_signal(to_working_dtype(x.to(dtype)))
            return self.from_fourier(to_working_dtype(real_fourier(self.group).from_coefficients(x).to(dtype)))

    def wrong_shape(self, x: Tensor | Coefficients, axes: Sequence[int | str]) -> ValueError:
        if isinstance(x, Coefficients):
            return ValueError(
                f"Wrong shape for x: expected coefficients with leading axes ({', '.join(map(str, axes))}), "
                f"received {tuple(x._stacks[0].shape[:-3])}."
            )
        points, remedy = "element", "Flatten the group's axes into the last one."
        if math.isinf(self.group.order):
            points, remedy = (
                "grid point",
                "Sample it at G.grid(), or pass coefficients from fourier.from_blocks.",
            )
        return ValueError(
            f"Wrong shape for x: expected ({', '.join(map(str, (*axes, *self.group.grid_shape)))}), one entry "
            f"for each {points} of {self.group.name}, received {tuple(x.shape)}. {remedy}"
        )


class OnGroup(Vectors):
    """The signals themselves, on a finite group with all its irreps."""

    def from_signal(self, signal: Signal) -> Vector:
        return signal

    def to_signal(self, vectors: Vector) -> Signal:
        return vectors

    def from_fourier(self, coordinates: Vector) -> Vector:
        return self.fourier.signal(coordinates)

    def to_fourier(self, vectors: Vector) -> Vector:
        return self.fourier.coordinates(vectors)


class InBand(Vectors):
    """Real Fourier coordinates, on a band-limited group."""

    def from_signal(self, signal: Signal) -> Vector:
        return self.fourier.coordinates(signal)

    def to_signal(self, vectors: Vector) -> Signal:
        return self.fourier.signal(vectors)

    def from_fourier(self, coordinates: Vector) -> Vector:
        return coordinates

    def to_fourier(self, vectors: Vector) -> Vector:
        return vectors


class InSpace(InBand):
    """Real coordinates of the blocks, in any space but the group itself."""

    def __init__(self, action: Action) -> None:
        self._action, self._split = action, RealSplit(action)
        super().__init__(cast(SampledGroup, action.group), self._split.size)

    @property
    def space(self) -> Action:
        return self._action

    @property
    def fourier(self) -> RealTransform:
        return self._split

    def read(self, x: Tensor | Coefficients, dtype: torch.dtype, axes: Sequence[int | str]) -> Vector:
        if isinstance(x, Coefficients):
            raise TypeError(
                f"Coefficients stand for a signal on a group, and this is {self.space.name}. Pass a tensor."
            )
        if x.shape[-len(self.space.shape) :] != self.space.shape:
            raise self.wrong_shape(x, axes)
        return self.from_signal(to_working_dtype(x.to(dtype)))

    def wrong_shape(self, x: Tensor | Coefficients, axes: Sequence[int | str]) -> ValueError:
        expected = ", ".join(map(str, (*axes, *self.space.shape)))
        return ValueError(
            f"Wrong shape for x: expected ({expected}) for {self.space.name}, received "
            f"{tuple(cast(Tensor, x).shape)}. Reshape x, or name another space."
        )


def vectors_in(value: SpaceLike, x: Tensor | Coefficients | None = None) -> Vectors:
    """x gives the size of a space that takes any, such as images."""
    space = as_space(value)
    if not isinstance(space, Action):
        if not isinstance(x, Tensor):
            raise ValueError(
                f"A network has one size, and the space {space.name} takes any. Give it that of your data: "
                "pass gbias.as_space(space).bind(x.shape)."
            )
        space = read_tensor(x, space)[1]
    elif isinstance(x, Tensor) and x.numel() and x.shape[1:][-len(space.shape) :] == space.shape:
        read_tensor(x, space)  # It refuses a shape that may be meant otherwise, such as images under "D4".
    if isinstance(space.group, SampledGroup) and type(space) is type(regular(space.group)):
        return vectors_on(space.group)
    return InSpace(space)


def vectors_on(group: SampledGroup) -> Vectors:
    if isinstance(group, FiniteGroup):
        return OnGroup(group, group.order)
    return InBand(group, real_fourier(group).size)


def read_inputs(x: Inputs) -> Tensor | Coefficients:
    if isinstance(x, Coefficients):
        return x
    signals = unwrapped[0] if (unwrapped := first_answer("unwrap", x)) else as_tensor(x, "x")
    if signals.is_complex():
        raise TypeError("x must be real. Pass its real and imaginary parts as two input channels.")
    return signals


def template_of(x: Tensor | Coefficients) -> Tensor:
    """An empty tensor on x's device, in its real dtype."""
    return (x._stacks[0].real if isinstance(x, Coefficients) else x).new_empty(0)
