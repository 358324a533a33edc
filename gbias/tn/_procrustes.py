"""The orthogonal map behind pairs of patches, and how well the pairs determine it."""

import math

import numpy as np
from jaxtyping import Float

Matrix = Float[np.ndarray, "size size"]

_WORST_FIT = 0.5  # Of the patches' spread. Unrelated patches leave more than 1.
_ROUND_OFF = 1e-6  # Patches may have come in single precision.


class Estimate:
    """`matrix` takes each row of `before` to that of `after`, up to a Frobenius error of about `error`."""

    def __init__(self, before: Float[np.ndarray, "pairs size"], after: Float[np.ndarray, "pairs size"]) -> None:
        self._before, self._after = before, after
        pairs, size = before.shape
        lengths = np.linalg.svd(before, compute_uv=False)
        if (rank := int((lengths > _ROUND_OFF * lengths[0]).sum())) < size or pairs < 2:
            raise ValueError(
                f"Too few pairs: the {pairs} of one transformation span {rank} of {size} dimensions, so "
                f"they do not determine it. Pass at least {max(size, 2)} pairs, in which every entry varies."
            )
        self._freedom = size * (size - 1) / 2
        self.matrix = nearest_orthogonal(after.T @ before)
        self._variance = self._squared_misfit(self.matrix) / (after.size - self._freedom)
        self._variance += _ROUND_OFF**2 * np.square(after).mean()
        if (misfit := math.sqrt(self._variance / max(after.var(axis=0).mean(), 1e-300))) > _WORST_FIT:
            raise ValueError(
                f"No orthogonal map explains the pairs: the best misses by {misfit:.2g} of their spread. "
                "Check that they correspond, and tell different transformations apart with labels=."
            )
        sums = (lengths[:, None] ** 2 + lengths**2)[np.triu_indices(size, 1)]
        self.error = math.sqrt(2 * self._variance * (1 / sums).sum()) + _ROUND_OFF
        products = after.T @ before
        if self.admits(rounded := _nearest_signed_permutation(products)):
            self.matrix, self.error, lead = rounded, 0.0, _lead_of_diagonal(products @ rounded.T)
        else:
            lead = np.linalg.svd(products, compute_uv=False)[-1]
        # Noise fills the dimensions that the patches leave empty, and would pass for an answer there.
        if lead < 2 * self._variance * math.sqrt(pairs):
            raise ValueError(
                f"Too few pairs for their noise: in these {pairs}, some entries vary no more than it does, so "
                "where they move is not known. Pass more pairs, in which every entry varies."
            )

    def admits(self, matrix: Matrix) -> bool:
        """Whether it fits the pairs as well as the best map does, but for the noise that the best map fits."""
        excess = (self._squared_misfit(matrix) - self._squared_misfit(self.matrix)) / self._variance
        return bool(excess <= 2 * self._freedom + 6 * math.sqrt(2 * self._freedom) + 6)

    def residual(self, matrix: Matrix) -> float:
        return math.sqrt(self._squared_misfit(matrix) / np.square(self._after).sum())

    def _squared_misfit(self, matrix: Matrix) -> float:
        return float(np.square(self._before @ matrix.T - self._after).sum())


def nearest_orthogonal(matrices: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(matrices)
    return left @ right


def _lead_of_diagonal(products: Matrix) -> float:
    """The least that an entry loses of the trace if it changes sign, or trades places with another."""
    diagonal = products.diagonal()
    swaps = (diagonal[:, None] + diagonal - np.abs(products) - np.abs(products.T)) / 2
    np.fill_diagonal(swaps, diagonal)
    return float(swaps.min())


def _nearest_signed_permutation(products: Matrix) -> Matrix:
    from scipy.optimize import linear_sum_assignment  # Here, since it is slow to import.

    places = linear_sum_assignment(np.abs(products), maximize=True)
    rounded = np.zeros_like(products)
    rounded[places] = np.where(products[places] < 0, -1, 1)
    return rounded
