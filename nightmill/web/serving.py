"""The model server: scores records with the same code as the batch jobs."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from nightmill.storage import registry
from nightmill.storage.errors import DataError
from nightmill.storage.reading import sheet
from nightmill.storage.reading.cells import cell_text, match_name
from nightmill.storage.reading.layout import missing_column
from nightmill.storage.registry import Model
from nightmill.storage.store import Store
from nightmill.tasks.engine import catalogue, parameters
from nightmill.tasks.engine.context import Context, JobInfo, using
from nightmill.tasks.models.prediction import rows_each
from nightmill.tasks.models.scorers import SCORERS, Scorer, load_scorer, scoring_of
from nightmill.tasks.models.versions import ModelUsed, find_model

Record = dict[str, Any]


@dataclass(frozen=True)
class _Loaded:
    model: Model
    score: Scorer
    options: type[BaseModel]


def share_of(key: str) -> float:
    """A stable place in [0, 1) for a key."""
    digest = hashlib.blake2b(key.encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest) / 2**64


class ModelServer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._loaded = lru_cache(maxsize=16)(self._load)

    def _load(self, family: str, name: str, version: int) -> _Loaded:
        catalogue.refresh(self._store.settings)
        if family not in SCORERS:
            catalogue.all_jobs(self._store.settings)
        score = load_scorer(model := find_model(family, version))
        return _Loaded(model, score, parameters.options_of(score))

    def predict(
        self,
        family: str,
        name: str,
        records: list[Record],
        key: str | None,
        version: int | None,
        options: Mapping[str, Any],
    ) -> Record:
        """`key` names the field by which a challenger's share of the records is chosen."""
        if key and not all(key in record for record in records):
            raise DataError(f"Every record needs the key field '{key}'.")
        with self._store.db.read() as connection:
            standings = registry.Standings(connection, family, name)
            main = standings.of(version).version
        challenger = None if version else standings.challenger
        versions = [
            challenger.version if challenger and _is_in_share(one, key, challenger) else main
            for one in records
        ]
        answers: list[Record] = [{} for _ in records]
        with using(Context(self._store, JobInfo("", name, datetime.now(UTC), None))):
            for chosen in set(versions):
                places = [at for at, one in enumerate(versions) if one == chosen]
                loaded = self._loaded(family, name, chosen)
                scored = _score(loaded, [records[at] for at in places], options)
                for at, answer in zip(places, scored, strict=True):
                    answers[at] = answer | {"model_version": chosen}
            used = ModelUsed.of(self._loaded(family, name, main).model, standings)
        return {"predictions": answers, "model_used": vars(used)}


def _is_in_share(record: Record, key: str | None, challenger: registry.Standing) -> bool:
    if key:
        text = cell_text(record[key])
    else:
        text = repr(sorted((field, cell_text(value)) for field, value in record.items()))
    # Salted by the version, so that each test draws its own users.
    return share_of(f"{challenger.version}/{text}") < challenger.share


def _score(loaded: _Loaded, records: list[Record], options: Mapping[str, Any]) -> list[Record]:
    model, given = loaded.model, {field: None for record in records for field in record}
    columns, cells = model.columns or list(given), []
    for column in columns:
        field = column if column in given else match_name(column, given)
        if field is None:
            raise DataError(
                f"{missing_column('The request', column, list(given))} Send null for a blank."
            )
        cells.append(pa.array([cell_text(one.get(field)).strip() for one in records], pa.string()))
    asked = sheet.from_cells(pa.table(cells, columns))
    scores = loaded.score(
        asked, **dict(parameters.validated(loaded.options, options, "The scorer"))
    )
    each = rows_each(model.family, scores, asked)
    listed = [[None if v != v else v for v in np.asarray(one).tolist()] for one in scores.values()]
    rows = [dict(zip(scores, values, strict=True)) for values in zip(*listed, strict=True)]
    if not (listed_as := scoring_of(model.family).listed_as):
        return rows
    return [{listed_as: rows[at : at + each]} for at in range(0, len(rows), each)]
