"""Groups and models that several test files share."""

import json
import random
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import nn

from gbias import groups
from gbias.groups import cyclic, dihedral, direct_product, quaternion, semidirect_product, symmetric

GAP_GROUPS = [json.loads(line) for line in (Path(__file__).parent / "data/small_groups.jsonl").open()]


def gap_entry(name):
    return next(entry for entry in GAP_GROUPS if name in (entry["id"], entry["name"]))


def shuffled_table(group, seed=0):
    """The same group with its elements, and so its identity, in other places."""
    order = np.random.default_rng(seed).permutation(group.order)
    return np.argsort(order)[group.table().numpy()[np.ix_(order, order)]]


def plane(n):
    return direct_product(cyclic(n), cyclic(n))


def p4m(n):
    return semidirect_product(plane(n), dihedral(4), [[[0, -1], [1, 0]], [[1, 0], [0, -1]]])


_BUILDERS = {
    "C1": lambda: cyclic(1),
    "C7": lambda: cyclic(7),
    "C12": lambda: cyclic(12),
    "D1": lambda: dihedral(1),
    "D2": lambda: dihedral(2),
    "D4": lambda: dihedral(4),
    "D9": lambda: dihedral(9),
    "D12": lambda: dihedral(12),
    "Q8": quaternion,
    "S1": lambda: symmetric(1),
    "S2": lambda: symmetric(2),
    "S4": lambda: symmetric(4),
    "C2^8": lambda: direct_product(*[cyclic(2)] * 8),
    "C3 x C4 x D4": lambda: direct_product(cyclic(3), cyclic(4), dihedral(4)),
    "S3 x C2 x C3 x C4": lambda: direct_product(symmetric(3), cyclic(2), cyclic(3), cyclic(4)),
    "D3 x C4 x C3": lambda: direct_product(dihedral(3), cyclic(4), cyclic(3)),
    "D3 x D4": lambda: direct_product(dihedral(3), dihedral(4)),
    "C65 x D1": lambda: direct_product(cyclic(65), dihedral(1)),
    "Q8 x C5": lambda: direct_product(quaternion(), cyclic(5)),
    "S3 x Q8": lambda: direct_product(symmetric(3), quaternion()),
    "C4 x S3 x C3": lambda: direct_product(cyclic(4), symmetric(3), cyclic(3)),
    "C3 x (C4 x D9)": lambda: direct_product(cyclic(3), direct_product(cyclic(4), dihedral(9))),
    "C5 x A4": lambda: direct_product(cyclic(5), groups.from_permutations(gap_entry("A4")["generators"])),
    "C4 x (C7 : C3)": lambda: direct_product(cyclic(4), group_named("C7 : C3")),
    "C7 : C3": lambda: semidirect_product(cyclic(7), cyclic(3), [2]),
    "C5 : C4, dicyclic": lambda: semidirect_product(cyclic(5), cyclic(4), [-1]),
    "C3 : Q8": lambda: semidirect_product(cyclic(3), quaternion(), [-1, 1]),
    "(C2 x C4) : C4": lambda: semidirect_product(
        direct_product(cyclic(2), cyclic(4)), cyclic(4), [[[1, 1], [2, 1]]]
    ),
    "(C5 x C5) : Q8": lambda: semidirect_product(plane(5), quaternion(), [[[2, 0], [0, 3]], [[0, 1], [4, 0]]]),
    "p4m on 4x4": lambda: p4m(4),
    "shuffled C2 x C6": lambda: groups.from_table(shuffled_table(direct_product(cyclic(2), cyclic(6)))),
    "shuffled S4": lambda: groups.from_table(shuffled_table(symmetric(4))),
    "shuffled, x C3": lambda: direct_product(group_named("shuffled C2 x C6"), cyclic(3)),
    "shuffled, : C2": lambda: semidirect_product(group_named("shuffled C2 x C6"), cyclic(2), [-1]),
    "C5 : shuffled": lambda: semidirect_product(
        cyclic(5),
        group_named("shuffled S4"),
        group_named("shuffled S4").irreps[1].character().real.round().long(),
    ),
}
GROUP_NAMES = list(_BUILDERS)


@cache
def group_named(name):
    return _BUILDERS[name]()


def random_action(group, picks):
    """The picked irreps as real matrices, summed and put in a random orthonormal basis."""
    parts = [group.irreps[pick % len(group.irreps)].matrices() for pick in picks]
    real = [torch.cat([torch.cat([m.real, -m.imag], 2), torch.cat([m.imag, m.real], 2)], 1) for m in parts]
    summed = torch.stack([torch.block_diag(*blocks) for blocks in zip(*real, strict=True)])
    basis = torch.linalg.qr(torch.randn_like(summed[0])).Q
    return basis @ summed @ basis.T


def mlp(outputs=3, inputs=8):
    return nn.Sequential(nn.Linear(inputs, 16), nn.Tanh(), nn.Linear(16, outputs))


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Restless(nn.Linear):
    """Changes all that it can: its weights on eval(), as LoRA does, and the rest on every call."""

    def __init__(self):
        super().__init__(8, 8)
        self.register_buffer("calls", torch.zeros(()))
        self.merged = False
        self.log, self.latest_by_name, self.total = [], {}, torch.zeros(())
        self.generator, self.rng = torch.Generator(), np.random.default_rng(0)
        self.state = {"h": torch.zeros(())}

    def train(self, mode=True):
        if self.merged == mode:
            self.weight.data += -0.1 if mode else 0.1
            self.merged = not mode
        return super().train(mode)

    def forward(self, x):
        self.calls += 1
        self.log.append(len(x))
        self.state["h"].add_(1 + self.rng.random())
        self.latest_by_name["x"] = x
        self.total += torch.rand((), generator=self.generator)
        self.register_buffer("latest", x.detach(), persistent=False)
        self.noise = torch.rand(()) + random.random() + np.random.rand()
        return super().forward(x.mul_(2))


class Shared(list):
    """A list that a model's copy shares, as it does whatever has a finalizer. So it sees gbias's own passes."""

    def __del__(self):
        pass
