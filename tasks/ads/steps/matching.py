"""The chunks of `ads.train` and `ads.match`."""

from collections.abc import Sequence

import numpy as np

from nightmill import (
    Artifact,
    Contest,
    DataError,
    Model,
    Part,
    Table,
    artifacts,
    champion,
    contest,
    fold_of,
    metric,
    read,
    record_hashes,
    restored,
    step,
)
from nightmill.tasks.ads.inputs.survey import numbered, prepare
from nightmill.tasks.ads.maths import matching
from nightmill.tasks.ads.records import (
    AdModel,
    Candidate,
    MatchResult,
    Method,
    Questionnaire,
    Survey,
)
from nightmill.tasks.ads.scorer import AdScorer


@step
def read_survey(
    data: Table,
    target: str,
    labels: Sequence[str],
    ignore: Sequence[str],
    ranges: Sequence[str],
    single: Sequence[str],
) -> Survey:
    return prepare(read(data), labels, ignore, ranges, single, champion("ads", target))


@step
def try_method(
    survey: Artifact, questionnaire: Questionnaire, method: Method, only: int | None, seed: int
) -> Candidate:
    """The best of the method's settings by squared error, which is steadier than F1."""
    arrays = artifacts().get_arrays(survey)
    x, y, fold = arrays["x"], arrays["y"], fold_of(arrays["hashes"], matching.FOLDS)
    coding = arrays["coding"] if method == "bp" else matching.standardising(x)
    shape = matching.shape_of(method, len(coding), len(y))
    network, choices = matching.network_of(method, [len(x), *shape[1:]]), matching.SETTINGS[method]
    tried = []
    for settings in choices if only is None else [choices[only]]:
        weights, curve = matching.train(method, settings, x, y, fold, coding, seed)
        scores = matching.out_of_fold(network, weights, x, fold)
        tried.append((float(np.nanmean((scores - y) ** 2)), weights, curve, scores))
    error, weights, curve, scores = min(tried, key=lambda one: one[0])
    series = method if only is None else f"{method} {only + 1}"
    for update, training, _ in curve:
        metric(f"{series} training error", update, training)
    threshold = matching.best_threshold(scores, y)
    push, stored = scores >= threshold, artifacts().put_arrays({"weights": weights})
    return Candidate(
        AdModel(
            **vars(questionnaire), method=method, shape=shape, weights=stored, threshold=threshold
        ),
        matching.quality(push, y) | {"squared_error": error},
        [matching.quality(*pair) for pair in zip(push, y, strict=True)],
        curve,
    )


@step
def meet_champion(survey: Survey, rival: Model, rows: Part, our_f1: float) -> Contest | None:
    """Every row is fair: it is scored by those of a version's networks that left its fold out."""
    arrays, categories = artifacts().get_arrays(survey.arrays), survey.questionnaire.categories

    def measure(_: object) -> tuple[float, float]:
        theirs, sheet = AdScorer(rival), read(rows)
        if sorted(theirs.model.categories) != sorted(categories):
            raise DataError("It learnt other categories.")
        y = arrays["y"][[categories.index(name) for name in theirs.model.categories]]
        hashes = record_hashes(sheet, theirs.encoder.roles)
        fold = fold_of(numbered(hashes, y) if theirs.model.numbered else hashes, matching.FOLDS)
        scores = matching.out_of_fold(theirs.network, theirs.weights, theirs.inputs(sheet), fold)
        return our_f1, matching.quality(scores >= theirs.model.threshold, y)["micro_f1"]

    return contest(rival, "Micro-F1", arrays["hashes"], measure, higher_is_better=True)


@step
def count_audience(parts: list[Artifact], model: Model) -> MatchResult:
    categories = restored(AdModel, model.payload).categories
    counts = np.zeros(len(categories) + 2, int)
    for part in parts:
        push = artifacts().get_arrow(part)["push"].to_numpy().reshape(-1, len(categories))
        counts += [*push.sum(axis=0), (~push.any(axis=1)).sum(), len(push)]
    *pushed, unreached, households = counts.tolist()
    audience = dict(zip(categories, pushed, strict=True))
    return MatchResult(households, audience, unreached, model.version)
