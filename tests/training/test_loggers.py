import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torch.utils.tensorboard import SummaryWriter

import gbias
from gbias import groups
from tests.cases import mlp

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
    expected = [(record.step, record.layers["0"].effective_rank.median().item()) for record in probe.history]
    assert logged(tmp_path, "gbias/layers/0/effective_rank") == [
        (step, pytest.approx(v)) for step, v in expected
    ]
    assert [(each["step"], each["gbias/layers/0/effective_rank"]) for each in dicts] == expected
    assert dicts[-1]["gbias/norm"] == probe.history[-1].norm.median()
    assert {type(value) for value in dicts[0].values()} == {int, float}


@pytest.fixture
def fit(tmp_path):
    """Lightning is imported here, since that takes seconds."""
    import lightning
    from lightning.pytorch.loggers import TensorBoardLogger

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = nn.Sequential(nn.BatchNorm1d(8), nn.Dropout(), mlp())

        def training_step(self, batch):
            return self.net(batch[0]).square().mean()

        def validation_step(self, batch):
            self.net(batch[0])

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.01)

    def run(callbacks, epochs=2, resume=None):
        torch.manual_seed(0)
        task, data = Task(), TensorDataset(torch.randn(16, 8))
        quiet = {"enable_progress_bar": False, "enable_model_summary": False, "enable_checkpointing": False}
        trainer = lightning.Trainer(
            accelerator="cpu",
            max_epochs=epochs,
            callbacks=callbacks,
            accumulate_grad_batches=2,
            logger=TensorBoardLogger(tmp_path),
            **quiet,
        )
        trainer.fit(task, DataLoader(data, 4, shuffle=True), DataLoader(data, 4), ckpt_path=resume)
        return trainer

    return run


@pytest.mark.filterwarnings("ignore:::lightning")
def test_the_lightning_callback_records_logs_resumes_and_disturbs_nothing(fit, tmp_path):
    from gbias.lightning import ProbeCallback

    callback = ProbeCallback(SQUARE, every=3)
    plain, watched = fit([]), fit([callback])
    assert all(map(torch.equal, plain.model.state_dict().values(), watched.model.state_dict().values()))
    assert [record.step for record in callback.history] == [0, 3, 6]
    expected = [(record.step // 2, pytest.approx(record.norm.median().item())) for record in callback.history]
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
