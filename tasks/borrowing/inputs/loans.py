"""Loan records, long tables and wide tables, each read into loans by class and month."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nightmill import DataError, Reading, Sheet, cells
from nightmill.tasks.borrowing.inputs import callnumbers, columns
from nightmill.tasks.borrowing.maths.seasons import Array
from nightmill.tasks.borrowing.records import Columns

UNCLASSIFIED = "unclassified"
_MOST_PLAIN_CLASSES = 300  # a column with more holds whole call numbers, not classes
EPOCH = 1970 * 12  # numpy's first month
_SCHEMES = {"clc": "Chinese Library Classification", "decimal": "decimal class"}


@dataclass
class Loans:
    """One sheet's loans."""

    counts: pd.DataFrame  # series, month, file, loans, rows
    reading: Reading
    days: Array | None  # the distinct dates, where it has dates rather than months
    notes: list[str]


def wide_months(sheet: Sheet, given: Columns) -> dict[str, int]:
    """Empty unless the table has a column a month."""
    return {} if given.date or given.count else columns.month_columns(sheet.columns)


def read_loans(sheet: Sheet, given: Columns) -> Loans:
    months = wide_months(sheet, given)
    found = columns.find(sheet, given, list(months))
    if found.series:
        sheet = sheet.drop(sheet.each(found.series, _is_total), "totals rows")
    return _wide(sheet, found, months) if months else _long(sheet, found)


def _is_total(cell: str) -> bool:
    return len(cell) < 12 and bool(cells.TOTAL.fullmatch(cells.name_key(cell)))


def _counts(sheet: Sheet, name: str) -> Array:
    values = sheet.numbers(name)
    sheet.refuse_any((values < 0) | (values > 1e12), name, "is not a number of loans. Correct it.")
    sheet.reading.columns[name] = "loans"
    return values


def _years(sheet: Sheet, name: str) -> Array:
    years = sheet.numbers(name)
    sheet.refuse_any(~((years >= 1900) & (years <= 2200)), name, "is not a year. Write it as 2024.")
    sheet.reading.columns[name] = "year"
    return years.astype(int)


def _classes(sheet: Sheet, given: Columns, is_records: bool) -> tuple[pd.Categorical, list[str]]:
    if (name := given.series) is None:
        return pd.Categorical(["all"] * len(sheet)), []
    codes, typed = sheet.distinct(name)
    numbers = [cells.fold(cell[:60]).upper() for cell in typed]
    scheme = given.scheme
    if scheme == "auto":
        # Labels such as N1402 in a table of counts are the user's own classes.
        shelved = sum(bool(re.search(r"\d[./]\w", number)) for number in numbers[:1000])
        is_shelved = shelved > min(len(numbers), 1000) / 2
        is_named = re.search(columns.CALL_NUMBER, cells.name_key(name))
        scheme = callnumbers.detect(numbers) if is_records or is_named or is_shelved else "none"
        if scheme == "none" and is_named and is_records and len(typed) > _MOST_PLAIN_CLASSES:
            raise DataError(
                f"Most call numbers in '{name}' are neither Chinese Library Classification nor "
                "decimal. Name a column of classes with --series, or give --scheme."
            )
    classify = callnumbers.clc_class if scheme == "clc" else callnumbers.decimal_class
    found = typed if scheme == "none" else [classify(number, given.depth) for number in numbers]
    lost = np.array([not label for label in found], bool)[codes]
    sheet.reading.count_cells(name, f"no class, counted as '{UNCLASSIFIED}'", int(lost.sum()))
    sheet.reading.columns[name] = "class" if scheme == "none" else f"call number ({scheme})"
    labels = pd.Categorical([label or UNCLASSIFIED for label in found])
    notes = [] if scheme == "none" else [f"Call numbers are grouped by {_SCHEMES[scheme]}."]
    return labels.take(codes), notes


def _summed(sheet: Sheet, series: pd.Categorical, months: Array, loans: Array) -> pd.DataFrame:
    keys = {"series": series, "month": months, "file": np.resize(sheet.files, len(loans))}
    frame = pd.DataFrame(keys | {"loans": loans, "rows": 1}).dropna()
    summed = frame.groupby(list(keys), observed=True, as_index=False).sum()
    files = np.array(sheet.origin.files)[summed["file"]]
    return summed.astype({"series": "str"}).assign(file=files)


def _long(sheet: Sheet, found: Columns) -> Loans:
    assert found.date
    days = None
    if found.year:
        sheet = sheet.drop((sheet.text(found.date) == "").to_numpy(), "no date")
        months = _years(sheet, found.year) * 12 + sheet.each(found.date, columns.month_of_year, int)
        sheet.reading.columns[found.date] = "month"
    else:
        dates = sheet.dates(found.date)
        sheet, dates = sheet.drop(np.isnat(dates), "no date"), dates[~np.isnat(dates)]
        codes, distinct = pd.factorize(dates.astype("datetime64[D]").astype(int), sort=True)
        days = distinct.astype("datetime64[D]")
        of_day = days.astype("datetime64[M]").astype(int) + EPOCH
        months = of_day[codes]
        days = days if len(set(of_day)) < len(days) else None
    loans = _counts(sheet, found.count) if found.count else np.ones(len(sheet))
    series, notes = _classes(sheet, found, days is not None or not found.count)
    summed = _summed(sheet, series, months, loans)
    if not found.count:
        notes.append("Each row counts as one loan.")
    elif days is not None:
        notes.append(f"Each row counts as the number of loans in '{found.count}'.")
    elif not notes and (summed["rows"] > 1).any():
        notes.append("Rows of the same class and month are added up.")
    return Loans(summed, sheet.reading, days, notes)


def _wide(sheet: Sheet, found: Columns, months: dict[str, int]) -> Loans:
    if found.series:
        sheet = sheet.drop((sheet.text(found.series) == "").to_numpy(), "no class")
    series, notes = _classes(sheet, found, False)
    years = np.zeros(len(sheet), int)
    if max(months.values()) < 24 and found.year:
        years = _years(sheet, found.year)
    elif max(months.values()) < 24:
        years += _year_in_name(sheet.origin.files[0], max(months.values()) >= 12)
        notes.append("The month columns have no year, so it is taken from the file's name.")
    numbers = (years * 12 + np.array(list(months.values()))[:, None]).ravel()
    loans = np.concatenate([_counts(sheet, name) for name in months])
    series = series.take(np.tile(np.arange(len(sheet)), len(months)))
    summed = _summed(sheet, series, numbers, loans)
    if (summed["rows"] > 1).any():
        notes.append("Rows of the same class and month are added up.")
    return Loans(summed.assign(rows=0), sheet.reading, None, notes)


def _year_in_name(file_name: str, spans_new_year: bool) -> int:
    # Eight digits are the day of the export, which need not be in the year of the loans.
    name = re.sub(r"(?<!\d)\d{4}-\d\d-\d\d(?!\d)", "", file_name)
    years = sorted({int(year) for year in re.findall(r"(?<!\d)(?:19|20)\d\d(?!\d)", name)})
    if years and spans_new_year and re.search(rf"{years[0]}\D(..)?{(years[0] + 1) % 100:02}", name):
        return years[0]
    if len(years) == 1 and not spans_new_year:
        return years[0]
    example = "loans-2023-2024.csv" if spans_new_year else "loans-2024.csv"
    raise DataError(
        f"{file_name} has a column a month, but neither they nor its name tell the year. "
        f"Name the file like {example}, or add a column 'year'."
    )
