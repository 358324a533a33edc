"""Half of a real signal's transform on Cm × Cn × K, where all three are small and K has real irreps.

On a CPU, torch's real FFT over two axes of length 28 takes three times as long as one long FFT of the same
array. A small matrix product for each factor is faster, and leaves the real and imaginary parts in separate
planes, on which the closed forms for singular values vectorise.
"""

import numpy as np
from jaxtyping import Float
from torch import Tensor

from gbias.common import Constant
from gbias.fourier._dense import irrep_entries
from gbias.groups import Abelian, FiniteGroup, Product, SampledGroup

_LARGEST_FACTOR = 64

Plane = Float[Tensor, "batch channels taus waves dim dim"]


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

    def __call__(self, x: Float[Tensor, "batch channels order"]) -> list[tuple[Plane, Plane]]:
        """The real and imaginary parts of the blocks of `members`, for each family."""
        batch, (rows, columns), order = x.shape[:2], self._moduli, self._other.order
        if self._other is self._group.left:
            x = x.unflatten(-1, (order, -1)).mT
        x = x.reshape(-1, rows, columns * order)
        # bmm, since matmul would fold the batch in with a transposing copy.
        x = self._down.like(x).expand(x.shape[0], -1, -1).bmm(x)
        x = self._entries.like(x).mm(x.view(-1, order).T).view(-1, 2 * columns)
        real, imaginary = (self._by_family(x.mm(part.like(x)), batch) for part in self._across)
        return list(zip(real, imaginary, strict=True))

    def _by_family(self, plane: Tensor, batch: tuple[int, ...]) -> list[Plane]:
        parts = plane.view(self._other.order, -1).split_with_sizes(self._sizes)
        return [
            part.view(-1, family.dim, family.dim, *batch, self._kept).permute(3, 4, 0, 5, 1, 2)
            for part, family in zip(parts, self._other._families, strict=True)
        ]


def short_axes(group: SampledGroup) -> ShortAxes | None:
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
