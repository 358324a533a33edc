"""Weights that are spread over ranks. FSDP2's are gathered, and the rest are refused before anything runs."""

import sys
import time
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from gbias.common import torch_internals
from gbias.models._submodules import home_of

PATIENCE = 60.0
"""Seconds to wait for a rank that does not turn up."""


def wait_until(condition: Callable[[], bool], seconds: float | None = None) -> bool:
    deadline, pause = time.monotonic() + (PATIENCE if seconds is None else seconds), 0.001
    while not (is_met := condition()) and time.monotonic() < deadline:
        time.sleep(pause := min(2 * pause, 0.1))
    return is_met


def has_waited_since(start: float) -> bool:
    return time.monotonic() > start + PATIENCE


def is_shard(tensor: Tensor) -> bool:
    return isinstance(tensor, getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ()))


def shards_of(modules: Mapping[str, nn.Module]) -> dict[int, Any]:
    """The shard behind each weight that has one, by that weight's id."""
    behind, shards = dict[int, Tensor](), {}
    for name, module in modules.items():
        behind |= torch_internals.shards_behind(module)
        hooks = (hook for store in torch_internals.forward_hooks_of(module) for hook in store.values())
        if not isinstance(module, torch.jit.ScriptModule) and any(
            home_of(hook).startswith("torch.distributed.tensor") for hook in hooks
        ):
            raise _unsafe(name, "is split by tensor parallelism")
        for store in (torch_internals.parameters_of(module), torch_internals.buffers_of(module)):
            for weight in store.values():
                if weight is not None and _is_spread(name, shard := behind.get(id(weight), weight)):
                    shards[id(weight)] = shard
    return shards


def _is_spread(name: str, weight: Tensor) -> bool:
    if nn.parameter.is_lazy(weight):
        raise ValueError("The model has lazy layers that are not initialised. Run one forward pass first.")
    if torch_internals.is_flattened(weight) or hasattr(weight, "ds_id"):
        raise _unsafe(name, "is sharded by FullyShardedDataParallel or by DeepSpeed")
    if weight.is_meta:
        raise _unsafe(name, "is offloaded, or has no values on the meta device")
    return is_shard(weight)


def _unsafe(name: str, cause: str) -> ValueError:
    return ValueError(
        f"{f'The module {name!r}' if name else 'The model'} {cause}, so gbias cannot run it safely. Load the "
        "weights into a plain model and measure that, or shard with torch.distributed.fsdp.fully_shard."
    )


def gathered(shards: Mapping[int, Any], is_linked: bool, patience: float | None) -> dict[int, Tensor]:
    """The whole weights. With `is_linked`, a shard gets the mean of the ranks' gradients, as from FSDP."""
    meshes = dict.fromkeys(shard.device_mesh for shard in shards.values())
    topic = f"gbias/gather/{zlib.crc32(repr([tuple(shard.shape) for shard in shards.values()]).encode())}"
    for group in (group for mesh in meshes for group in mesh.get_all_groups()):
        if not _all_turn_up(group, topic, patience):
            raise TimeoutError(
                "The model is sharded, and some ranks did not turn up to gather its weights. Call gbias on "
                "every rank, at the same steps and with as many batches."
            )
    whole = {}
    with torch.set_grad_enabled(is_linked):
        for key, shard in shards.items():
            mesh = shard.device_mesh
            partial = [sys.modules["torch.distributed.tensor"].Partial("avg")] * mesh.ndim
            whole[key] = shard.to(mesh.device_type).full_tensor(grad_placements=partial).clone()
    return whole


def _all_turn_up(group: Any, topic: str, patience: float | None) -> bool:
    """A collective that one rank misses would hang the training. The first verdict holds for every rank."""
    store = torch_internals.store_of(group)
    turn = int(store.compare_set(topic, "", "0"))
    is_last = store.add(f"{topic}/{turn}/here", 1) == group.size()
    wait_until(lambda: is_last or store.check([f"{topic}/{turn}"]), patience)
    verdict = store.compare_set(f"{topic}/{turn}", "", "all" if is_last else "some")
    store.compare_set(topic, str(turn), str(turn + 1))
    return verdict == b"all"
