"""Work in the caller's thread that stays out of its training pass, and leaves every setting as it was."""

import pickle
import random
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack
from functools import partial
from typing import TypeVar

import numpy as np
import torch

from gbias.common import torch_internals

Result = TypeVar("Result")
Switch = torch_internals.Switch


def switched(work: Callable[[], Result], switches: Iterable[Switch]) -> Result:
    """They are set back twice, so that all are even if an interrupt lands among them."""
    switches = list(switches)

    def restore() -> None:
        for set_to, before, _ in reversed(switches):
            set_to(before)

    try:
        try:
            for set_to, _, wanted in switches:
                set_to(wanted)
            return work()
        finally:
            restore()
    finally:
        restore()


def isolated(
    work: Callable[[], Result],
    devices: Collection[torch.device] = (),
    further: Iterable[Switch] = (),
    keeps_inner_checkpoints: bool = True,
) -> Result:
    """With gradients on, and without the caller's autocast, checkpoints, dispatch modes and compiler."""
    kinds = [
        kind for kind in {"cpu", *(device.type for device in devices)} if torch.amp.is_autocast_available(kind)
    ]
    outside_inference = ExitStack()
    switches: list[Switch] = [
        (torch.set_grad_enabled, torch.is_grad_enabled(), True),
        (lambda _: outside_inference.close(), None, None),
        *(
            (partial(torch.set_autocast_enabled, kind), torch.is_autocast_enabled(kind), False)
            for kind in kinds
        ),
        *torch_internals.switches_out_of_pass(keeps_inner_checkpoints),
        *torch_internals.switches_to_eager(),
        *further,
    ]

    def within() -> Result:
        outside_inference.enter_context(torch.inference_mode(False))
        return switched(work, _streams(devices))

    return torch_internals.untraced(switched)(within, switches)


def keeping_streams(work: Callable[[], Result], loader: object = None) -> Result:
    """Restores the host's random streams and a loader's, which draws a seed even if it does not shuffle."""
    batches = getattr(loader, "batch_sampler", None)
    samplers = (loader, getattr(loader, "sampler", None), getattr(batches, "sampler", None))
    own = [each for sampler in samplers if type(each := getattr(sampler, "generator", None)) is torch.Generator]
    return switched(work, [*_streams(()), *((g.set_state, g.get_state(), g.get_state()) for g in own)])


def state_of_streams(devices: Collection[torch.device]) -> bytes:
    states = (state for _, state, _ in _streams(devices))
    return pickle.dumps([np.from_dlpack(each) if isinstance(each, torch.Tensor) else each for each in states])


def _streams(devices: Collection[torch.device]) -> list[Switch]:
    states: list[tuple[Callable[..., object], object]] = [
        (torch.set_rng_state, torch.get_rng_state()),
        (random.setstate, random.getstate()),
        (np.random.set_state, np.random.get_state()),
    ]
    for device in (device for device in devices if device.type != "cpu"):
        backend = torch.get_device_module(device)
        states.append((partial(backend.set_rng_state, device=device), backend.get_rng_state(device)))
    return [(set_to, state, state) for set_to, state in states]


def is_autocast(device: torch.device) -> bool:
    return torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
