"""A table's cells, typed column by column on request, with a record of how they were read."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nightmill.storage.artifacts import Artifacts
from nightmill.storage.errors import DataError
from nightmill.storage.reading import dates, numbers, overlap, roles
from nightmill.storage.reading.cells import is_missing, match_name, spelling, yes_or_no
from nightmill.storage.reading.layout import find_layout, missing_column, open_bytes
from nightmill.storage.reading.numbers import Typed
from nightmill.storage.reading.record import Part, Reading
from nightmill.storage.reading.rows import data_rows
from nightmill.storage.reading.source import ReadOptions, Table

MAX_BYTES_IN_MEMORY = 4 * 2**30
_PLACE = (" position", " line", " file")  # no header starts with a space


@dataclass
class _Origin:
    """What the batches of one read share."""

    options: ReadOptions
    files: list[str]
    reading: Reading
    decimals: list[str | None] = field(default_factory=list)  # by file
    date_orders: dict[str, str | None] = field(default_factory=dict)  # by column


@dataclass(frozen=True)
class Sheet:
    """Columns are named loosely: case, spaces and character width do not matter."""

    cells: pa.Table  # trimmed text; a blank cell is ""
    positions: NDArray[np.int64]  # each row's number among the data rows, from 1
    lines: NDArray[np.int64]  # each row's number in its file
    files: NDArray[np.int64]  # each row's file, as an index into the table's files
    origin: _Origin

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def columns(self) -> list[str]:
        return list(self.cells.column_names)

    @property
    def reading(self) -> Reading:
        return self.origin.reading

    def find(self, name: str) -> str | None:
        is_exact = self.cells.schema.get_field_index(name) >= 0
        return name if is_exact else match_name(name, self.columns)

    def column(self, name: str) -> str:
        """The column's name as the file spells it, or an error with the near match."""
        if found := self.find(name):
            return found
        file_name = next(iter(self.origin.files), "The input")
        raise missing_column(file_name, name, self.columns)

    def take(self, rows: NDArray[Any]) -> "Sheet":
        """The rows of a mask or of an array of indices."""
        at = np.flatnonzero(rows) if rows.dtype == bool else rows
        cells = self.cells.take(at)
        return Sheet(cells, self.positions[at], self.lines[at], self.files[at], self.origin)

    def drop(self, mask: NDArray[np.bool_], reason: str) -> "Sheet":
        """Leaves out rows, and counts them under the reason."""
        self.reading.count_dropped(reason, int(mask.sum()))
        return self.take(~mask) if mask.any() else self

    def uncounted(self) -> "Sheet":
        """The same rows for a trial read, which leaves no mark in the `reading`."""
        return replace(self, origin=replace(self.origin, reading=Reading()))

    def store(self, artifacts: Artifacts, columns: Sequence[str] | None = None) -> Part:
        cells = self.cells.select(list(dict.fromkeys(map(self.column, columns or self.columns))))
        for name, values in zip(_PLACE, (self.positions, self.lines, self.files), strict=True):
            cells = cells.append_column(name, pa.array(values))
        origin = self.origin
        stored = artifacts.put_frame(cells)
        return Part(stored, len(self), origin.files, origin.decimals[:], origin.options)

    def error(self, row: int, name: str, problem: str) -> DataError:
        """An error about one cell; `problem` follows its text and gives the remedy."""
        name, files = self.column(name), self.origin.files
        place = f"{files[self.files[row]]}, row" if files else "Record"
        cell = self.cells[name][int(row)].as_py()[:60]
        return DataError(f"{place} {self.lines[row]}, column '{name}': '{cell}' {problem}")

    def text(self, name: str) -> pd.Series:
        """The cells as typed: "007" keeps its zeros and "NA" is a word."""
        name = self.column(name)
        self.reading.columns.setdefault(name, "text")
        return self.cells[name].to_pandas().rename(name)

    def record_ids(self, name: str | None) -> pd.Series:
        """The values of the id column, or else the data rows' numbers."""
        if name is None:
            return pa.array(self.positions).cast(pa.string()).to_pandas()
        self.reading.columns[self.column(name)] = "id"
        return self.text(name)

    def distinct(self, name: str) -> tuple[NDArray[np.int32], list[str]]:
        """Each row's index into the column's distinct cells, and those cells."""
        column = self.cells[self.column(name)]
        if len(self) == 1:  # a served record, for which Arrow's fixed cost would be all the cost
            return np.zeros(1, np.int32), column.to_pylist()
        encoded = column.combine_chunks().dictionary_encode()
        return encoded.indices.to_numpy(), encoded.dictionary.to_pylist()

    def each(self, name: str, function: Callable[[str], Any], dtype: Any = None) -> NDArray[Any]:
        """The function of each row's cell, computed once for each distinct cell."""
        codes, cells = self.distinct(name)
        return np.array([function(cell) for cell in cells], dtype)[codes]

    def numbers(self, name: str, strict: bool = True) -> NDArray[np.float64]:
        """NaN where missing. Another cell that is no number is an error or, if not strict, NaN."""
        name = self.column(name)
        self.reading.columns.setdefault(name, "number")
        marks = self.origin.decimals
        if len(set(marks)) == 1:
            values = self._numbers(name, marks[0], strict)
        else:
            values = np.empty(len(self))
            for file in np.unique(self.files):
                rows = self.files == file
                values[rows] = self.take(rows)._numbers(name, marks[file], strict)
        return values

    def _numbers(self, name: str, mark: str | None, strict: bool) -> NDArray[np.float64]:
        column = self.cells[name]
        if mark == ".":
            try:
                has_blanks = pc.min(pc.binary_length(column)).as_py() == 0
                filled = pc.if_else(pc.equal(column, ""), None, column) if has_blanks else column
                plain = filled.cast(pa.float64()).to_numpy()
            except pa.ArrowInvalid:
                pass
            else:
                finite = np.isfinite(plain)
                self.reading.count_cells(name, "missing", len(plain) - int(finite.sum()))
                return np.where(finite, plain, np.nan)
        codes, cells = self.distinct(name)
        typed = [numbers.split_number(cell) for cell in cells]
        mark = self.origin.options.decimal or numbers.mark_shown_by(typed) or mark
        if mark is None:
            unsure = np.array([bool(one and numbers.is_ambiguous(one)) for one in typed], bool)
            remedy = (
                "could have a decimal mark or a thousands mark. Give --decimal . or --decimal ,"
            )
            self.refuse_any(unsure[codes], name, remedy)
        counted_in = numbers.header_multiplier(name)
        parsed = [numbers.value(one, mark or ".", counted_in) if one else np.nan for one in typed]
        values = np.where(np.isfinite(parsed), parsed, np.nan)[codes]
        if not counted_in:
            self._check_scale(name, values, codes, typed)
        self._account(name, "a number", np.isnan(values), codes, cells, strict)
        if units := [unit for unit, _ in Counter(one.unit for one in typed if one).most_common(3)]:
            self.reading.columns[name] = f"number in {', '.join(filter(None, units))}"
            self.reading.columns[name] = self.reading.columns[name].removesuffix(" in ")
        return values

    def _check_scale(
        self,
        name: str,
        values: NDArray[np.float64],
        codes: NDArray[np.int32],
        typed: list[Typed | None],
    ) -> None:
        """Among 12.5万 and 9万, a bare 11 is probably 11万, and reading it as 11 would be wrong."""
        powers = np.array([one.multiplier if one else 0 for one in typed], int)[codes]
        is_bare = np.array(
            [bool(one and not one.multiplier and not one.unit) for one in typed], bool
        )
        bare, scaled = is_bare[codes] & (values > 0), (powers != 0) & (values > 0)
        if bare.any() and scaled.any():
            size = np.median(np.log10(values[bare]))
            with_it = np.median(np.log10(values[scaled]))
            without_it = np.median(np.log10(values[scaled]) - powers[scaled])
            if abs(size - without_it) < abs(size - with_it):
                example = self.cells[name][int(scaled.argmax())].as_py()
                remedy = f"lacks the multiplier that '{example}' has. Write the column one way."
                self.refuse_any(bare, name, remedy)

    def dates(self, name: str, strict: bool = True) -> NDArray[np.datetime64]:
        """Microseconds, NaT where missing. `strict` is as for `numbers`."""
        name = self.column(name)
        self.reading.columns[name] = "date"
        local = pc.replace_substring_regex(
            self.cells[name], r"(:\d\d(\.\d+)?)(Z|[-+]\d\d:?\d\d)$", r"\1"
        )
        try:
            iso: NDArray[np.datetime64] = local.cast(pa.timestamp("us")).to_numpy()
        except pa.ArrowInvalid:
            codes, cells = self.distinct(name)
        else:
            return iso
        order = self.origin.options.date_order or self.origin.date_orders.get(name)
        try:
            parsed, self.origin.date_orders[name] = dates.parse_dates(cells, order, hint=name)
        except dates.AmbiguousOrder as unsure:
            remedy = "could be day first or month first. Give --date-order dmy, mdy or ymd."
            raise self.error(
                int((codes == cells.index(unsure.args[0])).argmax()), name, remedy
            ) from None
        values = np.array(parsed, "datetime64[us]")[codes]
        self._account(name, "a date", np.isnat(values), codes, cells, strict)
        return values

    def _account(
        self,
        name: str,
        kind: str,
        unread: NDArray[np.bool_],
        codes: NDArray[np.int32],
        cells: list[str],
        strict: bool,
    ) -> None:
        missing = np.zeros(len(cells), bool)
        suspects = np.unique(codes[unread])
        missing[suspects] = [is_missing(cells[code]) for code in suspects]
        wrong = unread & ~missing[codes]
        if strict:
            self.refuse_any(wrong, name, f"is not {kind}. Correct it or leave it blank.")
        self.reading.count_cells(name, "missing", int(missing[codes].sum()))
        self.reading.count_cells(name, f"not {kind}, taken as missing", int(wrong.sum()))

    def refuse_any(self, rows: NDArray[np.bool_], name: str, problem: str) -> None:
        if rows.any():
            raise self.error(int(rows.argmax()), name, problem)

    def role(self, name: str) -> roles.Role:
        return roles.guess(name := self.column(name), self.cells[name])

    def holds_lists(self, name: str) -> bool:
        return roles.holds_lists(self.cells[self.column(name)])

    def quantities(self, name: str, role: str) -> NDArray[np.float64]:
        """A number column, or a date column as years; NaN where missing or unreadable."""
        if role == "number":
            return self.numbers(name, strict=False)
        days = (self.dates(name, strict=False) - np.datetime64("1970")) / np.timedelta64(1, "D")
        years: NDArray[np.float64] = 1970 + days / 365.25
        return years

    def yes_no(self, name: str, strict: bool = True) -> NDArray[np.float64]:
        """1 or 0, and NaN where blank. `strict` is as for `numbers`."""
        codes, cells = self.distinct(name := self.column(name))
        if {"0", "-1"} <= set(map(spelling, cells)):
            raise DataError(
                f"Column '{name}' has both 0 and -1, so -1 could mean no or unknown. "
                "Write 0 for no, and leave unknown cells blank."
            )
        values = np.array(list(map(yes_or_no, cells)), float)[codes]
        self._account(name, "yes or no", np.isnan(values), codes, cells, strict)
        return values

    def frame(self, roles: Mapping[str, str]) -> pd.DataFrame:
        """Those columns by their roles: numbers, dates, and any other in one spelling."""
        readers: dict[str, Any] = {"number": self.numbers, "date": self.dates}
        return pd.DataFrame(
            {
                name: readers[role](name, strict=False)
                if role in readers
                else self.each(name, spelling, object)
                for name, role in roles.items()
            }
        )

    @staticmethod
    def joined(sheets: Sequence["Sheet"]) -> "Sheet":
        return replace(
            sheets[0],
            cells=pa.concat_tables([sheet.cells for sheet in sheets]),
            positions=np.concatenate([sheet.positions for sheet in sheets]),
            lines=np.concatenate([sheet.lines for sheet in sheets]),
            files=np.concatenate([sheet.files for sheet in sheets]),
        )


def batches(
    artifacts: Artifacts, table: Table, rows: int | None = None, expect: Sequence[str] = ()
) -> Iterator[Sheet]:
    """Sheets of that many rows (the last has fewer) in flat memory. They share one `reading`."""
    origin = _Origin(table.options, [file.name for file in table.files], Reading())
    held: list[Sheet] = []
    count = size = 0
    for sheet in _pieces(artifacts, table, origin, [*table.expect, *expect]):
        held.append(sheet)
        count, size = count + len(sheet), size + sheet.cells.nbytes
        if rows is None and size > MAX_BYTES_IN_MEMORY:
            raise DataError(f"{table.files[0].name} holds over 4 GB of text, this job's limit.")
        if rows and count >= rows:
            whole = Sheet.joined(held)
            for start in range(0, count - rows + 1, rows):
                yield _sliced(whole, start, start + rows)
            held, count = [_sliced(whole, count - count % rows, count)], count % rows
    if not origin.reading.rows:
        raise DataError(f"{table.files[0].name} has a header but no rows.")
    if count:
        yield Sheet.joined(held)


def read(artifacts: Artifacts, table: Table, expect: Sequence[str] = ()) -> Sheet:
    (sheet,) = batches(artifacts, table, None, expect)
    return sheet


def load(artifacts: Artifacts, part: Part) -> Sheet:
    """A stored part, with a `reading` of its own."""
    cells = artifacts.get_arrow(part.cells)
    positions, lines, files = (cells[name].to_numpy() for name in _PLACE)
    origin = _Origin(part.options, part.files, Reading(), part.decimals)
    return Sheet(cells.drop_columns(list(_PLACE)), positions, lines, files, origin)


def from_cells(cells: pa.Table, first_position: int = 1) -> Sheet:
    """A sheet over text cells that came from no file, such as a request's records."""
    rows = np.arange(first_position, first_position + len(cells))
    return Sheet(
        cells, rows, rows, np.zeros_like(rows), _Origin(ReadOptions(), [], Reading(), ["."])
    )


def _sliced(sheet: Sheet, start: int, stop: int) -> Sheet:
    rows = slice(start, stop)
    return Sheet(
        sheet.cells[rows], sheet.positions[rows], sheet.lines[rows], sheet.files[rows], sheet.origin
    )


def _pieces(
    artifacts: Artifacts, table: Table, origin: _Origin, expect: list[str]
) -> Iterator[Sheet]:
    reading = origin.reading
    names: list[str] = []
    seen = overlap.Seen()
    for index, file in enumerate(table.files):
        dropped: Counter[str] = Counter()
        hashes = []
        with open_bytes(artifacts, file) as stream:
            layout = find_layout(stream, file, table.options, expect)
            names = names or list(layout.columns)
            order = [match_name(name, layout.columns) for name in names]
            if None in order or len(layout.columns) > len(names):
                extra = [name for name in layout.columns if name not in order]
                odd = names[order.index(None)] if None in order else extra[0]
                raise DataError(
                    f"Only one of {table.files[0].name} and {file.name} has the column '{odd}'. "
                    "Files that are read together need the same columns."
                )
            origin.decimals.append(layout.decimal)
            header = f", header on row {layout.header_row}" if layout.header_row > 1 else ""
            labels = ", row labels left out" if layout.has_row_labels else ""
            reading.files[file.name] = layout.description + header + labels
            for cells, lines in data_rows(stream, file, layout, dropped):
                cells = cells.select(order).rename_columns(names)
                if len(table.files) > 1:
                    hashes.append(overlap.row_hashes(cells))
                positions = np.arange(len(cells)) + reading.rows + 1
                reading.rows += len(cells)
                yield Sheet(cells, positions, lines, np.full(len(cells), index), origin)
        for reason, count in dropped.items():
            reading.count_dropped(reason, count)
        if hashes:
            seen.add(file.name, np.concatenate(hashes))
