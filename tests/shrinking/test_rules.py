"""Where half of the units repeat or are unused, half the width gives the same output, under every rule."""

import numpy as np
import pytest
import torch
from e3nn import o3
from torch import nn

import gbias
from gbias.models import signature_of
from gbias.rules import RadialRule
from gbias.widths.shrinking._running import Task, refresh
from gbias.widths.shrinking._shrinker import Shrinker
from tests.shrinking.cases import CASES

pytestmark = pytest.mark.slow

WIDTH = 2
# These norms mix the channels, so that none is unused.
MIXING = ("layer norm", "group norm")


def call(model, x):
    with torch.no_grad():
        return model(**x) if isinstance(x, dict) and not hasattr(model, "max_radius") else model(x)


def make_redundant(model, x, how):
    """Each width's odd units repeat its even ones, or nothing reads them."""
    task = Task(model, [signature_of(model).arguments(x, {})], lambda y: [y])
    units = Shrinker(task, progress=False).units
    origin = np.arange(units.count)
    for width in units.widths:
        origin[width.units[1::2]] = width.units[::2]
    is_spare, sources = origin != np.arange(units.count), units.radial_sources().values()
    for name, layer in units.layers.items():
        if name not in units.linear:
            for key, tensor in layer.rule.module.state_dict().items():
                if key.endswith(("weight", "bias", "biases", "mean", "var")):
                    if how == "unused":
                        tensor.uniform_(0.5, 1.5)
                    elif isinstance(layer.rule.module, nn.Embedding):
                        tensor[:, 1::2] = tensor[:, ::2]
                    else:
                        tensor.fill_(0.7)
        elif not isinstance(layer.rule, RadialRule):
            weights = [torch.randn_like(w) / len(w) ** 0.5 for w in layer.rule.weights()]
            columns = {}
            for block, weight in zip(layer.rule.blocks, weights, strict=True):
                features, outputs = units.numbers_of(layer, block)
                if how == "unused":
                    weight[is_spare[units.unit[features]].any(1)] = 0
                    weight[:, is_spare[units.unit[outputs]] & (name in sources)] = 0
                    continue
                for column, pair in enumerate(zip(units.unit[outputs], units.second[outputs], strict=True)):
                    columns.setdefault(pair, []).append(weight[:, column])
            for (first, second), own in columns.items():
                for column, repeated in zip(own, columns[origin[first], origin[second]], strict=True):
                    column.copy_(repeated)
            layer.rule.set_weights(weights)
    refresh(model)


@pytest.mark.parametrize(
    ("case", "how"),
    [(case, how) for case in CASES for how in ("repeat", "unused")[: 1 if case in MIXING else 2]],
)
def test_half_the_width_gives_the_same_output(case, how):
    build, data = CASES[case]
    model, x, fresh = build(2 * WIDTH).eval(), data(), data()
    make_redundant(model, x, how)
    expected = call(model, fresh)
    small = gbias.shrink(model, x, keep=0.5, steps=0, even=True)
    assert small.unchanged == {}
    assert small.keep == 0.5
    spread = (expected - expected.mean(0)).norm()
    assert (call(small.model, fresh) - expected).norm() < 2e-4 * spread + 2e-6 * expected.norm()
    assert torch.equal(call(model, fresh), expected)

    rebuilt = build(WIDTH).eval()
    rebuilt.load_state_dict(small.model.state_dict())
    refresh(rebuilt)
    torch.testing.assert_close(call(rebuilt, fresh), call(small.model, fresh))
    assert [type(each).__qualname__ for each in small.model.modules()] == [
        type(each).__qualname__ for each in rebuilt.modules()
    ]


def test_the_repeats_are_found_in_layers_of_unlike_widths():
    """Without even=True, and with the repeats written by hand."""
    model = nn.Sequential(nn.Linear(9, 12), nn.Tanh(), nn.Linear(12, 12), nn.Tanh(), nn.Linear(12, 9)).double()
    for layer, distinct in ((model[0], 9), (model[2], 3)):
        for parameter in layer.parameters():
            parameter.data = parameter.data[torch.arange(12) % distinct]
    x = torch.randn(400, 9).double()
    small = gbias.shrink(model, x, keep=0.5, steps=0)
    assert small.widths == {"0": {"": 9}, "2": {"": 3}}
    assert (small.model(x) - model(x)).abs().max() < 1e-8


def test_a_square_needs_no_more_copies_than_its_input_spans():
    wide = "8x0e + 8x1o"
    model = nn.Sequential(o3.Linear("2x0e + 2x1o", wide), o3.TensorSquare(wide, "0e"))
    small = gbias.shrink(model, torch.randn(256, 8), keep=0.25, steps=0)
    assert small.widths == {"0": {"0e": 2, "1o": 2}}
    assert small.error < 1e-3
