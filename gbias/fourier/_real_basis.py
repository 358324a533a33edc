"""A basis for each self-conjugate irrep in which a real signal's block is a real or a quaternionic matrix."""

import numpy as np
from jaxtyping import Complex

Matrices = Complex[np.ndarray, "irreps dim dim"]


def real_basis(samples: Complex[np.ndarray, "samples irreps dim dim"], indicator: int) -> Matrices:
    """Unitary V such that V† f̂ V is real, or made of 2×2 cells [[a, b], [-b̄, ā]], for every real f.

    `samples` are the blocks of some random real signals. The eigenspaces of one block's Hermitian part are the
    lines of such a basis (planes, for quaternions), and another block's first column fixes their phases. The
    result does not depend on LAPACK's choice of eigenvectors, so saved coordinates open anywhere.
    """
    cell = 1 if indicator == 1 else 2
    first, *others = samples
    irreps, dim = first.shape[:2]
    vectors = np.linalg.eigh(first + _adjoint(first))[1]
    spans = vectors.reshape(irreps, dim, dim // cell, cell).swapaxes(1, 2)
    anchor = spans[:, 0] @ _unitary_factor(_adjoint(spans[:, 0]) @ first[..., :cell])
    links = _adjoint(spans) @ (np.stack(others) @ anchor)[:, :, None]
    # A link near zero has few digits in its phase.
    strongest = np.linalg.norm(links, axis=(-2, -1), keepdims=True).argmax(axis=0)
    spans = spans @ _unitary_factor(np.take_along_axis(links, strongest[None], axis=0)[0])
    return spans.swapaxes(1, 2).reshape(irreps, dim, dim)


def _unitary_factor(matrices: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(matrices)
    return left @ right


def _adjoint(matrices: np.ndarray) -> np.ndarray:
    return matrices.conj().swapaxes(-2, -1)
