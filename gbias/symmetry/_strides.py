"""Strides whose windows lie off the centre of a grid, so that a turn or a mirror samples other cells."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from gbias.models import Arguments, Replica, leaves, replace_leaves
from gbias.symmetry._lengths import length, wide

_FURTHEST = 32
_SIDES_SHOWN = 3


def has_stride(module: nn.Module) -> bool:
    """Convolutions and poolings, of torch and of escnn. A transposed one samples every cell."""
    stride, kernel = (getattr(module, name, "") for name in ("stride", "kernel_size"))
    is_plain = all(isinstance(each, int | tuple | list) for each in (stride, kernel))
    return is_plain and np.max(stride) > 1 and "transpose" not in type(module).__name__.lower()


def axes_reversed(x: Tensor, moved: Tensor) -> list[int]:
    """If a function turns or mirrors an image, whatever it does to the channels."""
    if x.ndim < 3 or x.layout != torch.strided or x.shape != moved.shape:
        return []
    x, moved = (wide(each[0]).abs().square().reshape(-1, *x.shape[-2:]).sum(dim=0) for each in (x, moved))
    for axes, turned in itertools.product(([-1], [-2], [-2, -1]), (x, x.T)):
        if turned.shape == x.shape and length(turned.flip(axes) - moved) < 1e-4 * length(x):
            return axes if turned is x else [-2, -1]
    return []


def explain_strides(replica: Replica, x: Arguments, axes: Sequence[int]) -> list[str]:
    """x holds one tensor, of which the transform reverses these `axes`, counted from the last."""
    shape, findings, stops = np.array(leaves(x)[0].tensor.shape), list[str](), False

    def check(name: str, module: nn.Module, args: object, result: object) -> None:
        """Finds "" for a stride that is centred."""
        before, after = (leaves(each)[0].tensor for each in (args, result))
        missed = {axis: abs(_cells_missed(module, before, after, axis)) for axis in axes}
        axis = max(missed, key=missed.__getitem__)
        finding = (
            f"The stride of {name or type(module).__name__!r} breaks the symmetry: on its input of side "
            f"{before.shape[axis]}, its windows lie {missed[axis] / 2:g} cells off the centre."
        )
        findings.append(finding if missed[axis] else "")
        if stops and missed[axis]:
            raise ValueError(finding)

    def strides_at(step: int) -> list[str]:
        sides = shape + step * np.isin(np.arange(-len(shape), 0), axes)
        findings.clear()
        with suppress(Exception):  # A head may well fit one size alone.
            replica.run(replace_leaves(x, lambda leaf: leaf.tensor.new_zeros(1, *sides[1:])))
        return list(findings)

    replica.prepare()
    for name, module in replica.modules.items():
        if has_stride(module):
            replica.until_next_batch.enter_context(module.register_forward_hook(partial(check, name)))
    if not any(own := strides_at(0)):
        return []
    stops, steps = True, (sign * size for size in range(1, _FURTHEST + 1) for sign in (-1, 1))
    keeping = (step for step in steps if strides_at(step) == [""] * len(own))
    nearest = sorted(itertools.islice(keeping, _SIDES_SHOWN))
    sides = ["x".join(map(str, dict.fromkeys(shape[list(axes)] + step))) for step in nearest]
    remedy = (
        f"Inputs of side {' or '.join(sides)} centre every stride" if sides else "Change its kernel or padding"
    )
    return [f"{next(filter(None, own))} {remedy}."]


def _cells_missed(module: nn.Module, before: Tensor, after: Tensor, axis: int) -> int:
    """At the far end of the padded input. The first window starts at the near one."""

    def along(name: str, default: int) -> int:
        value = np.ravel(getattr(module, name, default))
        return int(value[axis % len(value)]) if value.dtype.kind == "i" else default

    covered = (
        (after.shape[axis] - 1) * along("stride", 1) + along("dilation", 1) * (along("kernel_size", 1) - 1) + 1
    )
    return before.shape[axis] + 2 * along("padding", 0) - covered
