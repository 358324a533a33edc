"""How large a network and its task may be. Each limit is checked before anything of that size is allocated."""

from typing import Any

from torch import Tensor

from gbias.common import whole_number
from gbias.fourier import Coefficients
from gbias.groups import check_entries

MAX_DEPTH = 1000
MAX_RESTARTS = 10_000


def read_count(value: Any, name: str, limit: int) -> int:
    if (count := whole_number(value, name)) > limit:
        raise ValueError(f"{name} is {count:,}, and the limit is {limit:,}. Use a smaller number.")
    return count


def check_jacobian(x: Tensor | Coefficients, classes: int, weights: int) -> None:
    """Before x is copied in double precision."""
    batch = x._stacks[0].shape[:-3] if isinstance(x, Coefficients) else x.shape[:-1]
    entries = (batch[0] if batch else 1) * (classes - 1) * weights
    check_entries(entries, "The margins' Jacobian", "Use fewer samples or classes, or a smaller network.")
