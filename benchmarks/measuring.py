"""Time and memory. The memory is read from Linux's /proc."""

import ctypes
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

TURN_SECONDS = 0.1

Job = Callable[[], object]

_earlier_peaks: list[float] = []


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float


def costs(jobs: Sequence[Job], rounds: int = 7) -> list[Cost]:
    """Each job's memory is that of its first call, which builds its tables. Its time is that of later ones."""
    memories = [first_call(job).megabytes for job in jobs]
    return list(map(Cost, median_seconds(jobs, rounds), memories))


def first_call(job: Job) -> Cost:
    _earlier_peaks.append(_megabytes("VmHWM"))
    ctypes.CDLL(None).malloc_trim(0)  # Or the job would reuse, unseen, what earlier ones freed.
    Path("/proc/self/clear_refs").write_text("5")  # Sets the peak back to what is in use.
    before, start = _megabytes("VmRSS"), time.perf_counter()
    job()
    return Cost(time.perf_counter() - start, _megabytes("VmHWM") - before)


def peak_megabytes() -> float:
    """Of the whole process, since it began."""
    return max([_megabytes("VmHWM"), *_earlier_peaks])


def _megabytes(field: str) -> float:
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) * 1024 / 1e6


def median_seconds(jobs: Sequence[Job], rounds: int) -> list[float]:
    """The jobs take turns, so that a busy machine slows them alike. A quick job is repeated within its turn."""
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(rounds):
        for job, record in zip(jobs, times, strict=True):
            end_of_turn = time.perf_counter() + TURN_SECONDS
            while (start := time.perf_counter()) < end_of_turn:
                job()
                record.append(time.perf_counter() - start)
    return [statistics.median(record) for record in times]


def relative_error(actual: Tensor, expected: Tensor) -> float:
    return ((actual - expected).abs().max() / expected.abs().max()).item()
