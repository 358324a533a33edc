"""Training with each call of gbias in the loop. The ways that need ranks run as a program:

python -m tests.training.ways RANK SIZE FOLDER
"""

import contextlib
import pickle
import sys
import warnings
from datetime import timedelta
from functools import partial
from pathlib import Path

import torch
from torch import distributed, nn
from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecisionPolicy, fully_shard
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import gbias

GROUP = gbias.groups.dihedral(4)
X = torch.arange(48.0).view(6, 8).square().sin()
STEPS = 4


def network():
    torch.manual_seed(0)
    block = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.2))
    return nn.Sequential(nn.Linear(8, 8), block, nn.Linear(8, 1))


def ablated(model):
    result = gbias.ablate(model, X, torch.square, GROUP, rank=3, layer="0")
    return torch.tensor([result.full, result.kept, result.removed])


def penalised(model):
    with torch.no_grad():
        return gbias.linearization_penalty(model, X, GROUP)


BETWEEN_STEPS = {
    "analyze": lambda model: gbias.analyze(model, X, GROUP, layers="all", gather=False).norm,
    "ablate": ablated,
    "penalty": penalised,
    "meter": lambda model: torch.tensor([gbias.invariance_error(model, X, GROUP)]),
}
CALLS = ("attach", "attach with inputs", *BETWEEN_STEPS)


class Watcher:
    """Makes one of the `CALLS`, or none, and keeps its figure at each step."""

    def __init__(self, call):
        self.call, self._figures, self._probe = call, [], None

    def around(self, model):
        if self.call and self.call.startswith("attach"):
            inputs = X if "inputs" in self.call else None
            self._probe = gbias.attach(model, GROUP, every=1, inputs=inputs, layers="0", gather=False)
        return self._probe or contextlib.nullcontext()

    def before_step(self, model):
        if self.call in BETWEEN_STEPS:
            self._figures.append(BETWEEN_STEPS[self.call](model))

    def figures(self):
        return [record.norm for record in self._probe.history] if self._probe else self._figures


def ending(model, optimizer):
    moments = [value for state in optimizer.state.values() for value in state.values()]
    tensors = [*model.state_dict().values(), *moments, torch.get_rng_state()]
    return [getattr(tensor, "full_tensor", tensor.clone)() for tensor in tensors]


def train(call, wrap=lambda model: model, forward=lambda model, x: model(x), seed=0):
    model, watcher = wrap(network()), Watcher(call)
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    torch.manual_seed(seed)
    with watcher.around(model):
        for _ in range(STEPS):
            watcher.before_step(model)
            optimizer.zero_grad()
            forward(model, X.clone().requires_grad_()).float().square().mean().backward()
            optimizer.step()
    return ending(model, optimizer), watcher.figures()


def autocast(model, x):
    with torch.autocast("cpu"):
        return model(x)


def selective(model, x):
    saved = partial(
        create_selective_checkpoint_contexts, [torch.ops.aten.addmm.default, torch.ops.aten.mm.default]
    )
    return checkpoint(lambda x: model(x @ x.new_ones(8, 8).tril()), x, use_reentrant=False, context_fn=saved)


def with_lightning(call):
    import lightning

    watcher = Watcher(call)

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = network()

        def training_step(self, x):
            watcher.before_step(self.net)
            return self.net(x).square().mean()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.05)

    quiet = dict.fromkeys(
        ["enable_progress_bar", "enable_model_summary", "enable_checkpointing", "logger"], False
    )
    task, trainer = (
        Task(),
        lightning.Trainer(accelerator="cpu", max_steps=STEPS, precision="bf16-mixed", **quiet),
    )
    with watcher.around(task.net):
        trainer.fit(task, torch.utils.data.DataLoader(X, 6))
    return ending(task, trainer.optimizers[0]), watcher.figures()


def with_transformers(call, folder):
    import transformers

    watcher = Watcher(call)

    class Task(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = network()

        def forward(self, x):
            watcher.before_step(self.net)
            return {"loss": self.net(x).float().square().mean()}

    options = {"save_strategy": "no", "report_to": "none", "disable_tqdm": True, "use_cpu": True, "bf16": True}
    arguments = transformers.TrainingArguments(folder, max_steps=STEPS, learning_rate=0.05, **options)
    task = Task()
    trainer = transformers.Trainer(task, arguments, train_dataset=[{"x": x} for x in X])
    with watcher.around(task.net):
        trainer.train()
    return ending(task, trainer.optimizer), watcher.figures()


def sharded(model, is_mixed=False):
    mesh, options = distributed.init_device_mesh("cpu", (distributed.get_world_size(),)), {}
    if is_mixed:
        fully_shard(model[1][1], mesh=mesh, mp_policy=MixedPrecisionPolicy(torch.float32, None, torch.bfloat16))
        options = {"mp_policy": MixedPrecisionPolicy(torch.bfloat16), "reshard_after_forward": False}
    for module in (model[1], model):
        fully_shard(module, mesh=mesh, **options)
    return model


WITH_RANKS = {
    "DDP": nn.parallel.DistributedDataParallel,
    "FSDP2": sharded,
    "FSDP2 in bfloat16": partial(sharded, is_mixed=True),
}

SHARDS_ON_CPU = torch.__version__ >= "2.7"


def further_findings(rank):
    """Of a sharded model."""
    model, found = sharded(network(), is_mixed=True).eval(), {}
    with torch.no_grad():
        model(X)  # This leaves the weights gathered, in bfloat16.
    found["after validation"] = BETWEEN_STEPS["analyze"](model)
    model = sharded(network())
    gbias.linearization_penalty(model, X.chunk(distributed.get_world_size())[rank], GROUP).mean().backward()
    found["penalty's gradient"] = model[0].weight.grad.full_tensor()
    found["unequal batches"] = gbias.analyze(model, iter(X.split(3 if rank else 2)), GROUP, gather=True).norm
    gbias.models._sharded.PATIENCE = 0.1
    with warnings.catch_warnings(record=True) as caught:
        found["one probe"] = train("attach" if rank == 0 else None, sharded, seed=rank)[0]
    found["warnings"] = [str(each.message) for each in caught if each.category is gbias.GbiasWarning]
    return found


def refusals():
    from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

    mesh, messages = distributed.init_device_mesh("cpu", (distributed.get_world_size(),)), []
    old = FullyShardedDataParallel(network(), device_id=torch.device("cpu"))
    for model in (old, parallelize_module(network(), mesh, {"0": ColwiseParallel()})):
        for call in (partial(gbias.attach, model, GROUP, 3), partial(gbias.analyze, model, X, GROUP, 3)):
            try:
                call()
            except ValueError as error:
                messages.append(str(error))
    return messages


def main(rank, size, folder):
    store = distributed.FileStore(str(folder / "store"), size)
    distributed.init_process_group(
        "gloo", store=store, rank=rank, world_size=size, timeout=timedelta(seconds=120)
    )
    results = {
        (way, call): train(call, wrap, seed=rank)
        for way, wrap in list(WITH_RANKS.items())[: None if SHARDS_ON_CPU else 1]
        for call in (None, *CALLS)
    }
    results |= further_findings(rank) | {"refusals": refusals()} if SHARDS_ON_CPU else {}
    (folder / f"{rank}.pickle").write_bytes(pickle.dumps(results))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
