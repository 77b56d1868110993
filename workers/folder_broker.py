"""The embedded broker: kombu's filesystem transport, made safe for several processes.

The stock transport lets a reader take a half-written message, and has no event loop, so Celery
would give it the pool that hangs when an idle process is killed.
"""

import fcntl
import json
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty
from typing import Any
from urllib.parse import quote

from celery.worker import state
from kombu.transport import filesystem
from kombu.utils.json import dumps, loads

_POLL_SECONDS = 0.02
_ABANDONED_SECONDS = 120


class Channel(filesystem.Channel):  # type: ignore[misc]
    """A folder for each queue and a file for each message."""

    do_restore = False  # the sweep sends again whatever is lost

    def _folder(self, queue: str) -> str:
        return f"{self.control_folder}/queues/{quote(queue, safe='@')}"

    def _messages(self, queue: str) -> list[str]:
        try:
            return sorted(name for name in os.listdir(self._folder(queue)) if name[0] != ".")
        except FileNotFoundError:
            return []

    def _put(self, queue: str, payload: Any, **_: Any) -> None:
        folder, name = self._folder(queue), f"{time.time_ns()}-{uuid.uuid4().hex[:8]}"
        os.makedirs(folder, exist_ok=True)
        with open(f"{folder}/.{name}", "w") as draft:
            draft.write(dumps(payload))
        os.rename(f"{folder}/.{name}", f"{folder}/{name}")

    def _get(self, queue: str) -> Any:
        for name in self._messages(queue):
            # Whoever unlinks the file has the message. A power cut can leave one empty.
            with (
                suppress(FileNotFoundError, ValueError),
                open(f"{self._folder(queue)}/{name}") as file,
            ):
                os.unlink(file.name)
                return loads(file.read())
        raise Empty

    def _size(self, queue: str) -> int:
        return len(self._messages(queue))

    def _purge(self, queue: str) -> int:
        count = self._size(queue)
        shutil.rmtree(self._folder(queue), ignore_errors=True)
        return count

    def get_table(self, exchange: str) -> Any:
        with _bindings_locked(self.control_folder):
            return super().get_table(exchange)

    def _queue_bind(self, *binding: Any) -> None:
        with _bindings_locked(self.control_folder):
            super()._queue_bind(*binding)

    def _delete(self, *binding: Any, **options: Any) -> None:
        with _bindings_locked(self.control_folder):
            super()._delete(*binding, **options)


class Transport(filesystem.Transport):  # type: ignore[misc]
    Channel = Channel
    implements = filesystem.Transport.implements.extend(asynchronous=True)
    polling_interval = _POLL_SECONDS

    def register_with_event_loop(self, connection: Any, loop: Any) -> None:
        slots = self.client.transport_options["slots"]

        def poll() -> None:
            for channel in list(self.channels):
                # Only the task channel has a prefetch count. A busy worker leaves its messages.
                with suppress(Empty):
                    while not channel.qos.prefetch_count or len(state.reserved_requests) < slots:
                        channel.drain_events()

        # The loop ticks when a chunk ends, so the chunk that it sent starts without a wait.
        loop.on_tick.add(poll)
        loop.call_repeatedly(_POLL_SECONDS, lambda: None)


@contextmanager
def _bindings_locked(folder: Path) -> Iterator[None]:
    os.makedirs(folder, exist_ok=True)
    with open(f"{folder}/bindings.lock", "ab", buffering=0) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def clear_abandoned(folder: Path) -> None:
    """Drops the queues that nobody reads, such as that of a Flower which was killed."""
    stale = time.time() - _ABANDONED_SECONDS
    for queue in folder.glob("queues/*"):
        with suppress(FileNotFoundError):
            oldest = min(os.listdir(queue), default=None)
            if (queue / (oldest or "")).stat().st_mtime > stale:
                continue
            shutil.rmtree(queue, ignore_errors=True)
            if oldest and (queue.name.startswith("celeryev.") or queue.name.endswith(".pidbox")):
                with _bindings_locked(folder):
                    for exchange in folder.glob("*.exchange"):
                        bindings = json.loads(exchange.read_text() or "[]")
                        kept = [b for b in bindings if quote(b[2], safe="@") != queue.name]
                        exchange.write_text(json.dumps(kept))
