"""Rebuilding a trained model at smaller widths: its units, their order, the refit and the distillation."""

from gbias.widths.shrinking._result import Shrunk
from gbias.widths.shrinking._running import Arguments, Task, copy_of, seconds, seeded
from gbias.widths.shrinking._shrink import shrink
from gbias.widths.shrinking._shrinker import Shrinker
