"""Following a training loop."""

from gbias.training._probe import Probe, attach
