"""Fourier transforms on finite groups and on band-limited compact Lie groups."""

# Each of these files registers its algorithm.
from gbias.fourier import (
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
from gbias.fourier._base import Transform, transform_of
from gbias.fourier._coefficients import (
    Coefficients,
    as_signal,
    check_coefficients,
    cross_correlate,
    inverse,
    transform,
)
from gbias.fourier._columns import from_columns, to_columns
from gbias.fourier._from_blocks import from_blocks
from gbias.fourier._harmonics import Harmonics
from gbias.fourier._matrices import block_diagonal, unitary_matrix
from gbias.fourier._packing import BlockMatrix, Coordinates, Packing, RealTransform
from gbias.fourier._real import RealFourier, real_fourier
from gbias.fourier._section import Section
from gbias.fourier._terms import count_terms, term_product

__all__ = [
    "Coefficients",
    "block_diagonal",
    "check_coefficients",
    "cross_correlate",
    "from_blocks",
    "inverse",
    "transform",
    "unitary_matrix",
]
