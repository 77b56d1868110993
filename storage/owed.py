"""Deliveries of rows, and alerts, each of which is owed until it has been taken."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from nightmill.storage import database
from nightmill.storage.ledger.jobs import log, storable
from nightmill.storage.schema import alerts, jobs, messages
from nightmill.storage.statements import NOW, Query, columns

_HOLD_SECONDS = 60  # for which others leave a claimed one alone
_LONGEST_PAUSE = 600
_STALE_SECONDS = 86_400


class Delivery(NamedTuple):
    id: str
    job: str
    schedule: str | None
    destination: str
    delivery_error: str


class Alert(NamedTuple):
    key: str
    kind: str
    text: str
    page: str
    age: float
    is_told: bool


class Message(NamedTuple):
    id: int
    channel: str
    title: str
    body: str
    tries: int


def _pause(tries: int) -> float:
    return float(min(2 ** min(tries, 20), _LONGEST_PAUSE))


def destination_of(connection: sa.Connection, job_id: str) -> str | None:
    """If the job's rows have yet to arrive there."""
    query = sa.select(jobs.c.destination).where(jobs.c.id == job_id, jobs.c.deliver_at.is_not(None))
    return Query(str, query).first(connection)


_DUE = sa.select(jobs.c.id).where(jobs.c.deliver_at <= NOW).order_by(jobs.c.deliver_at).limit(1)
_NEXT_DELIVERY = Query(str, _DUE)


def next_delivery(connection: sa.Connection) -> str | None:
    return _NEXT_DELIVERY.first(connection)


def hold_delivery(connection: sa.Connection, job_id: str) -> None:
    held = sa.update(jobs).where(jobs.c.id == job_id, jobs.c.deliver_at.is_not(None))
    connection.execute(held.values(deliver_at=NOW + _HOLD_SECONDS))


def settle_delivery(
    connection: sa.Connection, job_id: str, destination: str, problem: str | None
) -> None:
    is_owed = (jobs.c.id == job_id) & jobs.c.deliver_at.is_not(None)
    query = sa.select(NOW - jobs.c.finished_at, jobs.c.delivery_error).where(is_owed)
    if not (found := connection.execute(query.with_for_update(key_share=True)).first()):
        return
    waited, earlier = found
    problem = problem and storable(" ".join(problem.split()))
    again = NOW + min(1 + waited / 4, _LONGEST_PAUSE) if problem else None
    connection.execute(
        sa.update(jobs).where(is_owed).values(deliver_at=again, delivery_error=problem)
    )
    if not problem:
        log(connection, job_id, f"Delivered to {destination}")
    elif problem != earlier:
        log(connection, job_id, f"Not yet delivered to {destination}: {problem}", "warning")


def failing_deliveries(connection: sa.Connection) -> Sequence[Delivery]:
    query = sa.select(*columns(Delivery, jobs)).order_by(jobs.c.finished_at)
    failing = query.where(jobs.c.deliver_at.is_not(None), jobs.c.delivery_error.is_not(None))
    return Query(Delivery, failing).all(connection)


def open_alerts(connection: sa.Connection, to_change: bool = False) -> dict[str, Alert]:
    if to_change:
        database.lock(connection, "nightmill_alerts")
    found = connection.execute(sa.select(*columns(Alert, alerts, age=NOW - alerts.c.since))).all()
    return {row.key: Alert._make(row) for row in found}


def keep_alert(connection: sa.Connection, alert: Alert) -> None:
    drop_alert(connection, alert.key)
    values = alert._asdict() | {"text": storable(alert.text)}
    connection.execute(sa.insert(alerts).values(since=NOW - values.pop("age"), **values))


def drop_alert(connection: sa.Connection, key: str) -> None:
    connection.execute(sa.delete(alerts).where(alerts.c.key == key))


def queue_message(connection: sa.Connection, channel: str, title: str, body: str) -> None:
    values = {"channel": channel, "title": storable(title), "body": storable(body)}
    connection.execute(sa.insert(messages).values(queued_at=NOW, send_at=NOW, **values))


def claim_messages(connection: sa.Connection) -> Sequence[Message]:
    """The oldest of each channel, so that an all-clear never overtakes its alert."""
    connection.execute(sa.delete(messages).where(messages.c.queued_at < NOW - _STALE_SECONDS))
    oldest = sa.select(sa.func.min(messages.c.id)).group_by(messages.c.channel).correlate(None)
    claim = sa.update(messages).where(messages.c.id.in_(oldest), messages.c.send_at <= NOW)
    claim = claim.values(send_at=NOW + _HOLD_SECONDS, tries=messages.c.tries + 1)
    return [
        Message._make(row)
        for row in connection.execute(claim.returning(*columns(Message, messages))).all()
    ]


def settle_message(connection: sa.Connection, message: Message, is_sent: bool) -> None:
    again = sa.update(messages).values(send_at=NOW + _pause(message.tries))
    connection.execute((sa.delete(messages) if is_sent else again).filter_by(id=message.id))


def failing_channels(connection: sa.Connection) -> Sequence[str]:
    return connection.scalars(sa.select(messages.c.channel).where(messages.c.tries > 3)).all()
