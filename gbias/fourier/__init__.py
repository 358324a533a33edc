"""Fourier transforms on finite groups and on band-limited compact Lie groups."""

# Each of these files registers its algorithm.
from gbias.fourier import (  # noqa: F401
    _abelian,
    _band,
    _circle,
    _dense,
    _dihedral,
    _product,
    _semidirect,
    _spatial,
    _symmetric,
)
from gbias.fourier._coefficients import Coefficients, inverse, transform
from gbias.fourier._correlation import cross_correlate
from gbias.fourier._from_blocks import from_blocks
from gbias.fourier._matrices import block_diagonal, unitary_matrix

__all__ = [
    "Coefficients",
    "block_diagonal",
    "cross_correlate",
    "from_blocks",
    "inverse",
    "transform",
    "unitary_matrix",
]
