import contextlib
import copy
import gc
import itertools
import pickle
import weakref

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import gbias
from gbias import groups
from tests.cases import mlp
from tests.reference import assert_same_training, state_of

SQUARE = groups.dihedral(4)


def noisy():
    return nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout(), mlp())


def under_autocast(model, x):
    with torch.autocast("cpu"):
        return model(x).float()


@pytest.mark.parametrize(
    "call",
    [lambda model, x: model(x), under_autocast, lambda model, x: checkpoint(model, x, use_reentrant=False)],
    ids=["plain", "autocast", "checkpoint"],
)
@pytest.mark.parametrize("inputs", [None, torch.ones(3, 8)])
def test_training_ends_on_the_same_bits(call, inputs):
    probe = assert_same_training(noisy, (6, 8), call, space=SQUARE, inputs=inputs)
    assert [record.step for record in probe.history] == [0, 2, 4]


@pytest.mark.parametrize("fixed", [None, torch.ones(3, 8)])
def test_records_are_analyses_of_every_nth_training_batch(fixed):
    model, expected = noisy(), []
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with gbias.attach(model, SQUARE, every=3, inputs=fixed, output=1) as probe:
        for step in range(7):
            x = torch.randn(5, 8)
            if step % 3 == 0:
                expected.append(gbias.analyze(model, x if fixed is None else fixed, SQUARE, output=1))
            model(x).square().mean().backward()
            optimizer.step()
            with torch.no_grad():
                model(x)
            model.eval()(x)
            model.train()
        probe.record(x)
        expected.append(gbias.analyze(model, x, SQUARE, output=1))
    assert [record.step for record in probe.history] == [0, 3, 6, 7]
    for record, analysis in zip(probe.history, expected, strict=True):
        assert torch.equal(record.norm, analysis.norm)
        assert torch.equal(record.real_norm, analysis.real_norm)
    assert "Step 7" in str(probe)


def test_further_arguments_are_passed_on():
    class Scaled(nn.Linear):
        def forward(self, x, scale=1):
            return super().forward(x) * scale

    model, x = Scaled(8, 1), torch.randn(2, 8)
    with gbias.attach(model, SQUARE, every=1) as probe:
        model(x), model(x, 2), model(x=x, scale=4), model(scale=8, x=x)
    ratios = [(record.norm / probe.history[0].norm).mean().item() for record in probe.history]
    assert ratios == pytest.approx([1, 2, 4, 8])


@pytest.mark.parametrize("fails", [False, True])
def test_leaving_the_block_leaves_nothing_behind(fails):
    model = mlp()
    before = state_of(model)
    with contextlib.suppress(KeyError), gbias.attach(model, SQUARE) as probe:
        model(torch.ones(2, 8))
        if fails:
            raise KeyError
    assert state_of(model) == before
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None
    assert len(pickle.loads(pickle.dumps(probe.history))[0].norm) == 2


def test_a_copy_of_the_model_is_not_watched():
    model, x = mlp(), torch.randn(2, 8)
    with gbias.attach(model, SQUARE, every=1) as probe:
        for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
            assert torch.equal(twin(x), model(x))
    assert probe.step == 2


def test_a_failed_record_warns_once_and_training_goes_on():
    model = mlp()
    with (
        pytest.warns(gbias.GbiasWarning, match="Wrong shape") as caught,
        gbias.attach(model, groups.cyclic(7), every=1) as probe,
    ):
        outputs = [model(torch.ones(2, 8)) for _ in range(3)]
    assert (len(caught), len(outputs), probe.history) == (1, 3, [])


def test_a_probe_that_saw_nothing_says_so():
    model = mlp()
    with pytest.warns(gbias.GbiasWarning, match="no training pass"), gbias.attach(model, SQUARE):
        model.forward(torch.ones(2, 8))


def test_wrong_arguments_are_refused_before_training():
    with pytest.raises(ValueError, match="space="):
        gbias.attach(mlp())
    with pytest.raises(ValueError, match="every must be at least 1"):
        gbias.attach(mlp(), SQUARE, every=0)
    with pytest.raises(ValueError, match="Wrong shape"):
        gbias.attach(mlp(), groups.cyclic(7), inputs=torch.ones(2, 8))
    with pytest.raises(TypeError, match="scripted"):
        gbias.attach(torch.jit.script(mlp()), SQUARE, depth=2)


@pytest.mark.parametrize(
    "endless",
    [
        itertools.cycle,
        lambda batches: itertools.repeat(batches[0]),
        lambda batches: iter(lambda: batches[0], None),
    ],
)
def test_an_endless_iterator_is_refused(endless):
    with pytest.raises(ValueError, match=r"endless.*islice"):
        gbias.attach(mlp(), SQUARE, inputs=endless([torch.ones(2, 8)]))
