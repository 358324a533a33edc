"""Local linearizations of a user's model, once or over training."""

from gbias.probe._analysis import Analysis, Record
from gbias.probe._analyze import analyze
from gbias.probe._attach import attach
from gbias.probe._probe import Probe
from gbias.probe._runs._run import Run, load

__all__ = ["Analysis", "Probe", "Record", "Run", "analyze", "attach", "load"]
