"""Reads a divided log's stored rows again."""

from collections.abc import Iterator, Sequence

import numpy as np

from nightmill import Artifact, Sheet, artifacts, read
from nightmill.tasks.ctr.maths.arrays import Array, Arrays
from nightmill.tasks.ctr.records import TRAIN, Group


def joined(pieces: list[Arrays]) -> Arrays:
    """Empties the pieces as it goes, so that their rows are not all held twice."""
    return {name: np.concatenate([one.pop(name) for one in pieces]) for name in list(pieces[0])}


def loaded(pieces: Sequence[Artifact]) -> Arrays:
    return joined([artifacts().get_arrays(piece) for piece in pieces])


def of_roles(marks: Arrays, *roles: int) -> tuple[Array, Arrays]:
    """Which rows have those roles, and their marks. A row of counts may have several."""
    wanted = np.isin(marks["roles"], roles)
    if "weights" in marks:
        shown, clicks = (marks[name][:, roles].sum(1, np.float64) for name in ("weights", "clicks"))
        wanted, marks = shown > 0, marks | {"weights": shown, "clicks": clicks / shown.clip(1)}
    return wanted, {name: values[wanted] for name, values in marks.items()}


def shown_in(marks: Arrays) -> Array:
    """Each row's impressions."""
    return marks["weights"] if "weights" in marks else np.ones(len(marks["clicks"]))


def rows_of(groups: list[Group], *roles: int) -> Iterator[tuple[Sheet, Arrays]]:
    """Part by part: the rows of those roles, and their marks."""
    for group in groups:
        marks, start = artifacts().get_arrays(group.marks), 0
        for part in group.parts:
            span = slice(start, start := start + part.rows)
            wanted, own = of_roles({name: values[span] for name, values in marks.items()}, *roles)
            if wanted.any():
                yield read(part) if wanted.all() else read(part).take(wanted), own


def training_rows(groups: list[Group]) -> tuple[Sheet, Array, Array]:
    """With their clicks and impressions."""
    sheets, pieces = zip(*rows_of(groups, TRAIN), strict=True)
    marks = joined(list(pieces))
    return Sheet.joined(sheets), marks["clicks"], shown_in(marks)
