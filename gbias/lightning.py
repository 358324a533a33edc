"""A probe as a Lightning callback. Importing this module imports Lightning."""

import inspect
import sys
from contextlib import ExitStack
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from torch import nn

from gbias.analysis import Record
from gbias.training import Probe, attach

__all__ = ["ProbeCallback"]


def _callback_classes() -> list[type]:
    """Lightning comes under two names, and a Trainer takes only its own kind. Those in use come first."""
    names = ("lightning.pytorch", "pytorch_lightning")
    installed = [name for name in names if find_spec(name.partition(".")[0])]
    if not installed:
        raise ImportError("gbias.lightning needs Lightning. Install it with: pip install lightning")
    return [import_module(name).Callback for name in [n for n in names if n in sys.modules] or installed[:1]]


class ProbeCallback(*_callback_classes()):  # type: ignore[misc]
    """Attaches a probe for the length of `Trainer.fit`, and sends its figures to the Trainer's loggers.

    It takes the arguments of `gbias.attach` after the model. `module` names the submodule that `training_step`
    calls. By default that is the LightningModule, or its only child with weights if it has no `forward`.
    """

    def __init__(self, *arguments: Any, module: str | None = None, **options: Any) -> None:
        inspect.signature(attach).bind(None, *arguments, **options)
        self._arguments, self._module, self._options = arguments, module, options
        self.probe: Probe | None = None
        self._first_step: int | None = None
        self._exit = ExitStack()

    @property
    def history(self) -> list[Record]:
        """The records of the latest fit."""
        return [] if self.probe is None else self.probe.history

    def on_train_start(self, trainer: Any, pl_module: nn.Module) -> None:
        def to_loggers(scalars: dict[str, float]) -> None:
            del scalars["step"]
            for logger in trainer.loggers:
                logger.log_metrics(scalars, step=trainer.global_step)

        log = self._options.get("log", [])
        loggers = [*(log if isinstance(log, list | tuple) else [log]), *[to_loggers] * bool(trainer.loggers)]
        options: dict[str, Any] = self._options | {"log": [logger for logger in loggers if logger is not None]}
        self.probe = self._exit.enter_context(attach(self._find_model(pl_module), *self._arguments, **options))
        # A checkpoint's count goes before that of a saved run.
        if self._first_step is not None:
            self.probe.step, self._first_step = self._first_step, None

    def on_train_end(self, trainer: Any, pl_module: nn.Module) -> None:
        self._exit.close()

    def on_exception(self, trainer: Any, pl_module: nn.Module, exception: BaseException) -> None:
        self._exit.__exit__(type(exception), exception, exception.__traceback__)

    def state_dict(self) -> dict[str, int]:
        return {"step": (self._first_step or 0) if self.probe is None else self.probe.step}

    def load_state_dict(self, state_dict: dict[str, int]) -> None:
        self._first_step = state_dict["step"]

    def __getstate__(self) -> dict[str, Any]:
        """A Trainer is pickled to start processes, and with a model that is saved whole."""
        return vars(self) | {"probe": None, "_exit": ExitStack()}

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
