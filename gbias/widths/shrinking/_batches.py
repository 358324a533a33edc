"""From a user's inputs to a bounded number of small batches, some of which are held out."""

import math
from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from gbias.widths.shrinking._running import Arguments, changed, each_batch, named_tensors

MAX_SAMPLES, MAX_ENTRIES = 8192, 2**26
FEWEST_SAMPLES = 5
_BATCH_SIZE = 32
_OF_NODES = ("pos", "positions", "edge_index", "edge_src")
_MAY_BE_UNKNOWN = (
    "y",
    "energy",
    "forces",
    "stress",
    "total_energy",
    "force_of_atoms",
    "mask",
    "attention_mask",
)
_NODE_INDICES = ("edge_index", "edge_src", "edge_dst")


def count_samples(arguments: Arguments, batch_name: str | None) -> int:
    """A graph that has no vector of its nodes' graphs is one sample."""
    tensors = named_tensors(arguments)
    if not tensors:
        raise TypeError("inputs must hold a tensor, but the model's arguments have none.")
    if (graphs := dict(tensors).get(batch_name or "")) is not None:
        return int(graphs.max()) + 1 if len(graphs) else 0
    if _is_one_graph(tensors) or not tensors[0][1].ndim:
        return 1
    return len(tensors[0][1])


def _is_one_graph(tensors: list[tuple[str, Tensor]]) -> bool:
    return any(name in _OF_NODES and x.ndim <= 2 for name, x in tensors)


def _part(arguments: Arguments, chosen: Tensor, batch_name: str | None) -> Arguments:
    """Some samples of a batch. A tensor's length tells whether its rows are samples, nodes or edges."""
    tensors, count = dict(named_tensors(arguments)), count_samples(arguments, batch_name)
    if len(chosen) == count:
        return arguments
    is_chosen = torch.isin(torch.arange(count), chosen)
    rows = {count: is_chosen}
    if (graphs := tensors.get(batch_name or "")) is None:
        return changed(arguments, lambda _, x: x[is_chosen] if x.shape[:1] == (count,) else x)
    nodes = is_chosen[graphs.cpu()]
    edges = next((nodes[torch.atleast_2d(tensors[n])[0].cpu()] for n in _NODE_INDICES if n in tensors), nodes)
    rows |= {
        3 * count: is_chosen.repeat_interleave(3),
        len(edges): edges,
        len(nodes): nodes,
    }  # Cells are 3 x 3.

    def cut(name: str, x: Tensor) -> Tensor:
        if name in _NODE_INDICES:
            return (nodes.cumsum(0) - 1).to(x)[x[..., edges]]
        if name == batch_name:
            return (is_chosen.cumsum(0) - 1).to(x)[x[nodes]]
        if name == "ptr":
            return nn.functional.pad(x.diff()[is_chosen].cumsum(0), (1, 0))
        if name == "cell" and len(x) == 3 * count:
            return x[is_chosen.repeat_interleave(3)]
        if x.ndim and len(edges) == len(x) and "edge" in name:
            return x[edges]
        return x[rows[len(x)]] if x.ndim and len(x) in rows else x

    return changed(arguments, cut)


def _merged(batches: list[Arguments], batch_name: str | None) -> list[Arguments]:
    """Plain batches of one shape become one, since a loader may be sorted by class."""
    alike = defaultdict(list)
    for index, arguments in enumerate(batches):
        tensors, count = named_tensors(arguments), count_samples(arguments, batch_name)
        is_plain = batch_name not in dict(tensors) and not _is_one_graph(tensors)
        is_plain = is_plain and all(x.shape[:1] == (count,) for _, x in tensors)
        alike[tuple((name, x.shape[1:]) for name, x in tensors) if is_plain else index].append(arguments)

    def merge(group: list[Arguments]) -> Arguments:
        columns = zip(*([x for _, x in named_tensors(each)] for each in group), strict=True)
        return changed(group[0], lambda _, x: torch.cat(next(columns)))

    return [merge(group) if group[1:] else group[0] for group in alike.values()]


def read_batches(
    model: nn.Module, inputs: object, kwargs: Mapping[str, object], batch_name: str | None
) -> tuple[list[Arguments], list[Arguments]]:
    """Those to fit on, and a fifth that is held out. Of too much data, a random part is kept."""
    device = next(model.parameters()).device
    generator = torch.Generator().manual_seed(int(torch.randint(2**31, ())))
    kept: list[tuple[float, float, Arguments]] = []  # A random rank, and the share of the limits that it takes

    def take(arguments: Arguments) -> None:
        if not (count := count_samples(arguments, batch_name)):
            return
        entries = sum(x.numel() for _, x in named_tensors(arguments))
        share = max(count / MAX_SAMPLES, entries / MAX_ENTRIES)
        if share > 1:
            most = max(FEWEST_SAMPLES, int(count / share))
            arguments, share = (
                _part(arguments, torch.randperm(count, generator=generator)[:most], batch_name),
                1,
            )
        for name, x in named_tensors(arguments):
            if x.is_floating_point() and name not in _MAY_BE_UNKNOWN and not x.isfinite().all():
                raise ValueError("The inputs are NaN or infinite in some samples. Leave those out.")
        rank = float(torch.rand((), generator=generator))
        kept.append((rank, share, changed(arguments, lambda _, x: x.detach().to(device, copy=True))))
        while len(kept) > FEWEST_SAMPLES and sum(each[1] for each in kept) > 1:
            kept.pop(max(range(len(kept)), key=lambda index: kept[index][0]))

    each_batch(model, inputs, kwargs, take)
    if not kept:
        raise ValueError("inputs has no samples. If it is an iterator, it may have been used up.")
    batches = _merged([each[2] for each in kept], batch_name)
    counts = [count_samples(each, batch_name) for each in batches]
    if sum(counts) < FEWEST_SAMPLES:
        raise ValueError(
            f"Too few samples: shrink holds a fifth out, so it needs {FEWEST_SAMPLES} or more, and received "
            f"{sum(counts)}. Pass a few hundred if you can."
        )
    size = min(_BATCH_SIZE, sum(counts) // FEWEST_SAMPLES)
    parts = [
        _part(arguments, chosen, batch_name)
        for arguments, count in zip(batches, counts, strict=True)
        for chosen in torch.randperm(count).tensor_split(math.ceil(count / size))
    ]
    parts = [parts[index] for index in torch.randperm(len(parts))]
    return parts[len(parts) // 5 :], parts[: len(parts) // 5]
