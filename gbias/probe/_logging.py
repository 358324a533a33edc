"""Records as scalars, for TensorBoard and for any function that takes a dict."""

from collections.abc import Callable
from functools import partial
from typing import Any

from gbias.probe._analysis import Measurement, Record

Sink = Callable[[Record], None]
"""Gets each finished record, on the writing rank only."""


def read_log(log: Any) -> list[Sink]:
    loggers = [] if log is None else list(log) if isinstance(log, list | tuple) else [log]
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
    return {f"{lead}/{name}": value for lead, part in parts.items() for name, value in _medians(part).items()}


def _medians(part: Measurement) -> dict[str, float]:
    figures = {
        "norm": part.norm,
        "relative_norm": part.relative_norm,
        "effective_rank": part.effective_rank,
        "chance_effective_rank": part.spectrum.chance.effective_rank(part.p),
    }
    return {name: values.nanmedian().item() for name, values in figures.items()}


def _to_function(function: Callable[[dict[str, float]], Any], record: Record) -> None:
    function({"step": record.step, **scalars_of(record)})


def _to_writer(writer: Any, record: Record) -> None:
    for name, value in scalars_of(record).items():
        writer.add_scalar(name, value, record.step)
