"""Every call that runs a model, with every kind of model and of input, against one network on one tensor."""

from functools import cache, partial

import pytest
import torch
from escnn import gspaces
from escnn import nn as enn
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torch_geometric.data import Data

import gbias
from tests.reference import assert_close, state_of

GROUP = gbias.groups.cyclic(4)
FIELD = gspaces.no_base_space(gspaces.rot2dOnR2(4).fibergroup)
FIELD = FIELD.type(FIELD.fibergroup.regular_representation)
X = torch.arange(28.0, dtype=torch.float64).view(7, 4).square().sin()
GAIN = torch.ones(7, 1, dtype=torch.float64)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(4, 4), nn.Linear(4, 1)
        self.middle = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(), nn.Tanh())

    def forward(self, x, gain=None):
        return self.predict(x, gain)

    def predict(self, x, gain=None):
        y = self.last(self.middle(self.first(getattr(x, "tensor", x))))
        return y if gain is None else gain * y


class Holder:
    def __init__(self, net):
        self.net = net

    def __call__(self, x, gain=None):
        return self.net(x, gain)


def network():
    torch.manual_seed(1)
    return Net().double()


MODELS = {
    "module": lambda net: net,
    "method": lambda net: net.predict,
    "function": lambda net: lambda x, gain=None: net(x, gain),
    "partial": lambda net: partial(Net.predict, net),
    "object": Holder,
}
INPUTS = {
    "tensor": lambda: X,
    "array": X.numpy,
    "tuple": lambda: (X, GAIN),
    "dict": lambda: {"x": X},
    "graph": lambda: Data(x=X, gain=GAIN),
    "GeometricTensor": lambda: enn.GeometricTensor(X, FIELD),
    "loader": lambda: DataLoader(X, 3),
    "loader of dicts": lambda: DataLoader([{"x": x} for x in X], 4),
    "iterator": lambda: iter(X.split(5)),
    "list of batches": lambda: [(part,) for part in X.split(4)],
}


def recorded(net, model, inputs):
    with gbias.attach(model, GROUP, inputs=inputs, layers="first") as probe, torch.random.fork_rng():
        net.middle[0].eval()
        net(X)
        net.middle[0].train()
    return torch.cat([probe.history[0].norm, probe.history[0].layers["first"].norm])


def analysed(net, model, inputs):
    result = gbias.analyze(model, inputs, GROUP, layers="first", watch="last")
    return torch.cat([result.norm, result.layers["first"].norm, result.watched["last"].norm])


def ablated(layer, net, model, inputs):
    result = gbias.ablate(model, inputs, torch.square, GROUP, irreps="k=1", layer=layer)
    return torch.tensor([result.full, result.kept, result.removed])


def penalised(net, model, inputs):
    penalty = gbias.linearization_penalty(model, inputs, GROUP)
    return torch.cat([penalty, torch.autograd.grad(penalty.sum(), net.first.weight)[0].flatten()])


def shifted(batch):
    if isinstance(batch, tuple):
        return shifted(batch[0]), *batch[1:]
    if isinstance(batch, dict | Data):
        batch["x"] = shifted(batch["x"])
        return batch
    return batch.transform(FIELD.fibergroup.element(1)) if hasattr(batch, "tensor") else batch.roll(1, 1)


def metered(net, model, inputs):
    return torch.tensor(list(gbias.invariance_error(model, inputs, shifted, layers="first").values()))


CALLS = {
    "analyze": analysed,
    "attach": recorded,
    "ablate the input": partial(ablated, None),
    "ablate a layer": partial(ablated, "first"),
    "ablate a weight": partial(ablated, "last.weight"),
    "linearization_penalty": penalised,
    "invariance_error": metered,
}


@cache
def expected(call):
    net = network()
    return CALLS[call](net, net, X).detach()


@pytest.mark.parametrize("inputs", INPUTS)
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("call", CALLS)
def test_the_figures_are_the_same_and_the_model_is_left_as_found(call, model, inputs):
    reference, net = expected(call), network()
    before = state_of(net)
    assert_close(CALLS[call](net, MODELS[model](net), INPUTS[inputs]()), reference, 1e-6)
    assert state_of(net) == before


def test_the_reference_figures_are_those_of_plain_torch():
    net = network().eval()
    y, moved, x = net(X), net(X.roll(1, 1)), X.clone().requires_grad_()
    gradient = torch.autograd.grad(net(x).sum(), x)[0]
    assert_close(expected("analyze")[:7], torch.fft.fft(gradient).abs().sum(1))
    assert_close(expected("invariance_error")[1], (moved - y).norm() / 7**0.5 / (2 * y.var()).sqrt(), 1e-6)
    net.last.weight.data = (net.last.weight - net.last.weight.roll(2, 1)) / 2
    assert_close(expected("ablate a weight")[1], net(X).square().mean(), 1e-6)


def test_a_loss_over_a_loader_takes_the_labels():
    net, labels = network(), torch.arange(7.0, dtype=torch.float64)[:, None]

    def loss(y, target):
        return (y - target).square()

    whole = gbias.ablate(net, X, partial(loss, target=labels), GROUP, rank=2)
    parts = gbias.ablate(net, DataLoader(TensorDataset(X, labels), 3), loss, GROUP, rank=2)
    assert (parts.full, parts.kept, parts.removed) == pytest.approx((whole.full, whole.kept, whole.removed))


def two_networks():
    one, other = network(), network()
    return lambda x: one(x) + other(x)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: gbias.attach(network().predict, GROUP), "counts the calls of one module.*inputs="),
        (lambda: gbias.attach(two_networks(), GROUP, inputs=X), "counts the calls of one module"),
        (lambda: gbias.analyze(two_networks(), X, GROUP, layers="first"), "function of 2 modules.*no names"),
        (lambda: gbias.analyze(torch.sin, X, GROUP), "no weighted layer.*depth="),
        (lambda: gbias.analyze(Net, X, GROUP), "Module or a function, received type"),
        (lambda: gbias.invariance_error(network(), (X, X), GROUP), r"moves=\['x', 'gain'\]"),
        (lambda: gbias.invariance_error(network(), iter(()), GROUP), "no batch"),
        (lambda: gbias.invariance_error(torch.sin, iter([X, X[:, :2]]), shifted), "differ in shape"),
        (lambda: gbias.ablate(network(), X, lambda y, labels: y, GROUP, rank=1), "labels"),
        (lambda: gbias.ablate(network(), TensorDataset(X), torch.square, GROUP, rank=1), "DataLoader"),
    ],
)
def test_what_has_no_meaning_is_refused_in_words(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call()


def test_a_function_of_two_networks_or_of_none_is_analysed():
    assert_close(gbias.analyze(two_networks(), X, GROUP).norm, 2 * expected("analyze")[:7])
    assert_close(gbias.analyze(lambda x: x[:, 0], X, GROUP, depth=2).norm, torch.full([7], 4.0))
