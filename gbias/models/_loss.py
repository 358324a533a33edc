"""The user's loss over all the batches of a call, as if they were one."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from gbias.common import as_tensor
from gbias.models._arguments import signature_of
from gbias.models._copy import copy_model
from gbias.models._isolation import isolated
from gbias.models._replica import Replica
from gbias.models._samples import Samples, check_size
from gbias.models._trees import Leaf, copied, is_keyed, leaves, replace_leaves

_BY_ITEM = 'Pass a loss that returns one number for each item, as with reduction="none".'


class Losses:
    """`add` takes the model's result on each batch, for each of several runs.

    A loss that returns many numbers is summed as it goes. One number may be any metric, which no mean over
    batches gives, so then the results and labels are kept and joined. `labels` is how many the loss takes.
    """

    def __init__(self, loss: Callable[..., Any]) -> None:
        if not callable(loss):
            raise TypeError("loss must be a function of the output, such as lambda out: cross_entropy(out, y).")
        signature = signature_of(loss)
        self._loss, self.labels = loss, len(set(signature.required[1:]) & set(signature.positional))
        self._sums = defaultdict[Hashable, list[tuple[float, int]]](list)
        self._kept = defaultdict[Hashable, list[tuple[Any, Samples]]](list)
        self._entries = 0

    def add(self, run: Hashable, replica: Replica, samples: Samples, result: object) -> None:
        labels = replica.labels or ([replica.inputs] if is_keyed(replica.inputs) else [])
        if len(labels) < self.labels:
            raise TypeError(
                "loss takes labels after the output, and the batch has too few. Pass a loader that yields them "
                "after the inputs, or a loss of the output alone, such as lambda out: cross_entropy(out, y)."
            )
        arguments = (result, *labels[: self.labels])
        kept = copied(arguments)
        values = as_tensor(replica.copy_of(self._loss)(*arguments), "The loss").detach().double()
        self._sums[run].append((values.sum().item(), values.numel()))
        if not values.ndim:
            self._kept[run].append((kept, samples))
            if not replica.is_first:
                self._entries += sum(leaf.tensor.numel() for leaf in leaves(kept))
                check_size(self._entries, "The outputs of all batches, for a loss of one number,", _BY_ITEM)

    def mean(self, run: Hashable) -> float:
        if len(self._kept[run]) <= 1:
            totals, counts = zip(*self._sums[run], strict=True)
            return sum(totals) / sum(counts)
        try:
            whole = isolated(lambda: copy_model(self._loss)(*_joined(self._kept[run])))
        except (RuntimeError, TypeError, AttributeError, IndexError, KeyError) as error:
            raise ValueError(
                f"The loss failed on the batches joined together, as when they differ in shape. {_BY_ITEM}"
            ) from error
        return as_tensor(whole, "The loss").double().mean().item()


def _joined(batches: Sequence[tuple[Any, Samples]]) -> Any:
    """Graphs and nodes are counted on. A tensor that cannot be joined becomes None, since it may go unused."""
    tensors = [{leaf.path: leaf.tensor for leaf in leaves(arguments)} for arguments, _ in batches]

    def join(leaf: Leaf) -> Any:
        parts: list[Tensor] = []
        graphs = nodes = 0
        for own, (_, samples) in zip(tensors, batches, strict=True):
            y = own[leaf.path] if own[leaf.path].ndim else own[leaf.path].expand(samples.count)
            if samples.nodes is not None and leaf.name in ("batch", "edge_index", "ptr"):
                y = y + (graphs if leaf.name == "batch" else nodes)
                y = y[1:] if leaf.name == "ptr" and parts else y.T if leaf.name == "edge_index" else y
            parts.append(y)
            graphs, nodes = graphs + samples.count, nodes + (0 if samples.nodes is None else len(samples.nodes))
        if len({part.shape[1:] for part in parts}) > 1:
            return None
        return torch.cat(parts).T if nodes and leaf.name == "edge_index" else torch.cat(parts)

    return replace_leaves(batches[0][0], join)
