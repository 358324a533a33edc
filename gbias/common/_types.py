"""The types that cannot be written without importing torch."""

from collections.abc import Sequence

import numpy.typing as npt
import torch
from torch import Tensor

ArrayLike = Tensor | npt.ArrayLike | Sequence[Tensor]
Device = torch.device | str
