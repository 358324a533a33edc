"""A small potential on graphs, in the ways in which people write one."""

from functools import cache

import torch
from e3nn import nn as enn
from e3nn import o3
from torch import nn

FEATURES, HARMONICS = o3.Irreps("2x0e + 1x1o"), o3.Irreps("0e + 1o + 2e")


class Potential(nn.Module):
    """Finds its own edges."""

    def __init__(self):
        super().__init__()
        gate = enn.Gate("3x0e", [torch.tanh], "4x0e", [torch.sigmoid], "2x1o + 2x2e")
        self.harmonics = o3.SphericalHarmonics(HARMONICS, normalize=False)
        self.message = o3.FullyConnectedTensorProduct(FEATURES, HARMONICS, gate.irreps_in)
        self.update = nn.Sequential(gate, o3.Linear(gate.irreps_out, gate.irreps_out))
        self.readout = o3.FullyConnectedTensorProduct(gate.irreps_out, gate.irreps_out, "0e")

    def forward(self, pos, x, batch):
        distances = torch.cdist(pos, pos)
        source, target = ((batch[:, None] == batch) & (distances > 0) & (distances < 9)).nonzero().unbind(1)
        messages = self.message(x[source], self.harmonics(pos[source] - pos[target]))
        hidden = self.update(messages.new_zeros(len(x), messages.shape[1]).index_add(0, target, messages))
        return pos.new_zeros(int(batch.max()) + 1, 1).index_add(0, batch, self.readout(hidden, hidden))


@cache
def potential():
    """Shared, since e3nn takes a second to build one."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return Potential()


class Taking(nn.Module):
    """The potential behind another signature."""

    def __init__(self, call):
        super().__init__()
        self.net, self.call = potential(), call

    def forward(self, data):
        return self.call(self, data)


def graphs(*sizes):
    return [{"x": torch.randn(size, FEATURES.dim), "pos": torch.randn(size, 3) / 2} for size in sizes]


def collate(parts):
    batch = torch.cat([torch.full((len(part["pos"]),), index) for index, part in enumerate(parts)])
    return {key: torch.cat([part[key] for part in parts]) for key in ("x", "pos")} | {"batch": batch}
