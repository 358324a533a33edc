"""A calculator and its frames as a module and its batches, for `analyze` and `survey`."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gbias.atoms._graphs import graph_of, joined
from gbias.atoms._reading import check_elements, read_frames, read_potential
from gbias.plugin import Potential

_ATOMS_A_BATCH = 64


class FrameEnergies(nn.Module):
    """Each frame's energy, from the positions. Its layers have the names that they have in the model."""

    def __init__(self, potential: Potential) -> None:
        super().__init__()
        self.potential = potential
        self.whole = [potential.model]  # In a list, so that it adds no prefix to the layers' names.
        for name, child in potential.model.named_children():
            self.add_module(name, child)

    def forward(
        self, pos: Tensor, batch: Tensor, numbers: Tensor, edge_index: Tensor, shifts: Tensor
    ) -> Tensor:
        vectors = pos[edge_index[1]] - pos[edge_index[0]] + shifts
        energies = self.potential.energies(self.whole[0], numbers, edge_index, vectors)
        return energies.new_zeros(int(batch.max()) + 1).index_add(0, batch, energies).to(pos)


def as_module(model: Any, inputs: object, layers: Any) -> tuple[Any, object, Any]:
    """Anything but a calculator stays as it is. A potential's "all" layers are the outputs of its blocks."""
    if isinstance(model, nn.Module) or not hasattr(model, "get_forces"):
        return model, inputs, layers
    potential, frames = read_potential(model, None), read_frames(inputs)
    check_elements(potential, frames)
    return (
        FrameEnergies(potential),
        _batches(potential, frames),
        list(potential.layers) if layers == "all" else layers,
    )


def _batches(potential: Potential, frames: Sequence[Any]) -> Iterator[dict[str, Tensor]]:
    size = max(1, _ATOMS_A_BATCH // max(map(len, frames)))
    for start in range(0, len(frames), size):
        part = frames[start : start + size]
        numbers, edges, vectors = joined([graph_of(atoms, potential) for atoms in part])
        pos = torch.cat([torch.tensor(atoms.positions) for atoms in part]).to(vectors)
        batch = torch.cat([numbers.new_full((len(atoms),), index) for index, atoms in enumerate(part)])
        shifts = vectors - (pos[edges[1]] - pos[edges[0]])
        yield {"pos": pos, "batch": batch, "numbers": numbers, "edge_index": edges, "shifts": shifts}
