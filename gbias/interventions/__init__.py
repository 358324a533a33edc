"""Acting on the spectrum: penalties, projections and ablations."""

from gbias.interventions._ablation import Ablation, ablate
from gbias.interventions._linearized import linearization_penalty
from gbias.interventions._penalty import schatten_penalty
from gbias.interventions._project import project

__all__ = ["Ablation", "ablate", "linearization_penalty", "project", "schatten_penalty"]
