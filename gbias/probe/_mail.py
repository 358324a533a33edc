"""Messages between the ranks of a process group, through its key-value store.

A collective would hang the training whenever one rank has more batches than another, or has no probe. Here no
rank ever has to wait for another.
"""

import io
import pickle
import time
from collections.abc import Callable, Iterator
from typing import Any

from gbias.spaces._base import Action

_PIECE = 2**22  # A TCPStore refuses values above 8 MB.


class Mail:
    """Joins the n-th `Mail` that each rank opens on a topic. What one posts, every other reads in order."""

    def __init__(self, group: Any, topic: str) -> None:
        self.rank, self.size, self._store = group.rank(), group.size(), group.get_group_store()
        self._prefix = f"gbias/{topic}/{self._store.add(f'gbias/{topic}/opened/{self.rank}', 1)}"
        self._store.set(f"{self._prefix}/{self.rank}", b"1")
        self._posted, self._read = 0, [0] * self.size
        # An action can be far larger than a result, so each is sent once.
        self._sent: list[Action] = []
        self._received: list[list[Action]] = [[] for _ in range(self.size)]

    def is_present(self, rank: int) -> bool:
        return self._store.check([f"{self._prefix}/{rank}"])

    def post(self, message: Any) -> None:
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

    def close(self, patience: float) -> None:
        """The store may live in rank 0's process, which must not end while another still reads."""
        self._store.add(f"{self._prefix}/left", 1)
        if self.rank == 0:
            present = sum(map(self.is_present, range(self.size)))
            wait_until(lambda: self._store.add(f"{self._prefix}/left", 0) >= present, patience)


def wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline, pause = time.monotonic() + seconds, 0.001
    while not (is_met := condition()) and time.monotonic() < deadline:
        time.sleep(pause := min(2 * pause, 0.1))
    return is_met


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, actions: list[Action]) -> None:
        super().__init__(file)
        self._actions = actions

    def persistent_id(self, value: Any) -> int | None:
        if not isinstance(value, Action):
            return None
        if value not in self._actions:
            self._actions.append(value)
        return self._actions.index(value)


class _Reader(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, actions: list[Action]) -> None:
        super().__init__(file)
        self._actions = actions

    def persistent_load(self, index: Any) -> Action:
        return self._actions[index]
