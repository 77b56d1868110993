"""Advances a job's flow, and publishes its outcome when it ends."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from nightmill.storage import history, ledger, registry, results
from nightmill.storage.database import Row, Session
from nightmill.storage.reading.source import Table, run_query
from nightmill.storage.store import Store
from nightmill.tasks import params
from nightmill.tasks.codec import Codec, to_json
from nightmill.tasks.context import Context, JobInfo, current, using
from nightmill.tasks.flow import Job, step
from nightmill.tasks.outcome import Outcome, stored_report
from nightmill.tasks.replay import Replay

_FLOWS_KEPT = 8


@step
def copy_query(table: Table) -> Table:
    return run_query(current().store, table)


def job_info(job: Row) -> JobInfo:
    is_offset = job.timezone[0] in "+-"
    zone = datetime.strptime(job.timezone, "%z").tzinfo if is_offset else ZoneInfo(job.timezone)
    next_due = datetime.fromtimestamp(job.next_due, zone) if job.next_due else None
    return JobInfo(
        job.id, job.name, datetime.fromtimestamp(job.as_of, zone), job.schedule, next_due
    )


async def _whole_flow(kind: Job, stored_params: str) -> Any:
    arguments = dict(params.model_of(kind).model_validate_json(stored_params))
    for name, value in arguments.items():
        if isinstance(value, Table) and value.query:
            arguments[name] = await copy_query(value)
    return await kind.flow(**arguments)


@dataclass
class _Suspended:
    replay: Replay
    context: Context
    retries: int
    last_commit: int = 0


class Flows:
    """Keeps the flows last advanced in this process, and feeds them only the newer results."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._kept: dict[str, _Suspended] = {}

    def advance(self, claim: Row, kind: Job, job: Row) -> Sequence[Row]:
        flow = self._kept.pop(job.id, None)  # it goes back only if this advance is committed
        if flow is None or flow.retries != claim.retries:
            replay = Replay(lambda: _whole_flow(kind, job.params), kind.flow.__module__)
            flow = _Suspended(replay, Context(self._store, job_info(job)), claim.retries)
        with self._store.db.read() as session:
            finished = history.results_since(session, job.id, flow.last_commit)
        with using(flow.context):
            calls = flow.replay.advance({chunk.key: chunk.result for chunk in finished})
        if flow.replay.done:
            value = flow.replay.value
            outcome = value if isinstance(value, Outcome) else Outcome(value)
            return ledger.succeed(self._store.db, claim, lambda s: self._publish(s, job, outcome))
        wanted = [
            ledger.NewChunk(
                call.key,
                call.step.name,
                call.arguments,
                barrier,
                call.queue,
                call.step.retries + 1,
                call.step.time_limit,
            )
            for call, barrier in calls
        ]
        to_send = ledger.extend(self._store.db, claim, wanted, flow.context.progress)
        flow.last_commit = finished[-1].commit_number if finished else flow.last_commit
        self._kept[job.id] = flow
        if len(self._kept) > _FLOWS_KEPT:
            del self._kept[next(iter(self._kept))]
        return to_send

    def _publish(self, session: Session, job: Row, outcome: Outcome) -> tuple[str, str | None]:
        for table, parts in outcome.tables.items():
            arrows = map(self._store.artifacts.get_arrow, parts)
            results.load(session, job, table, arrows, outcome.cycle)
        added: dict[str, Any] = {"reading": outcome.reading} if outcome.reading else {}
        if model := outcome.model:
            payload, metrics = Codec(Any).dumps(model.payload), to_json(model.metrics)
            added["model"] = registry.register(session, job, model, payload, metrics)
        result = outcome.result
        if added:
            plain = json.loads(to_json(result or {}))
            result = (plain if isinstance(plain, dict) else {"value": plain}) | added
        return to_json(result), to_json(stored_report(outcome.report)) if outcome.report else None
