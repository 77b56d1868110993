"""Scores a table with a registered model, in chunks."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from nightmill.storage.errors import DataError
from nightmill.storage.reading.record import Part, Reading
from nightmill.storage.reading.sheet import Sheet
from nightmill.storage.reading.source import Table
from nightmill.storage.references import Artifact
from nightmill.storage.registry import Model
from nightmill.tasks.engine.codec import Codec
from nightmill.tasks.engine.context import artifacts, progress
from nightmill.tasks.engine.flow import gather, step
from nightmill.tasks.engine.inputs import read, read_batches
from nightmill.tasks.engine.outcome import Outcome, Rows
from nightmill.tasks.models.scorers import Scorer, Scores, load_scorer, scoring_of
from nightmill.tasks.models.versions import ModelUsed, use_model
from nightmill.tasks.reports import Report

ROWS_PER_CHUNK = 100_000
_MODEL = Codec(Model)


@dataclass(frozen=True)
class Split:
    model: Model
    used: ModelUsed
    parts: list[Part]
    reading: Reading


@dataclass(frozen=True)
class Scored:
    rows: Artifact
    reading: Reading


@dataclass(frozen=True)
class Predictions:
    model: Model
    used: ModelUsed
    parts: list[Artifact]  # record_id, the scorer's columns, model_version
    reading: Reading

    def outcome(
        self, table: str, result: Any = None, report: Report | None = None, built_in: bool = False
    ) -> Outcome:
        tables = {table: Rows(self.parts, built_in=built_in)}
        return Outcome(result, tables, None, report, [self.reading], self.used)


@step
def split_records(family: str, version: int | None, data: Table, id_column: str | None) -> Split:
    model, used = use_model(family, version)
    kept = [*model.columns, *filter(None, [id_column])] if model.columns else None
    parts = []
    for sheet in read_batches(data, ROWS_PER_CHUNK, model.columns):
        parts.append(sheet.store(artifacts(), kept))
    return Split(model, used, parts, sheet.reading)


@lru_cache(maxsize=2)
def _kept_scorer(model: str) -> Scorer:
    """Loaded once for all of a job's chunks."""
    return load_scorer(_MODEL.loads(model))


def rows_each(family: str, scores: Scores, sheet: Sheet) -> int:
    """How many rows each record has been given."""
    counts = sorted({len(column) for column in scores.values()})
    each, left_over = divmod(counts[0], len(sheet)) if counts else (0, 0)
    if len(counts) != 1 or left_over or not (each == 1 or scoring_of(family).listed_as):
        raise DataError(
            f"The {family} scorer gave columns of {counts} rows for {len(sheet)} records."
        )
    return each


@step
def score_records(
    model: Model, part: Part, id_column: str | None, options: dict[str, Any]
) -> Scored:
    sheet = read(part)
    scores = _kept_scorer(_MODEL.dumps(model))(sheet, **options)
    records = np.arange(len(sheet)).repeat(rows_each(model.family, scores, sheet))
    table = {
        "record_id": pa.array(sheet.record_ids(id_column)).take(records),
        **{name: pa.array(values, from_pandas=True) for name, values in scores.items()},
        "model_version": pa.repeat(model.version, len(records)),
    }
    return Scored(artifacts().put_frame(pa.table(table)), sheet.reading)


async def predict_table(
    family: str, data: Table, id: str | None = None, version: int | None = None, **options: Any
) -> Predictions:
    """A sub-flow. `id` names the column of record ids, and `options` go to the scorer."""
    progress(None, "reading")
    found = await split_records(family, version, data, id)
    progress(None, "scoring")
    scored = await gather(score_records(found.model, part, id, options) for part in found.parts)
    for one in scored:
        found.reading.absorb(one.reading)
    return Predictions(found.model, found.used, [one.rows for one in scored], found.reading)
