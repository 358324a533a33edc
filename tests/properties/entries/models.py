"""What is measured on a user's model."""

import warnings

import torch
from torch import nn

import gbias
from tests.properties.entries.table import (
    D4,
    FINITE,
    NOT_EMPTY,
    OVERFLOWING,
    SPREADING,
    add,
    fitted,
    other,
    refusing,
    whole,
)

MLP = nn.Sequential(nn.Linear(8, 6, bias=False), nn.LeakyReLU(0.5), nn.Linear(6, 1, bias=False))


def figures(result):
    return [result.norm, result.effective_rank, result.layers["0"].norm]


def analysed(x):
    return figures(gbias.analyze(fitted(MLP, x), x, D4, layers={"0": "D3"}))


def recorded(x, is_fixed):
    model = fitted(MLP, x)
    with gbias.attach(model, D4, layers={"0": "D3"}, inputs=x if is_fixed else None) as probe:
        probe.record(None if is_fixed else x)
    return figures(probe.history[-1])


def ablated(x):
    result = gbias.ablate(fitted(MLP, x), x, lambda y: y.abs(), D4, rank=2)
    return [result.full, result.kept, result.removed]


def surveyed(x):
    model = fitted(MLP, x)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Too few sites|In '0' the")
        layer = gbias.survey(model, x, layers={"0": "C6"}).layers["0"]
    return [torch.cat(list(values.values())) for values in (layer.balanced, layer.activations)]


def swept(x):
    model, seen = fitted(MLP, x), other(x, 40, 8)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This data is unlike")
        result = gbias.sweep(model, x, lambda y: y.abs(), gbias.survey(model, seen, layers={"0": "C6"}), 0.5)
    return [result.full, result.rows[0]["loss"]]


def cut_by_error(x):
    model = fitted(MLP, x)
    survey = gbias.survey(model, other(x, 40, 8), layers={"0": "C6"})
    return [float(survey.cut(error=0, inputs=x).layers["0"].channels)]


def shrunk(x):
    """Its hidden units repeat, so the small model is the same for any inputs."""
    model = fitted(MLP, x)
    model[0].weight.data[3:] = model[0].weight.data[:3]
    return gbias.shrink(model, x, steps=0).model(other(x, 3, 8))


def add_models():
    inputs = (
        NOT_EMPTY | OVERFLOWING | refusing("int64", "uint8", "bool", "complex", because="real floating point")
    )
    x = whole(3, 8)
    add("analyze", analysed, x, 0, inputs, SPREADING)
    add("attach", lambda x: recorded(x, True), x, 0, inputs, SPREADING, is_on_device=False)
    add("Probe.record", lambda x: recorded(x, False), x, 0, inputs, SPREADING, is_on_device=False)
    add(
        "linearization_penalty",
        lambda x: gbias.linearization_penalty(fitted(MLP, x), x, D4),
        x,
        0,
        inputs,
        SPREADING,
    )
    add("survey", surveyed, x, 1, inputs, FINITE, {"1e4 in float16": "NaN or infinite"}, is_rowwise=False)
    add("sweep", swept, x, 1, inputs, FINITE, {"1e4 in float16": "NaN or infinite"}, is_rowwise=False)
    add(
        "Survey.cut",
        cut_by_error,
        x,
        0,
        inputs,
        FINITE,
        {"1e4 in float16": "NaN or infinite"},
        is_rowwise=False,
    )
    too_few = {"empty": "no samples", "one": "Too few samples", "1e4 in float16": "NaN or infinite"}
    add("shrink", shrunk, whole(60, 8), 0, inputs, FINITE, too_few, is_rowwise=False)
    add("ablate", ablated, x, 1, inputs, FINITE, is_rowwise=False)
    few = refusing("empty", "one", because="two samples or more")
    whole_numbers = refusing("int64", "uint8", "bool", because="cannot hold")
    for name, transform, refusals in (("finite", D4, {}), ("irreps", "2x0e + 2x1o", whole_numbers)):
        add(
            f"invariance_error {name}",
            lambda x, t=transform: gbias.invariance_error(lambda x: x[:, 1:], x, t, elements=8),
            x,
            0,
            few,
            FINITE,
            refusals,
            is_rowwise=False,
        )
        add(
            f"equivariance {name}",
            lambda x, t=transform: gbias.equivariance(lambda x: x[:, 1:], x, t, elements=8, fit=True).interval,
            x,
            0,
            few,
            FINITE,
            refusals,
            is_rowwise=False,
        )
        add(
            f"orbit_spectrum {name}",
            lambda x, t=transform: gbias.orbit_spectrum(lambda x: x[:, 1:], x, t, max_degree=1).norm(1),
            x,
            1,
            NOT_EMPTY,
            SPREADING,
            refusals,
        )
