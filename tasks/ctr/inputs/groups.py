"""Reads a divided log's stored rows again."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from nightmill import Artifact, Sheet, artifacts, read
from nightmill.tasks.ctr.maths.arrays import Arrays
from nightmill.tasks.ctr.records import TRAIN, DividedLog, Group

SAMPLE_CELLS = 25_000_000  # a few hundred megabytes of text


def joined(pieces: list[Arrays]) -> Arrays:
    """Empties the pieces as it goes, so that their rows are not all held twice."""
    return {name: np.concatenate([one.pop(name) for one in pieces]) for name in list(pieces[0])}


def loaded(pieces: Sequence[Artifact]) -> Arrays:
    return joined([artifacts().get_arrays(piece) for piece in pieces])


def rows_of(groups: list[Group], *roles: int) -> Iterator[tuple[Sheet, Arrays]]:
    """Part by part: the rows of those roles, and their marks."""
    for group in groups:
        marks, start = artifacts().get_arrays(group.marks), 0
        for part in group.parts:
            span = slice(start, start := start + part.rows)
            if (wanted := np.isin(marks["roles"][span], roles)).any():
                sheet = read(part) if wanted.all() else read(part).take(wanted)
                yield sheet, {name: values[span][wanted] for name, values in marks.items()}


def training_sample(log: DividedLog) -> Sheet:
    """All training rows or, of a large log, evenly spaced ones."""
    stride = math.ceil(log.rows[TRAIN] * len(log.columns.kinds) / SAMPLE_CELLS)
    sheets = (sheet for sheet, _ in rows_of(log.groups, TRAIN))
    return Sheet.joined([s.take(np.arange(0, len(s), stride)) if stride > 1 else s for s in sheets])
