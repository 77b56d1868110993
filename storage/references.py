"""References to artifacts, and where in the database they stand."""

import re
from collections.abc import Iterator
from typing import Any, NewType

import sqlalchemy as sa

from nightmill.storage import schema
from nightmill.storage.database import Database
from nightmill.storage.errors import DataError
from nightmill.storage.results import columns
from nightmill.storage.schema import checkpoints, chunks, jobs, models

Artifact = NewType("Artifact", str)  # "sha256:" and 64 hex digits
REFERENCE = re.compile(r"sha256:[0-9a-f]{64}")
# In a chunk's result: an input that the job will not read again, such as the previous checkpoint.
# Only the step can tell, since a flow may hand any result to a later step.
_SPENT = re.compile(f'"spent_artifact":"({REFERENCE.pattern})"')
# In a job's result: what only the newest run of its kind and name needs, such as a search index.
_WHILE_LATEST = re.compile(f'"latest_artifact": ?"{REFERENCE.pattern}"')
_NO_JOB = sa.false()


def name_of(artifact: Artifact) -> str:
    """Its place in a store."""
    if not (isinstance(artifact, str) and REFERENCE.fullmatch(artifact)):
        raise DataError(f"{str(artifact)[:80]!r} is not an artifact reference.")
    return f"{artifact[7:9]}/{artifact[7:]}"


def by_holder(db: Database, expired: sa.ColumnElement[bool] = _NO_JOB) -> dict[str, set[Artifact]]:
    """All that the database refers to, but for the inputs and chunks of `expired` jobs."""
    is_kept = chunks.c.job_id.not_in(sa.select(jobs.c.id).where(expired))
    has_input = ~(expired & (jobs.c.state == "succeeded"))  # `retry` needs that of any other
    with db.read() as connection:

        def found(*places: sa.ColumnElement[Any], where: Any = True) -> set[Artifact]:
            return {one for place in places for one in _in_column(connection, place, where)}

        # In this order, since a job that ends meanwhile moves its references down the list.
        return {
            "inputs": found(jobs.c.params, jobs.c.input, where=has_input),
            "chunks": found(checkpoints.c.state) | _of_chunks(connection, is_kept),
            "results": found(jobs.c.report, *_own_text_columns(connection))
            | _of_results(connection, expired),
            "models": found(models.c.payload, models.c.metrics, models.c.contest, models.c.memory),
        }


def _of_chunks(connection: sa.Connection, is_kept: sa.ColumnElement[bool]) -> set[Artifact]:
    """An artifact that one job has spent stays for other jobs, and for chunks still to run."""
    named: set[tuple[str, Any]] = set()
    spent: set[tuple[str, Any]] = set()
    awaited: set[Any] = set()
    cells = chunks.c.arguments, chunks.c.result
    has_any = sa.or_(*(cell.contains("sha256:") for cell in cells))
    with connection.execute(sa.select(chunks.c.job_id, *cells).where(is_kept, has_any)) as rows:
        for job, arguments, result in rows:
            if result is None:
                awaited.update(REFERENCE.findall(arguments))
            else:
                named.update((job, one) for one in REFERENCE.findall(arguments + result))
                spent.update((job, one) for one in _SPENT.findall(result))
    return awaited | {one for _, one in named - spent}


def _of_results(connection: sa.Connection, expired: sa.ColumnElement[bool]) -> set[Artifact]:
    newer = jobs.alias().c
    is_replaced = sa.exists().where(
        newer.job == jobs.c.job,
        newer.name == jobs.c.name,
        newer.state == "succeeded",
        newer.as_of > jobs.c.as_of,
    )
    query = sa.select(jobs.c.result, expired & is_replaced).where(jobs.c.result.contains("sha256:"))
    with connection.execute(query) as rows:
        kept = (_WHILE_LATEST.sub("", result) if is_old else result for result, is_old in rows)
        return {one for result in kept for one in REFERENCE.findall(result)}


def _own_text_columns(connection: sa.Connection) -> Iterator[sa.ColumnElement[Any]]:
    own = sa.select(schema.outputs.c.table_name).filter_by(built_in=False).distinct()
    for name in connection.scalars(own).all():
        kinds = columns.of(connection, name)
        table = columns.selectable(name, kinds)
        yield from (table.c[one] for one in kinds if kinds[one] in ("text", "json"))


def _in_column(
    connection: sa.Connection, column: sa.ColumnElement[Any], where: Any
) -> Iterator[Artifact]:
    text = sa.cast(column, sa.Text)
    with connection.execute(sa.select(text).where(text.contains("sha256:"), where)) as rows:
        for (cell,) in rows:
            yield from REFERENCE.findall(cell)
