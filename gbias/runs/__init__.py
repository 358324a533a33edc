"""Saved runs, and comparisons of them. docs/runs.md describes the format."""

from gbias.runs._compare import Comparison, check_comparable, compare, group_of
from gbias.runs._run import Run, load
from gbias.runs._writer import Writer, lead_section, origin
