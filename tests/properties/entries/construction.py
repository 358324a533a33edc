"""Groups and spaces that are built from data."""

import torch

import gbias
from gbias import groups, spaces
from tests.properties.entries.table import (
    AXES,
    BROKEN,
    FINITE,
    Q8,
    REAL,
    SCALES,
    SIGNALS,
    TURNS,
    add,
    refusing,
    whole,
)


def add_groups():
    on_cpu = {"is_rowwise": False, "is_on_device": False}
    add(
        "groups.from_table",
        lambda x: groups.from_table(x).table(),
        groups.cyclic(2).table().double(),
        0,
        {"empty": "table is empty", "one": "must be square"},
        FINITE,
        **on_cpu,
    )
    add(
        "groups.from_permutations",
        lambda x: groups.from_permutations(x).table(),
        torch.eye(2).double(),
        None,
        {"empty": "no generators"},
        refusing(*SCALES, *BROKEN, "complex", because="not a permutation"),
        **on_cpu,
    )
    add(
        "groups.semidirect_product",
        lambda x: groups.semidirect_product("C2^2", "C2", x).table(),
        torch.eye(2).double().flip(0)[None],
        None,
        {"empty": "action has 0 maps"},
        refusing(*BROKEN, "complex", "1e30", "1e30 in float64", because="whole numbers"),
        refusing("1e-30", "1e-30 in float64", "1e4 in float16", because="not a homomorphism"),
        **on_cpu,
    )
    add(
        "groups.SampledGroup.limited_to",
        lambda x: len(groups.so3(3).limited_to(x).irreps),
        torch.tensor([1.0, 0]).double(),
        None,
        {"empty": "at least one irrep"},
        refusing(*SCALES, *BROKEN, "complex", because="has no irrep"),
        **on_cpu,
    )
    add(
        "spaces.from_matrices",
        lambda x: gbias.spectrum([[1, 2]], spaces.from_matrices("C2", x)).norm(1),
        torch.stack([torch.eye(2), torch.eye(2).flip(0)]).double(),
        None,
        refusing("empty", "one", because="Wrong shape"),
        REAL,
        FINITE,
        refusing(*SCALES, because="not orthogonal"),
        **on_cpu,
    )
    wrong = refusing(*SCALES, because="not a rotation") | FINITE
    for method in ("matrices", "character"):
        add(
            f"groups.Irrep.{method} finite",
            getattr(Q8.irreps[-1], method),
            torch.tensor([1.0, 0]).double(),
            None,
            refusing(*SCALES, *BROKEN, "complex", "bool", because="must be indices"),
            is_on_device=False,
        )
        for name, data in (("so3", AXES), ("o3", AXES), ("so2", TURNS), ("o2", TURNS), ("su2", TURNS)):
            add(
                f"groups.Irrep.{method} {name}",
                getattr(SIGNALS[name].irreps[-1], method),
                data,
                None,
                wrong,
                refusing("bool", "uint8", because="not a rotation"),
                {"complex": "not a rotation" if name == "su2" else "real matrices"},
            )
    for name, others in (("so2", ()), ("so3", (0.5, 1)), ("su2", (0, 1))):
        add(
            f"groups.LieGroup.from_angles {name}",
            lambda x, g=SIGNALS[name], others=others: g.from_angles(x, *others),
            whole(3),
            None,
            refusing(*BROKEN, "complex", because="real and finite"),
        )
