import os
import sys
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.utils.tensorboard import SummaryWriter

import gbias
from gbias import groups
from tests.cases import mlp
from tests.runs.cases import assert_same_records

SQUARE = groups.dihedral(4)


def logged(folder, tag):
    return [(event.step, event.value) for event in EventAccumulator(str(folder)).Reload().Scalars(tag)]


def test_tensorboard_and_a_function_get_the_medians(tmp_path):
    model, dicts = nn.Sequential(nn.Linear(8, 8), mlp()), []
    with (
        SummaryWriter(tmp_path) as writer,
        gbias.attach(model, SQUARE, every=2, layers="0", log=[writer, dicts.append]) as probe,
    ):
        for _ in range(5):
            model(torch.randn(5, 8))
    expected = [(record.step, np.median(record.layers["0"].effective_rank)) for record in probe.history]
    assert logged(tmp_path, "gbias/layers/0/effective_rank") == [
        (step, pytest.approx(v)) for step, v in expected
    ]
    assert [(each["step"], each["gbias/layers/0/effective_rank"]) for each in dicts] == expected
    assert dicts[-1]["gbias/norm"] == np.median(probe.history[-1].norm)
    assert {type(value) for value in dicts[0].values()} == {int, float}


@pytest.fixture
def fit(tmp_path):
    """Lightning is imported here, since that takes seconds."""
    from tests.training.fits import fit

    return partial(fit, tmp_path)


@pytest.mark.filterwarnings("ignore:::lightning")
def test_the_lightning_callback_records_logs_resumes_and_disturbs_nothing(fit, tmp_path):
    from gbias.lightning import ProbeCallback

    callback = ProbeCallback(SQUARE, every=3)
    plain, watched = fit([]), fit([callback])
    assert all(map(torch.equal, plain.model.state_dict().values(), watched.model.state_dict().values()))
    assert [record.step for record in callback.history] == [0, 3, 6]
    expected = [(record.step // 2, pytest.approx(np.median(record.norm))) for record in callback.history]
    assert logged(watched.logger.log_dir, "gbias/norm") == expected
    assert not watched.model.net._forward_pre_hooks
    watched.save_checkpoint(tmp_path / "last.ckpt")
    resumed = ProbeCallback(SQUARE, every=3, module="net")
    fit([resumed], epochs=3, resume=tmp_path / "last.ckpt")
    assert [record.step for record in resumed.history] == [9]
    with pytest.raises(TypeError, match="evry"):
        ProbeCallback(SQUARE, evry=3)


@pytest.mark.filterwarnings("ignore:::lightning")
def test_a_second_fit_goes_on_from_the_saved_run(fit, tmp_path):
    from gbias.lightning import ProbeCallback

    for _ in range(2):
        fit([ProbeCallback(SQUARE, every=1, path=tmp_path / "run", resume=True)], epochs=1)
    steps = [record.step for record in gbias.load(tmp_path / "run")]
    assert steps == list(range(8))


@pytest.mark.filterwarnings("ignore:::lightning")
def test_only_a_fit_from_a_checkpoint_goes_on_with_a_saved_run_unasked(fit, tmp_path):
    from gbias.lightning import ProbeCallback

    callback = partial(ProbeCallback, SQUARE, every=1, path=tmp_path / "run")
    fit([callback()], epochs=1).save_checkpoint(tmp_path / "last.ckpt")
    with pytest.raises(FileExistsError, match="resume=True"):
        fit([callback()], epochs=1)
    fit([callback()], epochs=2, resume=tmp_path / "last.ckpt")
    assert [record.step for record in gbias.load(tmp_path / "run")] == list(range(8))


@pytest.mark.filterwarnings("ignore:::lightning")
def test_two_callbacks_keep_their_own_scalars_and_counts(fit, tmp_path):
    from gbias.lightning import ProbeCallback

    def both(log=None):
        return [ProbeCallback(group, every=3, log=log) for group in (SQUARE, "C8")]

    with SummaryWriter(tmp_path / "own") as writer:
        callbacks, dicts = both([writer, lambda scalars: dicts.append(scalars)]), []
        for callback in callbacks:
            fit([callback], epochs=0)
        trainer = fit(callbacks)
    for callback, tag in zip(callbacks, ("gbias/norm", "gbias_2/norm"), strict=True):
        norms = {record.step: pytest.approx(np.median(record.norm)) for record in callback.history}
        assert list(norms) == [0, 3, 6]
        assert logged(trainer.logger.log_dir, tag) == [(step // 2, norm) for step, norm in norms.items()]
        assert logged(tmp_path / "own", tag) == list(norms.items())
        assert {each["step"]: each[tag] for each in dicts if tag in each} == norms
    callbacks[1].probe.step = 100
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    # The first key is the first release's.
    states = {"ProbeCallback": {"step": 8}, "ProbeCallback_2": {"step": 100}}
    assert torch.load(tmp_path / "last.ckpt")["callbacks"] == states
    fit(resumed := both(), epochs=3, resume=tmp_path / "last.ckpt")
    assert [[record.step for record in callback.history] for callback in resumed] == [[9], [102]]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:::lightning")
def test_spawned_ranks_return_their_history_and_log_each_record_at_its_step(fit, tmp_path):
    from gbias.lightning import ProbeCallback

    callback = ProbeCallback(SQUARE, every=1, path=tmp_path / "run")
    with patch.dict(os.environ, GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo"):
        fit([callback], epochs=3, strategy="ddp_spawn", devices=2)
    assert [(record.step, len(record.norm)) for record in callback.history] == [(step, 8) for step in range(6)]
    assert_same_records(gbias.load(tmp_path / "run"), callback.history)
    expected = [(record.step // 2, pytest.approx(np.median(record.norm))) for record in callback.history]
    assert logged(tmp_path / "lightning_logs" / "version_0", "gbias/norm") == expected
