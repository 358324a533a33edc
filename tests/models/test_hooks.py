"""The probe beside the user's own hooks, with each of torch's options."""

import contextlib

import pytest
import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.utils.flop_counter import FlopCounterMode

import gbias
from tests.cases import Lambda
from tests.reference import assert_close, assert_same_figures, assert_same_training, gradients_one_by_one

G = gbias.groups.cyclic(4)


def mlp():
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))


def rewrite_for(model, change):
    return lambda module, args: change(args[0]) if module is model else None


AHEAD = {
    "global": lambda model, change: register_module_forward_pre_hook(rewrite_for(model, change)),
    "prepended": lambda model, change: model.register_forward_pre_hook(
        rewrite_for(model, change), prepend=True
    ),
    "by keyword": lambda model, change: model.register_forward_pre_hook(
        lambda module, args, kwargs: ((), {"input": change(*args, *kwargs.values())}),
        prepend=True,
        with_kwargs=True,
    ),
}


def test_a_hook_that_rewrites_the_input_is_part_of_the_function():
    model, x = mlp(), torch.randn(5, 4)
    with gbias.attach(model, G) as probe, model.register_forward_pre_hook(rewrite_for(model, torch.sin)):
        model(x)
        expected = gbias.spectrum(gradients_one_by_one(model, x), G).norm(1)
    assert_close(probe.history[0].norm, expected, 1e-5)


@pytest.mark.parametrize("register", AHEAD.values(), ids=AHEAD)
def test_a_hook_ahead_of_the_probes_is_not_applied_twice(register):
    model, x = mlp(), torch.randn(5, 4)
    with gbias.attach(model, G) as probe, register(model, torch.sin):
        with pytest.warns(gbias.GbiasWarning, match="rewrites the model's arguments.*inputs="):
            model(x)
        assert not probe.history
    with gbias.attach(model, G, inputs=x) as probe, register(model, torch.sin):
        model(x)
        assert_same_figures(probe.history[0], gbias.analyze(model, x, G))


@pytest.mark.parametrize("register", AHEAD.values(), ids=AHEAD)
def test_a_hook_ahead_of_the_probes_may_convert_the_input(register):
    model, x = mlp(), torch.randn(5, 4)
    with gbias.attach(model, G) as probe, register(model, torch.Tensor.float):
        model(x.double())
    assert_same_figures(probe.history[0], gbias.analyze(model, x, G))


def test_a_hook_that_removes_itself_still_runs_in_training():
    def build():
        model = mlp()

        def initialise(module, args):
            module.bias.data = -args[0].mean()[None].detach()
            handle.remove()

        handle = model[2].register_forward_pre_hook(initialise)
        return model

    assert len(assert_same_training(build, (3, 4), space=G).history) == 3


def test_hooks_that_forward_adds_do_not_stay():
    model = mlp()
    model.append(Lambda(lambda y: model[0].register_forward_hook(print, always_call=True) and y))
    gbias.analyze(model, torch.randn(2, 4), G)
    assert not model[0]._forward_hooks | model[0]._forward_hooks_always_called


@pytest.mark.parametrize("kind", ["register_full_backward_hook", "register_full_backward_pre_hook"])
def test_backward_hooks_see_only_the_training_pass(kind):
    model, x, calls = mlp(), torch.randn(6, 4), []
    expected = gbias.analyze(model, x, G)

    def clip(module, gradients, *rest):
        calls.append(module)
        return (gradients[0].clamp(-0.01, 0.01),)

    getattr(model[1], kind)(clip)
    with gbias.attach(model, G) as probe:
        model(x).sum().backward()
    assert_same_figures(probe.history[0], expected)
    assert calls == [model[1]]


def test_hooks_on_weights_see_only_the_training_pass():
    model, calls = mlp(), []
    model[0].weight.register_hook(lambda gradient: calls.append("gradient"))
    model[0].weight.register_post_accumulate_grad_hook(lambda weight: calls.append("accumulated"))
    with gbias.attach(model, G):
        model(torch.randn(2, 4)).sum().backward()
    assert calls == ["gradient", "accumulated"]


def test_global_hooks_that_only_observe_change_nothing():
    model, x = mlp(), torch.randn(5, 4)
    with gbias.attach(model, G, layers="all") as probe, FlopCounterMode(display=False):
        model(x).sum().backward()
    assert_same_figures(probe.history[0], gbias.analyze(model, x, G, layers="all"))


def test_a_layer_that_a_hook_calls_adds_to_the_depth():
    class Adapted(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.adapter = mlp(), nn.Linear(4, 4)
            self.body[0].register_forward_hook(lambda module, args, y: self.adapter(y))

        def forward(self, x):
            return self.body(x)

    assert gbias.analyze(Adapted(), torch.randn(2, 4), G).depth == 3


def test_a_layer_that_returns_a_tuple_adds_to_the_depth():
    class WithOffset(nn.Linear):
        def forward(self, x):
            return super().forward(x), 1.0

    assert gbias.analyze(nn.Sequential(WithOffset(4, 4), Lambda(sum), mlp()), torch.randn(2, 4), G).depth == 3


def with_inner_layer(kind, *arguments):
    class Outer(kind):
        def forward(self, x):
            return self.inner(super().forward(x))

    outer = Outer(*arguments)
    outer.inner = nn.Linear(4, 4)
    return nn.Sequential(outer, mlp())


def test_a_layer_inside_a_subclass_is_not_overlooked():
    x = torch.randn(2, 4)
    assert gbias.analyze(with_inner_layer(nn.LayerNorm, 4), x, G).depth == 3
    with pytest.raises(ValueError, match=r"'0\.inner\.weight'.*depth="):
        gbias.analyze(with_inner_layer(nn.Linear, 4, 4), x, G)


def test_weights_that_are_used_after_their_layer_raised_are_noticed():
    class Fallback(nn.Module):
        def __init__(self):
            super().__init__()
            self.wide, self.body = nn.Linear(8, 4), mlp()

        def forward(self, x):
            with contextlib.suppress(RuntimeError):
                return self.body(self.wide(x))
            return self.body(x @ self.wide.weight[:, :4])

    with pytest.raises(ValueError, match="'wide' are used outside a call"):
        gbias.analyze(Fallback(), torch.randn(2, 4), G)
