"""Steps that clean a log, split it and encode it once, as shards that every trial streams."""

from dataclasses import replace

import numpy as np
import pandas as pd

from nightmill import (
    Artifact,
    DataError,
    Part,
    Reading,
    Table,
    artifacts,
    champion,
    find_model,
    read,
    read_batches,
    restored,
    step,
)
from nightmill.tasks.ctr.inputs import columns, fields, learnt, splitting
from nightmill.tasks.ctr.inputs.groups import joined, loaded, rows_of, training_sample
from nightmill.tasks.ctr.maths.arrays import Arrays
from nightmill.tasks.ctr.records import (
    JUDGE,
    TRAIN,
    VALIDATE,
    ClickModel,
    Columns,
    DividedLog,
    Fitted,
    Group,
    Log,
    NamedColumns,
    Pieces,
    Purpose,
    Shape,
)
from nightmill.tasks.learning.metrics import Array

PART_ROWS = 100_000  # bounds the text that a chunk holds at once
MAX_LEVELS = 3000  # the factors' regression solves a square matrix of this side
_DESCRIBED_ROWS = 20_000  # enough to tell the columns' kinds, and quick to read


@step
def read_log(data: Table, given: NamedColumns, purpose: Purpose) -> tuple[Log, list[Part]]:
    found = columns.describe(next(read_batches(data, _DESCRIBED_ROWS)).uncounted(), given)
    parts, reading = _stored(data, found.label)
    if purpose == "train" and (rival := champion("ctr", found.label)):
        # Rows are recognised as the champion recognised them, to know which it has learnt.
        identity = restored(ClickModel, rival.payload).log.identity
        if identity.keys() <= found.kinds.keys():
            return Log(purpose, replace(found, identity=identity), rival, reading), parts
    return Log(purpose, found, None, reading), parts


@step
def read_batch(data: Table) -> tuple[Log, list[Part]]:
    rival = find_model("ctr")
    found = restored(ClickModel, rival.payload).log
    parts, reading = _stored(replace(data, expect=(found.label, *rival.columns)), found.label)
    return Log("update", found, rival, reading), parts


def _stored(data: Table, label: str) -> tuple[list[Part], Reading]:
    parts = []
    for sheet in columns.checking_labels(read_batches(data, PART_ROWS), label):
        if sheet.reading.rows > learnt.MAX_ROWS:
            raise DataError(
                f"The log has over {learnt.MAX_ROWS:,} rows. Give the newest, or a sample."
            )
        parts.append(sheet.store(artifacts()))
    return parts, sheet.reading


@step
def survey(parts: list[Part], log: Columns) -> Group:
    """Marks each row with what `divide` needs to know of it."""
    found = []
    for sheet in map(read, parts):
        cells, is_blank = columns.row_hashes(sheet, log)
        facts: Arrays = {"cells": cells, "is_blank": is_blank}
        facts["clicks"] = columns.clicks(sheet, log.label)
        if log.id and sheet.find(log.id):
            ids = columns.text_hashes(sheet, log.id, exact=True)
            facts["ids"] = ids if log.trusts_id else np.where(ids == 0, ids, ids + cells)
        if log.time and sheet.find(log.time):
            facts["times"] = columns.seconds(sheet, log.time)
        found.append(facts)
    return Group(parts, artifacts().put_arrays(joined(found)))


@step
def divide(log: Log, groups: list[Group]) -> DividedLog:
    facts, old = loaded([group.marks for group in groups]), log.champion
    clicks = facts["clicks"]
    window = max(splitting.window_for(facts["cells"]), old.window if old else 1)
    faults = {"no readable label": clicks < 0}
    if log.purpose != "describe":
        faults["all inputs blank"] = facts["is_blank"]
    if "ids" in facts:
        faults["repeated impression id"] = splitting.repeats(facts.pop("ids"), clicks)
    kept = np.ones(len(clicks), bool)
    for reason, rows in faults.items():
        log.reading.count_dropped(reason, int((rows & kept).sum()))
        kept &= ~rows
    chain = None
    if old and log.purpose == "update":
        window, chain = old.window, old.served.learnt
    identity = np.zeros(len(kept), np.uint64)
    identity[kept] = splitting.with_neighbours(facts.pop("cells")[kept], window)
    is_old = kept & pd.Series(identity).isin(learnt.newest(chain)).to_numpy()
    log.reading.count_dropped("already learnt by the champion", int(is_old.sum()))
    kept &= ~is_old

    roles, by_time = kept.astype(np.int8), False
    if log.purpose != "describe":
        times = facts["times"][kept] if "times" in facts else None
        roles[kept], by_time = splitting.split(identity[kept], times, log.purpose == "update")

    marks: Arrays = {"roles": roles, "identity": identity, "clicks": clicks}
    marked, start = [], 0
    for group in groups:
        span = slice(start, start := start + sum(part.rows for part in group.parts))
        own = artifacts().put_arrays({name: values[span] for name, values in marks.items()})
        marked.append(Group(group.parts, own))
    trained = learnt.extend(chain, identity[roles == TRAIN])
    return DividedLog(
        **vars(log),
        groups=marked,
        rows=np.bincount(roles, minlength=4).tolist(),
        clicks=np.bincount(roles[clicks == 1], minlength=4).tolist(),
        by_time=by_time,
        window=window,
        trained=trained,
        kept=learnt.extend(trained, identity[roles > TRAIN]),
    )


@step
def fit_fields(log: DividedLog, min_count: int | None) -> Fitted:
    """For an update, the champion's fields with the log's new values added."""
    sheet = training_sample(log)
    limits = fields.Limits.for_training(len(sheet), min_count)
    if log.purpose == "update" and (old := log.champion):
        earlier = fields.load(old.fields, artifacts())
        return _fitted(log, [one.extended(sheet, limits) for one in earlier], {})
    return _fitted(log, *fields.fit(sheet, log.columns, limits))


@step
def fit_factors(log: DividedLog, levels: int) -> Fitted:
    limits = fields.Limits(2, levels, buckets=8, most_unbucketed=levels, for_people=True)
    fitted = _fitted(log, *fields.fit(training_sample(log), log.columns, limits))
    if sum(fitted.shape.sizes) > MAX_LEVELS:
        raise DataError(f"The factors have over {MAX_LEVELS:,} levels. Use --levels or --ignore.")
    return fitted


def _fitted(log: DividedLog, found: list[fields.Field], uses: dict[str, str]) -> Fitted:
    if not found:
        raise DataError("No column can predict clicks: each is constant, an id or ignored.")
    sizes, slots, rows = [one.size for one in found], [one.slots for one in found], log.rows[TRAIN]
    shape = Shape(sizes, slots, [bool(one.edges) for one in found], rows, log.clicks[TRAIN] / rows)
    names = list(dict.fromkeys(one.column for one in found))
    return Fitted(fields.save(found, artifacts()), names, shape, uses)


@step
def encode(group: Group, fitted: Artifact, shards: int) -> Pieces:
    found, reading = fields.load(fitted, artifacts()), Reading()
    compact = np.min_scalar_type(max(one.size for one in found))
    blocks = [np.empty((0, sum(one.slots for one in found)), compact)]
    for sheet, _ in rows_of([group], TRAIN, VALIDATE, JUDGE):
        blocks.append(fields.encode(found, sheet).astype(compact))
        reading.absorb(sheet.reading)
    marks = artifacts().get_arrays(group.marks)
    roles, clicks = (marks[name][marks["roles"] > 0] for name in ("roles", "clicks"))
    codes, training = np.concatenate(blocks), np.flatnonzero(roles == TRAIN)

    def piece(rows: Array) -> Artifact:
        return artifacts().put_arrays({"codes": codes[rows], "clicks": clicks[rows]})

    pieces = [piece(training[shard::shards]) for shard in range(shards)]
    return Pieces(pieces, piece(roles == VALIDATE), piece(roles != TRAIN), reading)
