"""Copies of tensors that keep their classes, and the memory that they share."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn


def detached_copies(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Those that overlap in memory still do. Of a slice, only its own part is copied."""
    copies: dict[int, Tensor] = {}
    for run in _overlapping(tensors):
        copies.update(
            zip(map(id, run), _cloned_together(run) if run[1:] else [run[0].detach().clone()], strict=True)
        )
    return [_in_class_of(tensor, copies[id(tensor)]) for tensor in tensors]


def _in_class_of(original: Tensor, data: Tensor) -> Tensor:
    if not isinstance(original, nn.Parameter):
        return data.requires_grad_() if original.is_leaf and original.requires_grad else data
    weight = nn.Parameter(data, original.requires_grad)
    if type(weight) is nn.Parameter:
        weight.__class__ = type(original)
    return weight


def _overlapping(tensors: Sequence[Tensor]) -> Iterable[list[Tensor]]:
    by_storage = defaultdict[object, list[Tensor]](list)
    for tensor in tensors:
        is_plain = type(tensor.data) is Tensor and tensor.layout == torch.strided and tensor.numel()
        if is_plain and not (tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg()):
            by_storage[tensor.device, tensor.untyped_storage().data_ptr()].append(tensor)
        else:
            yield [tensor]
    for first, *others in (sorted(each, key=_bytes_of) if each[1:] else each for each in by_storage.values()):
        run = [first]
        for tensor in others:
            if _bytes_of(tensor)[0] >= max(_bytes_of(each)[1] for each in run):
                yield run
                run = []
            run.append(tensor)
        yield run


def _bytes_of(tensor: Tensor) -> tuple[int, int]:
    """Where it starts and ends in its storage."""
    start = int(tensor.storage_offset())
    last = start + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return start * tensor.itemsize, (last + 1) * tensor.itemsize


def _cloned_together(run: Sequence[Tensor]) -> list[Tensor]:
    starts, ends = zip(*map(_bytes_of, run), strict=True)
    start = min(starts) // 16 * 16  # A multiple of every dtype's size.
    whole = run[0].new_empty(0, dtype=torch.uint8).set_(run[0].untyped_storage())
    storage = whole[start : max(ends)].clone().untyped_storage()
    return [
        each.new_empty(0).set_(storage, (own - start) // each.itemsize, each.shape, each.stride())
        for each, own in zip(run, starts, strict=True)
    ]
