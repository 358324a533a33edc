"""Singular values by irrep, and everything that is read from them."""

from gbias.spectra._measure import spectrum
from gbias.spectra._spectrum import Spectrum

__all__ = ["Spectrum", "spectrum"]
