"""What a survey was taken of, so that it is never mixed with another model or output."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from gbias.files import Stored
from gbias.models import Batch, Model, Runner, uncompiled_name, weights_of

_ENTRIES_EACH = 8


@dataclass(frozen=True)
class Source:
    """`sample` has a few weights, and `state` each tensor's length, a fixed projection of it and its eps.

    `function` marks an `output=` function. A file holds none of the rest: the options that the model was run
    with, and the model with some of the batches, on which a cut's error is measured.
    """

    output: str
    sample: Float[np.ndarray, " entries"]
    state: Mapping[str, Sequence[float]]
    function: Sequence[str] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    model: Model | None = None
    batches: Sequence[Batch] = ()

    @staticmethod
    def of(runner: Runner, output: str = "", batches: Sequence[Batch] = ()) -> Source:
        options = {name: getattr(runner.options, name) for name in ("output", "batch", "kwargs")}
        named = (*runner.root.named_parameters(), *runner.root.named_buffers())
        state = {uncompiled_name(name): _summary(each) for name, each in named if _is_plain(each)}
        picker = options["output"][1] if isinstance(options["output"], tuple) else options["output"]
        digest = hashlib.sha256(repr(_outline(picker) if callable(picker) else None).encode()).hexdigest()
        function = sys.implementation.cache_tag, digest  # Code differs between versions of Python.
        return Source(output, _sample_of(runner), state, function, options, runner.model, batches)

    def light(self) -> Source:
        """Without anything that refers to the model or its libraries."""
        return replace(self, options={}, model=None, batches=())

    def encoded(self) -> Stored:
        return {"output": self.output, "weights": self.sample, "state": self.state, "function": self.function}

    @staticmethod
    def decoded(stored: Stored) -> Source:
        return Source(stored["output"], stored["weights"], stored.get("state", {}), stored.get("function", ()))

    def check_alike(self, other: Source) -> None:
        if changed := self.first_change(other):
            raise ValueError(
                f"The surveys are of different weights ({changed}). Take both from one model at one step."
            )
        is_comparable = self.function and other.function and self.function[0] == other.function[0]
        if self.output != other.output or (is_comparable and self.function[1] != other.function[1]):
            other_output = "another function" if self.output == other.output else other.output
            raise ValueError(f"The surveys are of different outputs: {self.output}, and {other_output}.")

    def check_model(self, runner: Runner) -> None:
        if changed := self.first_change(Source.of(runner)):
            raise ValueError(
                f"This model's weights are not those that were surveyed ({changed}). A cut does not carry "
                "over to other weights, which put other features in each copy. Survey this model."
            )

    def first_change(self, other: Source) -> str | None:
        """Up to the rounding of either's dtype. Buffers that only one has, such as cached filters, do not
        count."""
        for name in (name for name in self.state if name in other.state):
            (*ours, eps), (*theirs, other_eps) = self.state[name], other.state[name]
            if np.abs(np.subtract(ours, theirs)).max() > max(4 * eps, 4 * other_eps, 1e-5) * ours[0]:
                return f"{name!r} differs"
        if not (len(self.sample) and len(other.sample)):
            return None
        is_same = self.sample.shape == other.sample.shape and np.abs(self.sample - other.sample).max() < 0.02
        return None if is_same else "a sample of them differs"


def _is_plain(tensor: Tensor) -> bool:
    """And so not sharded."""
    return (
        type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided and tensor.is_floating_point()
    )


def _summary(tensor: Tensor) -> list[float]:
    entries = tensor.detach().flatten().to("cpu", torch.float64).nan_to_num(0, 0, 0)
    direction = torch.arange(len(entries), dtype=torch.float64, device="cpu").square().cos()
    return [float(entries.norm()), float(entries @ direction), torch.finfo(tensor.dtype).eps]


def _sample_of(runner: Runner) -> Float[np.ndarray, " entries"]:
    """All that a survey of format 2 may hold. The tensors are scaled alike, so that none hides the others."""
    weights = [weight for weight in weights_of(runner.modules.values()) if weight.numel()]
    if not weights or not all(map(_is_plain, weights)):
        return np.zeros(0)
    parts = [each.detach().flatten()[:: -(-each.numel() // _ENTRIES_EACH)].cpu().double() for each in weights]
    return torch.cat([part / part.norm().clamp_min(1e-4) for part in parts]).numpy()


def _outline(value: Any) -> object:
    """A function's code, with the numbers and names that it refers to."""
    if isinstance(value, FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        named = [value.__globals__.get(name) for name in value.__code__.co_names]
        plain = [
            each
            for each in (*cells, *named, *(value.__defaults__ or ()))
            if isinstance(each, int | float | str)
        ]
        return _outline(value.__code__), plain
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, _outline(value.co_consts)
    if isinstance(value, partial):
        return _outline((value.func, value.args, tuple(value.keywords.items())))
    if isinstance(value, tuple):
        return list(map(_outline, value))
    return value if isinstance(value, float | str) or type(value) is int else None
