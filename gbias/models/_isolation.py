"""Work that stays out of the caller's contexts, and leaves the random streams as they were."""

import contextvars
import random
import threading
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import TypeVar

import numpy as np
import torch

from gbias.common import torch_internals

Result = TypeVar("Result")


def restoring(work: Callable[[], Result], restore: Callable[[], object]) -> Result:
    """`restore` runs twice, so that it runs whole even if an interrupt lands in it."""
    try:
        try:
            return work()
        finally:
            restore()
    finally:
        restore()


def keeping_streams(work: Callable[[], Result], loader: object = None) -> Result:
    """Restores the host's random streams and a loader's, which draws a seed even if it does not shuffle."""
    batches = getattr(loader, "batch_sampler", None)
    samplers = (loader, getattr(loader, "sampler", None), getattr(batches, "sampler", None))
    own = [getattr(sampler, "generator", None) for sampler in samplers]
    setters: list[Callable[[], object]] = [
        *(
            partial(g.set_state, g.get_state())
            for g in (torch.default_generator, *own)
            if type(g) is torch.Generator
        ),
        partial(random.setstate, random.getstate()),
        partial(np.random.set_state, np.random.get_state()),
    ]
    return restoring(work, lambda: [setter() for setter in setters])


def is_autocast(device: torch.device) -> bool:
    return torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)


class Aside:
    """Runs work in a thread of its own, while the caller waits.

    Autocast, checkpoints, no_grad and the compiler belong to a thread, so none of the caller's reaches the
    work. Ctrl-C goes to the caller alone, so what the work has to restore is restored whole. After one,
    `is_cancelled` asks the work to end.
    """

    def __init__(
        self, modes: list[torch_internals.TorchDispatchMode], devices: Collection[torch.device]
    ) -> None:
        self.is_cancelled = False
        self._modes, self._running = torch_internals.carried_modes(modes), threading.Lock()
        self._questions: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._is_cast = any(map(is_autocast, devices))
        self._accelerators = [device for device in devices if device.type != "cpu"]
        backends = {device: torch.get_device_module(device) for device in self._accelerators}
        queued = {device: backend for device, backend in backends.items() if hasattr(backend, "set_stream")}
        self._settings = [
            *(
                partial(backend.set_stream, backend.current_stream(device))
                for device, backend in queued.items()
            ),
            *(partial(backend.set_device, backend.current_device()) for backend in queued.values()),
        ]

    def run(self, work: Callable[[], Result]) -> Result:
        results: list[Result] = []
        errors: list[BaseException] = []

        def attempt() -> None:
            with self._running:
                try:
                    results.extend([] if self.is_cancelled else [self._within(work)])
                except BaseException as error:
                    errors.append(error)
            self._questions.put(None)

        thread = threading.Thread(target=contextvars.copy_context().run, args=[attempt], daemon=True)
        try:
            thread.start()
            while question := self._questions.get():
                question()
            thread.join()
        finally:
            self.is_cancelled = True
            with self._running:
                pass
        if errors:
            raise errors.pop()
        return results.pop()

    def ask(self, question: Callable[[], Result]) -> Result:
        """For the work to read what only the caller's thread can."""
        answers: SimpleQueue[Result] = SimpleQueue()
        self._questions.put(lambda: answers.put(question()))
        while not self.is_cancelled:
            with suppress(Empty):
                return answers.get(timeout=0.05)
        raise KeyboardInterrupt

    def _within(self, work: Callable[[], Result]) -> Result:
        for setting in self._settings:
            setting()
        if self._is_cast:  # Or else an autocast block in the work would clear the caller's cache as it ends.
            torch.autocast_increment_nesting()
        with self._modes(), torch_internals.eager_and_uncached(), ExitStack() as streams:
            for device in self._accelerators:
                streams.enter_context(torch.random.fork_rng([device], device_type=device.type))
            return keeping_streams(work)
