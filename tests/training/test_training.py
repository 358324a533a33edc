import contextlib
import copy
import gc
import io
import random
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

import gbias
from gbias import groups
from tests.cases import Shared, mlp
from tests.reference import assert_same_figures

SQUARE = groups.dihedral(4)


class Noisy(nn.Module):
    def __init__(self, reentrant=None):
        super().__init__()
        self.first = nn.Linear(8, 8)
        self.block = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.ReLU(inplace=True), nn.Dropout())
        self.head, self.reentrant = mlp(), reentrant

    def forward(self, x):
        noise = random.random() + np.random.rand()
        x = self.first(x) * (1 + noise * self.training)
        return self.head(
            self.block(x) if self.reentrant is None else checkpoint(self.block, x, use_reentrant=self.reentrant)
        )


def train(watched, inside, around, autocast, fixed):
    """Everything that the run ends on. Three batches add up to each step."""
    for seed in (torch.manual_seed, random.seed, np.random.seed):
        seed(1)
    model, shuffler = Noisy(inside), torch.Generator().manual_seed(2)
    loader = DataLoader(TensorDataset(torch.randn(24, 8)), 4, shuffle=True, generator=shuffler)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    options = {
        "inputs": loader if fixed else None,
        "layers": "all",
        "activations": True,
        "log": lambda _: torch.rand(1),
    }
    with gbias.attach(model, SQUARE, 4, every=2, **options) if watched else contextlib.nullcontext() as probe:
        for index, (x,) in enumerate(batch for _ in range(2) for batch in loader):
            with torch.autocast("cpu", enabled=autocast):
                x = (x @ torch.eye(8)).requires_grad_()
                y = model(x) if around is None else checkpoint(model, x, use_reentrant=around)
            y.float().square().mean().backward()
            if index % 3 == 1:
                optimizer.step()
                optimizer.zero_grad()
    assert not watched or [record.step for record in probe.history] == [0, 2, 4, 6, 8, 10]
    moments = [value for state in optimizer.state.values() for value in state.values()]
    streams = [torch.get_rng_state(), shuffler.get_state(), torch.tensor([random.random(), np.random.rand()])]
    return [*model.state_dict().values(), *(weight.grad for weight in model.parameters()), *moments, *streams]


@pytest.mark.slow
@pytest.mark.filterwarnings(
    "ignore:.*zero activation:gbias.GbiasWarning", "ignore:.*zero gradient:gbias.GbiasWarning"
)
@pytest.mark.parametrize(
    ("inside", "around"), [(None, None), (False, None), (True, None), (None, False), (None, True)]
)
@pytest.mark.parametrize(("autocast", "fixed"), [(False, True), (True, False)])
def test_training_ends_on_the_same_bits_with_everything_on(inside, around, autocast, fixed):
    plain, watched = (train(watched, inside, around, autocast, fixed) for watched in (False, True))
    assert all(map(torch.equal, plain, watched))


def test_records_hold_the_layers_of_an_analysis():
    model, x = nn.Sequential(nn.Linear(8, 8), mlp()), torch.randn(4, 8)
    options = {"layers": "0", "activations": True, "output": "all"}
    with gbias.attach(model, SQUARE, **options) as probe:
        probe.step = 200
        model(x)
    assert_same_figures(probe.history[0], gbias.analyze(model, x, SQUARE, **options), 1e-12)
    assert probe.history[0].layers["0"].step == 200


def test_a_model_is_saved_and_copied_while_attached_and_no_tensor_is_kept():
    model, x, file = nn.Sequential(nn.Linear(8, 8), mlp()), torch.randn(4, 8), io.BytesIO()
    with gbias.attach(model, SQUARE, every=1, inputs=x, layers="0", watch="0") as probe:
        expected = model(x).detach()
        torch.save(model, file)
        file.seek(0)
        for twin in (torch.load(file, weights_only=False), copy.deepcopy(model)):
            assert torch.equal(twin(x), expected)
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())
    references = [weakref.ref(each) for each in (x, model[0].weight, model[0])]
    del model, x
    gc.collect()
    assert ([reference() for reference in references], len(probe.history)) == ([None] * 3, 1)


def test_no_garbage_that_holds_tensors_waits_for_the_collector():
    """On an accelerator, memory can run out long before Python sees a reason to collect."""
    model, seen = nn.Sequential(nn.Linear(8, 8), mlp()), Shared()
    model[0].register_forward_hook(lambda module, args, result: seen.append(weakref.ref(args[0])))
    gc.disable()
    try:
        with gbias.attach(model, SQUARE, every=1, layers="all", activations=True):
            model(torch.randn(4, 8))
            assert {reference() for reference in seen} == {None}
    finally:
        gc.enable()


def test_a_logger_that_fails_warns_once_and_the_others_go_on():
    model, logged = mlp(), []
    with (
        pytest.warns(gbias.GbiasWarning, match="could not log.*KeyError") as caught,
        gbias.attach(model, SQUARE, every=1, log=[lambda scalars: scalars["loss"], logged.append]) as probe,
    ):
        outputs = [model(torch.randn(4, 8)) for _ in range(3)]
    assert (len(caught), len(logged), len(probe.history), len(outputs)) == (1, 3, 3, 3)
    with pytest.raises(TypeError, match="SummaryWriter"):
        gbias.attach(model, SQUARE, log="runs/")


def test_a_probe_follows_a_model_that_grows():
    model, x = nn.Sequential(nn.Linear(8, 8)), torch.randn(4, 8)
    with gbias.attach(model, SQUARE, every=1, layers="all") as probe:
        model(x)
        model.append(nn.Linear(8, 8))(x)
    assert [(record.depth, list(record.layers)) for record in probe.history] == [(1, ["0"]), (2, ["0", "1"])]
