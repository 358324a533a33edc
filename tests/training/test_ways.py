"""Each call, in each way of training, ends on the same bits as training without gbias."""

from functools import cache, partial

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import gbias
from tests.programs import results_of_ranks
from tests.reference import assert_close
from tests.training import ways
from tests.training.ways import CALLS, GROUP, STEPS, X, train

IN_ONE_PROCESS = {
    "plain": train,
    "checkpoint": partial(train, forward=partial(checkpoint, use_reentrant=False)),
    "reentrant checkpoint": partial(train, forward=partial(checkpoint, use_reentrant=True)),
    "selective checkpoint": partial(train, forward=ways.selective),
    "autocast": partial(train, forward=ways.autocast),
    "compile": partial(train, wrap=partial(torch.compile, backend="aot_eager", fullgraph=True)),
    "Lightning": ways.with_lightning,
}


@cache
def untouched(way):
    return IN_ONE_PROCESS[way](None)[0]


@cache
def first_figure(call):
    """At the weights that every way starts from."""
    return train(call)[1][0]


def assert_undisturbed(call, watched, plain, has_own_inputs=False):
    ending, figures = watched
    assert len(ending) == len(plain)
    assert all(map(torch.equal, ending, plain))
    assert len(figures) == STEPS
    assert not torch.equal(figures[0], figures[-1])
    if not (has_own_inputs and call == "attach"):
        assert_close(figures[0], first_figure(call), 1e-5)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:::lightning")
@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("way", IN_ONE_PROCESS)
def test_in_one_process(way, call):
    assert_undisturbed(call, IN_ONE_PROCESS[way](call), untouched(way), way == "selective checkpoint")


@pytest.mark.slow
def test_with_the_trainer_of_transformers(tmp_path):
    plain = ways.with_transformers(None, tmp_path)[0]
    for call in CALLS:
        assert_undisturbed(call, ways.with_transformers(call, tmp_path), plain, has_own_inputs=True)


@pytest.fixture(scope="module", params=[1, 2], ids=["one rank", "two ranks"])
def ranks(request, tmp_path_factory):
    return results_of_ranks("tests.training.ways", request.param, tmp_path_factory.mktemp("ranks"))


@pytest.mark.slow
def test_with_ranks(ranks):
    for results in ranks:
        for way in ways.WITH_RANKS if ways.SHARDS_ON_CPU else ["DDP"]:
            for call in CALLS:
                assert_undisturbed(call, results[way, call], results[way, None][0])


@pytest.mark.slow
@pytest.mark.skipif(not ways.SHARDS_ON_CPU, reason="This torch shards only on accelerators.")
def test_more_of_sharded_models(ranks):
    for results in ranks:
        assert_close(results["after validation"], first_figure("analyze"), 1e-5)
        assert_close(results["unequal batches"], first_figure("analyze").repeat(len(ranks)), 1e-5)
        assert all(map(torch.equal, results["one probe"], results["FSDP2", None][0]))
        assert ["fully_shard" in message for message in results["refusals"]] == [True] * 4
    assert ["did not turn up" in each for each in ranks[0]["warnings"]] == [True] * (len(ranks) - 1)
    model = ways.network()
    gbias.linearization_penalty(model, X, GROUP).mean().backward()
    assert_close(ranks[0]["penalty's gradient"], model[0].weight.grad, 1e-5)


@pytest.mark.filterwarnings("ignore:::lightning")
def test_a_lightning_module_does_not_log_the_probes_pass():
    import lightning

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = ways.network()

        def forward(self, x):
            self.log("is_training", float(self.training), on_step=False, on_epoch=True)
            return self.net(x)

        def training_step(self, x):
            return self(x).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    task, trainer = (
        Task(),
        lightning.Trainer(accelerator="cpu", max_epochs=1, logger=False, enable_checkpointing=False),
    )
    with gbias.attach(task, GROUP, every=1) as probe:
        trainer.fit(task, torch.utils.data.DataLoader(X, 3))
    assert (len(probe.history), trainer.callback_metrics["is_training"]) == (2, 1)
