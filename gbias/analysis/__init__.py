"""What is measured on a model."""

from gbias.analysis._analyze import analyze
from gbias.analysis._analyzer import Analyzer
from gbias.analysis._controls import Control, analyzer_for
from gbias.analysis._equivariance import Equivariance, equivariance
from gbias.analysis._layout_check import LEGEND, marks_in
from gbias.analysis._meter import invariance_error
from gbias.analysis._orbit import Inputs, Orbits, orbit_spectrum, with_orbits
from gbias.analysis._results import (
    AT_DEPTH,
    BESIDE,
    DATA,
    FIGURES,
    SECTIONS,
    Analysis,
    Measurement,
    Record,
    check_any_measured,
    join,
)
