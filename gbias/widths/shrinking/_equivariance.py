"""Whether the small model is as equivariant as the large one."""

import warnings

import torch
from torch import Tensor, nn

from gbias.common import GbiasWarning
from gbias.plugin import plugins_for
from gbias.spaces import SpaceLike, as_space
from gbias.symmetry import invariance_error
from gbias.widths.shrinking._running import Arguments, Task, changed, named_tensors
from gbias.widths.shrinking._shrinker import Shrinker

_VECTORS = ("pos", "positions", "edge_vec", "shifts", "cell")


def equivariance_errors(
    shrinker: Shrinker, small: nn.Module, arguments: Arguments, space: SpaceLike | None
) -> tuple[float, float] | None:
    """None if no symmetry is known. Without a space it is that of the model's first layer, or of positions."""
    large, tensors = shrinker.task.model, named_tensors(arguments)
    modules = [large, next(iter(shrinker.units.layers.values())).rule.module]
    declared = next((kind for m in modules for p in plugins_for([m]) for kind in p.input_types(m)[:1]), None)
    if any(name in _VECTORS and x.ndim == 2 and x.shape[1] == 3 for name, x in tensors):
        before, after = (_under_rotation(shrinker.task, each, arguments, declared) for each in (large, small))
        return before, after
    transform = declared if space is None else space
    if transform is None:
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", GbiasWarning)  # They concern the group, and hold for both models.
            before, after = (
                invariance_error(each, arguments, transform, elements=8) for each in (large, small)
            )
    except ValueError:
        if space is not None:
            raise
        return None  # The first layer's type is not that of the model's input.
    return before, after


def _under_rotation(task: Task, model: nn.Module, arguments: Arguments, features: SpaceLike | None) -> float:
    """The relative change in the length of each row of the output, which any irreps keep."""
    generator = torch.tensor([[0, -0.9, -1.1], [0.9, 0, -0.5], [1.1, 0.5, 0]]).double()
    rotation = torch.linalg.matrix_exp(generator)

    def rotate(name: str, x: Tensor) -> Tensor:
        if name in _VECTORS:
            return x @ rotation.to(x).T
        if name == "x" and features is not None and getattr(as_space(features), "shape", None) == x.shape[1:]:
            return as_space(features).bind(x.shape).act(rotation, x)
        return x

    def lengths(given: Arguments) -> list[Tensor]:
        return [y.detach().reshape(*y.shape[:1], -1).norm(dim=-1) for y in task.run(model, given)[0]]

    pairs = zip(lengths(arguments), lengths(changed(arguments, rotate)), strict=True)
    return max((float((a - b).norm() / a.norm()) for a, b in pairs if a.any()), default=0.0)
