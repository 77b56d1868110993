"""TV advertising: which ads to push to whom, each slot's reserve price, and the auction."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

from nightmill import (
    Artifact,
    ColumnOf,
    DataError,
    Ignore,
    Model,
    ModelVersion,
    Needs,
    NewModel,
    Outcome,
    Promote,
    RecordId,
    Rows,
    Scores,
    Seed,
    Table,
    about,
    artifacts,
    gather,
    job,
    needs_model,
    predict_table,
    progress,
    scorer,
)
from nightmill import artifacts as stored
from nightmill.storage.reading import layout
from nightmill.tasks.ads import cycles, options, reports, steps
from nightmill.tasks.ads.records import Audience, Book, Method, Operator, Rules, Sale

_NAME = {"pattern": r"^[^\x00-\x1f]*[^\s\x00-\x1f][^\x00-\x1f]*$", "max_length": 100}
Watching = Annotated[Table | None, Needs("slot"), about("Who watches when: record_id and slot")]
WatcherId = Annotated[str | None, about("The audience table's column of household ids")]
_REPLAYED_AT = (0.5, 0.75, 1, 1.25, 1.5)


def _check_survey(given: Any) -> None:
    layout.check(artifacts(), given.data, list(options.ranges(given.range)))


@job("ads.train", check=_check_survey)
async def train(
    data: Annotated[Table, about("A viewer survey, a household a row")],
    label: Annotated[
        Sequence[str],
        ColumnOf(),
        about(
            "A category's yes/no column, or one multi-choice column", min_length=1, max_length=100
        ),
    ],
    ignore: Ignore = (),
    method: Annotated[Literal["auto", Method], about("auto keeps the best of the three")] = "auto",
    range: Annotated[Sequence[str], about("A column's legal answers, such as age=0:120")] = (),
    single: Annotated[
        Sequence[str], about("A column that takes one answer, or such tick columns: rent,own")
    ] = (),
    promote: Promote = False,
    seed: Seed = 0,
) -> Outcome:
    """Learn from a viewer survey which kinds of ad suit which household."""
    progress(0.05, "reading")
    survey = await steps.read_survey(data, list(label), list(ignore), list(range), list(single))
    progress(None, "cross-validating")
    plans: list[tuple[Method, list[int] | None]] = [
        ("ensemble", [0]),
        ("ensemble", [1]),
        ("bp", None),
        ("logistic", None),
    ]
    tried = await gather(
        steps.try_method(survey.arrays, one, recipes, seed)
        for one, recipes in plans
        if method in ("auto", one)
    )
    trials = {one.method: one for one in sorted(tried, key=lambda t: -t.scores["squared_error"])}
    kept = max(trials.values(), key=lambda one: one.scores["micro_f1"])
    result = {
        "method": kept.method,
        "network": "-".join(map(str, kept.shape)),
        "threshold": kept.threshold,
        "rows": survey.rows,
        "categories": survey.form["categories"],
        "methods": {name: one.scores for name, one in trials.items()} | {"popular": survey.popular},
    }
    payload = survey.form | {
        "method": kept.method,
        "shape": kept.shape,
        "weights": kept.weights,
        "threshold": kept.threshold,
    }
    metrics = {"method": kept.method} | kept.scores
    return Outcome(
        result,
        model=NewModel(
            "ads",
            payload,
            metrics,
            kept.against(survey),
            promote,
            ", ".join(sorted(label)),
            survey.form["columns"],
        ),
        report=reports.training(survey, list(trials.values()), kept),
        reading=[survey.reading],
    )


@job("ads.match", check=needs_model("ads"))
async def match(
    data: Annotated[Table, about("Households, with the columns that the model learnt from")],
    id: RecordId = None,
    model_version: ModelVersion = None,
) -> Outcome:
    """Score each household for each ad category, and say which to push."""
    found = await predict_table("ads", data, id, model_version)
    categories = found.model.payload["categories"]
    *pushed, unreached, households = await steps.count_audience(found.parts, len(categories))
    result = {
        "households": households,
        "audience": dict(zip(categories, pushed, strict=True)),
        "pushed_nothing": unreached,
        "model_version": found.model.version,
    }
    return found.outcome("ad_matches", result, reports.matches(result), built_in=True)


def _check_rules(given: Any) -> None:
    _one_weighting(given.weight, given.ahp, given.entropy)
    options.levels(given.levels)


def _one_weighting(*ways: Any) -> None:
    if sum(map(bool, ways)) > 1:
        raise DataError("Give only one of --weight, --ahp and --entropy.")


@job("ads.price", check=_check_rules)
async def price(
    slots: Annotated[Table, Needs("slot"), about("Each slot's factors, or graded votes on them")],
    rate_card: Annotated[Table, about("The station's prices")],
    cycle: Annotated[str | None, about("The schedule's next cycle, or next month", **_NAME)] = None,
    price_column: Annotated[str, ColumnOf("rate_card"), about("Prices per 5 seconds")] = "price_5s",
    factor: Annotated[Sequence[str], about("In place of the usual four", max_length=15)] = (),
    levels: Annotated[
        Sequence[str], about("A factor's values from very low to very high: bidders=0,2,4,6,10")
    ] = (),
    weight: Annotated[Sequence[str], about("Such as viewership=0.4; equal by default")] = (),
    ahp: Annotated[Table | None, about("Weigh factors by this comparison matrix")] = None,
    entropy: Annotated[bool, about("Weigh factors by how much they tell slots apart")] = False,
    operator: Annotated[Operator, about("How weights and grades combine")] = "weighted-average",
    rank_by: Annotated[Literal["expected", "b1"], about("The expected grade, or b1")] = "expected",
    audience: Watching = None,
    audience_id: WatcherId = None,
) -> Outcome:
    """Set each slot's reserve price for a cycle, by fuzzy comprehensive evaluation."""
    _one_weighting(weight, ahp, entropy)
    rules = Rules(list(factor), list(levels), list(weight), ahp, entropy, operator, rank_by)
    watching = Audience(audience, audience_id) if audience else None
    progress(0.1, "pricing")
    priced = await steps.price_slots(slots, rate_card, price_column, cycle, rules, watching)
    result = priced.result
    if priced.last_bids:
        progress(0.6, "replaying the last auction")
        replayed = await steps.add_up(await _settled(priced.last_bids), 0)
        result["replay"]["under_these_reserves"] = replayed["revenue"]
    return Outcome(
        result,
        {"slot_prices": Rows([priced.rows], "cycle", result["cycle"], True)},
        report=reports.prices(result, priced.notes),
        reading=priced.reading,
    )


def _check_priced(given: Any) -> None:
    if not given.reserve_column and (given.cycle or not (given.replay or given.reserve)):
        cycles.to_sell(given.cycle)


@job("ads.auction", check=_check_priced)
async def auction(
    bids: Annotated[Table, Needs("slot", "advertiser", "seconds", "amount"), about("Sealed bids")],
    rate_card: Annotated[Table, Needs("slot", "capacity_s"), about("Each slot's seconds")],
    cycle: Annotated[str | None, about("The schedule's next, or the last priced", **_NAME)] = None,
    audience: Watching = None,
    audience_id: WatcherId = None,
    replay: Annotated[bool, about("Award nothing; show what other reserves would earn")] = False,
    reserve: Annotated[
        Sequence[Annotated[float, about("Per 5 seconds", ge=0)]],
        about("Replay under this reserve per 5 seconds too", max_length=20),
    ] = (),
    reserve_column: Annotated[
        str | None, ColumnOf("rate_card"), about("Replay under the reserves in this column")
    ] = None,
) -> Outcome:
    """Settle a cycle's sealed bids: winners and VCG prices. Or replay bids under other reserves."""
    watching = Audience(audience, audience_id) if audience else None
    is_replay = bool(replay or reserve or reserve_column)
    progress(0.05, "reading")
    sale = await steps.open_sale(bids, rate_card, cycle, watching, is_replay, reserve_column)
    progress(None, "settling")
    if is_replay:
        result = {"cycle": sale.cycle or None, "replays": await _replays(sale, reserve)}
        return Outcome(result, report=reports.replays(result), reading=sale.reading)
    settled = await steps.close_sale(sale, await _settled(sale.book))
    return Outcome(
        settled.result,
        {
            "slot_awards": Rows([settled.awards], "cycle", sale.cycle, True),
            "slot_bids": Rows([settled.bids], "cycle", sale.cycle, True),
        },
        report=reports.awards(settled.result),
        reading=sale.reading,
    )


async def _settled(book: Book, times: float = 1, flat: float | None = None) -> list[Artifact]:
    return await gather(steps.settle(book.bids, rows, times, flat) for rows in book.batches)


async def _replays(sale: Sale, flat_reserves: Sequence[float]) -> list[dict[str, Any]]:
    async def under(name: str, times: float = 1, flat: float | None = None) -> dict[str, Any]:
        parts = await _settled(sale.book, times, flat)
        return {"reserve": name} | await steps.add_up(parts, sum(sale.capacity.values()))

    free = await under("none", flat=0)
    median = free["median_price_5s"]
    others = await gather(
        under(f"the median price, {median:,.2f}", flat=median),
        (under(f"{flat:,.2f}", flat=flat) for flat in flat_reserves),
        (
            under(f"{times:.0%} of {sale.reserves}", times)
            for times in _REPLAYED_AT
            if sale.reserves
        ),
    )
    base = free["revenue"]
    return [
        one | {"change": one["revenue"] / base - 1 if base else None} for one in (free, *others)
    ]


@scorer("ads", listed_as="matches")
def load(model: Model) -> Callable[..., Scores]:
    from nightmill.tasks.ads.scorer import Scorer

    return Scorer(model.payload, stored()).score
