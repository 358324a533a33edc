"""Spaces whose tensors are samples of a function, of which only a band of irreps is measured."""

from abc import abstractmethod

from torch import Tensor

from gbias.common import to_working_dtype
from gbias.groups import OTHER_GRID
from gbias.spaces._base import Action, wrong_shape


class BandLimited(Action):
    _is_band_limited = True

    @abstractmethod
    def _in_band(self, x: Tensor) -> Tensor:
        """The orthogonal projection onto the band."""

    def _from_gradient(self, gradient: Tensor) -> Tensor:
        """A point's gradient carries its weight. No grid here has a weight of zero."""
        if self._weights is None:
            return gradient
        gradient = to_working_dtype(gradient)
        return gradient / self._weights.like(gradient)

    def _isotropic(self, noise: Tensor) -> Tensor:
        """White samples would crowd the poles. Those of variance 1 / weight have white coefficients."""
        return self._in_band(noise if self._weights is None else noise / self._weights.like(noise).sqrt())

    def _bind(self, shape: tuple[int, ...], narrow: bool = False) -> Action:
        if (
            self._weights is not None
            and len(shape) > len(self.shape)
            and shape[-len(self.shape) :] != self.shape
        ):
            raise wrong_shape(self, self.shape, shape, OTHER_GRID)
        return super()._bind(shape, narrow)
