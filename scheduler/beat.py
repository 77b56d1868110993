"""Celery beat, with a scheduler that reads `nightmill.toml` and keeps its state in the database."""

import logging
import threading
import time
from typing import Any

from celery import beat

from nightmill.scheduler import webhook
from nightmill.scheduler.launching import Launcher
from nightmill.storage import cleanup, schedule_state
from nightmill.storage.errors import patiently
from nightmill.storage.settings import Settings
from nightmill.storage.store import Store
from nightmill.storage.urls import without_passwords
from nightmill.tasks.engine import catalogue
from nightmill.workers.app import app, configure

_TICK_SECONDS = 1.0
_DAY = 86_400
logger = logging.getLogger(__name__)


class Scheduler(beat.Scheduler):  # type: ignore[misc]
    """It inserts jobs and sends nothing, so it needs no broker. Workers pick the jobs up."""

    def setup_schedule(self) -> None:
        self._store = patiently(lambda: Store(Settings()))
        self._launcher = Launcher(self._store)
        # Apart, so that a slow webhook or a long `gc` delays no schedule.
        for chore in (self._notify, self._collect):
            threading.Thread(target=_repeat, args=(chore,), daemon=True).start()

    def tick(self, *_: Any, **__: Any) -> float:
        _guarded(self._launch)
        return _TICK_SECONDS

    def _launch(self) -> None:
        with self._store.db.write() as connection:
            schedule_state.mark_beat_alive(connection)
            now = schedule_state.now(connection)
        catalogue.refresh(self._store.settings)
        self._launcher.tick(now)

    def _notify(self) -> None:
        while webhook.deliver(self._store):
            pass

    def _collect(self) -> None:
        with self._store.db.write() as connection:
            now, name = schedule_state.now(connection), schedule_state.HOUSEKEEPING
            last = schedule_state.enrol(connection, name, "daily", now).handled_until
            is_due = now - last > _DAY and schedule_state.mark_handled(connection, name, now)
        if is_due:
            logger.info("gc removed %s", cleanup.collect(self._store))
        time.sleep(60)


def _guarded(chore: Any) -> None:
    try:
        chore()
    except Exception as error:  # the database is away, or the configuration is being edited
        logger.warning("%s", without_passwords(str(error)))


def _repeat(chore: Any) -> None:
    while True:
        _guarded(chore)
        time.sleep(_TICK_SECONDS)


def serve(settings: Settings) -> None:
    configure(app, settings).Beat(scheduler_cls=Scheduler, loglevel="INFO", quiet=True).run()
