"""Singular values by irrep, and everything that is read from them."""

from gbias.spectra._floor import DOUBLE_PRECISION_FLOOR, default_floor, read_floor
from gbias.spectra._irrep_rows import with_conjugates
from gbias.spectra._join import join_spectra
from gbias.spectra._layout import Layout
from gbias.spectra._moments import WIDEST_DENSE, Factors, Frame, Moment, by_irrep, frame_of, joined
from gbias.spectra._norms import PerSample, exp_or_warn
from gbias.spectra._orbit import OrbitSignal
from gbias.spectra._signal import row_peaks
from gbias.spectra._singular_values import differentiable_singular_values
from gbias.spectra._spectrum import (
    Spectrum,
    chance_of,
    energy_columns,
    measure,
    spectrum,
    spectrum_table,
    summary_table,
)
from gbias.spectra._summary import Summary, low_median_high, summarize
from gbias.spectra._table import Table, columns, widened, wrap

__all__ = ["Spectrum", "spectrum"]
