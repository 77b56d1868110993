"""Steps that describe a log: the arms of a test, the levels of factors, a file's predictions."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from nightmill import (
    Artifact,
    DataError,
    NotFound,
    Reading,
    artifacts,
    challenger,
    find_model,
    near_match,
    step,
    this_job,
)
from nightmill import cells as cell_rules
from nightmill.storage import registry
from nightmill.tasks.ctr.preparing import Division, Group, joined_arrays, rows_of, training_sample
from nightmill.tasks.ctr.records import TRAIN, Columns

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from nightmill.tasks.ctr.fields import Field

MAX_ARMS = 20
MAX_LEVELS = 3000
_CONTROL = re.compile(r"control|ctrl|baseline|base|champion|old|a|a组|对照组?|對照組?|旧版?")


@dataclass(frozen=True)
class Arm:
    arm: str
    impressions: int
    clicks: int
    ctr: float
    low: float
    high: float
    planned_share: float
    lift: float | None = None  # over the control's CTR: 0.1 is a tenth more
    lift_low: float | None = None
    lift_high: float | None = None
    p_value: float | None = None  # Holm's, when several arms meet the control


@dataclass(frozen=True)
class Test:
    arms: list[Arm]  # the control first
    p_value: float
    split_p_value: float
    split_is_sound: bool
    plan_was_guessed: bool
    winner: str | None
    verdict: str = ""
    promote_with: str | None = None


def _count_arms(division: Division, column: str, reading: Reading) -> dict[str, tuple[int, int]]:
    """Impressions and clicks of each arm, under the first spelling of its name."""
    import numpy as np

    names: dict[str, str] = {}
    totals: dict[str, NDArray[Any]] = {}
    for sheet, marks in (one for group in division.groups for one in rows_of(group, TRAIN)):
        reading.columns[sheet.column(column)] = "arm"
        rows, cells = sheet.distinct(column)
        counts = np.column_stack([np.bincount(rows), np.bincount(rows, marks["clicks"])])
        for cell, count in zip(cells, counts.astype(int), strict=True):
            name = names.setdefault(cell_rules.spelling(cell), cell)
            totals[name] = totals.get(name, 0) + count
            if len(totals) > MAX_ARMS + ("" in totals):
                raise DataError(f"Column '{column}' has over {MAX_ARMS} arms. Is it the right one?")
    reading.count_dropped("no arm", int(totals.pop("", [0])[0]))
    if len(totals) < 2:
        raise DataError(f"A test needs two arms, and column '{column}' has {len(totals)}.")
    return {name: (int(totals[name][0]), int(totals[name][1])) for name in sorted(totals)}


def _versions(names: list[str]) -> dict[str, int]:
    """By arm, if every arm is a registered version."""
    matches = {name: re.fullmatch(r"(?i)v?(\d{1,9})(?:\.0)?", name) for name in names}
    try:
        found = {name: find_model("ctr", int(m[1])).version for name, m in matches.items() if m}
    except NotFound:
        return {}
    return found if len(found) == len(names) else {}


def _control(counts: dict[str, tuple[int, int]], given: str | None, champion: list[str]) -> str:

    if given is not None:
        named = [name for name in counts if cell_rules.spelling(name) == cell_rules.spelling(given)]
        if not named:
            raise DataError(f"There is no arm '{given}'. {near_match(given, counts)}")
        return named[0]
    named = champion + [name for name in counts if _CONTROL.fullmatch(cell_rules.spelling(name))]
    most = max(impressions for impressions, _ in counts.values())
    return next(iter(named + [name for name in counts if counts[name][0] > 0.8 * most]))


def _served_shares(versions: list[int]) -> list[float]:
    """How `models challenge` splits the traffic, if these are its two versions."""
    version, share = challenger("ctr") or (0, 0.0)
    if {*versions} == {version, find_model("ctr").version}:
        return [share if one == version else 1 - share for one in versions]
    return []


@step
def compare_arms(
    division: Division, column: str, control: str | None, shares: list[float]
) -> tuple[Test, Reading]:
    import numpy as np

    from nightmill.tasks.ctr import inference, metrics

    reading = Reading()
    counts = _count_arms(division, column, reading)
    versions = _versions(list(counts))
    champion = [name for name in versions if versions[name] == find_model("ctr").version]
    control = _control(counts, control, champion)
    names = [control, *(name for name in counts if name != control)]
    shown, clicked = ([counts[name][at] for name in names] for at in (0, 1))
    if shares and len(shares) != len(names):
        raise DataError(f"Give one --share for each arm, in this order: {', '.join(names)}.")
    shares = shares or (_served_shares([versions[name] for name in names]) if versions else [])
    plan = shares or inference.likely_plan(shown)

    lows, highs = metrics.wilson(np.array(clicked), np.array(shown))
    arms = [
        Arm(name, n, hits, hits / n, float(low), float(high), share / sum(plan))
        for name, n, hits, low, high, share in zip(
            names, shown, clicked, lows, highs, plan, strict=True
        )
    ]
    pairs = [((clicked[0], arm.clicks), (shown[0], arm.impressions)) for arm in arms[1:]]
    p_values = inference.holm([inference.p_value(*pair) for pair in pairs])
    for at, (pair, p_value) in enumerate(zip(pairs, p_values, strict=True), 1):
        lift, low, high = inference.lift(*pair) if clicked[0] else (None, None, None)
        arms[at] = replace(arms[at], lift=lift, lift_low=low, lift_high=high, p_value=p_value)

    differing = [arm for arm, p in zip(arms[1:], p_values, strict=True) if p < 0.05]
    best = max([arms[0], *differing], key=lambda arm: arm.ctr)
    split_p_value = inference.split_p_value(shown, plan)
    is_sound = split_p_value >= 0.001
    has_won = is_sound and (best is not arms[0] or len(differing) == len(pairs))
    test = Test(arms, min(p_values), split_p_value, is_sound, not shares, None)
    if has_won:
        test = replace(test, winner=best.arm)
    if has_won and versions and best.arm not in champion:
        command = registry.promote_command("ctr", this_job().name, versions[best.arm])
        test = replace(test, promote_with=command)
    return test, reading


@dataclass(frozen=True)
class Counted:
    counts: Artifact
    reading: Reading


@dataclass(frozen=True)
class Level:
    level: str
    impressions: int
    clicks: int
    ctr: float
    low: float
    high: float
    odds_ratio: float
    odds_low: float
    odds_high: float


@dataclass(frozen=True)
class Factor:
    name: str
    reference: str
    strength: float  # the spread of its log odds over the impressions, less what noise gives
    levels: list[Level]


@dataclass(frozen=True)
class Effects:
    impressions: int
    clicks: int
    regression_rows: int
    factors: list[Factor]  # the strongest first
    table: Artifact


@step
def fit_factors(division: Division, log: Columns, levels: int) -> tuple[Artifact, dict[str, str]]:
    from nightmill.tasks.ctr import fields

    sheet = training_sample(division, log)
    found, uses = fields.fit(sheet, log, fields.Limits(2, levels, 8, levels, for_people=True))
    if not found:
        raise DataError("No column is a factor: each is constant, an id or ignored.")
    if sum(one.size for one in found) > MAX_LEVELS:
        raise DataError(f"The factors have over {MAX_LEVELS:,} levels. Use --levels or --ignore.")
    return fields.save(found, artifacts()), uses


@step
def count_levels(group: Group, fitted: Artifact) -> Counted:
    import numpy as np

    from nightmill.tasks.ctr import fields

    found, reading = fields.load(fitted, artifacts()), Reading()
    counts = np.zeros((2, sum(one.size for one in found)), np.int64)
    for sheet, marks in rows_of(group, TRAIN):
        ids = fields.encode(found, sheet) + _offsets(found)
        for total, rows in zip(counts, (ids, ids[marks["clicks"] == 1]), strict=True):
            total += np.bincount(rows.ravel(), minlength=len(total))
        reading.absorb(sheet.reading)
    return Counted(artifacts().put_arrays({"counts": counts[None]}), reading)


def _offsets(found: list[Field]) -> NDArray[Any]:
    import numpy as np

    starts = np.cumsum([0, *(one.size for one in found[:-1])], dtype=np.int32)
    return np.repeat(starts, [one.slots for one in found])


@step
def estimate(division: Division, log: Columns, fitted: Artifact, counts: list[Artifact]) -> Effects:
    import numpy as np
    import pandas as pd

    from nightmill.tasks.ctr import columns, fields, inference, levels, metrics

    found, sheet = fields.load(fitted, artifacts()), training_sample(division, log)
    shown, clicked = joined_arrays(counts)["counts"].sum(axis=0)
    names = [levels.names(one, sheet) for one in found]
    spans = np.split(np.arange(len(shown)), np.cumsum([one.size for one in found])[:-1])
    references = [
        levels.reference(one, name, shown[span])
        for one, name, span in zip(found, names, spans, strict=True)
    ]
    free = shown > 0
    free[[span[code] for span, code in zip(spans, references, strict=True)]] = False
    ids = np.insert(fields.encode(found, sheet) + _offsets(found) + 1, 0, 0, axis=1)
    clicks = columns.clicks(sheet, log.label)
    fit = inference.logistic_regression(ids, clicks, len(shown) + 1, np.append(True, free))
    weights, errors = (values[1:] for values in fit)
    odds = np.exp([weights, weights - inference.Z * errors, weights + inference.Z * errors])

    factors = []
    for one, name, span, reference in zip(found, names, spans, references, strict=True):
        is_padding = (np.arange(one.size) == reference) & (one.form == "list")
        codes = [code for code in [*range(1, one.size), 0] if not is_padding[code]]
        at = span[codes := [code for code in codes if shown[span[code]]]]
        rates = clicked[at] / shown[at], *metrics.wilson(clicked[at], shown[at])
        values = (column.tolist() for column in (shown[at], clicked[at], *rates, *odds[:, at]))
        rows = list(map(Level, [name[code] for code in codes], *values))
        strength = levels.strength(weights[span], errors[span], shown[span])
        factors.append(Factor(levels.title(one), name[reference], strength, rows))
    factors.sort(key=lambda factor: -factor.strength)
    frame = pd.DataFrame([{"factor": f.name} | vars(row) for f in factors for row in f.levels])
    table = artifacts().put_frame(frame.drop(columns=["odds_low", "odds_high"]))
    return Effects(division.rows[TRAIN], division.clicks[TRAIN], len(sheet), factors, table)


@dataclass(frozen=True)
class Totals:
    rows: int
    clicks: float
    histogram: dict[int, int]  # by whole percent


@step
def total_predictions(parts: list[Artifact]) -> Totals:
    import numpy as np

    clicks, histogram = 0.0, Counter[int]()
    for part in parts:
        chances = artifacts().get_arrow(part)["probability"].to_numpy()
        clicks += float(chances.sum())
        histogram.update(dict(enumerate(np.bincount((chances * 100).astype(int)).tolist())))
    return Totals(histogram.total(), clicks, dict(histogram))
