"""The space of a layer's output. The input's serves only where the layout cannot be mistaken."""

import math
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from gbias.common import torch_internals
from gbias.models._graph import Node, node_of
from gbias.models._sites import Layer
from gbias.models._trees import Leaf
from gbias.plugin import Foreign
from gbias.spaces import Action, Grid, Space, as_space
from gbias.spectra import measure

_SPATIAL_STEPS = ("Convolution", "Pool", "Upsample", "PixelShuffle", "PixelUnshuffle", "GridSampler")
_CROPS = ("Pad", "Slice")
_SWAPS = ("Permute", "Transpose")
_SPATIAL_MODULES = ("Conv", "Pool", "BatchNorm2d", "BatchNorm3d")
_MOST_SPARE = 9

ASSUMED = "The layer declares no type, so the group is taken to act on it as on the input."


class MistakableError(ValueError):
    """Its text has the line that the user should write."""


@dataclass(frozen=True)
class Layout:
    """`doubts` are to be warned of."""

    action: Action
    is_assumed: bool = False
    doubts: list[str] = field(default_factory=list)


class LayerSpaces:
    """Keeps each layer's action, so that the records of a long run share it."""

    def __init__(self, default: Space | None, serves_patterns: bool) -> None:
        self._default, self._serves_patterns = default, serves_patterns
        self._actions: dict[tuple[object, ...], tuple[Foreign, Action]] = {}

    def layout(self, layer: Layer, leaf: Leaf, x: Tensor | None) -> Layout:
        """By the user's space for this layer, or else its own type, or else the space of the input x."""
        shape, feature_type = tuple(leaf.tensor.shape), leaf.feature_type
        if layer.space is not None:
            action = layer.space._bind(shape)
            doubts = [] if feature_type is not None or _is_spatial(layer.module) else layer.space._doubts(shape)
            doubts += contradiction(action, feature_type, shape)
            return Layout(action, doubts=_about(layer, [*doubts, *_doubts_of_lookup(layer, layer.space)]))
        if feature_type is None:
            return self._assumed(layer, leaf.tensor, x)
        known, kept = self._actions.get((layer, shape[1:]), (None, None))
        if kept is None or known is not feature_type:
            kept = as_space(feature_type)._bind(shape, narrow=True)
            self._actions[layer, shape[1:]] = feature_type, kept
        return Layout(kept)

    def _assumed(self, layer: Layer, y: Tensor, x: Tensor | None) -> Layout:
        space, shape = self._default, tuple(y.shape)
        if space is None or not (layer.is_named or self._serves_patterns):
            raise ValueError(f"it declares no field type or irreps. Pass layers={{{layer.name!r}: space}}")
        likely = _likely_space(space, shape)
        remedy = f"Pass layers={{{layer.name!r}: {likely or 'space'}}}"
        try:
            action = space._bind(shape)
        except ValueError as error:
            kind = MistakableError if likely else ValueError
            raise kind(f"its output of shape {shape} does not fit {space}. {remedy}") from error
        if _is_unmistakable(space, layer.module, y, x):
            return Layout(action, True, _about(layer, _doubts_of_lookup(layer, space)))
        doubt = f"its output of shape {shape} may not be laid out as {space} reads the input"
        is_tokens = (
            len(shape) == 3
            and shape[1] != shape[2]
            and x is not None
            and x.ndim == 4
            and shape[1:] != x.shape[2:]
        )
        if not layer.is_named or (is_tokens and space._grid_axes == 2):
            raise MistakableError(f"{doubt}. {remedy}")
        return Layout(
            action, True, _about(layer, [f"{doubt}. {remedy}, or the input's space there if that is meant."])
        )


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


def _about(layer: Layer, doubts: list[str]) -> list[str]:
    return [f"In the layer {layer.name!r}: {doubt}" for doubt in doubts]


def _doubts_of_lookup(layer: Layer, space: Space) -> list[str]:
    rows = layer.module.num_embeddings if isinstance(layer.module, nn.Embedding) else 0
    doubt = (
        "the group is taken to act on the embedding's features. Are its rows the group's elements? Then name "
        f"its weight, as in watch={layer.name + '.weight'!r} or ablate(layer={layer.name + '.weight'!r})."
    )
    return [doubt] * (isinstance(space, Action) and spare_rows(rows, space) is not None)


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
    if space._doubts(shape) and not space._grid_axes:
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
