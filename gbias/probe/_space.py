"""Reading the space from the first equivariant module that a model's input reaches."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gbias.probe._depth import DepthCounter
from gbias.spaces._base import Action
from gbias.spaces._convert import as_space


@dataclass(frozen=True)
class Arrival:
    """A tensor that entered a module which declares its type."""

    module: str
    feature_type: Any
    tensor: Tensor


def cannot_read(cause: str) -> ValueError:
    return ValueError(
        f"The space cannot be read from the model: {cause}. Say how the group acts on the input with space=, "
        'such as spaces.image("p4m"), spaces.from_irreps("1o") or a group.'
    )


def read_space(
    x: Tensor, arrivals: list[Arrival], counter: DepthCounter
) -> tuple[Action, tuple[int, ...], list[str]]:
    """The action on the input x, the shape in which it acts, and what was assumed."""
    arrival = next((a for a in arrivals if counter.between(x, a.tensor) is not None), None)
    if arrival is None:
        raise cannot_read("the input reaches no module that declares its type")
    if counter.between(x, arrival.tensor):
        raise cannot_read(f"the input passes a weighted layer before it reaches {arrival.module}")
    seen = arrival.tensor
    unchanged = seen.numel() == x.numel() and torch.equal(seen.flatten().to(x), x.flatten())
    shape = tuple(seen.shape if unchanged and seen.shape[:1] == x.shape[:1] else x.shape)
    space = as_space(arrival.feature_type)
    try:
        action = space._bind(shape, narrow=True)
    except ValueError as error:
        raise cannot_read(f"the type of {arrival.module} does not fit the input ({error})") from error
    assumption = (
        f"The input is changed before it reaches {arrival.module}, whose type is taken for the input's. "
        "If that change does not commute with the group, pass space=."
    )
    return action, shape, [] if unchanged else [assumption]
