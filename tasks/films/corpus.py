"""Reads what the summariser learns from: pairs of text and summary, and word vectors."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any

from nightmill import DataError, File, Reading, Table, artifacts, read_batches
from nightmill.storage.reading import layout
from nightmill.tasks.films import text

if TYPE_CHECKING:
    from nightmill import Sheet

_BLOCK = 1 << 20
_DOCUMENT = re.compile(r"<doc\b[^<>]*>")
_MAX_WIDTH = 1024


def is_lcsts(file: File) -> bool:
    with layout.open_bytes(artifacts(), file) as stream:
        head = stream.read(1 << 14).replace(b"\0", b"")  # which makes UTF-16 tags ASCII
    return re.search(rb"<doc\b[^<>]*>\s*<(summary|short_text|human_label)>", head) is not None


def read_pairs(
    pairs: Table, text_column: str | None, summary_column: str | None, reading: Reading
) -> Iterator[tuple[str, str]]:
    """Texts and their summaries, in flat memory. `reading` is whole when they have run out."""
    tables = tuple(file for file in pairs.files if not is_lcsts(file))
    for file in pairs.files:
        if file not in tables:
            yield from _lcsts(file, pairs.options.encoding, reading)
    if tables:
        table, *columns = pair_columns(replace(pairs, files=tables), text_column, summary_column)
        for sheet in read_batches(table, 5000):
            yield from zip(*(sheet.text(name).tolist() for name in columns), strict=True)
        sheet.reading.columns |= dict(zip(columns, ("text", "summary"), strict=True))
        reading.absorb(sheet.reading)
        reading.files |= sheet.reading.files
        reading.rows += sheet.reading.rows


def _lcsts(file: File, encoding: str | None, reading: Reading) -> Iterator[tuple[str, str]]:
    def inside(document: str, tag: str) -> str:
        content, closed, _ = document.partition(f"<{tag}>")[2].partition(f"</{tag}>")
        return content if closed else ""

    reading.files[file.name] = "LCSTS"
    with layout.open_text(artifacts(), file, encoding) as stream:
        rest = ""
        for block in chain(iter(lambda: stream.read(_BLOCK), ""), ["<doc>"]):
            *documents, rest = _DOCUMENT.split(rest + block)
            for document in filter(lambda one: "<" in one, documents):
                reading.rows += 1
                yield inside(document, "short_text"), inside(document, "summary")
            if len(rest) > 4 * _BLOCK:
                raise DataError(f"{file.name}: a <doc> is longer than 4 million characters.")


def pair_columns(
    table: Table, text_name: str | None, summary_name: str | None
) -> tuple[Table, str, str]:
    """The named columns; else `text` and `summary`; else the longer and the shorter of two."""
    names = [text_name or "text", summary_name or "summary"]
    table = replace(table, expect=tuple(names))
    sheet = next(read_batches(table, 200))
    if text_name or summary_name or all(map(sheet.find, names)):
        return table, sheet.column(names[0]), sheet.column(names[1])
    filled = [name for name in sheet.columns if (sheet.text(name) != "").any()]
    if len(filled) != 2:
        raise DataError(
            f"Say which columns of {table.files[0].name} to use, with --text and --summary. "
            f"It has: {', '.join(name[:30] for name in sheet.columns[:20])}."
        )
    shorter, longer = sorted(filled, key=lambda name: _usual_length(sheet, name))
    if len(longer) > max(20, _usual_length(sheet, longer) / 5):  # that is a text, not a name
        table = replace(table, options=replace(table.options, no_header=True))
        return pair_columns(table, None, None)
    return table, longer, shorter


def _usual_length(sheet: Sheet, name: str) -> float:
    return float(sheet.text(name).str.len().median())


def read_word_vectors(file: File, vocabulary: list[str]) -> tuple[dict[int, Any], int]:
    """The vectors of the words in the vocabulary, by their place in it, and their width."""
    import numpy as np

    places = {word: place for place, word in enumerate(vocabulary)}
    found: dict[int, Any] = {}
    width = 0
    with layout.open_text(artifacts(), file) as stream:
        for number, line in enumerate(stream, 1):
            if not width:
                cells = line.split()
                if not cells or (len(cells) == 2 and "".join(cells).isdigit()):
                    continue
                width = len(cells) - 1
            word, _, rest = line.replace("\t", " ").partition(" ")
            place = places.get(text.fold(word))
            if place is None and number > 2:
                continue
            try:
                vector = np.array(rest.split(), np.float32)
                if (
                    len(vector) != width
                    or not 0 < width <= _MAX_WIDTH
                    or not np.isfinite(vector).all()
                ):
                    raise ValueError
            except ValueError:
                raise DataError(
                    f"{file.name}, line {number}: word2vec text has a word on each line and then "
                    f"the same count of numbers, at most {_MAX_WIDTH:,}. Binary files are not read."
                ) from None
            if place is not None:
                found.setdefault(place, vector)
    if not width:
        raise DataError(f"{file.name} holds no word vectors.")
    return found, width
