"""ROUGE F1, over Chinese characters and other languages' words."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

from nightmill.tasks.films.inputs.text import HAN

NAMES = ("ROUGE-1", "ROUGE-2", "ROUGE-L")
_UNIT = re.compile(f"[{HAN}]|[^\\s{HAN}]+")


def _longest_common(first: list[str], second: list[str]) -> int:
    row = [0] * (len(second) + 1)
    for unit in first:
        above, row = row, [0]
        for at, other in enumerate(second):
            row.append(above[at] + 1 if unit == other else max(row[at], above[at + 1]))
    return row[-1]


def _scores(written: str, wanted: str) -> list[float]:
    ours, theirs = _UNIT.findall(written), _UNIT.findall(wanted)
    our_pairs, their_pairs = Counter(pairwise(ours)), Counter(pairwise(theirs))
    units, pairs = len(ours) + len(theirs), our_pairs.total() + their_pairs.total()
    return [
        2 * (Counter(ours) & Counter(theirs)).total() / max(units, 1),
        2 * (our_pairs & their_pairs).total() / max(pairs, 1),
        2 * _longest_common(ours, theirs) / max(units, 1),
    ]


def rouge(written: Sequence[str], wanted: Sequence[str]) -> dict[str, float]:
    scores = [_scores(*pair) for pair in zip(written, wanted, strict=True)]
    return dict(zip(NAMES, map(fmean, zip(*scores, strict=True)), strict=True))
