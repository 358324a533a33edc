"""Users' data as tensors, and numpy constants on the users' device."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import torch

_SHORTEST_RUN, _MOST_RUNS = 16, 32


def as_tensor(data: object, name: str) -> torch.Tensor:
    """A tensor as it is; anything else through numpy, so torch's default dtype plays no part."""
    import torch

    if isinstance(data, torch.Tensor):
        return data
    if isinstance(data, list | tuple) and data and all(isinstance(part, torch.Tensor) for part in data):
        if len({part.shape for part in data}) > 1:
            raise ValueError(f"The tensors in {name} differ in shape. Give them all one shape.")
        return torch.stack(list(data))
    try:
        array = np.array(data, order="C")
    except ValueError as error:
        raise ValueError(f"The parts of {name} differ in shape. Give them all one shape.") from error
    if array.dtype.kind not in "biufc":
        raise TypeError(f"{name} must be a tensor or an array of numbers, received {type(data).__name__}.")
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), copy=False))


def as_array(data: object, name: str) -> np.ndarray:
    """On the host, from any device. Floating point is widened, since numpy has no bfloat16."""
    tensor = as_tensor(data, name).detach().cpu()
    return (tensor.double() if tensor.is_floating_point() else tensor).numpy(force=True)


def check_not_empty(x: torch.Tensor, name: str) -> None:
    if not x.ndim or not x.numel():
        raise ValueError(f"{name} must be a batch of one or more samples, received shape {tuple(x.shape)}.")


def to_working_dtype(x: torch.Tensor) -> torch.Tensor:
    """Half precision is computed in single, and integers, which are exact, in double."""
    import torch

    if x.is_floating_point() or x.is_complex():
        return x.to(torch.promote_types(x.dtype, torch.float32))
    return x.to(torch.float64)


def with_exact_products(x: torch.Tensor) -> torch.Tensor:
    """In double precision if torch is set to multiply single-precision matrices in TF32 or bfloat16."""
    import torch

    backend = torch.backends.mkldnn if x.is_cpu else torch.backends.cuda
    setting = getattr(getattr(backend, "matmul", None), "fp32_precision", None)
    is_exact = (setting or torch.get_float32_matmul_precision()) in ("none", "ieee", "highest")
    return x if is_exact else x.to(torch.promote_types(x.dtype, torch.float64))


def full_precision(device: torch.device) -> AbstractContextManager[object]:
    """Suspends a surrounding autocast block, which would run matrix products in half precision."""
    import torch

    if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, enabled=False)
    return nullcontext()


class Constant:
    """A numpy array, converted once for each device and precision that asks for it."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self._tensors: dict[tuple[torch.device, torch.dtype], torch.Tensor] = {}

    def __reduce__(self) -> tuple[type, tuple[np.ndarray]]:
        """Without the tensors, whose device may not be there when it is loaded."""
        return Constant, (self.array,)

    def like(self, x: torch.Tensor) -> torch.Tensor:
        """On x's device. Indices stay indices; other values take x's dtype, made complex if need be."""
        import torch

        dtype = x.dtype
        if self.array.dtype.kind in "iu":
            dtype = torch.int64
        elif self.array.dtype.kind == "c":
            dtype = torch.promote_types(dtype, torch.complex64)
        if (x.device, dtype) not in self._tensors:
            # A tensor made under inference mode could never enter a later backward pass.
            with torch.inference_mode(False):
                tensor = torch.from_numpy(np.ascontiguousarray(self.array))
                self._tensors[x.device, dtype] = tensor.to(x.device, dtype)
        return self._tensors[x.device, dtype]


class Selection:
    """x[..., indices] for fixed indices. `gather` is twice as fast, and a run of indices needs no copy."""

    _runs: tuple[tuple[int, int], ...] = ()
    """Where the indices are a few long runs, which are quicker to copy: each one's start and length."""

    def __init__(self, indices: np.ndarray) -> None:
        flat = indices.ravel()
        self._shape, self._indices = indices.shape, Constant(flat)
        self._start = int(flat[0]) if len(flat) and (np.diff(flat) == 1).all() else None
        starts = np.flatnonzero(np.diff(flat, prepend=-2) != 1)
        if len(starts) <= min(len(flat) // _SHORTEST_RUN, _MOST_RUNS):
            self._runs = tuple(
                zip(flat[starts].tolist(), np.diff(starts, append=len(flat)).tolist(), strict=True)
            )

    @property
    def indices(self) -> np.ndarray:
        return self._indices.array.reshape(self._shape)

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        import torch

        if self._start is not None:
            chosen = x.narrow(-1, self._start, len(self._indices.array))
        elif self._runs:
            chosen = torch.cat([x.narrow(-1, *run) for run in self._runs], dim=-1)
        else:
            chosen = x.gather(-1, self._indices.like(x).expand(*x.shape[:-1], -1))
        return chosen.unflatten(-1, self._shape)
