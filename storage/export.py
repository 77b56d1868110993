"""Result tables as files in which users' text stays text."""

import io
from typing import IO

import pandas as pd

from nightmill.storage.errors import DataError

FORMATS = ("csv", "xlsx", "parquet")
_EXCEL_ROWS = 1_048_575


def write(frame: pd.DataFrame, kind: str, out: IO[bytes], for_excel: bool = True) -> None:
    """`for_excel` starts a CSV with the byte-order mark by which Excel knows UTF-8."""
    if kind == "parquet":
        frame.to_parquet(out, index=False)
    elif kind == "xlsx":
        if len(frame) > _EXCEL_ROWS:
            raise DataError(f"{len(frame):,} rows do not fit an Excel sheet. Use .csv or .parquet.")
        options = {"strings_to_formulas": False, "strings_to_urls": False}
        with pd.ExcelWriter(out, "xlsxwriter", engine_kwargs={"options": options}) as book:
            sheet = book.book.add_worksheet("Sheet1")
            sheet.add_write_handler(str, _write_text)  # "{=1+1}" is a formula whatever the options
            _with_text_times(frame).to_excel(book, index=False)
    elif kind == "csv":
        frame = _with_text_times(frame)
        for name in frame.select_dtypes("str"):
            frame[name] = _defused(frame[name])
        text = io.TextIOWrapper(out, "utf-8-sig" if for_excel else "utf-8", newline="")
        header = list(_defused(frame.columns.to_series()))
        frame.to_csv(text, index=False, header=header, lineterminator="\r\n" if for_excel else "\n")
        text.detach()
    else:
        raise DataError(f"Cannot export as '{kind}'. Use .csv, .xlsx or .parquet.")


def _write_text(sheet: "pd.ExcelWriter", row: int, column: int, text: str, *style: object) -> int:
    write = sheet.write_string if text else sheet.write_blank
    return int(write(row, column, text, *style))


def _with_text_times(frame: pd.DataFrame) -> pd.DataFrame:
    """Excel has no time zones, so times go out as ISO text."""
    frame = frame.copy(deep=False)
    for name in frame.select_dtypes("datetimetz"):
        codes, times = frame[name].factorize()
        frame[name] = pd.Categorical.from_codes(codes, [time.isoformat() for time in times])
    return frame


def _defused(cells: pd.Series) -> pd.Series:
    """A leading apostrophe keeps a spreadsheet from running the cell. Plain numbers are safe."""
    risky = cells.str.match(r"\s*[-=+@]|[\t\r]") & ~cells.str.fullmatch(r"[-+]?[\d.]*")
    return cells.mask(risky, "'" + cells) if risky.any() else cells
