"""Turns a viewer survey into the stored arrays that every method trains on."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from nightmill import (
    DataError,
    Hashes,
    Model,
    Role,
    Sheet,
    artifacts,
    champion,
    fold_of,
    identities,
    record_hashes,
)
from nightmill import cells as cell_rules
from nightmill.storage.reading.cells import name_key
from nightmill.tasks.ads import answers, matching, options
from nightmill.tasks.ads.records import Survey
from nightmill.tasks.ads.scorer import MAX_ANSWERS, Scorer, inputs, width
from nightmill.tasks.learning.features import Encoder, Feature
from nightmill.tasks.learning.network import Floats

MIN_ROWS = 30
MAX_INPUTS = 1000
MAX_CELLS = 100_000_000
_FEW_PATTERNS = 200
_ID = re.compile(r"(.*[\W_])?id|.*(编号|序号|户号|編號|手机号?|电话)|no\.?|index")
_USES = {"number": "number", "date": "date", "category": "one choice", "text": "several choices"}


def prepare(
    sheet: Sheet, labels: list[str], ignore: list[str], ranges: list[str], single: list[str]
) -> Survey:
    labels = list(dict.fromkeys(map(sheet.column, labels)))
    ignored, reading = [sheet.column(name) for name in ignore], sheet.reading
    reading.columns |= dict.fromkeys(ignored, "ignored") | dict.fromkeys(labels, "label")
    columns = sorted(
        set(sheet.columns) - {*labels, *ignored}, key=lambda name: (name_key(name), name)
    )
    _within_limits(len(sheet), len(columns))
    limits = {sheet.column(name): ends for name, ends in options.ranges(ranges).items()}
    sheet = answers.without_illegal(sheet, columns, limits, single)
    _need_rows(len(sheet), sheet)
    categories, y = answers.read_labels(sheet, labels)
    _need_both_answers(categories, y)
    unlabelled = np.asarray(np.isnan(y).all(axis=0))
    sheet, y = sheet.drop(unlabelled, "no label"), y[:, ~unlabelled]
    _need_rows(len(sheet), sheet)
    for name, column in zip(categories, y, strict=True):
        reading.count_cells(name, "blank, so unknown", int(np.isnan(column).sum()))

    encoder = _encoder(sheet, columns)
    _within_limits(len(sheet), sum(map(width, encoder.features)))
    hashes = record_hashes(sheet, encoder.roles)
    is_numbered = len(np.unique(hashes)) < min(_FEW_PATTERNS, len(hashes) / 2.5)
    hashes = _numbered(hashes, y) if is_numbered else hashes
    # Sorted, so that the order of the file's rows changes nothing.
    order = np.lexsort((*np.nan_to_num(y, nan=2), hashes))
    sheet, y, fold = sheet.take(order), y[:, order], fold_of(hashes[order], matching.FOLDS)
    x = inputs(encoder, sheet, {})
    means = np.nanmean(x, axis=1, keepdims=True)
    x = np.where(np.isnan(x), means, x)
    form = {
        "columns": [feature.name for feature in encoder.features],
        "categories": categories,
        "encoder": artifacts().put_json(encoder.to_json()),
        "means": artifacts().put_arrays({"means": means}),
        "ranges": limits,
        "numbered": bool(is_numbered),
    }
    arrays = artifacts().put_arrays({"x": x, "y": y, "fold": fold, "coding": _coding(encoder)})
    rival = champion("ads")
    contest = _fair_score(rival, sheet.uncounted(), categories, y) if rival else None
    shares = np.nanmean(y, axis=1).tolist()
    return Survey(arrays, form, len(sheet), shares, matching.popular(y), contest, reading)


def _within_limits(rows: int, columns: int) -> None:
    if columns > MAX_INPUTS or rows * columns > MAX_CELLS:
        raise DataError(
            f"The survey has {rows:,} rows and {columns:,} inputs. ads.train takes {MAX_INPUTS:,} "
            f"inputs and {MAX_CELLS:,} cells; sample its rows or --ignore some columns."
        )


def _need_rows(rows: int, sheet: Sheet) -> None:
    if rows < MIN_ROWS:
        dropped = "".join(f" {n:,} dropped: {why}." for why, n in sheet.reading.dropped.items())
        raise DataError(f"Training needs {MIN_ROWS} records with a label, not {rows}.{dropped}")


def _need_both_answers(categories: Sequence[str], y: Floats) -> None:
    for name, column in zip(categories, y, strict=True):
        if np.isnan(column).all():
            raise DataError(f"Label '{name}' is blank in every row. Leave it out.")
        if not (column == 0).any() and (np.isnan(column).mean() > 0.2 or len(y) == 1):
            raise DataError(
                f"Label '{name}' has no 'no'. A blank is unknown; if it means no, fill it with 0."
            )
    if not (y == 1).any():
        raise DataError("No label is ever 'yes', so there is nothing to learn.")


def _role(sheet: Sheet, name: str) -> Role | None:
    kind, (codes, cells) = sheet.role(name), sheet.distinct(name)
    is_unique = len(cells) > 0.9 * len(sheet)
    if kind == "empty" or (
        _ID.fullmatch(cell_rules.spelling(name)) and len(cells) > 0.3 * len(sheet)
    ):
        return None
    if kind == "number":
        values = np.sort(sheet.numbers(name, strict=False))
        return None if is_unique and (np.diff(values) == 1).mean() > 0.8 else "number"
    if kind == "date":  # birthdays tell people apart; the day of the survey does not
        years = sheet.quantities(name, "date")
        return "date" if np.nanmax(years) - np.nanmin(years) > 10 else None
    picked = [answers.choices(cell) for cell in cells]
    has_several = np.array([len(some) > 1 for some in picked])[codes].mean() > 0.05
    offered = {cell_rules.spelling(one) for some in picked for one in some}
    if has_several and len(offered) < min(len(cells), 2 * MAX_ANSWERS):
        return "text"
    return "category" if kind == "category" else None


def _encoder(sheet: Sheet, columns: list[str]) -> Encoder:
    features, quiet = [], sheet.uncounted()
    for name in columns:
        role = _role(quiet, name)
        feature = role and Feature.fit(quiet, name, role, 2, 10_000)
        if feature:
            values = [one for one in feature.values if not answers.is_blank(one)]
            if role == "text":
                values = [one for one in values if one.isalnum()]
            feature = replace(feature, values=sorted(values[:MAX_ANSWERS]))
        if feature and (feature.high > feature.low or len(feature.values) > 1):
            features.append(feature)
            sheet.reading.columns[name] = _USES[feature.role]
        else:
            sheet.reading.columns[name] = "unused: an id, free text, a time or a constant"
    if not features:
        raise DataError("No column besides the labels tells the viewers apart. Add their answers.")
    return Encoder(features)


def _numbered(hashes: Hashes, y: Floats) -> Hashes:
    """In a survey of few questions, equal answers come from different people."""
    whole = identities([hashes, *(column + 2 * at for at, column in enumerate(y))])
    return identities([whole, pd.Series(whole).groupby(whole).cumcount()])


def _coding(encoder: Encoder) -> Floats:
    """The classic network has one input for each question: its answers, evenly from 0 to 1."""
    blocks = [np.ones((1, 1)) for _ in encoder.of("number", "date")]
    blocks += [np.linspace(1, 0, width(one))[None] for one in encoder.of("category")]
    blocks += [np.eye(width(one)) for one in encoder.of("text")]
    coding = np.zeros(np.sum([block.shape for block in blocks], axis=0), np.float32)
    row = column = 0
    for block in blocks:
        coding[row : row + len(block), column : column + block.shape[1]] = block
        row, column = row + len(block), column + block.shape[1]
    return coding


def _fair_score(
    rival: Model, sheet: Sheet, categories: list[str], y: Floats
) -> tuple[int, float] | None:
    """Each row is scored by those of the champion's networks that left its fold out."""
    if sorted(rival.payload["categories"]) != sorted(categories):
        return None
    y = y[[categories.index(name) for name in rival.payload["categories"]]]
    scorer = Scorer(rival.payload, artifacts())
    try:
        x, hashes = scorer.inputs(sheet), record_hashes(sheet, scorer.encoder.roles)
    except DataError:  # it needs a column that this file does not have
        return None
    fold = fold_of(_numbered(hashes, y) if rival.payload["numbered"] else hashes, matching.FOLDS)
    scores = matching.out_of_fold(scorer.network, scorer.weights, x, fold)
    return rival.version, matching.quality(scores >= scorer.threshold, y)["micro_f1"]
