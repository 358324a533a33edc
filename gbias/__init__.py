"""Which irreducible representations does a model use, and at what rank?"""

from gbias import fourier, groups, linear, plugin, spaces
from gbias._checks import GbiasWarning
from gbias.groups._convert import as_group
from gbias.probe import Analysis, Probe, Record, analyze, attach
from gbias.spaces._convert import as_space
from gbias.spectra import Spectrum, spectrum

__version__ = "0.1.0"

__all__ = [
    "Analysis",
    "GbiasWarning",
    "Probe",
    "Record",
    "Spectrum",
    "analyze",
    "as_group",
    "as_space",
    "attach",
    "fourier",
    "groups",
    "linear",
    "plugin",
    "spaces",
    "spectrum",
]
