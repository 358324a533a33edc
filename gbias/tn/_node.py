"""The paper's node: templates, their orbits under a group, pooling and an activation."""

import math
import warnings
from typing import cast

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from gbias.common import (
    ArrayLike,
    Device,
    GbiasWarning,
    full_precision,
    to_working_dtype,
    truth_value,
    whole_number,
)
from gbias.groups import MAX_ENTRIES, SampledGroup, check_entries
from gbias.models import Declared
from gbias.spaces import Grid, Space, SpaceLike, as_space, mover_of
from gbias.tn._activations import Activation, read_activation
from gbias.tn._orbits import Patches, orbit_of
from gbias.tn._patches import (
    Seed,
    Shape,
    ShapeLike,
    check_finite,
    describe,
    generator_of,
    noise,
    read_real,
    read_shape,
)
from gbias.tn._permutation import SMALLER
from gbias.tn._pooling import Pooling, describe_pooling, read_pooling


class Node(Declared):
    """η(pool over g of ⟨x, g·t⟩) for each template t, from (batch, channels, *patch) to (batch, templates).

    With one channel that axis may be left out, in the input and in the templates.

    Args:
        space: How the group acts on a patch.
        patch: A length or a shape. The default is the space's own shape, if it has one.
        templates: Their number, or their values as (templates, channels, *patch).
        in_channels: By default those of the templates or of the space, or else 1.
        pooling: "max", "mean" as in the paper, "moment" or a `Moment`, "log_sum_exp" or a `LogSumExp`, or
            "mean_relu" for the mean of the rectified responses. A Lie group takes only mean and moment pooling.
        activation: η, which is "relu", "leaky" with slope 0.1, "power" or a `FractionalPower`, "radial" or a
            `Radial`, None, or a function of (batch, templates).
        bias: Whether each template has a bias.
        seed: Fixes the random templates. Without one they come from torch's global stream.
        dtype: The templates' dtype.
        device: The templates' device.

    Attributes:
        depth: 1, for `analyze`.
        group: The group that it pools over.

    Examples:
        >>> from gbias import tn
        >>> node = tn.Node("C4", templates=[[1.0, 0.0, 0.0, 0.0]], pooling="max")
        >>> node([[1, 2, 3, 4], [3, 4, 1, 2]]).tolist()
        [[4.0], [4.0]]
    """

    depth = 1

    def __init__(
        self,
        space: SpaceLike,
        patch: ShapeLike | None = None,
        templates: int | ArrayLike = 1,
        *,
        in_channels: int | None = None,
        pooling: str | Pooling = "max",
        activation: str | Activation = "relu",
        bias: bool = False,
        seed: Seed = None,
        dtype: torch.dtype | None = None,
        device: Device | None = None,
    ) -> None:
        super().__init__()
        if dtype is not None and not getattr(dtype, "is_floating_point", False):
            raise TypeError(f"dtype must be a real torch dtype such as torch.float64, received {dtype!r}.")
        self.space, self.pooling = as_space(space), read_pooling(pooling)
        self.patch, self.activation = _read_patch(self.space, patch), read_activation(activation)
        given = _read_templates(templates, self.patch) if _is_array(templates) else None
        usual = _own_channels(self.space, self.patch) if given is None else given.shape[1]
        self.in_channels = usual if in_channels is None else whole_number(in_channels, "in_channels")
        if given is not None and self.in_channels != usual:
            raise ValueError(
                f"in_channels is {self.in_channels}, but the templates have {usual}. Leave it out."
            )
        count = whole_number(templates, "templates") if given is None else len(given)
        shape = (count, self.in_channels, *self.patch)
        check_entries(math.prod(shape), "The templates", SMALLER)
        if isinstance(self.space, Grid) and self.space.translations:  # Its group takes long to build.
            order = len(self.space.symmetries) * math.prod(self.patch[-self.space.symmetries.shape[-1] :])
            check_entries(order * count, "The responses to one patch", SMALLER)
        self._mover = mover_of(self.space, shape, narrow=not isinstance(space, Space | str))
        self.group = cast(SampledGroup, self._mover.action.group)
        if self._mover.lie is not None and self.pooling._power is None:
            raise ValueError(
                f"No quadrature is exact for pooling={describe_pooling(self.pooling)} over {self.group.name}. "
                'Use "mean" or tn.Moment(order), or a finite group.'
            )
        self._orbit = orbit_of(self._mover, self.pooling._power or 1, shape)
        if given is None:
            given = noise(*shape, generator=generator_of(seed)) / math.sqrt(math.prod(shape[1:]))
        elif isinstance(templates, Tensor):
            dtype, device = dtype or given.dtype, device or given.device
        self.templates = nn.Parameter(torch.empty(shape, dtype=dtype, device=device).copy_(given.detach()))
        self.bias = nn.Parameter(self.templates.new_zeros(count)) if truth_value(bias, "bias") else None
        if isinstance(space, str) and not isinstance(as_space(space), Grid):
            as_space(space)._bind_plain((1, *self.patch))
        for note in self._mover.action.notes:
            warnings.warn(note, GbiasWarning, stacklevel=2)
        if self.pooling._power == 1:
            self._warn_of_collapse()

    def forward(self, x: ArrayLike) -> Float[Tensor, "batch templates"]:
        """Each template's feature for the patches `x`, one patch a sample."""
        return self.activation(self._pooled(self._read(x, self.patch)))

    def extra_repr(self) -> str:
        sizes = f"patch={self.patch}, templates={len(self.templates)}, in_channels={self.in_channels}"
        return f"{self._mover.action.name}, {sizes}, pooling={describe_pooling(self.pooling)}"

    def _input_space(self) -> Space:
        return self._mover.action

    def _pooled(self, x: Patches) -> Float[Tensor, "batch templates"]:
        """Before the activation, in the wider of x's and the templates' dtypes."""
        dtype = torch.promote_types(x.dtype, self.templates.dtype)
        if not len(x):
            return x.new_zeros(0, len(self.templates), dtype=dtype)
        x = to_working_dtype(x.to(dtype))
        templates = self.templates.to(x.dtype)
        at_once = max(1, MAX_ENTRIES // 8 // (self._orbit.size * len(templates)))
        with full_precision(x.device):
            parts = [self.pooling._pool(self._orbit, part, templates) for part in x.split(at_once)]
        pooled = torch.cat(parts) if parts[1:] else parts[0]
        return (pooled if self.bias is None else pooled + self.bias).to(dtype)

    def _read(self, x: ArrayLike, grid: Shape | None, tile: Shape | None = None) -> Tensor:
        """As (batch, channels, *grid). With no grid given, any whole number of tiles will do."""
        tensor, tile = read_real(x, "x", self.templates), tile or self.patch
        full = tensor.unsqueeze(1) if tensor.ndim == 1 + len(self.patch) else tensor
        fits = full.ndim == 2 + len(self.patch) and full.shape[1] == self.in_channels
        is_tiled = all(n and not n % p for n, p in zip(full.shape[2:], tile, strict=False))
        if not (fits and is_tiled and grid in (None, full.shape[2:])):
            axes = ", ".join(map(str, grid or [f"a multiple of {length}" for length in tile]))
            raise ValueError(
                f"Wrong shape for x: expected (batch, {self.in_channels}, {axes}), received "
                f"{tuple(tensor.shape)}. Reshape, crop or pad it, or set patch= and in_channels= to fit."
            )
        return full

    def _averaged(self, templates: Tensor) -> Float[Tensor, "templates size"]:
        """W, for which mean pooling is x ↦ Wx."""
        with torch.inference_mode(False), torch.enable_grad(), full_precision(templates.device):
            templates = templates.detach().clone()
            x = torch.zeros_like(templates, requires_grad=True)
            return torch.autograd.grad(self._orbit.mean(x, templates).trace(), x)[0].flatten(1)

    def _warn_of_collapse(self) -> None:
        count, size = len(self.templates), self.templates[0].numel()
        probes = noise(min(count, size), *self.templates.shape[1:], generator=generator_of(0))
        averaged = self._averaged(probes)
        if (rank := int(torch.linalg.matrix_rank(averaged, atol=1e-9, rtol=1e-6))) < len(probes):
            warnings.warn(
                f"Mean pooling under {self._mover.action.name} is a linear projection, and leaves the features "
                f'of {count} templates with rank {rank}. Use pooling="max" or "moment", or fewer templates.',
                GbiasWarning,
                stacklevel=3,
            )


def _is_array(value: int | ArrayLike) -> bool:
    return isinstance(value, list | tuple) or np.ndim(value) > 0


def _read_patch(space: Space, patch: ShapeLike | None) -> Shape:
    own = getattr(space, "shape", ())
    if patch is None and not own:
        raise ValueError(f"{space.name} acts on patches of any size. Pass one, such as patch=(7, 7).")
    axes = space.symmetries.shape[-1] if isinstance(space, Grid) else len(own or "hw")
    return read_shape(own if patch is None else patch, axes, "patch")


def _own_channels(space: Space, patch: Shape) -> int:
    """The size of the fibre, if the group mixes channels."""
    fibre = getattr(getattr(space, "planar", space), "fibre_shape", getattr(space, "shape", ())[: -len(patch)])
    return math.prod(fibre)


def _read_templates(templates: int | ArrayLike, patch: Shape) -> Tensor:
    given = read_real(templates, "templates")
    check_finite(given, "templates")
    if given.shape[-len(patch) :] != patch or given.ndim - len(patch) not in (1, 2) or not given.numel():
        raise ValueError(
            f"Wrong shape for templates: expected (templates, channels, {describe(patch).replace('x', ', ')}), "
            f"received {tuple(given.shape)}. Pass their number to have them drawn at random."
        )
    return given.reshape(len(given), -1, *patch)
