"""A second home for some of the names in `gbias`."""

from gbias.analysis import Analysis, Record, analyze
from gbias.runs import Run, load
from gbias.training import Probe, attach

__all__ = ["Analysis", "Probe", "Record", "Run", "analyze", "attach", "load"]
