"""All of a network's weights as one vector, W."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor


def flatten(weights: Sequence[Tensor]) -> Float[Tensor, " size"]:
    return torch.cat([weight.flatten() for weight in weights])


def unflatten(flat: Float[Tensor, "... size"], shapes: Sequence[torch.Size]) -> list[Tensor]:
    parts = flat.split([shape.numel() for shape in shapes], dim=-1)
    return [part.unflatten(-1, shape) for part, shape in zip(parts, shapes, strict=True)]
