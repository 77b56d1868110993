"""Works out what a log's columns hold, and reads its labels."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nightmill import DataError, Hashes, Sheet, identities
from nightmill import cells as cell_rules
from nightmill.storage.reading import dates, numbers
from nightmill.storage.reading.cells import is_missing
from nightmill.tasks.ctr.records import Columns, Kind

MAX_COLUMNS = 200
UNREADABLE = -1
_SAMPLE = 2000
_SEPARATOR = re.compile(r"\s*[|;,、]\s*")
_IMPRESSION_ID = re.compile(r"(impression|impr?|曝光|展示|展现)[ _-]?(id|编号)")
_ROW_ID = re.compile(r"((row|record|event|log)[ _-]?)?id|编号|序号")
_ROUNDED = re.compile(r"\d[.,]\d+[eE]\+\d+")
_CLOCK = re.compile(r"([01]?\d|2[0-3])[:：][0-5]\d([:：][0-5]\d(\.\d+)?)?")
_CODE = re.compile(r"(\b|_|[^\x00-\x7f])(?i:id|code|zip)$|[a-z]I[dD]$|编号|编码|代码|序号")
_TIME = re.compile(r"time|hour|date|day|^ts$|^dt$|_at$|时间|時間|日期|小时")
_NOT_THE_IMPRESSION = re.compile(
    r"birth|regist|sign|install|join|start|end|expir|last|first|click|conver|注册|出生|安装|点击|上次"
)


def items(cell: str) -> list[str]:
    """The values of a multi-valued cell."""
    found = (
        item.strip("'\" ") for item in _SEPARATOR.split(cell_rules.spelling(cell).strip("[]{}"))
    )
    return list(dict.fromkeys(filter(None, found)))


def clicks(sheet: Sheet, name: str) -> NDArray[np.int8]:
    """1, 0 or UNREADABLE for each row."""
    codes = {True: 1, False: 0, None: UNREADABLE}
    return sheet.each(name, lambda cell: codes[cell_rules.yes_or_no(cell)], np.int8)


class LabelCheck:
    """A few odd labels are dirty rows. Many mean that the column is something else."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._counts: Counter[str] = Counter()
        self._odd = 0
        self._first_odd: DataError | None = None

    def add(self, sheet: Sheet) -> None:
        rows, cells = sheet.distinct(self._name)
        self._counts.update(
            dict(zip(map(cell_rules.spelling, cells), np.bincount(rows).tolist(), strict=True))
        )
        is_filled = np.array([not is_missing(cell) for cell in cells])[rows]
        odd = (clicks(sheet, self._name) == UNREADABLE) & is_filled
        self._odd += int(odd.sum())
        if odd.any() and not self._first_odd:
            remedy = "is not a click label. Write labels as 1/0, 1/-1, yes/no, true/false or 是/否."
            self._first_odd = sheet.error(int(odd.argmax()), self._name, remedy)

    def finish(self) -> None:
        if self._first_odd and self._odd > 0.05 * self._counts.total():
            raise self._first_odd
        if self._counts["0"] and self._counts["-1"]:
            raise DataError(
                f"Column '{self._name}' has both 0 and -1, so -1 could mean no click or unknown. "
                "Write 0 for no click, and leave unknown labels blank."
            )


def _is_timestamp(name: str, cells: list[str]) -> bool:
    """Digits such as 14102819, Unix time or an Excel date, under a header that speaks of time."""
    long = [cell for cell in cells if re.fullmatch(r"\d{8,14}|[45]\d{4}(\.\d+)?", cell)]
    dated = sum(bool(dates.readings(cell)) for cell in long)
    return bool(_TIME.search(cell_rules.spelling(name))) and dated >= 0.9 * len(cells)


def _kind(sheet: Sheet, name: str) -> Kind:
    guess = sheet.role(name)
    cells = sheet.cells[name].unique()[:_SAMPLE].to_pylist()
    cells = [cell for cell in cells if not is_missing(cell)]
    if guess == "date" or (guess == "number" and _is_timestamp(name, cells)):
        return "date"
    if cells and sum(bool(_CLOCK.fullmatch(cell)) for cell in cells) >= 0.9 * len(cells):
        return "clock"
    if guess == "number":
        has_words = len(cells) <= 40 and not all(map(numbers.split_number, cells))
        return "category" if has_words or _CODE.search(name) else "number"
    if sum(bool(_SEPARATOR.search(cell_rules.spelling(cell))) for cell in cells) > len(cells) / 5:
        lists = list(map(items, cells))
        if len({item for one in lists for item in one}) < len(lists):
            return "list"
    return "text" if guess == "text" else "category"


def describe(
    sheet: Sheet, label_column: str, ignore: Sequence[str], id_column: str | None, time: str | None
) -> Columns:
    """From the first rows of a log. It looks at no label."""
    label_column = sheet.column(label_column)
    unused = {sheet.column(name): "ignored" for name in ignore}
    names = [name for name in sheet.columns if name != label_column]
    if len(names) - len(unused) > MAX_COLUMNS:
        raise DataError(f"The log has over {MAX_COLUMNS} input columns. Leave some out: --ignore.")
    kinds = {name: "category" if name in unused else _kind(sheet, name) for name in names}

    def is_mostly_distinct(name: str) -> bool:
        return len(sheet.cells[name].unique()) > len(sheet) / 2

    trusts_id = id_column is not None
    if id_column:
        id_column = sheet.column(id_column)
    elif named := [name for name in names if _IMPRESSION_ID.fullmatch(cell_rules.spelling(name))]:
        # Excel rounds long ids to 1.53459E+19, which makes different ones equal.
        id_column, cells = named[0], sheet.distinct(named[0])[1]
        trusts_id = is_mostly_distinct(id_column) and not any(map(_ROUNDED.fullmatch, cells))
    else:
        likely = (name for name in names if _ROW_ID.fullmatch(cell_rules.spelling(name)))
        id_column = next(filter(is_mostly_distinct, likely), None)
    if id_column:
        kinds[id_column], unused[id_column] = "category", "impression id"

    dated = [name for name in names if kinds[name] == "date"]
    dated = [name for name in dated if not _NOT_THE_IMPRESSION.search(cell_rules.spelling(name))]
    dated.sort(key=lambda name: not _TIME.search(cell_rules.spelling(name)))
    time = sheet.column(time) if time else next(iter(dated), None)
    if label_column in (time, id_column):
        raise DataError(f"Column '{label_column}' is the label; it cannot be the time or the id.")
    if time:
        kinds[time] = "time"
    return Columns(label_column, kinds, kinds, unused, time, id_column, trusts_id)


def seconds(sheet: Sheet, name: str) -> NDArray[np.float64]:
    """Since 1970, by the log's own clock; NaN where missing."""
    since = sheet.dates(name, strict=False) - np.datetime64("1970")
    found: NDArray[np.float64] = since / np.timedelta64(1, "s")
    return found


def clock_hours(sheet: Sheet, name: str) -> NDArray[np.float64]:
    """Of times with no date, such as 14:46."""
    rows, cells = sheet.distinct(name)
    clocks = map(_CLOCK.fullmatch, cells)
    return np.array([float(clock[1]) if clock else np.nan for clock in clocks])[rows]


def text_hashes(sheet: Sheet, name: str, exact: bool = False) -> Hashes:
    """0 for a blank cell."""
    rows, cells = sheet.distinct(name)
    labels = np.array(cells if exact else list(map(cell_rules.spelling, cells)), object)
    hashes: Hashes = np.where(labels == "", 0, pd.util.hash_array(labels, categorize=False))[rows]
    return hashes


def _cell_hashes(sheet: Sheet, name: str, kind: Kind) -> tuple[Hashes, NDArray[np.bool_]]:
    """Equal for cells that are read alike; and which cells are blank."""
    if kind in ("number", "date", "time"):
        values = sheet.numbers(name, strict=False) if kind == "number" else seconds(sheet, name)
        return identities([values]), np.isnan(values)
    hashes = text_hashes(sheet, name)
    return hashes, hashes == 0


def row_hashes(sheet: Sheet, log: Columns) -> tuple[Hashes, NDArray[np.bool_]]:
    """A hash of each row's identifying cells, and whether all its inputs are blank."""
    total, is_blank = np.zeros(len(sheet), np.uint64), np.ones(len(sheet), bool)
    found = {}
    for name, kind in log.kinds.items():
        if name not in log.unused and sheet.find(name):
            found[name, kind], blank = _cell_hashes(sheet, name, kind)
            is_blank &= blank | (kind == "time")
    for name, kind in log.identity.items():
        if (name, kind) not in found:
            try:
                found[name, kind] = _cell_hashes(sheet, name, kind)[0]
            except DataError:  # absent or unreadable, and not needed as an input
                continue
        hashes = found[name, kind]
        # An odd multiplier for each column: 1, 0 and 0, 1 are different rows.
        total += hashes * (
            pd.util.hash_array(np.array([cell_rules.spelling(name)], object)) | np.uint64(1)
        )
    return identities([total]), is_blank
