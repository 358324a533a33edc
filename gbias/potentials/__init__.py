"""Interatomic potentials: ASE's frames and calculators, and errors in eV and Å."""

from gbias.potentials._result import Errors, ShrunkPotential
from gbias.potentials._shrink import shrink
from gbias.potentials._symmetry import Symmetry, symmetry

__all__ = ["Errors", "ShrunkPotential", "Symmetry", "shrink", "symmetry"]
