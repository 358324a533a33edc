"""The table of entries, and the data that they share."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import torch

from gbias import groups, spaces
from tests.cases import group_named

NAN, OVERFLOW = "NaN", "overflow"
SCALES = ("1e-30", "1e30", "1e-30 in float64", "1e30 in float64", "1e4 in float16")
BROKEN = ("NaN", "inf")


def refusing(*cases, because):
    return dict.fromkeys(cases, because)


FINITE = refusing(*BROKEN, because="NaN or infinite")
SPREADING = dict.fromkeys(BROKEN, NAN)
OVERFLOWING = {"1e4 in float16": OVERFLOW}
REAL = {"complex": "must be real"}
NOT_EMPTY = {"empty": "one or more samples"}


@dataclass(frozen=True)
class Entry:
    """`call` maps `data` to tensors or numbers, and c·data to c^degree times those. None is no such law.

    `outcomes` has the message of each case that is refused, or NAN where the broken sample's result is not
    finite, or OVERFLOW where the model passes its dtype's range, and a result is right or not finite.
    Any other case gives the right value. With `is_rowwise`, each sample has a row of each result. With
    `is_on_device`, the tensors among them are on the device of the data.
    """

    call: Callable
    data: torch.Tensor
    degree: int | None
    outcomes: Mapping[str, str] = field(default_factory=dict)
    is_rowwise: bool = True
    is_on_device: bool = True

    def __call__(self, x):
        results = self.call(x)
        return list(results) if isinstance(results, list | tuple) else [results]


def whole(*shape, seed=0):
    """Small whole numbers, which every dtype holds exactly."""
    return torch.from_numpy(np.random.default_rng(seed).integers(-4, 5, shape)).double()


def like(x):
    """For a model that suits x: an array, integers and complex numbers meet a usual one."""
    if not isinstance(x, torch.Tensor):
        return {"dtype": torch.float32, "device": "cpu"}
    return {"dtype": x.dtype if x.is_floating_point() else torch.float32, "device": x.device}


def fitted(model, x):
    """A copy on x's device, whose weights are quarters, so that half precision rounds none of them."""
    model = copy.deepcopy(model)
    for seed, weight in enumerate(model.parameters()):
        weight.data = whole(*weight.shape, seed=seed + 1) / 4
    return model.to(**like(x))


def other(x, *shape):
    return whole(*shape, seed=9).to(**like(x))


D4, Q8 = groups.dihedral(4), groups.quaternion()
TURNS = groups.cyclic(4).irreps[1].matrices()[:, 0, 0]
TURNS = torch.stack([TURNS.real, -TURNS.imag, TURNS.imag, TURNS.real], 1).view(4, 2, 2).round()
AXES = torch.tensor([[0.0, 1, 0, 0, 0, 1, 1, 0, 0], [0, -1, 0, 1, 0, 0, 0, 0, 1]]).double().view(2, 3, 3)
LABELS = [0, 1, 1]
SIGNALS = {
    **{name: group_named(name) for name in ("C7", "D9", "Q8", "S4", "C3 x C4 x D4", "C7 : C3")},
    "shuffled": group_named("shuffled C2 x C6"),
    "band": D4.limited_to("A2", "E1"),
    **{name: getattr(groups, name)(2) for name in ("so2", "o2", "so3", "o3", "su2")},
}
SPHERE = spaces.sphere(2)
SPACES = {
    **{name: (group, group.grid_shape) for name, group in SIGNALS.items()},
    "p4m": ("p4m", (2, 4, 4)),
    "turns": (spaces.image("D4"), (5, 5)),
    "vectors": (spaces.vector_field("p4"), (2, 4, 4)),
    "disc": (spaces.disc("O(2)"), (6, 6)),
    "sphere": (SPHERE, SPHERE.grid_shape),
    "wind": (spaces.vector_field(SPHERE), (3, *SPHERE.grid_shape)),
    "irreps": ("2x0e + 3x1o", (11,)),
    "cloud": (spaces.point_cloud("SO(2)"), (5, 2)),
    "tokens": (spaces.tokens("p4m", prefix=1), (5, 2)),
    "sets": (spaces.sets(), (2, 5)),
    "matrices": (spaces.from_matrices("C4", TURNS), (2, 2)),
}
SOME_SPACES = {name: SPACES[name] for name in ("C7", "C3 x C4 x D4", "so3", "p4m", "irreps", "tokens", "sets")}

ENTRIES = {}


def add(name, call, data, degree, *outcomes, **options):
    """`name` is the public name, and after a space what tells its entries apart."""
    ENTRIES[name] = Entry(call, data, degree, {k: v for part in outcomes for k, v in part.items()}, **options)


def flat(coefficients):
    return torch.cat([stack.flatten(-3) for stack in coefficients._stacks], -1)
