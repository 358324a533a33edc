"""Which irreducible representations does a model use, and at what rank?"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

from gbias import _moved

if TYPE_CHECKING:
    from gbias import common as common
    from gbias import fourier, groups, linear, plugin, report, spaces, tn
    from gbias.analysis import (
        Analysis,
        Equivariance,
        Record,
        analyze,
        equivariance,
        invariance_error,
        orbit_spectrum,
        survey,
    )
    from gbias.common import GbiasWarning
    from gbias.groups import as_group
    from gbias.interventions import (
        Ablation,
        Sweep,
        ablate,
        linearization_penalty,
        project,
        schatten_penalty,
        sweep,
    )
    from gbias.runs import Comparison, Run, compare, load
    from gbias.spaces import as_space
    from gbias.spectra import Spectrum, Summary, spectrum
    from gbias.surveys import Cut, LayerCut, LayerSurvey, Survey
    from gbias.training import Probe, attach

__version__ = "0.1.0"

_moved.keep_pickles_loading()

__all__ = [
    "Ablation",
    "Analysis",
    "Comparison",
    "Cut",
    "Equivariance",
    "GbiasWarning",
    "LayerCut",
    "LayerSurvey",
    "Probe",
    "Record",
    "Run",
    "Spectrum",
    "Summary",
    "Survey",
    "Sweep",
    "ablate",
    "analyze",
    "as_group",
    "as_space",
    "attach",
    "compare",
    "equivariance",
    "fourier",
    "groups",
    "invariance_error",
    "linear",
    "linearization_penalty",
    "load",
    "orbit_spectrum",
    "plugin",
    "project",
    "report",
    "schatten_penalty",
    "spaces",
    "spectrum",
    "survey",
    "sweep",
    "tn",
]

# Everything loads on first use, so that neither `import gbias` nor `gbias --help` waits for torch.
_PACKAGES = ("common", "fourier", "groups", "linear", "plugin", "probe", "report", "spaces", "spectra", "tn")
_HOMES = {
    "GbiasWarning": "common",
    "as_group": "groups",
    "as_space": "spaces",
    **dict.fromkeys(["Spectrum", "Summary", "spectrum"], "spectra"),
    **dict.fromkeys(
        ["Analysis", "Record", "analyze", "invariance_error", "orbit_spectrum", "survey"], "analysis"
    ),
    **dict.fromkeys(["Cut", "LayerCut", "LayerSurvey", "Survey"], "surveys"),
    **dict.fromkeys(["Equivariance", "equivariance"], "analysis"),
    **dict.fromkeys(["Probe", "attach"], "training"),
    **dict.fromkeys(["Comparison", "Run", "compare", "load"], "runs"),
    **dict.fromkeys(
        ["Ablation", "Sweep", "sweep", "ablate", "linearization_penalty", "project", "schatten_penalty"],
        "interventions",
    ),
}


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return _import_module(f"gbias.{name}")
    if name in _HOMES:
        return getattr(_import_module(f"gbias.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'gbias' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
