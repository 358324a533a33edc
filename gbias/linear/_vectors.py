"""Signals as vectors whose dot product is the signals' inner product. The networks compute on these."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from gbias.common import ArrayLike, as_tensor, full_precision, to_working_dtype
from gbias.fourier import Coefficients, real_fourier
from gbias.groups import FiniteGroup, SampledGroup, factor_axes

Inputs = ArrayLike | Coefficients

Vector = Float[Tensor, "... size"]
Signal = Float[Tensor, "... grid"]


class Vectors(ABC):
    def __init__(self, group: SampledGroup, size: int) -> None:
        self.group, self.size = group, size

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
        return real_fourier(self.group).signal(coordinates)

    def to_fourier(self, vectors: Vector) -> Vector:
        return real_fourier(self.group).coordinates(vectors)


class InBand(Vectors):
    """Real Fourier coordinates, on a band-limited group."""

    def from_signal(self, signal: Signal) -> Vector:
        return real_fourier(self.group).coordinates(signal)

    def to_signal(self, vectors: Vector) -> Signal:
        return real_fourier(self.group).signal(vectors)

    def from_fourier(self, coordinates: Vector) -> Vector:
        return coordinates

    def to_fourier(self, vectors: Vector) -> Vector:
        return vectors


def vectors_on(group: SampledGroup) -> Vectors:
    if isinstance(group, FiniteGroup):
        return OnGroup(group, group.order)
    return InBand(group, real_fourier(group).size)


def read_inputs(x: Inputs) -> Tensor | Coefficients:
    if isinstance(x, Coefficients):
        return x
    signals = as_tensor(x, "x")
    if signals.is_complex():
        raise TypeError("x must be real. Pass its real and imaginary parts as two input channels.")
    return signals


def template_of(x: Tensor | Coefficients) -> Tensor:
    """An empty tensor on x's device, in its real dtype."""
    return (x._stacks[0].real if isinstance(x, Coefficients) else x).new_empty(0)
