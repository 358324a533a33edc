"""The rules of torch's own layers: the case of the trivial group."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gbias.rules import Block, Field, Kept, LinearRule, Rule, Tie, mask, patches


def _sliced(module: Any, keep: Tensor, **sizes: object) -> nn.Module:
    """A copy whose parameters and statistics keep some entries of their first axis."""
    small = copy.deepcopy(module)
    vars(small).update(sizes)
    for name, tensor in [*small.named_parameters(), *small.named_buffers()]:
        if tensor.ndim:
            part = tensor.detach()[keep.to(tensor.device)]
            setattr(small, name, nn.Parameter(part) if isinstance(tensor, nn.Parameter) else part)
    return small


class _Dense(LinearRule):
    input_axis = output_axis = -1
    size_names = ("in_features", "out_features")

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        count, width = module.weight.shape[:2]
        self.inputs = [[Field(("in", channel)) for channel in range(width)]]
        self.outputs = [[Field(("out", channel)) for channel in range(count)]]
        index = torch.arange(module.weight.numel()).view(count, -1).T
        inputs: list[tuple] = [(field.label,) for field in self.inputs[0] for _ in range(len(index) // width)]
        if module.bias is not None:
            index, inputs = torch.cat([index, index.numel() + torch.arange(count)[None]]), [*inputs, ()]
        self.blocks = [
            Block(inputs, [field.label for field in self.outputs[0]], torch.arange(count)[:, None], index)
        ]

    def features(self, inputs: Sequence[Tensor], sites: Tensor) -> list[Tensor]:
        rows = self._rows(inputs[0], sites)
        return [nn.functional.pad(rows, (0, int(self.module.bias is not None)), value=1)[:, None]]

    def _rows(self, x: Tensor, sites: Tensor) -> Tensor:
        return x.reshape(-1, x.shape[-1])[sites]

    def built(self, kept: Kept) -> nn.Module:
        reads, writes = mask(self.inputs[0], kept), mask(self.outputs[0], kept)
        sizes = zip(self.size_names, (int(reads.sum()), int(writes.sum())), strict=True)
        small: Any = _sliced(self.module, writes, **dict(sizes))
        small.weight = nn.Parameter(small.weight.detach()[:, reads])
        return small


class _Convolution(_Dense):
    input_axis = output_axis = 1
    size_names = ("in_channels", "out_channels")

    def _rows(self, x: Tensor, sites: Tensor) -> Tensor:
        layer: Any = self.module
        margins: list[int] = []
        for axis, (size, gap) in enumerate(zip(layer.kernel_size, layer.dilation, strict=True)):
            if isinstance(layer.padding, str):
                total = gap * (size - 1) if layer.padding == "same" else 0
            else:
                total = 2 * layer.padding[axis]
            margins[:0] = total // 2, total - total // 2
        padded = nn.functional.pad(
            x, margins, "constant" if layer.padding_mode == "zeros" else layer.padding_mode
        )
        return patches(padded, sites, layer.kernel_size, layer.stride, layer.dilation).flatten(1)


class _PerChannel(Rule):
    """Norms, slopes and depthwise convolutions."""

    def __init__(self, module: Any, *size_names: str) -> None:
        super().__init__(module)
        self.size_names = size_names
        self.inputs = self.outputs = [[Field(channel) for channel in range(getattr(module, size_names[0]))]]

    def narrowed(self, kept: Kept) -> nn.Module:
        return _sliced(self.module, mask(self.inputs[0], kept), **dict.fromkeys(self.size_names, len(kept)))


class _GroupNorm(_PerChannel):
    """Each group is a kind of its own, and `ties` keeps them equal."""

    def __init__(self, module: Any) -> None:
        super().__init__(module, "num_channels")
        size = module.num_channels // module.num_groups
        fields = [Field(c, f"group {c // size}", is_needed=True) for c in range(module.num_channels)]
        self.inputs = self.outputs = [fields]


class _LayerNorm(Rule):
    input_axis = output_axis = -1

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.inputs = self.outputs = [[Field(channel) for channel in range(module.normalized_shape[0])]]

    def narrowed(self, kept: Kept) -> nn.Module:
        return _sliced(self.module, mask(self.inputs[0], kept), normalized_shape=(len(kept),))


class _Embedding(Rule):
    output_axis = -1

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.inputs, self.outputs = [[]], [[Field(channel) for channel in range(module.embedding_dim)]]

    def narrowed(self, kept: Kept) -> nn.Module:
        small: Any = copy.deepcopy(self.module)
        small.weight, small.embedding_dim = (
            nn.Parameter(small.weight.detach()[:, mask(self.outputs[0], kept)]),
            len(kept),
        )
        return small


_NORMS = (
    *(nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm),
    *(nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d),
)


def plain_rule(module: Any) -> Rule | None:
    def is_a(*kinds: type[nn.Module]) -> bool:
        """A subclass with a forward of its own may compute anything."""
        return any(isinstance(module, kind) and type(module).forward is kind.forward for kind in kinds)

    if is_a(nn.Linear):
        return _Dense(module)
    if is_a(nn.Conv1d, nn.Conv2d, nn.Conv3d):
        if module.groups == 1:
            return _Convolution(module)
        if module.groups == module.in_channels == module.out_channels:
            return _PerChannel(module, "groups", "in_channels", "out_channels")
    if is_a(nn.Embedding) and module.max_norm is None:
        return _Embedding(module)
    if is_a(*_NORMS):
        return _PerChannel(module, "num_features")
    if is_a(nn.PReLU) and module.num_parameters > 1:
        return _PerChannel(module, "num_parameters")
    if is_a(nn.GroupNorm):
        return _GroupNorm(module)
    if is_a(nn.LayerNorm, nn.RMSNorm) and len(module.normalized_shape) == 1:
        return _LayerNorm(module)
    return None


def plain_ties(module: nn.Module) -> list[Tie]:
    return [Tie(inputs=[""], by_kind=False)] if isinstance(module, nn.GroupNorm) else []
