"""Acting on the spectrum: penalties, projections and ablations."""

from gbias.interventions._penalty import schatten_penalty
from gbias.interventions._project import project

__all__ = ["project", "schatten_penalty"]
