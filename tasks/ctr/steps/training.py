"""Steps that train a trial from its checkpoint, choose the blend and judge it."""

import time
from dataclasses import replace

import numpy as np
import pandas as pd

from nightmill import Artifact, Model, Sheet, artifacts, contest, log, metric, restored, step
from nightmill.tasks.ctr.inputs import learnt
from nightmill.tasks.ctr.inputs.groups import joined, loaded, rows_of, shown_in
from nightmill.tasks.ctr.maths import judging, learners, models
from nightmill.tasks.ctr.maths.arrays import Impressions
from nightmill.tasks.ctr.records import (
    JUDGE,
    VALIDATE,
    Best,
    Chosen,
    ClickModel,
    DividedLog,
    Judged,
    Member,
    Quality,
    Run,
    Shape,
    Shards,
    Timed,
)
from nightmill.tasks.ctr.scorer import Blended, Predictor
from nightmill.tasks.learning.metrics import Array, beats_chance

_LEAST_GAIN = 2e-4  # a share of the log loss, which is tiny where clicks are rare
_WILDEST_LOGIT = 300  # ten times that at which a probability is cut off


@step(shared=True)
def fast_bfloat16() -> bool:
    from nightmill.tasks.learning.training import has_fast_bfloat16  # torch

    return has_fast_bfloat16()


@step
def grow(state: Artifact, old: Shape, new: Shape) -> Artifact:
    return artifacts().put_arrays(learners.grown(artifacts().get_arrays(state), old, new))


def _rows(pieces: list[Artifact], seed: int | None = None) -> Impressions:
    found = loaded(pieces)
    rows = Impressions(found["codes"], found["clicks"], found.get("weights"), found.get("times"))
    if seed is not None:
        rows = rows.take(np.random.default_rng(seed).permutation(len(rows.clicks)))
    return rows._replace(codes=rows.codes.astype(np.int32))


@step(shared=True)  # FNN's trials all start from one FM
def advance(run: Run, data: Shards, visits: int, last_visit: int, patience: int) -> Timed:
    """Trains until `visits`. It validates after each epoch and at `last_visit`, if it can."""
    try:
        return _advanced(run, data, visits, last_visit, patience)
    except ArithmeticError as error:
        log(f"{run.trial.model} ({models.describe(run.trial)}): {error}", "warning")
        return Timed(replace(run, checkpoint=None, ended="diverged: lower --rate"))


def _advanced(run: Run, data: Shards, visits: int, last_visit: int, patience: int) -> Timed:
    store, trial, shards = artifacts(), run.trial, len(data.training)
    validation = _rows(data.validation) if data.validation else None
    rows = _rows(data.training[run.visits % shards], trial.seed)
    started = time.process_time()
    state = store.get_arrays(start) if (start := run.checkpoint or run.origin) else None
    if state is None and trial.model in models.BOOSTED:
        state = learners.boosted_state(trial, data.shape, rows, validation)
    learner, trees = learners.build(trial, data.shape, state), len((state or {}).get("roots", ()))
    curve, best_epoch = list(run.curve), run.best.epoch if run.best else 0.0
    least, best, ended = run.loss, None, None
    for visit in range(run.visits + 1, visits + 1):
        if shards > 1 and visit > run.visits + 1:
            rows = _rows(data.training[(visit - 1) % shards], trial.seed)
        learner.learn(rows)
        if visit % shards and visit != last_visit:
            continue
        logits = learner.logits(validation.codes if validation else rows.codes[:1000])
        if not np.abs(logits).max() < _WILDEST_LOGIT:  # also true of NaN
            raise ArithmeticError("Training diverged: its predictions are out of all bounds.")
        if validation:
            epoch, loss = (
                visit / shards,
                judging.calibrated_loss(logits, validation.clicks, validation.weights),
            )
            curve.append((epoch, loss))
            metric(f"{trial.model}: {models.describe(trial)}", epoch, loss)
            if loss < least * (1 - _LEAST_GAIN):
                least, best_epoch, best = loss, epoch, (learner.state(), logits)
            elif epoch - best_epoch >= patience:
                ended = "converged"
                break
    seconds = time.process_time() - started
    if best and validation:
        state, logits = best
        quality = replace(
            judging.quality(logits, validation.clicks, validation.weights), log_loss=least
        )
        kept = store.put_arrays(state), store.put_arrays({"logits": logits})
        run = replace(run, best=Best(*kept, best_epoch, quality, trees))
    if ended:
        checkpoint = None
    elif run.best and best_epoch == visit / shards:
        checkpoint = run.best.state
    else:
        checkpoint = store.put_arrays(learner.state())
    run = replace(run, checkpoint=checkpoint, visits=visit, curve=curve, ended=ended)
    return Timed(run, seconds)


@step
def choose(logits: list[Artifact], validation: list[Artifact], most: int, keep_all: bool) -> Chosen:
    each = np.array([artifacts().get_arrays(one)["logits"] for one in logits], np.float64)
    return judging.blend(each, _rows(validation), most, keep_all)


@step
def score(members: list[Member], bias: float, data: Shards) -> Quality | None:
    """Of a blend, on the validation rows."""
    rows = _rows(data.validation)
    if not len(rows.clicks):
        return None
    logits = Blended(members, bias, data.shape).logits(rows.codes)
    return judging.quality(logits, rows.clicks, rows.weights)


@step
def judge(divided: DividedLog, new: ClickModel, rival: Model) -> Judged | None:
    """An update meets the champion as served; a new model, as it was before its last fit."""
    old, is_update = restored(ClickModel, rival.payload), divided.purpose == "update"
    role, blend = (JUDGE, old.served) if is_update else (VALIDATE, old.validated)
    sheets, pieces = zip(*rows_of(divided.groups, role), strict=True)
    sheet, marks = Sheet.joined(sheets), joined(list(pieces))
    known, shown, qualities = learnt.newest(blend.learnt), shown_in(marks), []
    # Only the few that match are sorted, and not all that the champion has learnt.
    fair = ~np.isin(marks["identity"], known[pd.Series(known).isin(marks["identity"])])

    def log_losses(rows: Array) -> list[float]:
        for predictor in (Predictor(new, new.validated), Predictor(old, blend)):
            logits = predictor.logits(sheet.take(rows))
            qualities.append(judging.quality(logits, marks["clicks"][rows], shown[rows]))
        return [quality.log_loss for quality in qualities]

    if not (found := contest(rival, "Log loss", marks["identity"], log_losses, fair)):
        return None
    ours, theirs = qualities
    can_rank = beats_chance(ours.auc, marks["clicks"][fair], shown[fair])
    found = replace(found, rows=int(shown[fair].sum()))
    if is_update:  # on scrambled labels a flatter model has the lower loss, and is no better
        found = replace(found, won=found.ours < found.theirs and can_rank)
    return Judged(found, ours, theirs, can_rank)
