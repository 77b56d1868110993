"""Reads a catalogue, and says which films are left out and why."""

from collections import Counter
from functools import partial

import pandas as pd

from nightmill import DataError, Reading, Table, artifacts, cells, read_batches
from nightmill.tasks.films.inputs import text
from nightmill.tasks.films.records import Filters, LstmModel, Search, Stored

MAX_FILMS = 1_000_000  # time grows with their square


def _holds_any(values: set[str], cell: str) -> bool:
    return not values.isdisjoint([cells.spelling(cell), *text.names(cell)])


def read_films(data: Table, search: Search, model: Stored) -> tuple[pd.DataFrame, Reading]:
    """The rows that --where selects, a column for each role. Those left out have a `reason`."""
    frames, filters = [], search.filters
    for sheet in read_batches(data, 20_000, [column for column, _, _ in search.where]):
        for column, must_hold, values in search.where:
            holds = sheet.each(column, partial(_holds_any, set(map(cells.spelling, values))), bool)
            sheet.reading.columns[sheet.column(column)] = "row filter"
            sheet = sheet.drop(holds != must_hold, "not selected by --where")
        frame = pd.DataFrame({role: sheet.text(name) for role, name in search.columns.items()})
        sheet.reading.columns |= {sheet.column(c): role for role, c in search.columns.items()}
        if "text" in frame:
            cleaned = [text.clean(one, filters.chinese_only) for one in frame.text.tolist()]
            frame["text"] = pd.Series(cleaned, dtype="str")
        frames.append(frame.assign(row=sheet.lines, position=sheet.positions))
        if sum(map(len, frames)) > MAX_FILMS:
            raise DataError(f"The limit is {MAX_FILMS:,} films. Select some with --where.")
    films = pd.concat(frames, ignore_index=True)
    films = films.assign(title=films.get("title", ""), reason="")
    if "text" in films:
        films.loc[films.text == "", "reason"] = "no usable text"
    films.loc[films.id == "", "reason"] = "no id"
    films.loc[(films.reason == "") & films.duplicated(["id", "reason"]), "reason"] = "repeated id"
    if (filters.min_words, filters.max_words, filters.max_unknown) != (None, None, None):
        kept = films.reason == ""
        films.loc[kept, "reason"] = _objections(films.text[kept].tolist(), filters, model)
    for reason, count in Counter(filter(None, films.reason.tolist())).items():
        sheet.reading.count_dropped(reason, count)
    return films, sheet.reading


def _objections(texts: list[str], filters: Filters, model: Stored) -> list[str]:
    """A known word is in the stored vocabulary or, without one, common enough in the catalogue."""
    if isinstance(model, LstmModel):
        known, skipped = map(set, map(artifacts().get_json, (model.vocabulary, model.stop_words)))
    else:
        counts = Counter(word for one in texts for word in text.segment(one))
        known, skipped = set(text.known_words(counts, len(counts))), set(text.STOP_WORDS)
    return [filters.objection(text.segment(one, skipped), known) for one in texts]


def require_two(films: int, reading: Reading) -> None:
    if films < 2:
        reasons = "; ".join(f"{count:,} {reason}" for reason, count in reading.dropped.items())
        raise DataError(
            f"Only {films} of {reading.rows:,} rows can be compared, and it takes at least 2. "
            + (f"Left out: {reasons}." if reasons else "")
        )
