"""Where a probe's records go: to the other ranks, into the history, and to the sinks."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from torch import distributed, nn

from gbias.analysis import Measurement, Record, check_any_measured, join
from gbias.common import GbiasWarning
from gbias.models import Key, Shards, isolated, keeping_streams
from gbias.plugin import Foreign
from gbias.spectra import summarize
from gbias.widths import joined_surveys

Logger = Callable[[dict[str, float]], object] | Foreign
Log = Logger | Sequence[Logger] | None
"""A function, a TensorBoard writer, or several."""

Sink = Callable[[Record], None]
"""Gets each finished record, on the writing rank only."""

_WITHOUT_FIGURES = str.maketrans("", "", "0123456789.,+- ")


class History:
    """`ranks` is the process group to gather from, or None. Only its first rank feeds the `sinks`."""

    def __init__(self, sinks: list[Sink], ranks: distributed.ProcessGroup | None) -> None:
        self.records: list[Record] = []
        self.sinks, self.step = sinks, 0
        self.on_close: list[Callable[[int], None]] = []
        self.warned: set[Hashable] = set()
        self._shards = None if ranks is None else Shards[Record](ranks, "attach")
        self.is_writer = self._shards is None or self._shards.rank == 0
        self._key: Key = (-1, 0)

    def add(self, model: nn.Module, parts: list[Record] | None, wait: bool) -> None:
        """`parts` are this rank's, or None if it failed. Without `wait`, the others' are read later."""

        def add() -> None:
            gathered = [parts or []]
            if self._shards is not None:
                self._key = (self.step, self._key[1] + 1 if self._key[0] == self.step else 0)
                self._shards.submit(self._key, model, parts)
                gathered = self._shards.ready(self._key if wait else None)
            self._finish_all(gathered[:-1])
            self._finish(gathered[-1] if gathered else [])

        isolated(add)

    def poll(self) -> None:
        if (shards := self._shards) is not None and shards.pending:
            with self.guard("could not reach the other ranks"):
                isolated(lambda: self._finish_all(shards.ready()))

    def close(self, wait: bool) -> None:
        if self._shards is not None:
            shards, self._shards = self._shards, None
            with self.guard("could not reach the other ranks"):
                self._finish_all(shards.finish(None if wait else 0))
        self.sinks = []
        while self.on_close:
            with self.guard("could not finish its file"):
                self.on_close.pop()(self.step)

    @contextmanager
    def guard(self, what: str = "skipped a record") -> Iterator[None]:
        """Whatever goes wrong with the measurement, the training goes on."""
        try:
            yield
        except Exception as error:
            self.warn_once(
                f"The probe {what} after a {type(error).__name__}. {error}", (what, type(error).__name__)
            )

    def warn_once(self, message: str, topic: Hashable = None) -> None:
        """Of one `topic` the words may differ from step to step. By default it is the words without figures."""
        topic = topic or message.translate(_WITHOUT_FIGURES)
        if topic not in self.warned:
            self.warned.add(topic)
            try:
                warnings.warn(f"Step {self.step} (not repeated). {message}", GbiasWarning, stacklevel=1)
            except GbiasWarning as warning:  # A filter has made it an error, which would end the training.
                warnings.showwarning(warning, GbiasWarning, __file__, 0)

    def _finish_all(self, gathered: list[list[Record]]) -> None:
        for parts in gathered:
            with self.guard():
                self._finish(parts)

    def _finish(self, parts: list[Record]) -> None:
        if not parts:
            return
        record, surveys = join(parts), [part.survey for part in parts if part.survey is not None]
        if surveys[1:] or (surveys and record.survey is None):
            record = replace(record, survey=joined_surveys(surveys))
        check_any_measured(record)
        self.records.append(record)
        for sink in self.sinks if self.is_writer else ():
            with self.guard("could not log a record"):
                keeping_streams(partial(sink, record))
        for concern in record._concerns():
            self.warn_once(concern, "skipped" if concern in record._skips() else None)


def read_log(log: Log) -> list[Sink]:
    loggers: list[Any] = [] if log is None else list(log) if isinstance(log, list | tuple) else [log]
    for logger in loggers:
        if not (hasattr(logger, "add_scalar") or callable(logger)):
            raise TypeError(
                "log must be a TensorBoard SummaryWriter, a function that takes a dict of scalars, or a list "
                f"of those, received {logger!r:.60}."
            )
    return [partial(_to_writer if hasattr(each, "add_scalar") else _to_function, each) for each in loggers]


def scalars_of(record: Record) -> dict[str, float]:
    """Medians over the samples."""
    parts = {"gbias": record, **{f"gbias/{section}/{name}": part for section, name, part in record._parts()}}
    medians = {
        f"{lead}/{name}": value for lead, part in parts.items() for name, value in _medians(part).items()
    }
    layers = {} if record.survey is None else record.survey.layers
    return medians | {
        f"gbias/survey/{name}/effective_rank": layer.effective_rank for name, layer in layers.items()
    }


def _medians(part: Measurement) -> dict[str, float]:
    figures = {
        "norm": part.norm,
        "relative_norm": part.relative_norm,
        "effective_rank": part.effective_rank,
        "chance_effective_rank": part.spectrum.chance.effective_rank(part.p),
        "effective_rank_p1": part.effective_rank_p1,
        "chance_effective_rank_p1": part.spectrum.chance.effective_rank(1),
    }
    for name, other in part._beside().items():
        figures[f"{name}_effective_rank"] = other.effective_rank
        figures[f"{name}_effective_rank_p1"] = other.effective_rank_p1
    errors = {} if part.equivariance_error is None else {"equivariance_error": part.equivariance_error}
    return errors | {name: summarize(values).median for name, values in figures.items()}


def _to_function(function: Callable[[dict[str, float]], object], record: Record) -> None:
    function({"step": record.step, **scalars_of(record)})


def _to_writer(writer: Any, record: Record) -> None:
    for name, value in scalars_of(record).items():
        writer.add_scalar(name, value, record.step)
