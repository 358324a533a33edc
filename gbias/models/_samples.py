"""What a sample is: a row of axis 0, or a graph, whose nodes and edges are rows."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from gbias.models._trees import Leaf
from gbias.spectra import row_peaks

POSITIONS = ("pos", "positions", "coords", "coordinates")
EDGE_VECTORS = ("edge_vec", "edge_vectors")
MAX_ENTRIES = 2**29

Owners = Int[Tensor, " rows"] | None
"""The sample that each row of a tensor belongs to. With None, row i is sample i."""


@dataclass(frozen=True, eq=False)
class Samples:
    """`nodes` and `edges` give the graph of each, where the inputs say."""

    count: int
    device: torch.device
    nodes: Owners = None
    edges: Owners = None

    def owners_of(self, y: Tensor) -> Tensor | None:
        """Of the rows of axis 0, by their number alone."""
        known = (self.nodes, self.edges, torch.arange(self.count, device=self.device))
        return next((each for each in known if each is not None and y.shape[:1] == each.shape), None)


def find_samples(found: list[Leaf], chosen: Leaf | None, batch: str | bool | None) -> Samples:
    first = (chosen or found[0]).tensor
    if batch is False or (batch is None and len(found) == len(found[0].path) == 1):
        return Samples(len(first) if first.ndim else 1, first.device)
    indices = {leaf.name: leaf.tensor for leaf in found if _is_index(leaf.tensor)}
    nodes, edges = indices.get(str(batch or "batch")), indices.get("edge_index")
    if batch is not None and (nodes is None or nodes.ndim != 1):
        raise ValueError(f"batch={batch!r} names no vector of integers among the inputs {', '.join(indices)}.")
    if edges is not None and edges.shape[:-1] != (2,):
        edges = None
    if nodes is None or nodes.ndim != 1:
        positions = [leaf for leaf in found if leaf.name in POSITIONS and leaf.tensor.ndim == 2]
        # Positions that are an argument of their own may as well be a batch of single vectors.
        if (edges is None or first.ndim > 2) and not any(len(leaf.path) > 1 for leaf in positions):
            return Samples(len(first) if first.ndim else 1, first.device)
        features = [leaf for leaf in found if leaf.name == "x"]
        size = len([*positions, *features, chosen or found[0]][0].tensor)
        single = torch.zeros(size, dtype=torch.int64, device=first.device)
        return Samples(1, first.device, single, None if edges is None else single.new_zeros(edges.shape[1]))
    if not len(nodes) or nodes.min() < 0:
        raise ValueError("The batch vector must give each node's graph, counted from 0, and cannot be empty.")
    count = len(indices["ptr"]) - 1 if "ptr" in indices else int(nodes.max()) + 1
    return Samples(count, first.device, nodes.long(), None if edges is None else nodes.long()[edges[0]])


def _is_index(tensor: Tensor) -> bool:
    return tensor.dtype in (torch.int64, torch.int32)


def check_size(entries: int, what: str, remedy: str) -> None:
    if entries > MAX_ENTRIES:
        raise ValueError(f"{what} would have {entries:,} entries, and the limit is {MAX_ENTRIES:,}. {remedy}")


def by_row(values: Tensor, owners: Owners, like: Tensor) -> Tensor:
    """One value a sample, spread so that it broadcasts over `like`."""
    return (values if owners is None else values[owners]).view(-1, *[1] * (like.ndim - 1))


def peaks(x: Tensor, owners: Owners, count: int) -> Float[Tensor, " batch"]:
    """Each sample's largest magnitude, or NaN if it has one."""
    rows = row_peaks(x.reshape(len(x), x.shape[1:].numel()))
    return rows if owners is None else rows.new_zeros(count).scatter_reduce_(0, owners, rows, "amax")


def padded(x: Tensor, owners: Tensor, count: int) -> tuple[Float[Tensor, "batch rows ..."], np.ndarray]:
    """Each sample's rows and then zeros, which change no singular value. And how many rows each has."""
    sizes = torch.bincount(owners, minlength=count)
    on_host = sizes.cpu().numpy()
    shape = torch.Size((count, max(int(on_host.max()), 1), *x.shape[1:]))
    check_size(shape.numel(), "The graphs, padded to the largest,", "Use smaller batches.")
    ordered, order = owners.sort(stable=True)
    places = torch.arange(len(owners), device=x.device) - (sizes.cumsum(0) - sizes)[ordered]
    rows = torch.empty_like(order).scatter_(0, order, ordered * shape[1] + places)
    return x.new_zeros(count * shape[1], *shape[2:]).index_copy_(0, rows, x).view(shape), on_host
