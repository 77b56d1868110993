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
            "chunks": found(checkpoints.c.state)
            | found(chunks.c.arguments, chunks.c.result, where=is_kept),
            "results": found(jobs.c.result, jobs.c.report, *_own_text_columns(connection)),
            "models": found(models.c.payload, models.c.metrics, models.c.contest, models.c.memory),
        }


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
