"""Scores the forecasts made from earlier origins, and sizes the intervals by their errors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nightmill.tasks.borrowing.methods import totals
from nightmill.tasks.borrowing.periods import Timeline
from nightmill.tasks.borrowing.seasons import Array, ratio

COVERAGE = 0.8
# Where backtests are few, the interval leans on a normal error a little wider than the past's.
_USUAL_WIDTH = 1.8
_USUAL_WIDTH_WEIGHT = 10


@dataclass(frozen=True)
class Trials:
    """Forecasts beside what happened, as (class, trial). A trial is one period from one origin."""

    actual: Array
    spread: Array
    forecasts: dict[str, Array]  # by model
    steps: Array  # (trial): how many periods ahead

    def errors(self, step: int | None = None) -> tuple[dict[str, Array], dict[str, Array]]:
        """Absolute errors over loans, by class and overall, on the cells that all models share."""
        scored = ~np.isnan(self.actual) & (self.steps == step if step else True)
        models = {m: f for m, f in self.forecasts.items() if (scored & ~np.isnan(f)).any()}
        for forecast in models.values():
            scored &= ~np.isnan(forecast)
        loans = np.where(scored, self.actual, 0).sum(axis=1)
        missed = {
            model: np.where(scored, np.abs(forecast - self.actual), 0).sum(axis=1)
            for model, forecast in models.items()
        }
        return (
            {model: ratio(sums, loans) for model, sums in missed.items()},
            {model: ratio(sums.sum(), loans.sum()) for model, sums in missed.items()},
        )

    def width(self, model: str) -> float:
        """The multiple of a class's spread that held 80% of the model's errors in logs."""
        forecast = self.forecasts[model]
        missed = ratio(np.abs(np.log1p(forecast) - np.log1p(self.actual)), self.spread)
        missed = missed[~np.isnan(missed) & (self.actual + forecast > 0)]
        found = np.quantile(missed, COVERAGE) if len(missed) else 0
        trust = len(missed) / (len(missed) + _USUAL_WIDTH_WEIGHT)
        return float(trust * found + (1 - trust) * _USUAL_WIDTH)


def trials(
    loans: Array, runs: Sequence[tuple[Timeline, dict[str, Array]]], by_semester: bool
) -> Trials:
    suffix = " semesters" if by_semester else ""
    actuals = []
    for timeline, _ in runs:
        spans = [span for span in timeline.coming_semesters.values() if span.stop <= loans.shape[1]]
        after = loans[:, timeline.known : timeline.known + timeline.ahead]
        actuals.append(totals(loans, spans) if by_semester else after)

    def joined(parts: Sequence[Array]) -> Array:
        cut = (part[:, : actual.shape[1]] for part, actual in zip(parts, actuals, strict=True))
        return np.hstack([loans[:, :0], *cut])

    def of(name: str) -> Array:
        return joined([found[name + suffix] for _, found in runs])

    models = ("best", "bp", "gm11", "naive") if by_semester else ("best", "bp", "naive")
    steps = [step + 1 for actual in actuals for step in range(actual.shape[1])]
    return Trials(joined(actuals), of("spread"), {m: of(m) for m in models}, np.array(steps))


def interval(forecast: Array, spread: Array, width: float) -> tuple[Array, Array]:
    logs, reach = np.log1p(forecast), np.minimum(width * spread, 3)
    low, high = np.expm1(logs - reach), np.expm1(logs + reach)
    return np.clip(low, 0, forecast), np.maximum(high, forecast)
