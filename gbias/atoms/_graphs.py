"""A frame as tensors, and a model's energies, forces and virial on it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn

from gbias.plugin import Potential

if TYPE_CHECKING:
    from ase import Atoms


class Graph(NamedTuple):
    numbers: Tensor
    edges: Tensor
    vectors: Tensor

    def nudged(self, length: float) -> Graph:
        """With the atoms moved at random, and the same edges."""
        moves = length * torch.randn(len(self.numbers), 3).to(self.vectors)
        return self._replace(vectors=self.vectors + moves[self.edges[1]] - moves[self.edges[0]])


class Response(NamedTuple):
    """Each atom's energy and force, and the virial."""

    energies: Tensor
    forces: Tensor
    virial: Tensor


def graph_of(atoms: Atoms, potential: Potential) -> Graph:
    from ase.neighborlist import neighbor_list

    first, second, vectors = neighbor_list("ijD", atoms, potential.cutoff, max_nbins=len(atoms))
    weight = next(potential.model.parameters())
    numbers, first, second = (
        torch.as_tensor(x, device=weight.device).long() for x in (atoms.numbers, first, second)
    )
    return Graph(numbers, torch.stack([first, second]), torch.as_tensor(vectors).to(weight))


def respond(potential: Potential, model: nn.Module, graph: Graph, with_graph: bool = False) -> Response:
    with torch.enable_grad():
        vectors = graph.vectors.detach().requires_grad_()
        energies = potential.energies(model, graph.numbers, graph.edges, vectors)
        (gradients,) = torch.autograd.grad(energies.sum(), vectors, create_graph=with_graph)
        forces = gradients.new_zeros(len(graph.numbers), 3).index_add(0, graph.edges[0], gradients)
        forces = forces.index_add(0, graph.edges[1], -gradients)
        return Response(energies if with_graph else energies.detach(), forces, graph.vectors.T @ gradients)


def joined(graphs: Sequence[Graph]) -> Graph:
    starts = itertools.accumulate((len(graph.numbers) for graph in graphs), initial=0)
    edges = torch.cat([graph.edges + start for graph, start in zip(graphs, starts, strict=False)], dim=1)
    return Graph(torch.cat([g.numbers for g in graphs]), edges, torch.cat([g.vectors for g in graphs]))


def cluster(graph: Graph, size: int) -> Graph:
    """The first atom and its nearest neighbours, if the graph has more atoms than that."""
    if len(graph.numbers) <= size:
        return graph
    own = graph.edges[0] == 0
    nearest = graph.edges[1, own][graph.vectors[own].norm(dim=1).argsort()][: size - 1]
    stays = torch.isin(torch.arange(len(graph.numbers)).to(nearest), nearest)
    stays[0] = True
    inside = stays[graph.edges].all(0)
    return Graph(graph.numbers[stays], (stays.cumsum(0) - 1)[graph.edges[:, inside]], graph.vectors[inside])
