"""Ctrl-C at many points: as a real signal, and raised at chosen lines."""

import itertools
import random
import signal
import sys
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import gbias
from tests.cases import Lambda, Restless, Shared
from tests.reference import state_of
from tests.training.ways import BETWEEN_STEPS, GROUP, X


def everything(model):
    streams = random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]
    modes = (
        torch.is_grad_enabled(),
        torch.is_autocast_enabled("cpu"),
        torch._C._len_torch_dispatch_stack(),
        torch._C._len_torch_function_stack(),
    )
    return state_of(model), len(model[0].log), streams, modes, dict(nn.modules.module._global_forward_pre_hooks)


def interrupt_at(line, call):
    """Returns how many lines of gbias ran."""
    count, home = itertools.count(), gbias.__path__[0]

    def trace(frame, event, argument):
        if event == "line" and next(count) == line:
            raise KeyboardInterrupt
        return trace if frame.f_code.co_filename.startswith(home) else None

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        pass
    finally:
        sys.settrace(before)
    return next(count)


def noisy_log(scalars):
    torch.rand(1), random.random(), np.random.rand()


@pytest.mark.slow
@pytest.mark.parametrize("call", [*BETWEEN_STEPS, "loader", "record"])
def test_an_interrupt_at_any_line_leaves_the_model_and_the_streams_as_they_were(call):
    model = nn.Sequential(Restless(), nn.BatchNorm1d(8), nn.Linear(8, 1))
    with gbias.attach(model, GROUP, inputs=X, log=noisy_log, every=1) as probe:
        loader = DataLoader(X, 3, shuffle=True)
        others = {
            "loader": lambda model: gbias.analyze(model, loader, GROUP),
            "record": lambda _: probe.record(),
        }

        run = partial((BETWEEN_STEPS | others)[call], model)
        before = everything(model)
        run()
        lines = interrupt_at(-1, run)
        for line in random.Random(0).sample(range(lines), 100):
            interrupt_at(line, run)
            assert everything(model) == before
        records = len(probe.history)
        model(X.clone())
        assert len(probe.history) == records + 1


@pytest.mark.parametrize("place", range(4))
def test_a_signal_in_the_middle_of_the_pass_ends_it_and_leaves_nothing_running(place):
    reached = Shared()

    def step(index, y):
        reached.append(index)
        if index == place:
            signal.raise_signal(signal.SIGINT)
        return y * torch.rand(())

    model = nn.Sequential(Restless(), *(Lambda(partial(step, index)) for index in range(5)), nn.Linear(8, 1))
    before, handler = everything(model), signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            gbias.analyze(model, X, GROUP)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert everything(model) == before
    assert reached == list(range(place + 1))
