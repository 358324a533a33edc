"""A probe as a Lightning callback. Importing this module imports Lightning."""

from __future__ import annotations

import inspect
import multiprocessing
import os
import sys
import tempfile
import uuid
import warnings
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import nn

from gbias.analysis import Record
from gbias.common import GbiasWarning
from gbias.runs import Run, load
from gbias.training import Probe, attach

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

__all__ = ["ProbeCallback"]

Scalars = dict[str, float]
_KEPT = 2**16


def _callback_classes() -> list[type]:
    """Lightning comes under two names, and a Trainer takes only its own kind. Those in use come first."""
    names = ("lightning.pytorch", "pytorch_lightning")
    installed = [name for name in names if find_spec(name.partition(".")[0])]
    if not installed:
        raise ImportError("gbias.lightning needs Lightning. Install it with: pip install lightning")
    return [import_module(name).Callback for name in [n for n in names if n in sys.modules] or installed[:1]]


class ProbeCallback(*_callback_classes()):  # type: ignore[misc]
    """Attaches a probe for the length of `Trainer.fit`, and sends its figures to the Trainer's loggers.

    A fit from a checkpoint goes on counting, and appends to the run at `path`. Figures are logged at the
    `global_step` at which they were taken. A Trainer's second such callback logs under "gbias_2/", and so on.

    Args:
        *arguments: Those of `gbias.attach` after the model.
        module: The submodule that `training_step` calls. The default is the LightningModule, or its only child
            with weights if it has no `forward`.
        **options: Keyword arguments of `gbias.attach`.

    Attributes:
        probe: The probe of the latest fit. None before a fit, and after one under `ddp_spawn`.

    Examples:
        >>> import gbias
        >>> from gbias.lightning import ProbeCallback
        >>> callback = ProbeCallback("p4m", every=50)  # for Trainer(callbacks=[callback])
        >>> callback.history
        []
    """

    def __init__(self, *arguments: Any, module: str | None = None, **options: Any) -> None:
        inspect.signature(attach).bind(None, *arguments, **options)
        self._arguments, self._module, self._options = arguments, module, options
        self.probe: Probe | None = None
        self._first_step: int | None = None
        self._exit = ExitStack()
        self._is_running = False
        self._starts: deque[tuple[int, int]] = deque(maxlen=_KEPT)  # each batch's first pass and global_step
        # Lightning brings nothing of a callback back from the processes that it spawns, so a file does.
        self._home, self._parcel = os.getpid(), Path(tempfile.gettempdir(), f"gbias-{uuid.uuid4().hex}")
        self._returned: list[Record] = []
        weakref.finalize(self, self._parcel.unlink, missing_ok=True)

    @property
    def history(self) -> list[Record]:
        """The records of the latest fit."""
        if os.getpid() == self._home and self._parcel.exists():
            self.probe, self._returned = None, list(load(self._parcel))
            self._parcel.unlink()
        return self._returned if self.probe is None else self.probe.history

    @property
    def state_key(self) -> str:
        """A Trainer wants distinct keys before it tells a callback its place, which checkpoints go by."""
        return self._key if self._is_running else f"{type(self).__qualname__} at {id(self):#x}"

    def setup(self, trainer: Trainer, pl_module: nn.Module, stage: str) -> None:
        self._key, self._is_running = type(self).__qualname__ + self._suffix(trainer), True

    def teardown(self, trainer: Trainer, pl_module: nn.Module, stage: str) -> None:
        self._is_running = False

    def on_train_start(self, trainer: Trainer, pl_module: nn.Module) -> None:
        def to_loggers(scalars: Scalars) -> None:
            # With several ranks a record arrives late.
            step, global_step = scalars.pop("step"), trainer.global_step
            if step < probe.step:
                global_step = next((at for first, at in reversed(self._starts) if first <= step), global_step)
            for logger in trainer.loggers:
                logger.log_metrics(scalars, step=global_step)

        log = self._options.get("log", [])
        logs = list(log) if isinstance(log, list | tuple) else [log]
        if trainer.loggers:
            logs.append(to_loggers)
        logs = [_renaming(each, self._suffix(trainer)) for each in logs if each is not None]
        options: dict[str, Any] = self._options | {"log": logs}
        if options.get("resume") is None:
            options["resume"] = bool(self._first_step)  # A fit from a checkpoint goes on with its run.
        probe = attach(self._find_model(pl_module), *self._arguments, **options)
        self.probe = self._exit.enter_context(probe)
        self._starts.clear()
        self._parcel.unlink(missing_ok=True)
        # A checkpoint's count goes before that of a saved run.
        if self._first_step is not None:
            probe.step, self._first_step = self._first_step, None

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: nn.Module, batch: object, batch_idx: int
    ) -> None:
        if self.probe is not None:
            self._starts.append((self.probe.step, trainer.global_step))

    def on_train_end(self, trainer: Trainer, pl_module: nn.Module) -> None:
        self._exit.close()
        parent = multiprocessing.parent_process()
        if parent is not None and parent.pid == self._home and trainer.local_rank == 0:
            try:
                Run(self.history).save(self._parcel)
            except OSError as error:
                warnings.warn(f"The history stays in the spawned process. {error}", GbiasWarning, stacklevel=1)

    def on_exception(self, trainer: Trainer, pl_module: nn.Module, exception: BaseException) -> None:
        self._is_running = False
        self._exit.__exit__(type(exception), exception, exception.__traceback__)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: nn.Module, checkpoint: dict[str, Any]) -> None:
        if self.state_key in (states := checkpoint.get("callbacks", {})):
            states[type(self).__qualname__ + self._suffix(trainer)] = states.pop(self.state_key)

    def state_dict(self) -> dict[str, int]:
        return {"step": (self._first_step or 0) if self.probe is None else self.probe.step}

    def load_state_dict(self, state_dict: dict[str, int]) -> None:
        self._first_step = state_dict["step"]

    def __getstate__(self) -> dict[str, object]:
        """A Trainer is pickled to start processes, and with a model that is saved whole."""
        return vars(self) | {
            "probe": None,
            "_exit": ExitStack(),
            "_returned": [],
            "_starts": deque(maxlen=_KEPT),
        }

    def __setstate__(self, state: dict[str, object]) -> None:
        """Released pickles lack some attributes."""
        self.__dict__.update(vars(ProbeCallback()) | state)

    def _suffix(self, trainer: Trainer) -> str:
        """Nothing for the Trainer's first probe, then _2, _3, ..."""
        probes = [each for each in vars(trainer)["callbacks"] if isinstance(each, ProbeCallback)]
        return f"_{probes.index(self) + 1}" if self in probes[1:] else ""

    def _find_model(self, pl_module: nn.Module) -> nn.Module:
        if self._module is not None:
            if self._module not in dict(pl_module.named_modules()):
                raise ValueError(f"module={self._module!r} names no submodule of the LightningModule.")
            return pl_module.get_submodule(self._module)
        if not type(pl_module).forward.__module__.startswith(("lightning.", "pytorch_lightning.")):
            return pl_module
        weighted = [child for child in pl_module.children() if next(child.parameters(), None) is not None]
        if len(weighted) != 1:
            raise ValueError("The LightningModule has no forward. Name the submodule to watch with module=.")
        return weighted[0]


def _renaming(log: Any, suffix: str) -> Callable[[Scalars], None]:
    """`log`, with the scalars under gbias_2/ and so on."""

    def send(scalars: Scalars) -> None:
        named = {name.replace("gbias", f"gbias{suffix}", 1): value for name, value in scalars.items()}
        if not hasattr(log, "add_scalar"):
            log(named)
            return
        step = named.pop("step")
        for name, value in named.items():
            log.add_scalar(name, value, step)

    return send if suffix and (callable(log) or hasattr(log, "add_scalar")) else log
