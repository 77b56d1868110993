"""Prometheus metrics. They come from the database, so one web server speaks for every worker."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

from prometheus_client.core import GaugeMetricFamily, Metric

from nightmill.client import Client
from nightmill.storage import history, ledger


def _gauge(name: str, about: str, label: str, values: Iterable[Any]) -> Metric:
    gauge = GaugeMetricFamily(f"nightmill_{name}", about, labels=[label])
    for key, value in values:
        gauge.add_metric([key], float(value))
    return gauge


class Collector:
    def __init__(self, client: Client) -> None:
        self._client = client

    def collect(self) -> Iterator[Metric]:
        with self._client.store.db.read() as session:
            found = history.gauges(session)
        slots: Counter[str] = Counter()
        for worker in self._client.workers():
            slots[worker["route"].partition(".")[0]] += worker["slots"]

        def at_least(name: str, *keys: str) -> Any:
            return (dict.fromkeys(keys, 0) | {row[0]: row[1] for row in found[name]}).items()

        steps = found["steps"]
        yield _gauge(
            "jobs", "Jobs by state", "state", at_least("jobs", "queued", "running", *ledger.ENDED)
        )
        yield _gauge("queue_depth", "Chunks waiting", "queue", at_least("waiting", "default"))
        yield _gauge(
            "chunks_in_flight",
            "Chunks sent, running or backing off",
            "queue",
            at_least("in_flight", "default"),
        )
        yield _gauge(
            "worker_slots", "Processes of live workers", "queue", ({"default": 0} | slots).items()
        )
        yield _gauge(
            "chunk_seconds",
            "Mean time, over the newest 10,000 chunks",
            "step",
            ((s.step, s.seconds / s.done) for s in steps if s.done),
        )
        yield _gauge(
            "chunk_failures",
            "Failed attempts, over the newest 10,000 chunks",
            "step",
            ((s.step, s.failures) for s in steps),
        )
        ages = [
            (
                one["name"],
                time.time() - datetime.fromisoformat(last).timestamp()
                if (last := one["last_success"])
                else "inf",
            )
            for one in self._client.schedules.list()
        ]
        yield _gauge("schedule_last_success_age_seconds", "Infinite if never", "schedule", ages)
