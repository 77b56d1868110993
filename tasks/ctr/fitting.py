"""Steps that train a trial from its checkpoint, choose the blend and judge it."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from nightmill import (
    Artifact,
    Contest,
    DataError,
    artifacts,
    champion,
    find_model,
    log,
    metric,
    step,
)
from nightmill.tasks.ctr import models
from nightmill.tasks.ctr.preparing import MAX_ROWS, Division, Shards, joined_arrays, rows_of
from nightmill.tasks.ctr.records import Best, Blend, Quality, Run, Shape, Stored

if TYPE_CHECKING:
    from nightmill.tasks.ctr.learners import Learner, Rows

_LEAST_GAIN = 1e-4
_FEWEST_TO_COMPARE = 30
_WILDEST_LOGIT = 300


@dataclass(frozen=True)
class Champion:
    version: int
    model: Stored


@dataclass(frozen=True)
class Advanced:
    run: Run
    seconds: float


@dataclass(frozen=True)
class Chosen:
    weights: list[float]
    intercept: float
    quality: Quality
    baseline: float  # the log loss of always predicting the click rate
    roc: tuple[list[float], list[float]]
    reliability: list[tuple[float, float, float, float]]  # predicted, actual, low, high


@dataclass(frozen=True)
class Judged:
    contest: Contest
    ours: Quality
    theirs: Quality
    beats_chance: bool


@step
def current_champion(required: bool) -> Champion | None:
    model = find_model("ctr") if required else champion("ctr")
    return Champion(model.version, Stored.of(model.payload)) if model else None


@step
def fast_bfloat16() -> bool:
    from nightmill.tasks.learning.training import has_fast_bfloat16

    return has_fast_bfloat16()


@step
def grow(state: Artifact, old: Shape, new: Shape) -> Artifact:
    from nightmill.tasks.ctr.learners import grown

    return artifacts().put_arrays(grown(artifacts().get_arrays(state), old, new))


def _rows(pieces: list[Artifact], seed: int | None = None) -> Rows:
    import numpy as np

    found = joined_arrays(pieces)
    codes, clicks = found["codes"], found["clicks"]
    if seed is not None:
        order = np.random.default_rng(seed).permutation(len(clicks))
        codes, clicks = codes.take(order, axis=0), clicks[order]
    return codes.astype(np.int32), clicks


def _learner(run: Run, data: Shards, first: Rows, validation: Rows | None) -> tuple[Learner, int]:
    """The model where the run left it, and how many trees it has."""
    from nightmill.tasks.ctr import learners

    start = run.checkpoint or run.origin
    state = artifacts().get_arrays(start) if start else None
    if state is None and run.trial.model == "gbdt-lr":
        from nightmill.tasks.ctr import trees

        state = trees.first_state(run.trial, data.shape, first, validation)
    count = len(state.get("roots", ())) if state else 0
    return learners.build(run.trial, data.shape, state), count


@step
def advance(run: Run, data: Shards, visits: int, last_visit: int, patience: int) -> Advanced:
    """Trains until `visits`. It validates after each epoch and at `last_visit`, if it can."""
    try:
        return _advanced(run, data, visits, last_visit, patience)
    except ArithmeticError as error:
        log(f"{run.trial.model} ({models.describe(run.trial)}): {error}", "warning")
        return Advanced(replace(run, checkpoint=None, ended="diverged: lower --rate"), 0)


def _advanced(run: Run, data: Shards, visits: int, last_visit: int, patience: int) -> Advanced:
    import numpy as np

    from nightmill.tasks.ctr import metrics

    store, trial, shards = artifacts(), run.trial, len(data.training)
    validation = _rows(data.validation) if data.validation else None
    rows = _rows(data.training[run.visits % shards], trial.seed)
    started = time.process_time()
    learner, trees = _learner(run, data, rows, validation)
    curve, best_epoch = list(run.curve), run.best.epoch if run.best else 0.0
    least, best, ended = run.loss, None, None
    for visit in range(run.visits + 1, visits + 1):
        if shards > 1 and visit > run.visits + 1:
            rows = _rows(data.training[(visit - 1) % shards], trial.seed)
        learner.learn(*rows)
        if visit % shards and visit != last_visit:
            continue
        logits = learner.logits(validation[0] if validation else rows[0][:1000])
        if not np.abs(logits).max() < _WILDEST_LOGIT:  # also true of NaN
            raise ArithmeticError("Training diverged: its predictions are out of all bounds.")
        if validation:
            epoch, loss = visit / shards, metrics.calibrated_loss(logits, validation[1])
            curve.append((epoch, loss))
            metric(f"{trial.model}: {models.describe(trial)}", epoch, loss)
            if loss < least - _LEAST_GAIN:
                least, best_epoch, best = loss, epoch, (learner.state(), logits)
            elif epoch - best_epoch >= patience:
                ended = "converged"
                break
    seconds = time.process_time() - started
    if best and validation:
        state, logits = best
        quality = replace(metrics.quality(logits, validation[1]), log_loss=least)
        kept = store.put_arrays(state), store.put_arrays({"logits": logits})
        run = replace(run, best=Best(*kept, best_epoch, quality, trees))
    if ended:
        checkpoint = None
    elif run.best and best_epoch == visit / shards:
        checkpoint = run.best.state
    else:
        checkpoint = store.put_arrays(learner.state())
    run = replace(run, checkpoint=checkpoint, visits=visit, curve=curve, ended=ended)
    return Advanced(run, seconds)


@step
def choose(
    candidates: list[Artifact], validation: list[Artifact], most: int, keep_all: bool
) -> Chosen:
    import numpy as np

    from nightmill.tasks.ctr import metrics

    clicks = joined_arrays(validation)["clicks"]
    each = np.array([artifacts().get_arrays(one)["logits"] for one in candidates], np.float64)
    weights, intercept = metrics.blend(each, clicks, most, keep_all)
    logits = weights @ each + intercept
    misses, hits = metrics.roc(logits, clicks)
    shown = np.unique(np.linspace(0, len(hits) - 1, 200).astype(int))
    reliability = []
    for rows in np.array_split(np.argsort(logits, kind="stable"), min(10, len(logits))):
        low, high = metrics.wilson(clicks[rows].sum(), np.array(len(rows)))
        predicted = metrics.probability(logits[rows]).mean()
        reliability.append((float(predicted), float(clicks[rows].mean()), float(low), float(high)))
    return Chosen(
        weights.tolist(),
        intercept,
        metrics.quality(logits, clicks),
        metrics.constant_loss(clicks),
        (misses[shown].tolist(), hits[shown].tolist()),
        reliability,
    )


@step
def judge(
    division: Division, role: int, new: Stored, rival: Champion, blend: Blend
) -> Judged | None:
    """Compares with a blend of the rival's, on the rows of a role that it has not learnt."""
    import numpy as np
    import pandas as pd

    from nightmill import Sheet
    from nightmill.tasks.ctr import learnt, metrics
    from nightmill.tasks.ctr.scorer import Predictor

    sheets, marks = zip(*(one for g in division.groups for one in rows_of(g, role)), strict=True)
    sheet = Sheet.joined(list(sheets))
    identity, clicks = (np.concatenate([m[name] for m in marks]) for name in ("identity", "clicks"))
    if not all(map(sheet.find, rival.model.columns)):
        return None
    known = learnt.newest(blend.learnt, MAX_ROWS)
    fresh = ~np.isin(identity, known[pd.Series(known).isin(identity)])
    if fresh.sum() < max(len(fresh) / 2, _FEWEST_TO_COMPARE):
        return None
    sheet, clicks = sheet.take(fresh), clicks[fresh]
    try:
        theirs = metrics.quality(Predictor(rival.model, blend, artifacts()).logits(sheet), clicks)
    except DataError as error:
        log(f"The champion cannot read these rows: {error}", "warning")
        return None
    logits = Predictor(new, new.validated, artifacts()).logits(sheet)
    ours = metrics.quality(logits, clicks)
    won = ours.log_loss <= theirs.log_loss
    contest = Contest(rival.version, "Log loss", ours.log_loss, theirs.log_loss, len(clicks), won)
    return Judged(contest, ours, theirs, metrics.beats_chance(ours.auc, clicks))
