"""The paper's networks."""

import copy
from functools import cache

import torch

from gbias import linear, spaces
from tests.properties.entries.table import (
    BROKEN,
    D4,
    FINITE,
    LABELS,
    NOT_EMPTY,
    Q8,
    REAL,
    SCALES,
    SIGNALS,
    SPREADING,
    add,
    fitted,
    like,
    refusing,
    whole,
)

TURNED = spaces.image("p4").bind((1, 2, 2))


def trained(x, y=LABELS, **options):
    model = fitted(linear.GCNN(D4, 2, seed=0, device="cpu", **options), x)
    history = linear.train(model, x, y[: len(x)], 5, progress=False, every=5)
    return [history.fourier_norm, history.real_norm]


def solved(x, y=LABELS, depth=1):
    solution = linear.solve("C4", x, y[: len(x)], depth, restarts=2)
    return [
        1 / solution.norm,
        1 / solution.lower_bound,
        1 / solution.model.linearization().double().abs().max(),
    ]


@cache
def optimum():
    return linear.solve("C4", whole(3, 4), LABELS).model


def certified(x, y=LABELS):
    certificate = linear.certify(copy.deepcopy(optimum()).to(like(x)["device"]), x, y[: len(x)])
    return [certificate.residual + 1, certificate.norm * certificate.margin, certificate.balance]


def certified_from_outside(x):
    model = fitted(torch.nn.Sequential(copy.deepcopy(optimum())), x)
    model = model if model[0].weights[0].dtype == torch.float64 else model.float()
    certificate = linear.certify(model, x, LABELS[: len(x)])
    return [certificate.residual + 1, certificate.balance, certificate.prices["k=1"]]


def fitted_in_a_space(x):
    targets = torch.tensor([1.0, -2, 3], device="cpu")[: len(x)]
    solution = linear.solve(TURNED, x.reshape(len(x), 2, 2), targets, loss="squared")
    return [1 / solution.norm, 1 / solution.model.linearization().double().abs().max()]


def compressed(x):
    return linear.compress(fitted(linear.GCNN(D4, 2, seed=0, device="cpu"), x), x, LABELS[: len(x)]).accuracy


def add_linear():
    networks = {
        "GCNN.{}": linear.GCNN(Q8, seed=0),
        "GCNN.{} relu": linear.GCNN(D4, relu=True, pooling=True, support=[0, 1], seed=0),
        "GCNN.{} so3": linear.GCNN(SIGNALS["so3"], 2, classes=3, seed=0),
        "CNN.{}": linear.CNN(D4, seed=0),
        "FullyConnected.{}": linear.FullyConnected(D4, 2, relu=True, seed=0),
    }
    for name, model in networks.items():
        for method in ("forward", "features"):
            add(
                f"linear.{name.format(method)}",
                lambda x, m=model, f=method: getattr(fitted(m, x), f)(x),
                whole(3, *model.group.grid_shape),
                1,
                REAL,
                SPREADING,
            )
    add(
        "linear.compress model",
        lambda x: linear.compress(fitted(networks["GCNN.{}"], x)).model(x),
        whole(3, 8),
        1,
        REAL,
        SPREADING,
    )
    task = {"empty": "Wrong shape", "one": "two classes"} | REAL | FINITE
    whole_task = {"is_rowwise": False, "is_on_device": False}
    add("linear.train", trained, whole(3, 8), None, task, **whole_task)
    add("linear.solve", solved, whole(3, 4), 1, task, {"bool": "not linearly separable"}, **whole_task)
    add(
        "linear.solve depth 2",
        lambda x: solved(x, depth=2),
        whole(3, 4),
        1,
        task,
        {"bool": "not linearly separable"},
        **whole_task,
    )
    add("linear.certify", certified, whole(3, 4), 0, task, **whole_task)
    add("linear.certify any model", certified_from_outside, whole(3, 4), 0, task | NOT_EMPTY, **whole_task)
    add(
        "linear.solve regression",
        fitted_in_a_space,
        whole(3, 4),
        1,
        {"empty": "Wrong shape"} | REAL | FINITE,
        {"bool": "No β fits"},
        **whole_task,
    )
    add(
        "linear.GCNN.forward in a space",
        lambda x: fitted(linear.GCNN(TURNED, seed=0, device="cpu"), x)(x),
        whole(3, 2, 2),
        1,
        REAL,
        SPREADING,
    )
    add("linear.compress", compressed, whole(3, 8), 0, task, **whole_task)
    add(
        "linear.certify labels",
        lambda y: certified(whole(3, 4), y),
        torch.tensor(LABELS).double(),
        0,
        refusing("empty", "one", because="one label a sample"),
        refusing(*BROKEN, because="two classes"),
        REAL,
        **whole_task,
    )
    for name in ("GCNN", "CNN"):
        add(
            f"linear.{name} support",
            lambda x, name=name: list(getattr(linear, name)(D4, support=x, seed=0, device="cpu").support),
            torch.tensor([1.0, 0]).double(),
            None,
            refusing("empty", "complex", *SCALES, *BROKEN, because="must list indices"),
            **whole_task,
        )
    add("linear.data_tensor", lambda x: linear.data_tensor(x, D4, 2), whole(3, 8), 1, SPREADING)
    add(
        "linear.uncertainty",
        lambda x: linear.uncertainty(x, D4).product,
        whole(3, 8),
        0,
        FINITE,
        NOT_EMPTY,
    )
