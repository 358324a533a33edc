"""`analyze`, and the results that it and a probe give."""

from gbias.analysis._analyze import analyze
from gbias.analysis._measure import analyse, orbit_record
from gbias.analysis._results import (
    AT_DEPTH,
    BESIDE,
    FIGURES,
    LEGEND,
    SECTIONS,
    Analysis,
    Measurement,
    Record,
    beside_control,
    check_any_measured,
    join,
)
