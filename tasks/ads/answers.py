"""Survey answers as people give them: ticks, several choices in a cell, and illegal ones."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from nightmill import DataError, Sheet
from nightmill import cells as cell_rules
from nightmill.storage.reading.cells import is_missing
from nightmill.tasks.learning.network import Floats

MAX_CATEGORIES = 100
SEPARATOR = re.compile(r"[|,;，；、┋\n]")
_NOTHING = {"none", "无", "無", "没有", "沒有", "都没有", "以上都不是"}
_MALE, _FEMALE = re.compile(r"(?<![a-z])(male|man|m)\b|男"), re.compile(r"female|woman|\bf\b|女")
_SEX = re.compile(r"q?[\d\W]*(your |[您你]的)?(sex|gender|性别|性別)是?\W*(\(.*\))?")
_SEX_BOX = re.compile(r"(?:is|sex|gender|性别|性別)?[\W_]*(male|female|男|女)性?\W*")


def is_blank(cell: str) -> bool:
    """To a survey's question, "none" is an answer."""
    return cell_rules.spelling(cell) not in _NOTHING and (
        is_missing(cell) or cell in ("(空)", "(跳过)")
    )


def choices(cell: str) -> list[str]:
    return [one for one in map(str.strip, SEPARATOR.split(cell)) if one]


def _ticks(sheet: Sheet, name: str) -> Floats:
    """1 or 0; NaN for a blank, and -1 for anything else."""

    def tick(cell: str) -> float:
        answer = False if cell_rules.spelling(cell) in _NOTHING else cell_rules.yes_or_no(cell)
        return (np.nan if is_blank(cell) else -1.0) if answer is None else float(answer)

    return sheet.each(name, tick)


def read_labels(sheet: Sheet, names: Sequence[str]) -> tuple[list[str], Floats]:
    """The categories, and (category, row): 1, 0, or NaN where unknown."""
    ticks = np.array([_ticks(sheet, name) for name in names], np.float32)
    if len(names) == 1 and (ticks < 0).sum() > (ticks == 1).sum():
        return _chosen(sheet, names[0])
    for name, column in zip(names, ticks, strict=True):
        if (column < 0).any():
            remedy = "is neither yes nor no. Write 1 or 0, or leave it blank if unknown."
            raise sheet.error(int((column < 0).argmax()), name, remedy)
    return list(names), ticks


def _chosen(sheet: Sheet, name: str) -> tuple[list[str], Floats]:
    codes, cells = sheet.distinct(name)
    picked = [[] if is_blank(cell) else choices(cell) for cell in cells]
    counts: Counter[str] = Counter()
    for some, count in zip(picked, np.bincount(codes).tolist(), strict=True):
        counts.update({one: count for one in some if cell_rules.spelling(one) not in _NOTHING})
    spelling = {
        cell_rules.spelling(one): one for one in sorted(counts, key=lambda one: (counts[one], one))
    }
    if len(spelling) > MAX_CATEGORIES:
        raise DataError(
            f"Column '{name}' has {len(spelling):,} different choices; the limit is "
            f"{MAX_CATEGORIES} categories. Separate several choices with | or ;."
        )
    keys = sorted(spelling)
    sets = [set(map(cell_rules.spelling, some)) for some in picked]
    table = np.array([[key in some if some else np.nan for some in sets] for key in keys])
    return [spelling[key] for key in keys], table.astype(np.float32)[:, codes]


def _ticks_both_sexes(cell: str) -> bool:
    text = cell_rules.spelling(cell)
    is_both = bool(_MALE.search(text) and _FEMALE.search(text)) or text == "both"
    return is_both or bool(re.fullmatch(r"\d ?[|,;、┋/+&] ?[1-9]", text))


def _sex_columns(sheet: Sheet, inputs: Sequence[str]) -> list[str]:
    """By name, or else by answers. Beside the viewer's own, "children's sex" may well be both."""

    def has_both(name: str) -> bool:
        cells = set(map(cell_rules.spelling, sheet.distinct(name)[1][:50]))
        return any(cells >= pair for pair in ({"male", "female"}, {"m", "f"}, {"男", "女"}))

    return [name for name in inputs if _SEX.fullmatch(cell_rules.spelling(name))] or [
        *filter(has_both, inputs)
    ]


def without_illegal(
    sheet: Sheet, inputs: Sequence[str], ranges: dict[str, tuple[float, float]], single: list[str]
) -> Sheet:
    """Each of `single` is a column that takes one answer, or tick columns joined by commas."""
    quiet, faults = sheet.uncounted(), {}
    for name in _sex_columns(sheet, inputs):
        faults[f"both sexes ticked in '{name}'"] = sheet.each(name, _ticks_both_sexes)
    groups = [[name for name in inputs if _SEX_BOX.fullmatch(cell_rules.spelling(name))]]
    for given in single:
        if found := sheet.find(given):
            several = sheet.each(found, lambda cell: len(choices(cell)) > 1)
            faults[f"several answers in '{found}'"] = several
        else:
            groups.append([sheet.column(name) for name in choices(given)])
    for group in groups:
        if len(group) > 1:
            ticked = np.sum([_ticks(sheet, name) == 1 for name in group], axis=0)
            faults[f"more than one of {', '.join(group)} ticked"] = ticked > 1
    for name, (low, high) in ranges.items():
        values = quiet.numbers(name, strict=False)
        faults[f"'{name}' outside {low:g} to {high:g}"] = (values < low) | (values > high)
    illegal = np.zeros(len(sheet), bool)
    for reason, rows in faults.items():
        sheet.reading.count_dropped(f"illegal answer: {reason}", int((rows & ~illegal).sum()))
        illegal |= rows
    return sheet.take(~illegal)
