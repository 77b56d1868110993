"""Steps that describe a log: the arms of a test, the levels of factors, a file's predictions."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from nightmill import (
    Artifact,
    DataError,
    NotFound,
    Reading,
    artifacts,
    cells,
    challenger,
    find_model,
    near_match,
    promote_command,
    step,
    this_job,
)
from nightmill.tasks.ctr.inputs import columns, fields, levels
from nightmill.tasks.ctr.inputs.groups import rows_of, training_sample
from nightmill.tasks.ctr.maths import inference
from nightmill.tasks.ctr.records import (
    TRAIN,
    AbTest,
    ClickRate,
    DividedLog,
    Effects,
    Factor,
    FactorsResult,
    Fitted,
    Level,
    PredictionResult,
)
from nightmill.tasks.learning.metrics import Array

MAX_ARMS = 20  # more suggest that the column is another
_CONTROL = re.compile(r"control|ctrl|baseline|base|champion|old|a|a组|对照组?|對照組?|旧版?")


def _count_arms(log: DividedLog, column: str) -> dict[str, ClickRate]:
    """Each arm goes by the first spelling of its name."""
    names: dict[str, str] = {}
    totals: dict[str, Array] = {}
    for sheet, marks in rows_of(log.groups, TRAIN):
        log.reading.columns[sheet.column(column)] = "arm"
        rows, distinct = sheet.distinct(column)
        counts = np.column_stack([np.bincount(rows), np.bincount(rows, marks["clicks"])])
        for cell, count in zip(distinct, counts.astype(int), strict=True):
            name = names.setdefault(cells.spelling(cell), cell)
            totals[name] = totals.get(name, 0) + count
            if len(totals) > MAX_ARMS + ("" in totals):
                raise DataError(f"Column '{column}' has over {MAX_ARMS} arms. Is it the right one?")
    log.reading.count_dropped("no arm", int(totals.pop("", [0])[0]))
    if len(totals) < 2:
        raise DataError(f"A test needs two arms, and column '{column}' has {len(totals)}.")
    return {name: inference.click_rate(*totals[name].tolist()) for name in sorted(totals)}


def _versions(names: list[str]) -> dict[str, int]:
    """By arm, if every arm is a registered version."""
    matches = {name: re.fullmatch(r"(?i)v?(\d{1,9})(?:\.0)?", name) for name in names}
    try:
        found = {name: find_model("ctr", int(m[1])).version for name, m in matches.items() if m}
    except NotFound:
        return {}
    return found if len(found) == len(names) else {}


def _control(rates: dict[str, ClickRate], given: str | None, champion: list[str]) -> str:
    if given is not None:
        named = [name for name in rates if cells.spelling(name) == cells.spelling(given)]
        if not named:
            raise DataError(f"There is no arm '{given}'. {near_match(given, rates)}")
        return named[0]
    named = champion + [name for name in rates if _CONTROL.fullmatch(cells.spelling(name))]
    most = max(rate.impressions for rate in rates.values())
    return next(iter(named + [name for name in rates if rates[name].impressions > 0.8 * most]))


def _served_shares(versions: list[int]) -> list[float]:
    """How `models challenge` splits the traffic, if these are its two versions."""
    version, share = challenger("ctr") or (0, 0.0)
    if {*versions} == {version, find_model("ctr").version}:
        return [share if one == version else 1 - share for one in versions]
    return []


@step
def compare_arms(
    log: DividedLog, column: str, control: str | None, shares: list[float]
) -> tuple[AbTest, Reading]:
    rates = _count_arms(log, column)
    log.reading.columns[log.columns.label] = "label"
    versions = _versions(list(rates))
    champion = [name for name in versions if versions[name] == find_model("ctr").version]
    control = _control(rates, control, champion)
    rates = {control: rates[control]} | rates
    if shares and len(shares) != len(rates):
        raise DataError(f"Give one --share for each arm, in this order: {', '.join(rates)}.")
    shares = shares or (_served_shares([versions[name] for name in rates]) if versions else [])
    test = inference.compare(rates, shares)
    if test.winner in versions and test.winner not in champion:
        command = promote_command("ctr", this_job().name, versions[test.winner])
        test = replace(test, promote_with=command)
    return test, log.reading


def _count_levels(pieces: list[Artifact], offsets: Array, size: int) -> Array:
    """The impressions and the clicks of each code of each field."""
    counts = np.zeros((2, size), np.int64)
    for piece in map(artifacts().get_arrays, pieces):
        ids = piece["codes"] + offsets
        counts += [np.bincount(one.ravel(), None, size) for one in (ids, ids[piece["clicks"] == 1])]
    return counts


@step
def estimate(log: DividedLog, fitted: Fitted, pieces: list[Artifact]) -> Effects:
    """Click rates come from all rows, and odds from the sample."""
    found, sheet = fields.load(fitted.fields, artifacts()), training_sample(log)
    offsets, sizes = np.array(fitted.shape.offsets, np.int32), fitted.shape.sizes
    shown, clicked = _count_levels(pieces, offsets, sum(sizes))
    names = [levels.names(one, sheet) for one in found]
    spans = np.split(np.arange(len(shown)), np.cumsum(sizes)[:-1])
    references = list(map(levels.reference, found, names, (shown[span] for span in spans)))
    free = shown > 0
    free[[span[code] for span, code in zip(spans, references, strict=True)]] = False
    ids = np.insert(fields.encode(found, sheet) + offsets + 1, 0, 0, axis=1)
    clicks = columns.clicks(sheet, log.columns.label)
    fit = inference.logistic_regression(ids, clicks, np.append(True, free))
    weights, errors = (values[1:] for values in fit)
    odds = np.exp([weights, weights - inference.Z * errors, weights + inference.Z * errors])

    def level(name: str, at: int) -> Level:
        rate = inference.click_rate(int(shown[at]), int(clicked[at]))
        ratio, low, high = odds[:, at].tolist()
        return Level(**vars(rate), level=name, odds_ratio=ratio, odds_low=low, odds_high=high)

    factors = []
    for one, name, span, reference in zip(found, names, spans, references, strict=True):
        first = fields.NOTHING + 1 if one.form == "list" else 1
        codes = [code for code in [*range(first, one.size), 0] if shown[span[code]]]
        strength = inference.strength(weights[span], errors[span], shown[span])
        factor = Factor(levels.title(one), name[reference], strength)
        factors.append((factor, [level(name[code], span[code]) for code in codes]))
    factors.sort(key=lambda pair: -pair[0].strength)
    rows = [{"factor": f.factor, "level": v.level} | vars(v) for f, some in factors for v in some]
    table = artifacts().put_frame(pd.DataFrame(rows).drop(columns=["odds_low", "odds_high"]))
    total, hits = log.rows[TRAIN], log.clicks[TRAIN]
    result = FactorsResult(total, hits, hits / total, [factor for factor, _ in factors])
    return Effects(result, [some for _, some in factors], len(sheet), table)


@step
def total_chances(parts: list[Artifact], version: int) -> tuple[PredictionResult, dict[int, int]]:
    """With the impressions at each whole percent."""
    clicks, histogram = 0.0, Counter[int]()
    for part in parts:
        chances = artifacts().get_arrow(part)["probability"].to_numpy()
        clicks += float(chances.sum())
        histogram.update(dict(enumerate(np.bincount((chances * 100).astype(int)).tolist())))
    return PredictionResult(histogram.total(), version, clicks), dict(histogram)
