"""Transformation Networks."""

import numpy as np
import torch

from gbias import spaces, tn
from tests.properties.entries.table import (
    D4,
    FINITE,
    OVERFLOWING,
    REAL,
    SPREADING,
    add,
    fitted,
    like,
    refusing,
    whole,
)


def learnt_templates(x):
    layer = fitted(tn.Layer("C4", templates=2, seed=0, device="cpu"), x)
    tn.learn_templates(layer, x, seed=0)
    return layer.nodes[0].templates


def frames(x):
    """Each patch, and then that patch rolled."""
    return x[:, [[0, 1, 2], [2, 0, 1]]] if isinstance(x, np.ndarray) else torch.stack([x, x.roll(1, 1)], 1)


def add_transformation_networks():
    turns = spaces.image("C4")
    network = tn.Network(tn.Layer(turns, 2, 2, seed=0), tn.Layer(turns, 2, 3, in_channels=2, seed=0))
    modules = {
        "Node.forward": (tn.Node(D4, templates=2), (8,), 1),
        "Node.forward fft": (tn.Node("p4m", 6, 2, pooling="mean_relu"), (6, 6), 1),
        "Node.forward long": (tn.Node("C300", templates=2, activation="none"), (300,), 1),
        "Node.forward blocks": (tn.Node("1o + 0e", pooling="mean", activation="leaky"), (4,), 1),
        "Node.forward moment": (tn.Node(D4, pooling="moment"), (8,), 2),
        "Node.forward smooth": (tn.Node(D4, pooling="log_sum_exp", activation="none"), (8,), None),
        "Layer.forward": (network.layers[0], (4, 4), 1),
        "Network.forward": (network, (4, 4), 1),
    }
    for name, (module, shape, degree) in modules.items():
        add(
            f"tn.{name}",
            lambda x, m=module: fitted(m, x)(x),
            whole(3, *shape),
            degree,
            REAL,
            SPREADING,
            OVERFLOWING if module is network else {},
        )
    add(
        "tn.Network.random_transformation",
        lambda x: fitted(network, x).random_transformation(seed=0)(x),
        whole(3, 4, 4),
        1,
        REAL,
        SPREADING,
    )
    add("tn.FractionalPower.forward", tn.FractionalPower(), whole(3, 4), None, REAL, SPREADING)
    add("tn.Radial.forward", tn.Radial(), whole(3, 4), None, SPREADING)
    add("tn.Radial.forward unit", tn.Radial(unit=True), whole(3, 4), 0, SPREADING)
    for name in ("Node", "Layer"):
        add(
            f"tn.{name} templates",
            lambda x, name=name: next(getattr(tn, name)("C4", templates=x, **like(x)).parameters()),
            whole(3, 4),
            1,
            REAL,
            FINITE,
            {"empty": "Wrong shape"},
        )
    data = REAL | FINITE
    together = {"is_rowwise": False}
    add(
        "tn.check_conditions",
        lambda x: [
            1 + getattr(tn.check_conditions("leaky", "0e + 1o", x), e) for e in ("unitarity", "stability")
        ][1:],
        whole(3, 4),
        0,
        data,
        {"empty": "batch of samples"},
        **together,
    )
    add(
        "tn.induced_action",
        lambda x: tn.induced_action("relu", "C4", x),
        whole(6, 4),
        0,
        data,
        {"empty": "batch of samples"},
        **together,
    )
    add(
        "tn.learn_templates",
        learnt_templates,
        whole(5, 4),
        0,
        data,
        refusing("empty", "one", because="distinct patches"),
        **together,
    )
    few = {"empty": "Expected .* frames", "one": "Too few pairs"}
    add(
        "tn.learn_group",
        lambda x: tn.learn_group(frames(x)).matrices,
        whole(12, 3),
        0,
        data,
        few,
        is_on_device=False,
        **together,
    )
    add(
        "tn.learn_layer",
        lambda x: tn.learn_layer(frames(x)[:, :, None], 2, seed=0, device=like(x)["device"]).nodes[0].templates,
        whole(12, 3),
        0,
        data,
        few,
        **together,
    )
