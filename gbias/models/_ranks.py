"""Gathering what each rank has measured on its own data, through the process group's key-value store.

A collective would hang the training whenever one rank has more batches than another, or has no probe. Here no
rank ever has to wait for another.
"""

from __future__ import annotations

import io
import math
import pickle
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import torch
from torch import distributed, nn

from gbias.common import torch_internals, truth_value
from gbias.models._sharded import has_waited_since, wait_until
from gbias.models._submodules import uncompiled
from gbias.spaces import Action

Result = TypeVar("Result", bound=Any)
"""A dataclass with `_caveats`."""

_PIECE = 2**22  # A TCPStore refuses values above 8 MB.


class Mail:
    """Joins the n-th `Mail` that each rank opens on a topic. What one posts, every other reads in order."""

    def __init__(self, group: distributed.ProcessGroup, topic: str) -> None:
        self.rank, self.size, self._store = group.rank(), group.size(), torch_internals.store_of(group)
        self._prefix = f"gbias/{topic}/{self._store.add(f'gbias/{topic}/opened/{self.rank}', 1)}"
        self._store.set(f"{self._prefix}/{self.rank}", b"1")
        self._posted, self._read = 0, [0] * self.size
        # An action can be far larger than a result, so each is sent once.
        self._sent: list[Action] = []
        self._received: list[list[Action]] = [[] for _ in range(self.size)]

    def is_present(self, rank: int) -> bool:
        return self._store.check([f"{self._prefix}/{rank}"])

    def post(self, message: object) -> None:
        known, body = len(self._sent), io.BytesIO()
        _Writer(body, self._sent).dump(message)
        data = pickle.dumps((self._sent[known:], body.getvalue()))
        key, starts = f"{self._prefix}/{self.rank}/{self._posted}", range(0, len(data), _PIECE)
        for piece, start in enumerate(starts):
            self._store.set(f"{key}/{piece}", data[start : start + _PIECE])
        self._store.set(key, str(len(starts)))
        self._posted += 1

    def arrivals(self) -> Iterator[tuple[int, Any]]:
        """The sender and the message, for all that is new. The last reader clears it from the store."""
        for rank in set(range(self.size)) - {self.rank}:
            while self._store.check([key := f"{self._prefix}/{rank}/{self._read[rank]}"]):
                pieces = [f"{key}/{piece}" for piece in range(int(self._store.get(key)))]
                actions, body = pickle.loads(b"".join(map(self._store.get, pieces)))
                self._read[rank] += 1
                if self._store.add(f"{key}/readers", 1) == self.size - 1:
                    for spent in (*pieces, key, f"{key}/readers"):
                        self._store.delete_key(spent)
                self._received[rank] += actions
                yield rank, _Reader(io.BytesIO(body), self._received[rank]).load()

    def close(self, patience: float | None) -> None:
        """The store may live in rank 0's process, which must not end while another still reads."""
        self._store.add(f"{self._prefix}/left", 1)
        if self.rank == 0:
            present = sum(map(self.is_present, range(self.size)))
            wait_until(lambda: self._store.add(f"{self._prefix}/left", 0) >= present, patience)


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, actions: list[Action]) -> None:
        super().__init__(file)
        self._actions = actions

    def persistent_id(self, value: object) -> int | None:
        if not isinstance(value, Action):
            return None
        if value not in self._actions:
            self._actions.append(value)
        return self._actions.index(value)


class _Reader(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, actions: list[Action]) -> None:
        super().__init__(file)
        self._actions = actions

    def persistent_load(self, index: int) -> Action:
        return self._actions[index]


Key = tuple[float, int]
"""A step, and which of the records at that step."""

_LAST: Key = (math.inf, 0)


@dataclass(frozen=True)
class Shard(Generic[Result]):
    """`parts` is None if the rank failed. `weights` tells whether two ranks measured the same model."""

    parts: list[Result] | None
    weights: float


def process_group(model: object, gather: bool | None, unless_wrapped: bool) -> distributed.ProcessGroup | None:
    """The ranks to gather from, or None. `unless_wrapped` is the default for a model outside a DDP wrapper."""
    inner = uncompiled(model)
    wrapper = inner if isinstance(inner, nn.parallel.DistributedDataParallel) else None
    is_wanted = wrapper is not None or unless_wrapped if gather is None else truth_value(gather, "gather")
    if not (is_wanted and distributed.is_available() and distributed.is_initialized()):
        return None
    group = distributed.group.WORLD if wrapper is None else wrapper.process_group
    return group if group and group.size() > 1 else None


class Shards(Generic[Result]):
    """Every rank submits its shards in the order of their keys, and gets back those of all ranks."""

    def __init__(self, group: distributed.ProcessGroup, topic: str) -> None:
        self._mail = Mail(group, topic)
        self.rank = self._mail.rank
        self.pending: dict[Key, dict[int, Shard]] = {}
        self._latest: list[Key] = [(-1, 0)] * self._mail.size
        self._released: Key = (-1, 0)
        self._opened = time.monotonic()

    def submit(self, key: Key, model: nn.Module, parts: list[Result] | None) -> None:
        # Ranks that hold shards of the weights take their steps together.
        whole = [weight for weight in model.parameters() if type(weight) is nn.Parameter]
        lengths = [torch.linalg.vector_norm(w.detach().abs().double()) for w in whole]
        shard = Shard(parts, float(sum(lengths)))
        self._mail.post((key, shard))
        self._note(self.rank, key, shard)

    def ready(self, key: Key | None = None, patience: float | None = None) -> list[list[Result]]:
        """The parts of each key that all ranks have passed. `key` is waited for, and then given up on."""
        self._has_everyone_passed(_LAST)
        if key is not None:
            wait_until(lambda: self._has_everyone_passed(key), patience)
        due = [
            each for each in sorted(self.pending) if (key and each <= key) or self._has_everyone_passed(each)
        ]
        self._released = max([self._released, *due])
        return [self._agreeing(self.pending.pop(each)) for each in due]

    def finish(self, patience: float | None) -> list[list[Result]]:
        self._mail.post((_LAST, None))
        self._latest[self.rank] = _LAST
        remaining = self.ready(_LAST, patience)
        self._mail.close(0 if patience == 0 else None)
        return remaining

    def _has_everyone_passed(self, key: Key) -> bool:
        for rank, message in self._mail.arrivals():
            self._note(rank, *message)
        behind = [rank for rank, latest in enumerate(self._latest) if latest < key]
        is_late = has_waited_since(self._opened)
        return not behind or (is_late and not any(map(self._mail.is_present, behind)))

    def _note(self, rank: int, key: Key, shard: Shard | None) -> None:
        self._latest[rank] = key
        if shard is not None and (key > self._released or rank == self.rank):
            self.pending.setdefault(key, {})[rank] = shard

    def _agreeing(self, shards: dict[int, Shard]) -> list[Result]:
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


def gather_once(
    group: distributed.ProcessGroup, topic: str, model: nn.Module, measure: Callable[[], list[Result]]
) -> list[Result]:
    """A rank that has begun is waited for as long as a collective would be."""
    shards, parts = Shards[Result](group, topic), None
    try:
        parts = measure()
    finally:
        shards.submit((0, 0), model, parts)
        gathered = shards.finish(0 if parts is None else distributed.default_pg_timeout.total_seconds())
    return gathered[0]
