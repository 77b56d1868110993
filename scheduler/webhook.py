"""Posts a job's failure, or its success if asked, to the configured URL."""

import json
import re
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from http.client import HTTPException
from typing import Any

from nightmill.scheduler import alerts, configuration, schedules
from nightmill.storage import history, schedule_state
from nightmill.storage.errors import DataError
from nightmill.storage.ledger import jobs
from nightmill.storage.store import Store

_TRIES = 12  # doubling from 2 s, about an hour in all
_TIMEOUT_SECONDS = 10
_STALE_SECONDS = 86_400  # a webhook that is set up today is not told of last month
# DingTalk, WeCom and Feishu refuse with status 200. Many others echo that status as their code.
_REFUSAL = re.compile(rb'"(errcode|code)"\s*:\s*"?(?!20\d\b)(-?[1-9]\d*)')


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would follow one with an empty GET, and the notice would pass for delivered."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


def deliver(store: Store) -> int:
    """Gives the number of ended jobs that it looked at."""
    webhook, eager = configuration.section(store.settings, "webhook"), []
    with suppress(DataError):
        known = schedules.load(store.settings)
        eager = [name for name, one in known.items() if getattr(one, "notify_success", False)]
    with store.db.write() as connection:
        notices = schedule_state.claim_notices(connection, hold=12 * _TIMEOUT_SECONDS)
        for notice in notices:
            if notice.notify_tries == 1 and notice.age < _STALE_SECONDS:
                job = history.summary(connection, notice.id)
                alerts.note_ending(connection, store.settings, job)
    for notice in notices:
        wants_success = webhook.get("on_success") or notice.schedule in eager
        is_wanted = notice.state == "failed" or (notice.state == "succeeded" and wants_success)
        problem = None
        if is_wanted and webhook.get("url") and notice.age < _STALE_SECONDS:
            with store.db.read() as connection:
                job = history.summary(connection, notice.id)
            problem = _post(webhook["url"], job)
        again_in = 2.0**notice.notify_tries if problem and notice.notify_tries < _TRIES else None
        with store.db.write() as connection:
            schedule_state.settle_notice(connection, notice.id, again_in)
            if problem:
                then = f"trying again in {again_in:.0f} s" if again_in else "giving up"
                jobs.log(
                    connection, notice.id, f"The webhook failed: {problem} ({then})", "warning"
                )
    return len(notices)


def _post(url: str, job: Mapping[str, Any]) -> str | None:
    """Says what went wrong without the URL, which often holds a secret."""
    keys = ("id", "job", "name", "state", "error", "schedule", "as_of", "finished_at")
    text = f"{job['job']} {job['id']} {job['state']}" + (
        f": {job['error']}" if job["error"] else ""
    )
    body = json.dumps({key: job[key] for key in keys} | {"text": text}).encode()
    try:
        request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
        opener = urllib.request.build_opener(_NoRedirects)
        with opener.open(request, timeout=_TIMEOUT_SECONDS) as answer:
            refusal = _REFUSAL.search(answer.read(2**16))
    except OSError as error:
        return str(error)
    except (ValueError, HTTPException) as error:
        return type(error).__name__
    return refusal and f"it answered with code {refusal[2].decode()}; for a chat bot, use [alerts]"
