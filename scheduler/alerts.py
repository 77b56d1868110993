"""Tells people of each problem once, and again when it has cleared, through Apprise."""

import logging

import sqlalchemy as sa

from nightmill.scheduler import configuration, problems
from nightmill.storage import history, owed
from nightmill.storage.owed import Alert
from nightmill.storage.settings import Settings
from nightmill.storage.store import Store

_MOST_CHARACTERS = 600  # of a reason; WeCom takes 2,048 bytes


def watch(store: Store) -> None:
    """A problem must last for a lease before it is told, which a restart or an edit does not."""
    settings, found = store.settings, {one.key: one for one in problems.current(store)}
    with store.db.write() as connection:
        known = owed.open_alerts(connection, to_change=True)
        for key in known.keys() - found.keys():
            if known[key].kind != "drift":
                _clear(connection, settings, known[key])
        for key, problem in found.items():
            before = known.get(key, Alert(*problem, 0, False))
            is_worse = problem.kind == "failed" and before.kind == "late"
            alert = Alert(*problem, before.age, before.is_told and not is_worse)
            if problem.kind == "drift":
                continue
            if not alert.is_told and (
                problem.kind == "failed" or alert.age >= settings.lease_seconds
            ):
                alert = alert._replace(is_told=_tell(connection, settings, alert))
            if alert != known.get(key):
                owed.keep_alert(connection, alert)


def note_ending(connection: sa.Connection, settings: Settings, job: history.Summary) -> None:
    """Drift, and the failure of a job that no schedule speaks for."""
    named, page = problems.named(job["job"], job["id"], job["schedule"]), f"/jobs/{job['id']}"
    if job["state"] == "failed" and not job["schedule"]:
        _tell(
            connection,
            settings,
            Alert("", "failed", f"{named} failed: {job['error']}", page, 0, False),
        )
    elif (moved := history.moved_columns(connection, job["id"])) is not None:
        key = f"drift {job['job']} {job['name']}"
        before = owed.open_alerts(connection, to_change=True).get(key)
        if moved:
            told = "; ".join(f"'{one['column']}' is {one['how']}" for one in moved)
            alert = Alert(key, "drift", f"{named} found that {told}.", page, 0, False)
            is_told = (before and before.is_told) or _tell(connection, settings, alert)
            owed.keep_alert(connection, alert._replace(is_told=is_told))
        elif before:
            _clear(connection, settings, before)


def _tell(connection: sa.Connection, settings: Settings, alert: Alert, cleared: str = "") -> bool:
    """False if there is nobody to tell."""
    title = f"nightmill: {cleared}{problems.TITLES[alert.kind]}"
    said = "This no longer holds: " * bool(cleared) + alert.text[:_MOST_CHARACTERS]
    for channel in (channels := configuration.channels(settings)):
        body = f"{said}\n{settings.web_url.rstrip('/')}{alert.page}"
        owed.queue_message(connection, channel, title, body)
    return bool(channels)


def _clear(connection: sa.Connection, settings: Settings, alert: Alert) -> None:
    owed.drop_alert(connection, alert.key)
    if alert.is_told:
        _tell(connection, settings, alert, "all clear, after ")


def send_queued(store: Store) -> int:
    channels = configuration.channels(store.settings)
    with store.db.write() as connection:
        messages = owed.claim_messages(connection)
    for one in messages:
        is_gone = bool(channels) and one.channel not in channels
        is_sent = one.channel in channels and send(channels[one.channel], one.title, one.body)
        with store.db.write() as connection:
            owed.settle_message(connection, one, is_sent or is_gone)
    return len(messages)


def send(url: str, title: str, body: str) -> bool:
    import apprise  # a third of a second

    logging.getLogger("apprise").setLevel(logging.CRITICAL)  # its messages may quote the URL
    service = apprise.Apprise()
    return bool(service.add(url) and service.notify(body, title, body_format="text"))
