"""A space, and the action that it has on tensors of one shape."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from jaxtyping import Inexact
from torch import Tensor

from gbias.common import ArrayLike, Constant, as_tensor, to_working_dtype, whole_number
from gbias.groups import OTHER_GRID, Group
from gbias.spaces._blocks import Blocks, blocks_by_label, check_split, merge_blocks, stack_blocks
from gbias.spaces._movers import Element, Mover

if TYPE_CHECKING:
    from gbias.spaces._planar import PlanarAction


class Space(ABC):
    """A way in which a group acts on the last axes of a tensor, by orthogonal maps.

    A subclass sets `name` and writes `bind`.
    """

    name: str
    """What the space prints as."""
    _grid_axes = 0
    """How many last axes it reads as a grid of any size."""

    @abstractmethod
    def bind(self, shape: Sequence[int]) -> Action:
        """The action on a batch of a given shape.

        Args:
            shape: (batch, ..., *axes). One that does not fit is a ValueError.

        Examples:
            >>> from gbias import spaces
            >>> spaces.image("p4").bind((8, 3, 5, 5)).group
            p4 (order 100)
        """

    def _bind(self, shape: tuple[int, ...], narrow: bool = False) -> Action:
        """With `narrow`, a space may drop the elements that do not fit the shape."""
        return self.bind(shape)

    def _ambiguity(self, shape: tuple[int, ...]) -> str | None:
        """For a shape that fits, but may well be laid out otherwise: what to write for each reading."""
        return None

    def _bind_plain(self, shape: tuple[int, ...]) -> Action:
        """For a tensor that declares no type, whose layout is never guessed."""
        action = self._bind(shape)
        if ambiguity := self._ambiguity(shape):
            raise ValueError(ambiguity)
        return action

    def _following(self, shape: tuple[int, ...], is_from_grid: bool) -> Space:
        """The space in which an output of this shape follows a move of the model's input."""
        return self

    def _vector_field(self) -> Space:
        """Vectors at each point of this space's grid."""
        raise ValueError(
            f"A vector field lies over spaces.sphere(...) or spaces.image(...), received {self.name}."
        )

    def _planar_action(self) -> PlanarAction:
        """The whole group of a planar field, of which this space may use only a part."""
        raise ValueError(f'A disc takes a name such as "O(2)" or a planar FieldType, received {self.name}.')

    def __repr__(self) -> str:
        return self.name


class Action(Space):
    """A space with a fixed group and a fixed shape, as `Space.bind` returns it.

    A subclass sets `group`, `shape` and `name`, and writes `split`.
    """

    group: Group
    """The group that acts."""
    shape: tuple[int, ...]
    """The lengths of the last axes, on which it acts."""
    notes: tuple[str, ...] = ()
    """Sentences that are printed with its figures."""
    frame: ArrayLike | None = None
    """For a Lie group: the matrix from its users' coordinates to those of its elements, if they differ."""
    _planar: PlanarAction | None = None
    """How the group moves a grid that it need not keep."""
    _round_off: float = 0.0
    """The relative error of the action's own matrices."""
    _weights: Constant | None = None
    """A quadrature's weights in the inner product, which broadcast to `shape`."""
    _is_band_limited = False
    """Whether the blocks may hold only a part of a tensor."""
    _band_name: str | None = None
    """What holds that part, where it is not a band of irreps."""
    _band_of: str | None = None
    """Spaces that agree in this differ only in their band, and their spectra can be joined."""
    _gain: float = 1
    """A further factor of the singular values, which is applied in double precision."""
    _site_axes = 0
    """So many last axes run over pixels or voxels. `_cache["at a site"]` builds the action at one."""
    _has_shortcut = False
    """Whether `_split` of a real tensor keeps only the singular values, or leaves out conjugate irreps."""

    def bind(self, shape: Sequence[int]) -> Action:
        shape = read_shape(shape)
        if shape[1:][-len(self.shape) :] != self.shape:
            raise wrong_shape(self, self.shape, shape)
        return self

    def split(self, x: Tensor) -> dict[str, Inexact[Tensor, "batch dim columns"]]:
        """The block B_ρ of each irrep that occurs, in an orthonormal basis: B_ρ(g·x) = ρ(g) B_ρ(x).

        Args:
            x: (batch, ..., *shape). The axes between are channels, which become further columns.

        Returns:
            The blocks by label. One may be real where x and its irrep are.

        Examples:
            >>> from gbias import spaces
            >>> spaces.from_irreps("0e + 2x1o").split([[1.0] * 7] * 5)["1o"].shape
            torch.Size([5, 3, 2])
        """
        if type(self)._split is Action._split:
            raise NotImplementedError(f"{type(self).__name__} must say how a tensor splits: write its split.")
        return blocks_by_label(*self._read(x, "x"))

    def merge(self, blocks: Mapping[str, ArrayLike], like: ArrayLike) -> Tensor:
        """The inverse of `split`.

        Args:
            blocks: (batch, dim, columns) by label. Irreps that are left out are zero.
            like: A tensor whose shape and precision the result takes.

        Returns:
            The tensor with these blocks, or its real part if `like` is real.
        """
        return merge_blocks(blocks, *self._read(like, "like"))

    def act(self, element: Element, x: ArrayLike) -> Tensor:
        """g·x. What lies beyond a band is dropped.

        Args:
            element: An index of a finite group, or a matrix of a Lie group. An element of a plane group rotates
                about the pixel (0, 0) and then shifts. Without translations it rotates about the centre. On
                irreps, a matrix acts as in e3nn's `D_from_matrix`.
            x: One sample of this `shape`, or a batch (batch, ..., *shape).

        Returns:
            A tensor with the shape of x.

        Examples:
            >>> from gbias import spaces
            >>> spaces.regular("C4").act(1, [1, 2, 3, 4])
            tensor([4, 1, 2, 3])
        """
        x = as_tensor(x, "x")
        action = self if x.shape == self.shape else self.bind(x.shape)
        return action._act(action._mover.read(element), x.reshape(-1, *action.shape)).reshape(x.shape)

    def _read(self, data: ArrayLike, name: str) -> tuple[Tensor, Action]:
        x = to_working_dtype(as_tensor(data, name))
        return x, self.bind(x.shape)

    def _split(self, x: Inexact[Tensor, "batch channels ..."]) -> list[Blocks]:
        """`split` in stacks of one shape. gbias's own spaces write this one, which is faster."""
        if "checked" not in self._cache:
            self._cache["checked"] = check_split(self)
        return stack_blocks(self.split(x), self.group)

    def _act(self, element: Element, x: Tensor) -> Tensor:
        return self._mover.act(element, x)

    @cached_property
    def _mover(self) -> Mover:
        return Mover(self)

    def _from_gradient(self, gradient: Tensor) -> Tensor:
        """The β whose inner product with x, in this space, is the sum of gradient · x."""
        return gradient

    def _isotropic(self, noise: Inexact[Tensor, "batch channels ..."]) -> Tensor:
        """From independent standard Gaussian entries, a tensor whose blocks have such entries."""
        return noise

    @cached_property
    def _cache(self) -> dict[Hashable, Any]:
        """What other packages derive from this action, kept for as long as it lives."""
        return {}

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_cache"}


class BandLimited(Action):
    """Its tensors are samples of a function, of which only a band of irreps is measured."""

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

    def bind(self, shape: Sequence[int]) -> Action:
        shape, axes = read_shape(shape), len(self.shape)
        if self._weights is not None and len(shape) > axes and shape[-axes:] != self.shape:
            raise wrong_shape(self, self.shape, shape, OTHER_GRID)
        return super().bind(shape)


def read_shape(shape: Sequence[int]) -> tuple[int, ...]:
    if not isinstance(shape, tuple | list):
        raise TypeError(f"shape must be that of a batch, such as x.shape, received a {type(shape).__name__}.")
    return tuple(whole_number(length, "Each length in shape", minimum=0) for length in shape)


def read_signals(data: ArrayLike, name: str, axes: tuple[int, ...], subject: str, remedy: str = "") -> Tensor:
    """With any axes before `axes`, or none."""
    x = to_working_dtype(as_tensor(data, name))
    if x.shape[-len(axes) :] != axes:
        shapes = f"expected (..., {', '.join(map(str, axes))}), received {tuple(x.shape)}"
        raise ValueError(f"Wrong shape for {subject}: {shapes}. {remedy}".strip())
    return x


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
