"""Gathering what each rank of a distributed run has measured on its own shard."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import distributed, nn

from gbias._checks import truth_value
from gbias.probe._analysis import Analysis
from gbias.probe._mail import Mail, wait_until

PATIENCE = 60.0
"""Seconds to wait for a rank that does not turn up."""

Key = tuple[float, int]
"""A step, and which of the records at that step."""

_LAST: Key = (math.inf, 0)


@dataclass(frozen=True)
class Shard:
    """`parts` is None if the rank failed. `weights` tells whether two ranks measured the same model."""

    parts: list[Any] | None
    weights: float


def process_group(model: nn.Module, gather: Any, unless_wrapped: bool) -> Any:
    """The ranks to gather from, or None. `unless_wrapped` is the default for a model outside a DDP wrapper."""
    inner = getattr(model, "_orig_mod", model)
    is_wrapped = isinstance(inner, nn.parallel.DistributedDataParallel)
    is_wanted = is_wrapped or unless_wrapped if gather is None else truth_value(gather, "gather")
    if not (is_wanted and distributed.is_available() and distributed.is_initialized()):
        return None
    group: Any = inner.process_group if is_wrapped else distributed.group.WORLD
    return group if group.size() > 1 else None


class Shards:
    """Every rank submits its shards in the order of their keys, and gets back those of all ranks."""

    def __init__(self, group: Any, topic: str) -> None:
        self._mail = Mail(group, topic)
        self.rank = self._mail.rank
        self.pending: dict[Key, dict[int, Shard]] = {}
        self._latest: list[Key] = [(-1, 0)] * self._mail.size
        self._released: Key = (-1, 0)
        self._opened = time.monotonic()

    def submit(self, key: Key, model: nn.Module, parts: list[Any] | None) -> None:
        lengths = [torch.linalg.vector_norm(w.detach().abs().double()) for w in model.parameters()]
        shard = Shard(parts, float(sum(lengths)))
        self._mail.post((key, shard))
        self._note(self.rank, key, shard)

    def ready(self, patience: float = 0.0, key: Key | None = None) -> list[list[Any]]:
        """The parts of each key that all ranks have passed. `key` is waited for, and then given up on."""
        self._has_everyone_passed(_LAST)
        if key is not None:
            wait_until(lambda: self._has_everyone_passed(key), patience)
        due = [
            each for each in sorted(self.pending) if (key and each <= key) or self._has_everyone_passed(each)
        ]
        self._released = max([self._released, *due])
        return [self._agreeing(self.pending.pop(each)) for each in due]

    def finish(self, patience: float) -> list[list[Any]]:
        self._mail.post((_LAST, None))
        self._latest[self.rank] = _LAST
        remaining = self.ready(patience, _LAST)
        self._mail.close(min(patience, PATIENCE))
        return remaining

    def _has_everyone_passed(self, key: Key) -> bool:
        for rank, message in self._mail.arrivals():
            self._note(rank, *message)
        behind = [rank for rank, latest in enumerate(self._latest) if latest < key]
        is_late = time.monotonic() > self._opened + PATIENCE
        return not behind or (is_late and not any(map(self._mail.is_present, behind)))

    def _note(self, rank: int, key: Key, shard: Shard | None) -> None:
        self._latest[rank] = key
        if shard is not None and (key > self._released or rank == self.rank):
            self.pending.setdefault(key, {})[rank] = shard

    def _agreeing(self, shards: dict[int, Shard]) -> list[Any]:
        """In the order of the ranks. After uneven epochs, two ranks reach one step with different weights."""
        weights = shards.get(self.rank, shards[min(shards)]).weights
        kept = {
            rank: shard.parts
            for rank, shard in sorted(shards.items())
            if shard.parts is not None and not abs(shard.weights - weights) > 1e-12 * weights
        }
        parts = [part for each in kept.values() for part in each]
        if parts and len(kept) < self._mail.size:
            caveat = (
                f"Some ranks' shards are missing: only {len(kept)} of {self._mail.size} are here. The others "
                "failed, had no batch or other weights at this step, or did not take part."
            )
            parts[0] = replace(parts[0], _caveats=[*parts[0]._caveats, caveat])
        return parts


def gather_once(group: Any, model: nn.Module, measure: Callable[[], list[Analysis]]) -> list[Analysis]:
    """A rank that has begun is waited for as long as a collective would be."""
    shards, parts = Shards(group, "analyze"), None
    try:
        parts = [part._light(Analysis, "cpu") for part in measure()]
    finally:
        shards.submit((0, 0), model, parts)
        gathered = shards.finish(0 if parts is None else distributed.default_pg_timeout.total_seconds())
    return gathered[0]
