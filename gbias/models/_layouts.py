"""The space of a layer's output. The input's serves only where the layout cannot be mistaken."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from gbias.common import torch_internals
from gbias.models._graph import Node, node_of
from gbias.models._sites import Layer
from gbias.models._trees import Leaf
from gbias.plugin import Foreign
from gbias.spaces import Action, Grid, Space, as_space, rearranged
from gbias.spectra import measure

if TYPE_CHECKING:
    from gbias.models._runner import Runner

_SPATIAL_STEPS = ("Convolution", "Pool", "Upsample", "PixelShuffle", "PixelUnshuffle", "GridSampler")
_CROPS = ("Pad", "Slice")
_SWAPS = ("Permute", "Transpose")
_SPATIAL_MODULES = ("Conv", "Pool", "BatchNorm2d", "BatchNorm3d")
_MOST_SPARE = 9

_BY_LAST_AXIS = (nn.Linear, nn.LayerNorm, nn.RMSNorm, nn.Embedding)


ASSUMED = "The layer declares no type, so the group is taken to act on it as on the input."


class MistakableError(ValueError):
    """Its text has the line that the user should write."""


@dataclass(frozen=True)
class Layout:
    """`declared` is the layer's own type, if `space` is that. `doubts` are to be warned of."""

    space: Space
    action: Action
    declared: Foreign = None
    is_assumed: bool = False
    channel_axis: int | None = None  # where there is no group
    doubts: list[str] = field(default_factory=list)


def layout_of(runner: Runner, layer: Layer, leaf: Leaf, x: Tensor | None) -> Layout:
    """By the user's space for this layer, or else its own type, or else the space of the input x."""
    shape, feature_type = tuple(leaf.tensor.shape), leaf.feature_type
    if (space := layer.space) is not None:
        is_plain = feature_type is None and not _is_spatial(layer.module)
        if is_plain and (ambiguity := space._ambiguity(shape)):
            raise MistakableError(ambiguity)
        action = space._bind(shape)
        doubts = [*contradiction(action, feature_type, shape), *filter(None, [_doubt_of_lookup(layer, space)])]
        return Layout(space, action, doubts=[f"In the layer {layer.name!r}: {doubt}" for doubt in doubts])
    if feature_type is None:
        return _assumed(runner, layer, leaf.tensor, x)
    kept = runner.actions.get((layer, shape[1:]))
    if kept is None or kept.declared is not feature_type:
        space = runner.space_of(feature_type)
        kept = runner.actions[layer, shape[1:]] = Layout(space, space._bind(shape, narrow=True), feature_type)
    return kept


def _assumed(runner: Runner, layer: Layer, y: Tensor, x: Tensor | None) -> Layout:
    space, shape = runner.options.space, tuple(y.shape)
    if space is None and runner.options.needs_no_group and not runner.has_types:
        space = plain_channels(axis := _channel_axis(layer, y))
        return Layout(space, space._bind(shape), channel_axis=axis)
    # Among modules that declare their types, one that does not is unlikely to share the input's.
    if space is None or (runner.has_framework_types and not layer.is_named):
        raise ValueError(f"it declares no field type or irreps. Pass layers={{{layer.name!r}: space}}")
    likely = _likely_space(space, shape)
    remedy = f"Pass layers={{{layer.name!r}: {likely or 'space'}}}"
    try:
        action = space._bind(shape)
    except ValueError as error:
        kind = MistakableError if likely else ValueError
        raise kind(f"its output of shape {shape} does not fit {space}. {remedy}") from error
    if not _is_unmistakable(space, layer.module, y, x):
        raise MistakableError(
            f"its output of shape {shape} may not be laid out as {space} reads the input. {remedy}, or "
            f"as_space(space).bind({shape}) there if it is"
        )
    if doubt := _doubt_of_lookup(layer, space):
        raise MistakableError(f"{doubt} For its features, pass layers={{{layer.name!r}: space}}")
    return Layout(space, action, is_assumed=True)


def _channel_axis(layer: Layer, y: Tensor) -> int:
    module, axes = layer.module, y.ndim - 2
    is_first = isinstance(module, torch_internals.Convolution | torch_internals.Normalisation)
    if axes > 0 and (is_first or _is_spatial(module) or _inherits_grid(y, None, axes)):
        return 1
    if axes == 0 or (axes > 0 and (isinstance(module, _BY_LAST_AXIS) or _inherits_features(y))):
        return -1
    raise MistakableError(
        f"the channels of its output of shape {tuple(y.shape)} cannot be identified. If they come last, pass "
        f'layers={{{layer.name!r}: spaces.rearranged("C1", "b ... c -> (b ...) c 1")}}'
    )


@cache
def plain_channels(axis: int) -> Space:
    """Under the trivial group, on axis 1 or the last. Every other axis runs over sites."""
    return rearranged("C1", "b c ... -> (b ...) c 1" if axis == 1 else "b ... c -> (b ...) c 1")


def _inherits_features(y: Tensor) -> bool:
    """Whether steps that keep its shape lead to y from a matrix product or a layer norm."""
    pending, seen = [(y.grad_fn, y.output_nr)], set()
    while pending:
        node, result = step = pending.pop()
        kind = type(node).__name__
        if node is None or step in seen or kind.startswith(_SWAPS):
            continue
        seen.add(step)
        shape = torch.Size(torch_internals.results_of(node)[result].shape)
        if shape.numel() == y.numel() and shape[-1:] == y.shape[-1:]:
            if kind.startswith(("Addmm", "Mm", "NativeLayerNorm")):
                return True
            pending += node.next_functions
    return False


def contradiction(given: Action, feature_type: Foreign, shape: tuple[int, ...]) -> list[str]:
    """A doubt if the model's own type has the same group, and other blocks. A subgroup may well be meant."""
    with suppress(ValueError):
        own = given if feature_type is None else as_space(feature_type)._bind(shape, narrow=True)
        if own.group.name == given.group.name and (own.name, own.shape) != (given.name, given.shape):
            axes = max(own.shape, given.shape, key=len)
            noise = torch.from_numpy(np.random.default_rng(0).standard_normal((1, *axes)))
            one, other = (float(measure(noise, each, None, noise.dtype).log_norm(1)) for each in (own, given))
            if abs(one - other) > 1e-5:
                return [
                    f"The model declares {own.name}, which is not the given space. Leave that out to use it."
                ]
    return []


def _doubt_of_lookup(layer: Layer, space: Space) -> str | None:
    rows = layer.module.num_embeddings if isinstance(layer.module, nn.Embedding) else 0
    if not isinstance(space, Action) or spare_rows(rows, space) is None:
        return None
    return (
        "the group fits both the embedding's features and its rows. For its rows, name its weight, as in "
        f"watch={layer.name + '.weight'!r} or ablate(layer={layer.name + '.weight'!r})."
    )


def spare_rows(rows: int, action: Action) -> int | None:
    """How many rows a table has beyond one for each point of the action, if that is only a few."""
    size = math.prod(action.shape)
    return rows - size if 0 <= rows - size < min(size, _MOST_SPARE) else None


def _is_spatial(module: nn.Module) -> bool:
    kind = type(module)
    return (
        kind.__module__.startswith("torch.nn")
        and "1d" not in kind.__name__
        and any(k in kind.__name__ for k in _SPATIAL_MODULES)
    )


def _is_unmistakable(space: Space, module: nn.Module, y: Tensor, x: Tensor | None) -> bool:
    """A space that takes any size fits far too much: tokens and channels would pass for a grid."""
    shape = tuple(y.shape)
    if space._ambiguity(shape) and not space._grid_axes:
        return False
    if isinstance(space, Action):
        return True
    if not (axes := space._grid_axes):
        return x is not None and space._bind(shape).shape == space._bind(tuple(x.shape)).shape
    return (_is_spatial(module) and y.ndim == axes + 2) or _inherits_grid(y, x, axes)


def _inherits_grid(y: Tensor, x: Tensor | None, axes: int) -> bool:
    """Whether the graph leads from the input, or from a convolution or the like, to y's last axes."""
    start = None if x is None else node_of(x)
    is_cubic = y.ndim > axes + 1 and y.shape[-axes - 1] in y.shape[-axes:]  # Then shapes do not show a swap.
    pending: list[tuple[Node, int, tuple[int, ...]]] = [(y.grad_fn, y.output_nr, tuple(y.shape[-axes:]))]
    seen = set()
    while pending:
        node, result, grid = step = pending.pop()
        if node is None or step in seen or (is_cubic and type(node).__name__.startswith(_SWAPS)):
            continue
        seen.add(step)
        kind, shape = type(node).__name__, tuple(torch_internals.results_of(node)[result].shape)
        has_grid = len(shape) > axes and shape[-axes:] == grid
        if has_grid and (node is start or (len(shape) == axes + 2 and any(k in kind for k in _SPATIAL_STEPS))):
            return True
        # The channels may go last and come back, as around a layer norm.
        for source, index in node.next_functions if has_grid or shape[1 : 1 + axes] == grid else ():
            if source is not None:
                is_crop = has_grid and any(k in kind for k in _CROPS)
                before = tuple(torch_internals.results_of(source)[index].shape[-axes:]) if is_crop else grid
                pending.append((source, index, before))
    return False


def _likely_space(space: Space, shape: tuple[int, ...]) -> str | None:
    """What the user may want to write for an output of this shape."""
    if not isinstance(space, Grid) or space.fibre or space._grid_axes != 2:
        return None
    if len(shape) == 3 and shape[1] > 3 and (prefix := shape[1] - math.isqrt(shape[1]) ** 2) < _MOST_SPARE:
        return f'spaces.tokens("{space.name}", prefix={prefix})'
    is_last = len(shape) == 4 and shape[1] == shape[2]
    return f'spaces.rearranged(spaces.image("{space.name}"), "b h w c -> b c h w")' if is_last else None
