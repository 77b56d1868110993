"""Which columns hold the class, the date and the count, and which are months."""

import calendar
import re
from collections.abc import Sequence
from dataclasses import replace

from nightmill import DataError, Sheet, cells, dates
from nightmill.tasks.borrowing.inputs import callnumbers
from nightmill.tasks.borrowing.records import Columns

CALL_NUMBER = (
    "call(n|#|$)|shelfmark|classmark|dewey|ddc|clc|索[书書取引]|分[类類][号號]|청구|分类法"
)
_CLASS = "class|series|categor|subject|[类類]|분류"
_LOAN_DATE = "loan|borrow|checkout|checkedout|issue|lend|借"
_OTHER_DATE = "return|due|checkin|publi|birth|renew|[还還续續]|到期|出版|반납"
_COUNT = (
    r"(total|numberof|no\.?of|n)?(loans?|counts?|value|checkouts|issues|circulation|quantity|qty)"
    r"(count)?|total|n|(借[阅閱出书]|外借|流通)?(总?[数數]?量|[册冊次][数數]|[册冊]次|人次)|대출건수"
)
# Wider than roles.is_named_as_code, which misses barcode, patronid and 学号: none is a count.
_NO_COUNT = "id$|code|[号號码碼]$"
_YEAR, _MONTH = "year|年[份度]?", "month|月份?"
_CHINESE = ("一", "二", "三", "四", "五", "六", "七", "八", "九", "十", "十一", "十二")
_MONTH_NAMES = {
    spelling: number
    for number, (name, chinese) in enumerate(zip(calendar.month_name[1:], _CHINESE, strict=True))
    for spelling in (
        *(name.lower()[:letters] for letters in (3, 4, 9)),
        *(
            f"{digits}{unit}"
            for digits in (number + 1, f"{number + 1:02d}", chinese)
            for unit in ("", "月", "月份", "월")
        ),
    )
}


def month_of_year(text: str) -> int | None:
    """From 0."""
    return _MONTH_NAMES.get(cells.name_key(text).rstrip("."))


def month_columns(names: Sequence[str]) -> dict[str, int]:
    """Each month's number or, where the header has no year, a number below 12 + 12."""
    dated = {}
    for name in names:
        is_year = re.fullmatch(r"\d{4}年?", name)
        if not is_year and (found := dates.readings(re.sub("份$", "", name))):
            firsts = [date for date in found.values() if date.day == 1] or list(found.values())
            dated[name] = firsts[0].year * 12 + firsts[0].month - 1
    bare = {name: month for name in names if (month := month_of_year(name)) is not None}
    if len(dated) >= len(bare):
        return dated
    # September to August runs into the next year.
    first, in_order = next(iter(bare.values())), list(bare.values())
    rotated = [month + 12 * (month < first) for month in in_order]
    return dict(zip(bare, rotated, strict=True)) if rotated == sorted(rotated) else bare


def _named(names: Sequence[str], pattern: str, whole: bool = False) -> list[str]:
    match = re.fullmatch if whole else re.search
    return [name for name in names if match(pattern, re.sub(r"\(.*\)$", "", cells.name_key(name)))]


def _unnamed(names: Sequence[str], pattern: str) -> list[str]:
    return [name for name in names if not _named([name], pattern)]


def _only(sheet: Sheet, found: Sequence[str], what: str, option: str) -> str | None:
    if len(found) > 1:
        choices = ", ".join(f"'{name}'" for name in found[:6])
        raise DataError(
            f"{sheet.origin.files[0]}: {what} could be any of {choices}. Name one with {option}."
        )
    return next(iter(found), None)


def _series(sheet: Sheet, names: Sequence[str], is_wide: bool) -> str | None:
    names = [name for name in names if sheet.role(name) != "empty"]
    named = _named(names, CALL_NUMBER) or _named(names, _CLASS)
    if of_books := _unnamed(named, "读者|讀者|reader|patron|user"):
        return of_books[0]
    words = [name for name in names if sheet.role(name) != "number"]
    if is_wide:
        return next(iter(words or [name for name in names if name == sheet.columns[0]]), None)
    if len(names) > 1:
        names = [n for n in words if callnumbers.detect(sheet.distinct(n)[1]) != "none"] or names
    return _only(sheet, names, "the class or call number", "--series")


def _date(sheet: Sheet, names: Sequence[str]) -> str:
    dated = [name for name in names if sheet.role(name) == "date"]
    dated = dated or _named(names, "date|month|period|日期|时间|月|일자")
    dated = _unnamed(dated, _OTHER_DATE) or dated
    found = _only(sheet, _named(dated, _LOAN_DATE) or dated, "the loan's date", "--date")
    if found is None:
        raise DataError(
            f"{sheet.origin.files[0]} has no column of dates and no columns named for months. "
            f"Name the date with --date; the columns are {', '.join(sheet.columns[:12])}."
        )
    return found


def find(sheet: Sheet, given: Columns, months: Sequence[str]) -> Columns:
    """`months` are the month columns of a wide table, and empty for any other."""
    series, date, count = (
        sheet.column(name) if name else None for name in (given.series, given.date, given.count)
    )
    free = [name for name in sheet.columns if name not in (series, date, count, *months)]
    year = next(iter(_named(free, _YEAR, whole=True)), None)
    free = [name for name in free if name != year]
    if months:
        return replace(given, series=series or _series(sheet, free, True), year=year)
    if year and not date:
        date = next(iter(_named(free, _MONTH, whole=True)), None)
    date = date or _date(sheet, free)
    typed = [cell for cell in sheet.distinct(date)[1] if cell]
    year = year if all(month_of_year(cell) is not None for cell in typed) else None
    free = [name for name in _unnamed(free, _OTHER_DATE) if name != date]
    if not count:
        numbers = _named(free, _COUNT, whole=True)
        if not numbers:
            others = _unnamed(free, f"{CALL_NUMBER}|{_CLASS}|{_NO_COUNT}")
            numbers = [name for name in others if sheet.role(name) == "number"]
            labels = [name for name in sheet.columns if name not in (date, *numbers)]
            if numbers and not (year or _is_monthly(typed) or _is_tally(sheet, date, labels)):
                numbers = []
        count = _only(sheet, numbers, "the number of loans", "--count")
    series = series or _series(sheet, [name for name in free if name != count], False)
    return replace(given, series=series, date=date, count=count, year=year)


def _is_tally(sheet: Sheet, date: str, labels: Sequence[str]) -> bool:
    """Whether most dates have one row for each label, as counts do and loan records do not."""

    def distinct(names: Sequence[str]) -> int:
        return len(sheet.cells.group_by(names, use_threads=False).aggregate([])) if names else 1

    is_dense = len(sheet) > distinct([date]) * distinct(labels) / 2
    return is_dense and distinct([date, *labels]) == len(sheet)


def _is_monthly(typed: Sequence[str]) -> bool:
    """Whether no month has two dates."""
    found = [dates.readings(cell) for cell in typed[:400]]
    for order in {order for one in found for order in one}:
        days = [one[order] for one in found if order in one]
        if len({(date.year, date.month) for date in days}) == len(days) > len(found) / 2:
            return True
    return False
