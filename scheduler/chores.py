"""What beat does besides launching. While it is silent, a worker runs this module in its place."""

from nightmill.scheduler import alerts, webhook
from nightmill.storage import owed
from nightmill.storage.settings import Settings
from nightmill.storage.store import Store
from nightmill.tasks.engine import catalogue


def watch(store: Store) -> None:
    catalogue.refresh(store.settings)
    alerts.watch(store)


def notify(store: Store) -> None:
    while webhook.deliver(store) + alerts.send_queued(store):
        pass


def deliver(store: Store) -> None:
    while True:
        with store.db.read() as connection:
            if not (job_id := owed.next_delivery(connection)):
                return
        with store.db.write() as connection:
            owed.hold_delivery(connection, job_id)
        store.deliver(job_id)


if __name__ == "__main__":
    ours = Store(Settings())
    for chore in (watch, notify, deliver):
        chore(ours)
