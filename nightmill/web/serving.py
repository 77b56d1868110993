"""The model server: scores records with the same code as the batch jobs."""

import hashlib
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from nightmill.storage import registry
from nightmill.storage.errors import DataError, NotFound
from nightmill.storage.reading import sheet
from nightmill.storage.reading.cells import cell_text
from nightmill.storage.reading.layout import match_column, missing_column
from nightmill.storage.store import Store
from nightmill.tasks.learning.predicting import Scorer, new_scorer

SERVED_FAMILIES = ("cars", "ads", "ctr")
Record = dict[str, Any]


def share_of(key: str) -> float:
    """A stable place in [0, 1) for a key."""
    return (
        int.from_bytes(hashlib.blake2b(key.encode(errors="replace"), digest_size=8).digest())
        / 2**64
    )


class ModelServer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._scorer = lru_cache(maxsize=16)(self._load)

    def _load(self, family: str, name: str, version: int) -> tuple[Scorer, list[str]]:
        with self._store.db.read() as connection:
            model = registry.find(connection, family, name, version)
        return new_scorer(family, model.payload, self._store.artifacts), model.payload["columns"]

    def predict(
        self,
        family: str,
        name: str,
        records: list[Record],
        key: str | None,
        version: int | None,
        options: dict[str, Any],
    ) -> list[Record]:
        """`key` names the field by which a challenger's share of the records is chosen."""
        if family not in SERVED_FAMILIES:
            raise NotFound(f"The model server takes {', '.join(SERVED_FAMILIES)}; not '{family}'.")
        if key and not all(key in record for record in records):
            raise DataError(f"Every record needs the key field '{key}'.")
        versions = self._route(family, name, records, key, version)
        answers: list[Record] = [{} for _ in records]
        for chosen in set(versions):
            places = [at for at, one in enumerate(versions) if one == chosen]
            scored = _score(
                *self._scorer(family, name, chosen), [records[at] for at in places], options
            )
            for at, answer in zip(places, scored, strict=True):
                answers[at] = answer | {"model_version": chosen}
        return answers

    def _route(
        self, family: str, name: str, records: list[Record], key: str | None, version: int | None
    ) -> list[int]:
        with self._store.db.read() as connection:
            standings = registry.Standings(connection, family, name)
            champion = standings.of(version).version
        if version or not standings.challenger:
            return [champion] * len(records)
        challenger, share = standings.challenger.version, standings.challenger.share
        keys = [
            cell_text(one[key]) if key else repr(sorted((k, cell_text(v)) for k, v in one.items()))
            for one in records
        ]
        # Salted by the version, so that each test draws its own users.
        return [challenger if share_of(f"{challenger}/{k}") < share else champion for k in keys]


def _score(
    scorer: Scorer, columns: list[str], records: list[Record], options: dict[str, Any]
) -> list[Record]:
    given = {field: None for record in records for field in record}
    cells = []
    for column in columns:
        field = column if column in given else match_column(column, given)
        if field is None:
            raise DataError(
                f"{missing_column('The request', column, list(given))} Send null for a blank."
            )
        cells.append(pa.array([cell_text(one.get(field)).strip() for one in records], pa.string()))
    scored = scorer.score(sheet.from_cells(pa.table(cells, columns)), **options)
    each = len(next(iter(scored.values()))) // len(records)
    listed = [[None if v != v else v for v in np.asarray(one).tolist()] for one in scored.values()]
    rows = [dict(zip(scored, values, strict=True)) for values in zip(*listed, strict=True)]
    if "category" not in scored:
        return rows
    return [{"matches": rows[at : at + each]} for at in range(0, len(rows), each)]
