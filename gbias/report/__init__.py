"""Pictures of spectra and runs, and the HTML page. Each plot takes and returns matplotlib axes."""

from gbias.report._page import write_page
from gbias.report._plots import plot_frequencies, plot_layers, plot_singular_values
from gbias.report._shrink_plots import plot_shrunk
from gbias.report._signal_plots import plot_blocks, plot_uncertainty
from gbias.report._survey_plots import plot_survey, plot_sweep
from gbias.report._training_plots import plot_irreps, plot_training

__all__ = [
    "plot_blocks",
    "plot_frequencies",
    "plot_irreps",
    "plot_layers",
    "plot_shrunk",
    "plot_singular_values",
    "plot_survey",
    "plot_sweep",
    "plot_training",
    "plot_uncertainty",
    "write_page",
]
