"""Steps that clean a log, split it and encode it once, as shards that every trial streams."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from nightmill import (
    Artifact,
    DataError,
    Part,
    Reading,
    Table,
    artifacts,
    gather,
    read_batches,
    step,
)
from nightmill.tasks.ctr.records import JUDGE, TRAIN, VALIDATE, Columns, Shape, Stored

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from nightmill import Sheet

MAX_ROWS = 30_000_000
PART_ROWS = 100_000
SHARD_CELLS = 12_000_000
SAMPLE_CELLS = 25_000_000  # vocabularies and buckets are fitted on at most this much
MAX_VALUES = 1_000_000
Purpose = Literal["train", "update", "describe"]


@dataclass(frozen=True)
class Log:
    columns: Columns
    parts: list[Part]
    reading: Reading


@dataclass(frozen=True)
class Group:
    """The parts that one chunk works on, with each row's role and identity."""

    parts: list[Part]
    marks: Artifact


@dataclass(frozen=True)
class Division:
    groups: list[Group]
    rows: list[int]  # by role
    clicks: list[int]
    by_time: bool
    window: int
    trained: Artifact  # identities
    kept: Artifact
    reading: Reading


@dataclass(frozen=True)
class Fitted:
    fields: Artifact
    columns: list[str]
    shape: Shape
    uses: dict[str, str]


@dataclass(frozen=True)
class Encoded:
    pieces: list[Artifact]  # of the training rows, one for each shard
    validation: Artifact
    held_out: Artifact  # validating and judging rows
    reading: Reading


@dataclass(frozen=True)
class Shards:
    shape: Shape
    training: list[list[Artifact]]  # a shard has a piece of every group, so file order is harmless
    validation: list[Artifact]


@step
def read_log(
    data: Table, label: str, ignore: Sequence[str], id_column: str | None, time: str | None
) -> Log:
    from nightmill.tasks.ctr.columns import describe

    first = next(read_batches(data, 20_000))
    return _stored_log(data, describe(first.uncounted(), label, ignore, id_column, time))


@step
def read_batch(data: Table, model: Stored) -> Log:
    return _stored_log(replace(data, expect=(model.log.label, *model.columns)), model.log)


def _stored_log(data: Table, columns: Columns) -> Log:
    from nightmill.tasks.ctr.columns import LabelCheck

    parts, labels = [], LabelCheck(columns.label)
    for sheet in read_batches(data, PART_ROWS):
        if sheet.reading.rows > MAX_ROWS:
            raise DataError(f"The log has over {MAX_ROWS:,} rows. Give the newest, or a sample.")
        labels.add(sheet)
        parts.append(sheet.store(artifacts()))
    labels.finish()
    return Log(columns, parts, sheet.reading)


@step
def survey(parts: list[Part], log: Columns) -> Artifact:
    """What `divide` needs to know of each row."""
    import numpy as np

    from nightmill.storage.reading.sheet import load
    from nightmill.tasks.ctr import columns

    found = []
    for part in parts:
        sheet = load(artifacts(), part)
        cells, is_blank = columns.row_hashes(sheet, log)
        facts: dict[str, Any] = {"cells": cells, "is_blank": is_blank}
        facts["clicks"] = columns.clicks(sheet, log.label)
        if log.id and sheet.find(log.id):
            ids = columns.text_hashes(sheet, log.id, exact=True)
            facts["ids"] = ids if log.trusts_id else np.where(ids == 0, ids, ids + cells)
        if log.time and sheet.find(log.time):
            facts["times"] = columns.seconds(sheet, log.time)
        found.append(facts)
    return artifacts().put_arrays({k: np.concatenate([f[k] for f in found]) for k in found[0]})


def joined_arrays(pieces: Sequence[Artifact]) -> dict[str, NDArray[Any]]:
    import numpy as np

    found = [artifacts().get_arrays(piece) for piece in pieces]
    return {name: np.concatenate([one.pop(name) for one in found]) for name in list(found[0])}


@step
def divide(groups: list[Group], purpose: Purpose, champion: Stored | None) -> Division:
    import numpy as np
    import pandas as pd

    from nightmill.tasks.ctr import learnt, splitting

    facts, reading = joined_arrays([group.marks for group in groups]), Reading()
    clicks = facts["clicks"]
    window = max(splitting.window_for(facts["cells"]), champion.window if champion else 1)
    faults = {"no readable label": clicks < 0}
    if purpose != "describe":
        faults["all inputs blank"] = facts["is_blank"]
    if "ids" in facts:
        faults["repeated impression id"] = splitting.repeats(facts.pop("ids"), clicks)
    kept = np.ones(len(clicks), bool)
    for reason, rows in faults.items():
        reading.count_dropped(reason, int((rows & kept).sum()))
        kept &= ~rows
    chain = None
    if champion and purpose == "update":
        window, chain = champion.window, champion.served.learnt
    identity = np.zeros(len(kept), np.uint64)
    identity[kept] = splitting.with_neighbours(facts.pop("cells")[kept], window)
    is_old = kept & pd.Series(identity).isin(learnt.newest(chain, MAX_ROWS)).to_numpy()
    reading.count_dropped("already learnt by the champion", int(is_old.sum()))
    kept &= ~is_old

    roles, by_time = kept.astype(np.int8), False
    if purpose != "describe":
        times = facts["times"][kept] if "times" in facts else None
        roles[kept], by_time = splitting.split(identity[kept], times, purpose == "update")

    trained = learnt.extend(chain, identity[roles == TRAIN])
    marked, start = [], 0
    for group in groups:
        span = slice(start, start := start + sum(part.rows for part in group.parts))
        marks: dict[str, Any] = {
            "roles": roles[span],
            "identity": identity[span],
            "clicks": clicks[span],
        }
        marked.append(Group(group.parts, artifacts().put_arrays(marks)))
    return Division(
        marked,
        np.bincount(roles, minlength=4).tolist(),
        np.bincount(roles[clicks == 1], minlength=4).tolist(),
        by_time,
        window,
        trained,
        learnt.extend(trained, identity[roles > TRAIN]),
        reading,
    )


def rows_of(group: Group, *roles: int) -> Iterator[tuple[Sheet, dict[str, NDArray[Any]]]]:
    """Part by part: the rows of those roles, and their marks."""
    import numpy as np

    from nightmill.storage.reading.sheet import load

    marks, start = artifacts().get_arrays(group.marks), 0
    for part in group.parts:
        span = slice(start, start := start + part.rows)
        if (wanted := np.isin(marks["roles"][span], roles)).any():
            sheet = load(artifacts(), part)
            sheet = sheet if wanted.all() else sheet.take(wanted)
            yield sheet, {name: values[span][wanted] for name, values in marks.items()}


def training_sample(division: Division, log: Columns) -> Sheet:
    """All training rows or, of a large log, evenly spaced ones."""
    import numpy as np

    from nightmill import Sheet

    stride = math.ceil(division.rows[TRAIN] * len(log.kinds) / SAMPLE_CELLS)
    sheets = (sheet for group in division.groups for sheet, _ in rows_of(group, TRAIN))
    return Sheet.joined([s.take(np.arange(0, len(s), stride)) if stride > 1 else s for s in sheets])


@step
def fit_fields(
    division: Division, log: Columns, min_count: int | None, earlier: Artifact | None = None
) -> Fitted:
    """With `earlier`, those fields with the log's new values added."""
    from nightmill.tasks.ctr import fields

    sheet = training_sample(division, log)
    rarest = min_count or min(max(len(sheet) // 1000, 2), 5)
    buckets = max(4, round(len(sheet) ** 0.3))
    limits = fields.Limits(rarest, MAX_VALUES, buckets, max(buckets, 12))
    uses: dict[str, str] = {}
    if earlier:
        found = [one.extended(sheet, limits) for one in fields.load(earlier, artifacts())]
    else:
        found, uses = fields.fit(sheet, log, limits)
    if not found:
        raise DataError("No column can predict clicks: each is constant, an id or ignored.")
    rows = division.rows[TRAIN]
    sizes, slots = [one.size for one in found], [one.slots for one in found]
    shape = Shape(
        sizes, slots, [bool(one.edges) for one in found], rows, division.clicks[TRAIN] / rows
    )
    columns = list(dict.fromkeys(one.column for one in found))
    return Fitted(fields.save(found, artifacts()), columns, shape, uses)


@step
def encode(group: Group, fitted: Artifact, shards: int) -> Encoded:
    import numpy as np

    from nightmill.tasks.ctr import fields

    found, reading = fields.load(fitted, artifacts()), Reading()
    compact = np.min_scalar_type(max(one.size for one in found))
    blocks = [np.empty((0, sum(one.slots for one in found)), compact)]
    for sheet, _ in rows_of(group, TRAIN, VALIDATE, JUDGE):
        blocks.append(fields.encode(found, sheet).astype(compact))
        reading.absorb(sheet.reading)
    marks = artifacts().get_arrays(group.marks)
    roles, clicks = (marks[name][marks["roles"] > 0] for name in ("roles", "clicks"))
    codes = np.concatenate(blocks)

    def piece(rows: NDArray[Any]) -> Artifact:
        return artifacts().put_arrays({"codes": codes[rows], "clicks": clicks[rows]})

    training = np.flatnonzero(roles == TRAIN)
    pieces = [piece(training[shard::shards]) for shard in range(shards)]
    return Encoded(pieces, piece(roles == VALIDATE), piece(roles != TRAIN), reading)


async def divided(log: Log, purpose: Purpose, champion: Stored | None = None) -> Division:
    size = min(5, math.ceil(len(log.parts) / 4))
    batches = [log.parts[start : start + size] for start in range(0, len(log.parts), size)]
    surveys = await gather(survey(parts, log.columns) for parts in batches)
    division = await divide(list(map(Group, batches, surveys)), purpose, champion)
    log.reading.absorb(division.reading)
    return division


async def sharded(log: Log, division: Division, fitted: Fitted) -> tuple[Shards, Shards]:
    """The shards for the search, and those of all rows for the final fit."""
    shape = fitted.shape
    count = math.ceil(shape.rows * max(sum(shape.slots), 24) / SHARD_CELLS)
    groups = await gather(encode(group, fitted.fields, count) for group in division.groups)
    for group in groups:
        log.reading.absorb(group.reading)
    note_uses(log, fitted.uses)
    training = [[group.pieces[shard] for group in groups] for shard in range(count)]
    held_out = [group.held_out for group in groups]
    everything = [shard + held_out[at::count] for at, shard in enumerate(training)]
    return Shards(shape, training, [g.validation for g in groups]), Shards(shape, everything, [])


def note_uses(log: Log, uses: dict[str, str]) -> None:
    log.reading.columns |= uses | {log.columns.label: "label"}
    if time := log.columns.time:
        use = uses.get(time, "")
        log.reading.columns[time] = f"time: {use}" if use.startswith(("hour", "week")) else "time"
