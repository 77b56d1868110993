"""Scores a table with a registered model, in chunks. Batch jobs and the model server share it.

A family that predicts has a module `scorer` with a class `Scorer` that fits the protocol here.
"""

from __future__ import annotations

import importlib
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Protocol

from nightmill.storage.artifacts import Artifacts
from nightmill.storage.reading import layout
from nightmill.storage.reading.record import Part, Reading
from nightmill.storage.reading.source import Table
from nightmill.storage.references import Artifact
from nightmill.storage.registry import Model
from nightmill.tasks.codec import Codec
from nightmill.tasks.context import artifacts, find_model, progress, read_batches
from nightmill.tasks.flow import gather, step

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from nightmill.storage.reading.sheet import Sheet

ROWS_PER_CHUNK = 100_000
_PAYLOAD = Codec(dict[str, Any])


class Scorer(Protocol):
    def __init__(self, payload: dict[str, Any], artifacts: Artifacts) -> None:
        """`payload["columns"]` lists the input columns that the model needs."""

    def score(self, sheet: Sheet, **options: Any) -> dict[str, NDArray[Any]]:
        """Output columns. Each record gives the same number of consecutive rows, usually one."""


def new_scorer(family: str, payload: dict[str, Any], store: Artifacts) -> Scorer:
    scorer: type[Scorer] = importlib.import_module(f"nightmill.tasks.{family}.scorer").Scorer
    return scorer(payload, store)


def load_scorer(model: Model, store: Artifacts) -> Scorer:
    """Kept between a job's chunks."""
    return _cached_scorer(model.family, _PAYLOAD.dumps(model.payload), store)


@lru_cache(maxsize=2)
def _cached_scorer(family: str, payload: str, store: Artifacts) -> Scorer:
    return new_scorer(family, _PAYLOAD.loads(payload), store)


def check_columns(family: str, data: Table, version: int | None) -> None:
    """For a job's `check`: refuses when there is no model, or the file lacks one of its columns."""
    columns = find_model(family, version).payload["columns"]
    layout.check(artifacts(), replace(data, expect=(*data.expect, *columns)), columns)


@dataclass(frozen=True)
class Split:
    model: Model
    parts: list[Part]
    reading: Reading


@dataclass(frozen=True)
class Scored:
    rows: Artifact
    reading: Reading


@dataclass(frozen=True)
class Predictions:
    model: Model
    parts: list[Artifact]  # record_id, the scorer's columns, model_version
    reading: Reading


@step
def split(family: str, version: int | None, data: Table, id_column: str | None) -> Split:
    model = find_model(family, version)
    columns = model.payload["columns"]
    parts = []
    for sheet in read_batches(data, ROWS_PER_CHUNK, columns):
        parts.append(sheet.store(artifacts(), [*columns, *filter(None, [id_column])]))
    return Split(model, parts, sheet.reading)


@step
def score(model: Model, part: Part, id_column: str | None, options: dict[str, Any]) -> Scored:
    import numpy as np
    import pyarrow as pa

    from nightmill.storage.reading.sheet import load

    sheet = load(artifacts(), part)
    columns = load_scorer(model, artifacts()).score(sheet, **options)
    rows = len(next(iter(columns.values())))
    ids = pa.array(sheet.record_ids(id_column)).take(np.arange(rows) // (rows // len(sheet)))
    table = {name: pa.array(values, from_pandas=True) for name, values in columns.items()}
    table = {"record_id": ids, **table, "model_version": pa.repeat(model.version, rows)}
    return Scored(artifacts().put_frame(pa.table(table)), sheet.reading)


async def predict_table(
    family: str, data: Table, id_column: str | None, version: int | None, **options: Any
) -> Predictions:
    progress(None, "reading")
    found = await split(family, version, data, id_column)
    progress(None, "scoring")
    scored = await gather(score(found.model, part, id_column, options) for part in found.parts)
    for one in scored:
        found.reading.absorb(one.reading)
    return Predictions(found.model, [one.rows for one in scored], found.reading)
