"""A worker's threads and memory, which its chunks reserve so that it is never oversubscribed."""

import fcntl
import math
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_MEMORY_SHARES = 840  # which any number up to eight divides
_GATE = 0


class Capacity:
    """Each thread and share of memory is a byte of one file, held by locking it.

    The system frees a dead process's locks. Whoever holds the gate takes what comes free until it
    has enough, so small chunks cannot starve a large one.
    """

    def __init__(self, threads: int, memory: int) -> None:
        self.threads, self.memory = threads, memory
        self._file = tempfile.TemporaryFile()  # noqa: SIM115

    def _take(self, byte: int) -> bool:
        try:
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
        except (BlockingIOError, PermissionError):
            return False
        return True

    @contextmanager
    def reserved(self, threads: int, memory: int, waiting: Callable[[], None]) -> Iterator[None]:
        """`waiting` is called while there is no room, and may raise to give up."""
        wanted = [
            (1, range(1)),
            (threads, range(1, 1 + self.threads)),
            (
                math.ceil(memory * _MEMORY_SHARES / self.memory),
                range(1 + self.threads, 1 + self.threads + _MEMORY_SHARES),
            ),
        ]
        try:
            started = time.monotonic()
            for count, places in wanted:
                held: set[int] = set()
                while True:
                    for byte in places if count else ():
                        if len(held) < count and byte not in held and self._take(byte):
                            held.add(byte)
                    if len(held) == count:
                        break
                    waiting()
                    time.sleep(min(0.0005 + (time.monotonic() - started) / 10, 0.05))
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, _GATE)
            yield
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN)
