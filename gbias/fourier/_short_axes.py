"""Half of a real signal's transform on Cm × Cn × K, where all three are small and K has real irreps.

On a CPU, torch's real FFT over two axes of length 28 takes three times as long as one long FFT of the same
array. A small matrix product for each factor is faster, and leaves the real and imaginary parts in separate
planes, on which the closed forms for singular values vectorise.
"""

import numpy as np
from jaxtyping import Float
from torch import Tensor

from gbias._tensors import Constant
from gbias.fourier._dense import irrep_entries
from gbias.groups._abelian import Abelian
from gbias.groups._base import Family, FiniteGroup
from gbias.groups._product import Product

_LARGEST_FACTOR = 64

Plane = Float[Tensor, "... members dim dim"]


class ShortAxes:
    """`members` lists, for each family, the irreps that are kept: those with a first frequency up to m/2."""

    def __init__(self, group: Product, torus: Abelian, other: FiniteGroup) -> None:
        self._group, self._other, self._moduli = group, other, torus.moduli
        down, across = (irrep_entries(Abelian([n])) for n in torus.moduli)
        down = down[: len(down) // 2 + 1]
        self._entries = Constant(irrep_entries(other))
        self._down = Constant(np.stack([down.real, down.imag], axis=1).reshape(2 * len(down), -1))
        self._across = [
            Constant(np.concatenate([across.real, -across.imag])),
            Constant(np.concatenate([across.imag, across.real])),
        ]
        self._kept = len(down) * len(across)
        self._sizes = [len(family) * family.dim**2 for family in other._families]
        self.members = []
        for family in other._families:
            taus, waves = np.ogrid[: len(family), : self._kept]
            pairs = waves * len(family) + taus if other is group.right else taus * torus.order + waves
            self.members.append(pairs.ravel())

    def __call__(self, x: Float[Tensor, "... order"]) -> list[tuple[Plane, Plane]]:
        """The real and imaginary parts of the blocks of `members`, for each family."""
        batch = x.shape[:-1]
        x = x.reshape(-1, self._group.left.order, self._group.right.order)
        x = _from_left(self._entries, x.mT if self._other is self._group.right else x)
        x = _from_left(self._down, x.view(-1, *self._moduli)).view(-1, 2 * self._moduli[1])
        real, imaginary = (
            (x @ part.like(x)).view(*batch, -1, self._kept).split_with_sizes(self._sizes, dim=-2)
            for part in self._across
        )
        return [
            (_as_stack(real_part, family), _as_stack(imaginary_part, family))
            for real_part, imaginary_part, family in zip(real, imaginary, self._other._families, strict=True)
        ]


def _as_stack(plane: Float[Tensor, "... entries waves"], family: Family) -> Plane:
    batch, shape = plane.shape[:-2], (family.dim, family.dim)
    return plane.view(*batch, len(family), family.dim**2, -1).mT.reshape(*batch, -1, *shape)


def short_axes(group: FiniteGroup) -> ShortAxes | None:
    """None for a group of any other form."""
    if isinstance(group, Product):
        for torus, other in ((group.left, group.right), (group.right, group.left)):
            if (
                isinstance(torus, Abelian)
                and torus._cells is None
                and len(torus.moduli) == 2
                and max(other.order, *torus.moduli) <= _LARGEST_FACTOR
                and np.isrealobj(irrep_entries(other))
            ):
                return ShortAxes(group, torus, other)
    return None


def _from_left(matrix: Constant, x: Tensor) -> Tensor:
    # bmm, since matmul would fold the batch in with a transposing copy.
    return matrix.like(x).expand(len(x), -1, -1).bmm(x)
