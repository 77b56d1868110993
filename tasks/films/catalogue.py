"""Reads a catalogue, and says which films are left out and why."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nightmill import DataError, File, Reading, Table, artifacts, read_batches
from nightmill.tasks.films import text
from nightmill.tasks.films.text import Filters

MAX_FILMS = 1_000_000
MAX_WIDTH = 4096
TAGS = ("genre", "director", "cast")
_CONDITION = re.compile(r"(.+?)\s*(!=|==?)\s*(.*)", re.S)


@dataclass(frozen=True)
class LeftOut:
    id: str
    title: str
    row: int
    reason: str


@dataclass(frozen=True)
class Selection:
    columns: dict[str, str]  # by role: id, text, title, genre, director, cast
    where: Sequence[str]
    filters: Filters


def conditions(where: Sequence[str]) -> dict[tuple[str, bool], set[str]]:
    """The values that a column must hold one of (True), or none of (False)."""
    found: dict[tuple[str, bool], set[str]] = {}
    for condition in where:
        if not (parts := _CONDITION.fullmatch(condition.replace("＝", "="))):
            raise DataError(f"--where '{condition}' must be COLUMN=VALUE or COLUMN!=VALUE.")
        found.setdefault((parts[1], parts[2] != "!="), set()).add(text.fold(parts[3]).strip())
    return found


def read_films(data: Table, selection: Selection) -> tuple[Any, list[LeftOut], Reading]:
    """The films that pass the row filter, as a DataFrame with a column for each role."""
    import numpy as np
    import pandas as pd

    frames = []
    wanted = conditions(selection.where)
    for sheet in read_batches(data, 20_000, [column for column, _ in wanted]):
        for (column, must_hold), values in wanted.items():
            codes, cells = sheet.distinct(column)
            holds = [not values.isdisjoint([text.fold(cell), *text.listed(cell)]) for cell in cells]
            sheet.reading.columns[sheet.column(column)] = "row filter"
            sheet = sheet.drop(np.array(holds, bool)[codes] != must_hold, "not selected by --where")
        frame = pd.DataFrame({role: sheet.text(name) for role, name in selection.columns.items()})
        sheet.reading.columns |= {sheet.column(c): role for role, c in selection.columns.items()}
        if "text" in frame:
            chinese_only = selection.filters.chinese_only
            cleaned = [text.clean(one, chinese_only) for one in frame.text.tolist()]
            frame["text"] = pd.Series(cleaned, dtype="str")
        frames.append(frame.assign(row=sheet.lines, position=sheet.positions))
        if sum(map(len, frames)) > MAX_FILMS:
            raise DataError(f"The limit is {MAX_FILMS:,} films. Select some with --where.")
    films = pd.concat(frames, ignore_index=True)
    if "title" not in films:
        films["title"] = ""
    left_out: list[LeftOut] = []
    films = leave_out(films, films.id == "", "no id", left_out)
    if "text" in films:
        films = leave_out(films, films.text == "", "no usable text", left_out)
    films = leave_out(films, films.id.duplicated(), "repeated id", left_out)
    return films, left_out, sheet.reading


def leave_out(films: Any, mask: Any, reason: str, left_out: list[LeftOut]) -> Any:
    named = films.loc[mask, ["id", "title", "row"]].itertuples(index=False)
    left_out += [LeftOut(film, title, int(row), reason) for film, title, row in named]
    return films[~mask]


def apply_word_filters(
    films: Any, filters: Filters, model: dict[str, Any], left_out: list[LeftOut]
) -> Any:
    """A known word is in the stored vocabulary or, without one, common enough in the catalogue."""
    import numpy as np

    skipped: Collection[str] = text.STOP_WORDS
    if "vocabulary" in model:
        known, skipped = (set(artifacts().get_json(model[k])) for k in ("vocabulary", "stop_words"))
    else:
        counts = Counter(word for one in films.text for word in text.segment(one))
        known = set(text.vocabulary_of(counts, len(counts)))
    texts = (text.segment(one, skipped) for one in films.text)
    reasons = np.array([filters.objection(words, known) or "" for words in texts])
    for reason in sorted(set(reasons.tolist()) - {""}):
        leave_out(films, reasons == reason, reason, left_out)
    return films[reasons == ""] if len(films) else films


def too_few(films: int, reading: Reading) -> DataError:
    reasons = "; ".join(f"{count:,} {reason}" for reason, count in reading.dropped.items())
    return DataError(
        f"Only {films} of {reading.rows:,} rows can be compared, and it takes at least 2. "
        + (f"Left out: {reasons}." if reasons else "")
    )


def with_filter_columns(data: Table, where: Sequence[str]) -> Table:
    return replace(data, expect=(*data.expect, *(column for column, _ in conditions(where))))


def open_vectors(file: File) -> Any:
    """A .npy matrix, mapped and not loaded. Nothing in the file is ever unpickled."""
    import numpy as np
    from numpy.lib import format as npy

    with artifacts().open(file.artifact) as stream:
        try:
            is_first_format = npy.read_magic(stream) == (1, 0)
            header = npy.read_array_header_1_0 if is_first_format else npy.read_array_header_2_0
            shape, by_columns, kind = header(stream)
            if kind.kind not in "fiub" or len(shape) != 2 or not 2 <= shape[1] <= MAX_WIDTH:
                raise ValueError(f"it holds {kind} in the shape {shape}")
            return np.memmap(stream, kind, "r", stream.tell(), shape, "F" if by_columns else "C")
        except ValueError as error:
            raise DataError(
                f"{file.name} must be a whole .npy matrix of numbers, with a row for each film "
                f"and 2 to {MAX_WIDTH:,} columns: {error}."
            ) from None
