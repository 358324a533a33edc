"""What each of the two processes of test_distributed.py runs: python -m tests.training.ranks RANK 2 FOLDER."""

import contextlib
import pickle
import sys
import warnings
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

import gbias
from gbias.models import _sharded
from tests.cases import mlp

OPTIONS = {"space": gbias.groups.dihedral(4), "layers": "0", "activations": True, "watch": "0"}


def setting():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 8), mlp()).double(), torch.randn(4, 7, 8, dtype=torch.float64)


def train(model, batches, gain=1):
    """Two ranks' mean gradient of a sum, times two, is one process's."""
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for x in batches:
        optimizer.zero_grad()
        (gain * model(x).square().sum()).backward()
        optimizer.step()


def analyses(rank, model, shard):
    return {
        "tensor": gbias.analyze(model, shard[0], **OPTIONS),
        "loader": gbias.analyze(model, DataLoader(shard[0], 2), **OPTIONS),
        "empty": gbias.analyze(model, iter(shard[: 1 - rank]), **OPTIONS),
        "alone": gbias.analyze(model, shard[0], gather=False, **OPTIONS),
    }


def surveys(rank, model, shard):
    """The last one is of a model outside the wrapper, and rank 1 has no data for it."""
    x, options = shard.flatten(0, 1), {"space": OPTIONS["space"], "layers": "0"}
    with gbias.attach(model, survey="0", inputs=x, **options) as probe:
        recorded = probe.record().survey
    whole = gbias.survey(model, DataLoader(x, 3), **options)
    with whole.cut(0.5).applied(model):
        under_cut = model.module(setting()[1][0]).detach()
    return {
        "loader": whole,
        "record": recorded,
        "under the cut": under_cut,
        "empty": gbias.survey(model.module, iter([x][rank:]), **options),
    }


def training(rank, model, shard, is_watched=True, fails=False):
    logged = []

    def output(y):
        return y[:, 9 * rank * fails]

    watch = gbias.attach(model, every=2, log=logged.append, output=output, **OPTIONS) if is_watched else None
    with watch or contextlib.nullcontext():
        train(model, shard, gain=2)
    return {"history": watch and watch.history, "logged": logged, "weights": model.module.state_dict()}


def uneven_epochs(rank, model, shard):
    """Rank 0 has one batch an epoch and rank 1 has three, so their counts of steps drift apart."""
    logged = []
    with gbias.attach(model, every=1, log=logged.append, **OPTIONS) as probe:
        for _ in range(2):
            with model.join():
                train(model, shard[: 1 + 2 * rank])
    return {"history": probe.history, "logged": logged}


def only_rank_zero(rank, model, shard):
    _sharded.PATIENCE = 0.0
    return training(rank, model, shard, is_watched=rank == 0)


def main(rank, folder):
    store = distributed.FileStore(str(folder / "store"), 2)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=timedelta(seconds=120))
    scenarios = {
        "analyses": analyses,
        "surveys": surveys,
        "unwatched": lambda *arguments: training(*arguments, is_watched=False),
        "training": training,
        "failing": lambda *arguments: training(*arguments, fails=True),
        "uneven epochs": uneven_epochs,
        "only rank zero": only_rank_zero,
    }
    results = {}
    for name, scenario in scenarios.items():
        model, batches = setting()
        with warnings.catch_warnings(record=True) as caught:
            results[name] = scenario(rank, DistributedDataParallel(model), batches.split([5, 2], dim=1)[rank])
        results[name]["warnings"] = [
            str(each.message) for each in caught if each.category is gbias.GbiasWarning
        ]
    (folder / f"{rank}.pickle").write_bytes(pickle.dumps(results))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[3]))
