"""A file's format, delimiter and header, from its first rows. Cheap enough for submission."""

import codecs
import csv
import gzip
import io
import json
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import IO, Any

from nightmill.storage.artifacts import Artifacts
from nightmill.storage.errors import DataError, near_match
from nightmill.storage.reading.cells import cell_text, is_missing, match_name, name_key
from nightmill.storage.reading.numbers import decimal_mark, split_number
from nightmill.storage.reading.source import File, ReadOptions, Table

MAX_COLUMNS = 10_000
MAX_WORKBOOK_BYTES = 2 * 2**30  # unpacked
_ENCODINGS = ["utf_8", "utf_16", "gb18030", "big5", "cp1252"]
# The detector looks at a few windows of its input, which in a table may hold nothing but digits.
# So it gets the sample without the middle of ASCII stretches, cut in pairs to suit UTF-16.
_PLAIN_STRETCH = re.compile(
    rb"(?<=[\1-\x7f]{3})(?:(?:[\1-\x7f]{64}|[\1-\x7f]{2})(?=[\1-\x7f]{3}))++"
)
_SAMPLE_BYTES = 2**20
_SAMPLE_ROWS = 1000
_TITLE_ROWS = 50
_NUMBER = re.compile(r"[-+]?\d[\d.,]*")

Grid = list[list[str]]


@dataclass
class Layout:
    format: str  # CSV, Excel, Parquet or JSON Lines
    description: str
    columns: dict[str, int] = field(default_factory=dict)  # name: position in a row
    width: int = 0
    header_row: int = 0  # from 1; 0 where there is none
    has_units_row: bool = False  # right under the header
    has_row_labels: bool = False
    repeated_names: list[str] = field(default_factory=list)
    encoding: str = ""
    delimiter: str = ""
    decimal: str | None = "."  # None where the file gives no evidence
    grid: Grid = field(default_factory=list)  # a whole worksheet


def missing_column(file_name: str, name: str, columns: Sequence[str]) -> DataError:
    hint = near_match(name, columns)
    if sum(bool(_NUMBER.fullmatch(column)) for column in columns) * 4 > len(columns):
        hint += " If the file has no header, add --no-header; its columns are then c1, c2…"
    if not name.isascii() and not all(map(str.isascii, columns)) and "Did you" not in hint:
        hint += " If those look garbled, give --encoding, such as gbk."
    return DataError(f"{file_name} has no column '{name}'. {hint}")


@contextmanager
def open_bytes(artifacts: Artifacts, file: File) -> Iterator[IO[bytes]]:
    """The file's content, unpacked if it is gzip."""
    with artifacts.open(file.artifact) as stored:
        is_gzip = stored.read(2) == b"\x1f\x8b"
        stored.seek(0)
        try:
            yield gzip.GzipFile(fileobj=stored) if is_gzip else stored  # type: ignore[misc]
        except UnicodeError as error:
            raise DataError(
                f"{file.name} is not {getattr(error, 'encoding', 'such')} text throughout. Name "
                "its encoding with --encoding, such as gbk, or save it as UTF-8."
            ) from None
        except (EOFError, gzip.BadGzipFile, zlib.error, zipfile.BadZipFile) as error:
            raise DataError(f"{file.name} is damaged or cut short: {error}") from None


def _sample(stream: IO[bytes], file: File, encoding: str | None) -> tuple[str, str]:
    """The first lines as text, and their encoding."""
    from charset_normalizer import from_bytes

    head = stream.read(_SAMPLE_BYTES)
    if len(head) == _SAMPLE_BYTES:  # end on a whole character, in UTF-16 too
        head = head[: (head.rfind(b"\n") + 1) // 2 * 2] or head
    stream.seek(0)
    if not encoding:
        telling = _PLAIN_STRETCH.sub(b"", head)
        telling *= 8 if len(telling) < 1000 else 1  # it does not judge a few characters
        best = from_bytes(telling, cp_isolation=_ENCODINGS, threshold=1.0).best()
        if best is None:
            raise DataError(f"{file.name} is not text that nightmill knows. Give --encoding.")
        encoding = best.encoding
    encoding = codecs.lookup(encoding).name.removesuffix("-sig")
    return head.decode(encoding).removeprefix("\ufeff"), encoding


def as_text(stream: IO[bytes], encoding: str) -> io.TextIOWrapper:
    return io.TextIOWrapper(stream, "utf-8-sig" if encoding == "utf-8" else encoding)


@contextmanager
def open_text(artifacts: Artifacts, file: File, encoding: str | None = None) -> Iterator[IO[str]]:
    """For text files that are not tables."""
    with open_bytes(artifacts, file) as stream:
        yield as_text(stream, _sample(stream, file, encoding)[1])


def check(artifacts: Artifacts, table: Table, required: Sequence[str]) -> None:
    """Refuses files that are not tables, or that lack a column."""
    for file in table.files:
        with open_bytes(artifacts, file) as stream:
            layout = find_layout(stream, file, table.options, table.expect)
        for name in required:
            if match_name(name, layout.columns) is None:
                raise missing_column(file.name, name, list(layout.columns))


def find_layout(
    stream: IO[bytes], file: File, options: ReadOptions, expect: Sequence[str]
) -> Layout:
    magic = stream.read(4)
    stream.seek(0)
    wanted = {name_key(name) for name in expect}
    if magic == b"PAR1":
        layout = _parquet(stream, file)
    elif magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        layout = _workbook(stream, file, options, wanted)
    else:
        layout = _text(stream, file, options, wanted)
    if layout.width > MAX_COLUMNS:
        raise DataError(f"{file.name} has {layout.width:,} columns; the limit is {MAX_COLUMNS:,}.")
    if not layout.columns:
        raise DataError(f"{file.name} is empty.")
    for name in layout.repeated_names:
        if name_key(name) in wanted:
            raise DataError(f"{file.name} has two columns named '{name}'. Rename or remove one.")
    if options.decimal and layout.format != "Parquet":
        layout.decimal = options.decimal
    return layout


def _named(kind: str, names: Iterable[str], encoding: str = "") -> Layout:
    columns = {name.strip(): position for position, name in enumerate(names)}
    kept = {name: at for name, at in columns.items() if not name.startswith("__index_level_")}
    return Layout(kind, kind, kept, len(columns), encoding=encoding)


def _parquet(stream: IO[bytes], file: File) -> Layout:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        return _named("Parquet", pq.read_schema(stream).names)
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{file.name} is not a whole Parquet file: {error}") from None


def _workbook(stream: IO[bytes], file: File, options: ReadOptions, wanted: set[str]) -> Layout:
    from python_calamine import CalamineError, CalamineWorkbook

    if zipfile.is_zipfile(stream):
        unpacked = sum(member.file_size for member in zipfile.ZipFile(stream).infolist())
        if unpacked > MAX_WORKBOOK_BYTES:
            raise DataError(f"{file.name} unpacks to over 2 GB, the limit. Save it as CSV.")
    stream.seek(0)
    best: tuple[tuple[bool, int], Layout] = ((False, -1), Layout("Excel", ""))
    try:
        book = CalamineWorkbook.from_filelike(stream)
        names = book.sheet_names
        if options.sheet and options.sheet not in names:
            hint = near_match(options.sheet, names)
            raise DataError(f"{file.name} has no sheet '{options.sheet}'. {hint}")
        for name in [options.sheet] if options.sheet else names:
            page = book.get_sheet_by_name(name, load_merged_cells=True)
            cells = page.to_python(skip_empty_area=False)
            others = f" of {len(names)} (choose with --sheet)" if len(names) > 1 else ""
            layout = Layout("Excel", f"Excel, sheet '{name}'{others}")
            layout.grid = [[cell_text(cell) for cell in row] for row in cells]
            _find_header(layout, layout.grid[:_SAMPLE_ROWS], options, wanted)
            for (top, left), (bottom, _) in page.merged_cell_ranges:
                if top >= layout.header_row and left < layout.width:  # one label for several rows
                    for row in layout.grid[top + 1 : bottom + 1]:
                        row[left] = layout.grid[top][left]
            is_table = len(layout.columns) > 1 and len(cells) > layout.header_row
            fit = (is_table, len(wanted & set(map(name_key, layout.columns))))
            best = max(best, (fit, layout), key=lambda pair: pair[0])
            if fit == (True, len(wanted)):
                break
    except CalamineError as error:
        raise DataError(f"{file.name} does not open as an Excel workbook: {error}") from None
    return best[1]


def json_record(line: str, file: File, number: int) -> dict[str, Any]:
    try:
        record = json.loads(line, parse_int=str) if line.strip() else {}
    except json.JSONDecodeError as error:
        record = error
    if not isinstance(record, dict):
        raise DataError(f"{file.name}, row {number}: JSON Lines needs one whole object a line.")
    return {key.strip(): value for key, value in record.items()}


def _text(stream: IO[bytes], file: File, options: ReadOptions, wanted: set[str]) -> Layout:
    text, encoding = _sample(stream, file, options.encoding)
    if "\0" in text[:4096]:
        raise DataError(
            f"{file.name} has NUL bytes. If it is UTF-16 text, give --encoding utf-16-le."
        )
    if re.match(r'\s*(\[\s*)?\{\s*"', text):
        lines = enumerate(text.split("\n")[:-1] or [text], 1)
        keys = {key: None for number, line in lines for key in json_record(line, file, number)}
        return _named("JSON Lines", keys, encoding)
    csv.field_size_limit(2**30)
    lines_read = list(islice(io.StringIO(text, newline=""), _SAMPLE_ROWS * 5))

    def split(delimiter: str, rows: int) -> Grid:
        return list(islice(csv.reader(lines_read, delimiter=delimiter), rows))

    def evenness(delimiter: str) -> float:
        widths = [len(row) for row in split(delimiter, 200) if row]
        commonest = Counter(width for width in widths if width > 1).most_common(1)
        named = any(wanted & set(map(name_key, row)) for row in split(delimiter, _TITLE_ROWS))
        return named + (commonest[0][1] / len(widths) if commonest else 0)

    delimiter = max(",\t;|", key=lambda mark: (evenness(mark), mark in "\t;"))
    if evenness(delimiter) % 1 == 0 and delimiter not in text:
        delimiter = ","
    grid = split(delimiter, _SAMPLE_ROWS)
    separator = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "bars"}[delimiter]
    layout = Layout("CSV", f"{encoding} text with {separator}")
    layout.encoding, layout.delimiter = encoding, delimiter
    _find_header(layout, grid, options, wanted)
    if delimiter != ",":
        evidence = decimal_mark({cell for row in grid[layout.header_row :] for cell in row})
        layout.decimal = evidence or (None if delimiter == ";" else ".")
    return layout


def _header_index(grid: Grid, wanted: set[str]) -> int:
    filled = [sum(bool(cell.strip()) for cell in row) for row in grid]
    usual = sorted(count for count in filled if count)
    width = usual[len(usual) // 2]
    wide = [i for i, count in enumerate(filled[:_TITLE_ROWS]) if count and count >= 0.6 * width]
    wide = wide or [next(i for i, count in enumerate(filled) if count)]
    hits = [len(wanted & set(map(name_key, grid[i]))) for i in wide]
    if max(hits):
        return wide[hits.index(max(hits))]
    for here, below in pairwise(wide):
        # "Printed:, 1 May" above the table is narrower than the row of words under it.
        is_title = filled[here] < filled[below] and not any(map(_NUMBER.match, grid[below]))
        if not (is_title and (below > here + 1 or any(map(_NUMBER.match, grid[here])))):
            return here
    return wide[-1]


def _is_units_row(rows: Grid) -> bool:
    """Whether the first row has only short words, each above a column of numbers."""
    words = {at: cell.strip() for at, cell in enumerate(rows[0] if rows else []) if cell.strip()}
    below = [row for row in rows[1:20] if len(row) >= len(rows[0])]
    return (
        bool(words)
        and all(
            len(word) <= 12
            and not any(map(str.isdigit, word))
            and (cells := [row[at] for row in below if not is_missing(row[at].strip())])
            and all(map(split_number, cells))
            for at, word in words.items()
        )
        and not all(map(is_missing, words.values()))
    )


def _find_header(layout: Layout, grid: Grid, options: ReadOptions, wanted: set[str]) -> None:
    if not any(cell.strip() for row in grid for cell in row):
        return
    layout.header_row = 0 if options.no_header else _header_index(grid, wanted) + 1
    body = [row for row in grid[layout.header_row :] if any(row)]
    layout.has_units_row = not options.no_header and _is_units_row(grid[layout.header_row :])
    body = body[layout.has_units_row :]
    usual = Counter(map(len, body)).most_common(1)[0][0] if body else 0
    header = [" ".join(cell.split()) for cell in grid[layout.header_row - 1]]
    if options.no_header:
        header = [""] * usual
    elif usual == len(header) + 1 and all(len(row) >= usual for row in body[:-3]):
        # One more cell than names: a row label in front, unless every row ends in a delimiter.
        labels = [row[0] for row in body]
        if any(row[-1] for row in body if len(row) == usual) and len(set(labels)) == len(labels):
            header.insert(0, "")
            layout.has_row_labels = True
    if not options.no_header and not header[0] and body:
        layout.has_row_labels |= all(row[0].isdigit() for row in body[:-1] or body)
    header += [""] * (usual - len(header) if not any(row[-1] for row in body) else 0)
    layout.width = len(header)
    used = {at for row in body for at, cell in enumerate(row) if cell.strip()}
    for position, name in enumerate(header[:MAX_COLUMNS]):
        is_blank = not name and not options.no_header and position not in used
        if is_blank or (position == 0 and layout.has_row_labels):
            continue
        if name in layout.columns:
            layout.repeated_names.append(name)
            name = f"{name} ({position + 1})"
        layout.columns[name or f"c{position + 1}"] = position
