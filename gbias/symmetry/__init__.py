"""Tests of symmetry. One loop runs a model on transformed inputs, and each of these reads from it."""

from gbias.symmetry._equivariance import Equivariance, equivariance, invariance_error
from gbias.symmetry._layout_check import LayoutCheck, check_layouts
from gbias.symmetry._motion import Inputs
from gbias.symmetry._orbit import NEGLIGIBLE, Orbits, OrbitSpectrum, orbit_spectrum
