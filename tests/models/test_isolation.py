import gc
import random
import threading
import weakref
from functools import lru_cache, partial

import numpy as np
import pytest
import torch
from torch import nn

import gbias
from gbias import groups
from tests.cases import Lambda, Restless, Shared, mlp
from tests.reference import assert_close, state_of

SQUARE = groups.dihedral(4)


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("mode", ["train", "eval", "mixed"])
def test_the_model_is_left_exactly_as_found(mode, fails):
    model = nn.Sequential(Restless(), nn.BatchNorm1d(8), nn.Dropout(), mlp(), Lambda(lambda y: y[:, 9 * fails]))
    model.train(mode != "eval")
    model[1].train(mode == "train")
    x = torch.randn(4, 8)

    def everything():
        first = model[0]
        own = (
            first.merged,
            len(first.log),
            len(first.latest_by_name),
            first.total.item(),
            first.state["h"].item(),
            str(first.rng.bit_generator.state),
        )
        streams = first.generator.get_state().tolist(), random.getstate(), np.random.get_state()[2]
        return state_of(model), own, x.tolist(), streams

    before = everything()
    if fails:
        with pytest.raises(IndexError):
            gbias.analyze(model, x, SQUARE)
    else:
        assert gbias.analyze(model, x, SQUARE).norm.isfinite().all()
    assert everything() == before
    assert not x.requires_grad
    assert all(weight.grad is None for weight in model.parameters())


def test_a_scripted_model_is_left_as_found():
    model = torch.jit.script(nn.Sequential(nn.BatchNorm1d(8), mlp()))
    before = state_of(model)
    gbias.analyze(model, torch.ones(4, 8), SQUARE, depth=2)
    assert state_of(model) == before


def test_an_analysis_between_forward_and_backward_changes_no_gradient():
    model, x = nn.Sequential(nn.BatchNorm1d(8), mlp()), torch.randn(4, 8)
    expected = torch.autograd.grad(model(x).square().sum(), list(model.parameters()))
    loss = model(x).square().sum()
    gbias.analyze(model, x, SQUARE)
    loss.backward()
    assert all(torch.equal(weight.grad, e) for weight, e in zip(model.parameters(), expected, strict=True))


class Helper:
    def __init__(self, **parts):
        vars(self).update(parts)


class Slotted:
    __slots__ = ("inner",)

    def __init__(self, inner):
        self.inner = inner


class Registry:
    pass


def by_closure(model):
    return lambda x: model.inner(x)


def by_class(model):
    Registry.inner = model.inner
    return lambda x: Registry.inner(x)


PATHS = {
    "closure": by_closure,
    "method": lambda model: model.inner.forward,
    "partial": lambda model: partial(nn.Sequential.__call__, model.inner),
    "list": lambda model: (lambda held: lambda x: held["a"][0](x))({"a": [model.inner]}),
    "weak reference": lambda model: (lambda held: lambda x: held()(x))(weakref.ref(model.inner)),
    "object": lambda model: (lambda held: lambda x: held.inner(x))(Helper(inner=model.inner)),
    "nested objects": lambda model: (lambda held: lambda x: held.a.b.c(x))(
        Helper(a=Helper(b=Helper(c=model.inner)))
    ),
    "weak proxy": lambda model: partial(weakref.proxy(model.inner)),
    "slots": lambda model: (lambda held: lambda x: held.inner(x))(Slotted(model.inner)),
    "cached function": lambda model: lru_cache(lambda x: model.inner(x)),
    "global's method": lambda model: eval("lambda x: inner.forward(x)", {"inner": model.inner}),
    "global": lambda model: eval("lambda x: inner(x)", {"inner": model.inner}),
    "default": lambda model: lambda x, inner=model.inner: inner(x),
    "compiled": lambda model: torch.compile(model.inner.forward, backend="eager"),
}


def indirect(path):
    model = Lambda(None)
    model.inner = nn.Sequential(nn.BatchNorm1d(8), nn.Dropout(), mlp())
    model.function = path(model)
    return model


@pytest.mark.parametrize("path", PATHS)
def test_a_model_that_reaches_its_modules_by_a_detour_is_measured_and_not_touched(path):
    model, x = indirect(PATHS[path]), torch.randn(4, 8)
    before = state_of(model)
    assert torch.equal(gbias.analyze(model, x, SQUARE).norm, gbias.analyze(model.inner, x, SQUARE).norm)
    assert state_of(model) == before


def by_mode_of_owner(model):
    held = Helper(a=Helper(b=Helper(owner=model)))
    return lambda x: x * (3 if held.a.b.owner.training else 2)


def by_thread_local(model):
    settings = threading.local()
    settings.gain = 2
    return lambda x: x * getattr(settings, "gain", 3)


def by_id(model):
    model.gains = {id(model.inner): 2}
    return lambda x: x * model.gains.get(id(model.inner), 3)


def by_loss_made_on_the_spot(model):
    labels, weights = torch.zeros(4, dtype=torch.int64), torch.ones(8)
    return lambda x: 2 * x + 0 * nn.CrossEntropyLoss(weights, reduction="none")(x, labels)[:, None]


def by_activation_of_a_class(model):
    Registry.activation = model.activation = nn.LeakyReLU(1)
    return lambda x: 2 * Registry.activation(x)


@pytest.mark.parametrize(
    "path", [by_mode_of_owner, by_thread_local, by_id, by_loss_made_on_the_spot, by_activation_of_a_class]
)
def test_the_twin_reads_what_the_model_would_read_in_evaluation_mode(path):
    result = gbias.analyze(indirect(path), torch.randn(4, 8), SQUARE, 2, output=0)
    assert result.linearization[:, 0].tolist() == [2] * 4


def test_a_class_keeps_its_own_way_of_being_called():
    class Doubled(nn.Linear):
        def _call_impl(self, x):
            return 2 * super()._call_impl(x)

    model = Doubled(8, 1)
    assert_close(gbias.analyze(model, torch.ones(1, 8), SQUARE).linearization, 2 * model.weight)


def test_a_helper_that_caches_weights_gets_none_of_the_twins():
    def cached(x):
        model.cache.held = model.cache.held or [model.layer.weight]
        return x @ model.cache.held[0].T

    model = Lambda(cached)
    model.layer, model.cache = nn.Linear(8, 1, bias=False), Helper(held=None)
    with gbias.attach(model, SQUARE, 1):
        model(torch.ones(2, 8)).sum().backward()
    assert model.layer.weight.grad is not None


def test_the_penaltys_graph_may_still_use_its_modules():
    class Hooking(nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            y.register_hook(lambda gradient: gradient * self.out_features)
            return y.square()

    model = Hooking(8, 1)
    gbias.linearization_penalty(model, torch.randn(2, 8), SQUARE).sum().backward()
    assert model.weight.grad.any()


def test_a_class_whose_forward_names_the_model_is_measured():
    class Outside(nn.Module):
        def forward(self, x):
            return inner(x)

    model, inner, x = Outside(), nn.Sequential(nn.BatchNorm1d(8), mlp()), torch.randn(4, 8)
    model.inner = inner
    assert torch.equal(gbias.analyze(model, x, SQUARE).norm, gbias.analyze(inner, x, SQUARE).norm)
    assert inner[0].num_batches_tracked == 0


def test_a_detour_that_cannot_be_followed_is_refused_before_it_does_harm():
    model, x = indirect(by_class), torch.randn(4, 8)
    before = state_of(model)
    with pytest.raises(ValueError, match="a path that gbias cannot follow"):
        gbias.analyze(model, x, SQUARE)
    assert state_of(model) == before


def test_a_twin_does_not_release_what_the_model_holds():
    class Closing(nn.Linear):
        def __del__(self):
            closed.append(True)

    closed, model = Shared(), Closing(8, 1)
    gbias.analyze(model, torch.randn(2, 8), SQUARE)
    gc.collect()
    assert not closed


def test_the_cache_of_parametrized_weights_gets_none_of_the_twins():
    model, x = nn.utils.parametrizations.weight_norm(nn.Linear(8, 1)), torch.randn(2, 8)
    with gbias.attach(model, SQUARE), nn.utils.parametrize.cached():
        model(x).sum().backward()
    assert all(weight.grad is not None for weight in model.parameters())


def test_a_model_without_values_is_refused():
    with pytest.raises(ValueError, match="meta device"):
        gbias.attach(nn.Linear(8, 1, device="meta"), SQUARE)
