"""The irreps of any group, from its table.

Right translations commute with left ones. So the eigenspaces of a random Hermitian combination of right
translations are irreducible under left translation, and an irrep of dimension d turns up d times.
"""

import math
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Complex

from gbias.groups.finite._words import extend_homomorphism

if TYPE_CHECKING:
    pass

_EXTRA_GENERATORS = 12  # They shorten the words, and round-off grows with a word's length.
_LARGEST_FOR_NUMPY = 720  # Up to here its eigh keeps pace with torch's, which is twice as fast at order 2,520.


def numeric_irreps(
    table: np.ndarray, inverses: np.ndarray, identity: int, generators: tuple[int, ...]
) -> list[Complex[np.ndarray, "members order dim dim"]]:
    """One stack for each dimension, ascending, with its members sorted by character."""
    random = np.random.RandomState(0)  # numpy never changes this generator's stream.
    order = len(table)
    quotients = table[inverses]  # [u, v] is u⁻¹v
    weights = _gaussian(random, order)
    vectors = _eigenvectors((weights + weights[inverses].conj())[quotients])

    # A class function acts on each irrep as a number, which tells the eigenvectors' irreps apart.
    class_of = table[quotients, np.arange(order)[:, None]].min(axis=0)
    central = _gaussian(random, order)[class_of][quotients]
    marks = np.einsum("ij,ij->j", vectors.conj(), central @ vectors)
    subspaces = [vectors[:, columns] for columns in _one_copy_of_each(marks)]

    probes = np.array([*generators, *random.randint(order, size=_EXTRA_GENERATORS)])
    stacks = []
    for dim in sorted({subspace.shape[1] for subspace in subspaces}):
        bases = np.stack([subspace for subspace in subspaces if subspace.shape[1] == dim])
        bases = _settle_basis(bases, _gaussian(random, order, dim))
        adjoints = bases.conj().swapaxes(1, 2)
        images = np.stack([adjoints @ bases[:, quotients[probe]] for probe in probes])
        unit = np.broadcast_to(np.eye(dim), images.shape[1:])
        stacks.append(_by_character(extend_homomorphism(table[probes], identity, images, unit).swapaxes(0, 1)))
    return stacks


def _eigenvectors(hermitian: np.ndarray) -> np.ndarray:
    if len(hermitian) <= _LARGEST_FOR_NUMPY:
        return np.linalg.eigh(hermitian)[1]
    import torch

    return torch.linalg.eigh(torch.from_numpy(hermitian)).eigenvectors.numpy()


def _gaussian(random: np.random.RandomState, *shape: int) -> np.ndarray:
    return random.standard_normal(shape) + 1j * random.standard_normal(shape)


def _one_copy_of_each(marks: np.ndarray) -> list[np.ndarray]:
    """Of the d² eigenvectors with one mark, the d that share the lowest eigenvalue."""
    leaders = (np.abs(marks[:, None] - marks) < 1e-9 * np.abs(marks).max()).argmax(axis=1)
    components = [np.flatnonzero(leaders == leader) for leader in np.unique(leaders)]
    dims = [math.isqrt(len(component)) for component in components]
    if sum(dim**2 for dim in dims) != len(marks):
        raise ArithmeticError("Round-off kept this group's irreps from separating. Please report its table.")
    return [component[:dim] for component, dim in zip(components, dims, strict=True)]


def _settle_basis(bases: np.ndarray, anchor: np.ndarray) -> np.ndarray:
    """The basis of each eigenspace nearest to `anchor`. LAPACK's own choice varies with the thread count."""
    left, _, right = np.linalg.svd(bases.conj().swapaxes(1, 2) @ anchor)
    return bases @ left @ right


def _by_character(stack: np.ndarray) -> np.ndarray:
    characters = np.trace(stack, axis1=2, axis2=3).round(6)
    keys = np.stack([-characters.real, -characters.imag], axis=-1).reshape(len(stack), -1)
    return stack[np.lexsort(keys.T[::-1])]
