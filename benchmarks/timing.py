import statistics
import time
from collections.abc import Callable, Sequence

TURN_SECONDS = 0.1


def median_seconds(jobs: Sequence[Callable[[], object]], rounds: int) -> list[float]:
    """The jobs take turns, so that a busy machine slows them alike. A quick job is repeated within its turn."""
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(rounds):
        for job, record in zip(jobs, times, strict=True):
            end_of_turn = time.perf_counter() + TURN_SECONDS
            while (start := time.perf_counter()) < end_of_turn:
                job()
                record.append(time.perf_counter() - start)
    return [statistics.median(record) for record in times]
