"""The pages of the four ad jobs."""

from collections import Counter

from nightmill import Cell, Chart, Grid, Report, Series, counted
from nightmill.tasks.ads.records import (
    GRADES,
    AuctionResult,
    Candidate,
    MatchResult,
    PriceResult,
    Quality,
    Replay,
    ReplayResult,
    SlotPrice,
    Survey,
)

_METHODS = {
    "logistic": "logistic regression",
    "bp": "the classic BP network",
    "ensemble": "an ensemble of small networks",
}
_SLOTS_SHOWN = 500


def _percentages(scores: Quality) -> list[Cell]:
    shares = (f"{scores[key]:.0%}" for key in ("precision", "recall", "pushed"))
    return [round(scores["micro_f1"], 3), *shares]


def _money(amount: float) -> str:
    return f"{amount:,.2f}".removesuffix(".00")


def training(survey: Survey, candidates: list[Candidate], kept: Candidate) -> Report:
    ours, popular, model = kept.quality, survey.popular, kept.model
    categories = model.categories
    answer = [
        f"From {survey.rows:,} households, {_METHODS[model.method]} learnt which of "
        f"{counted(len(categories), 'ad category', 'ad categories')} to push.",
        f"For households that it had not seen, {ours['precision']:.0%} of its pushes were wanted, "
        f"and it found {ours['recall']:.0%} of what was wanted.",
        f"That is an F1 of {ours['micro_f1']:.3f}, against {popular['micro_f1']:.3f} for pushing "
        "the popular categories to everyone.",
    ]
    if ours["micro_f1"] < popular["micro_f1"] + 0.01:
        answer.append("These questions say little about what a household wants.")
    measures = ["F1", "Pushes wanted", "Wants found", "Pushed"]
    methods: list[list[Cell]] = [
        [f"{one.model.method} ({'-'.join(map(str, one.model.shape))})", *_percentages(one.quality)]
        for one in sorted(candidates, key=lambda one: -one.quality["micro_f1"])
    ]
    updates, learnt, held_out = zip(*kept.curve, strict=True)
    pushed = [100 * one["pushed"] for one in kept.by_category]
    return Report(
        answer,
        [
            Grid(
                "Methods",
                ["Method", *measures],
                [*methods, ["popular categories", *_percentages(popular)]],
                f"By five-fold cross-validation. A score of {model.threshold:g} or more is pushed.",
            ),
            Chart(
                "Audience of each category",
                [
                    Series("Want it", categories, [100 * share for share in survey.shares], "bars"),
                    Series("Pushed it", categories, pushed, "bars"),
                ],
                y_label="% of households",
            ),
            Chart(
                "Training curve",
                [Series("Training", updates, learnt), Series("Held out", updates, held_out)],
                "Update",
                "Mean squared error",
            ),
            Grid(
                "Categories",
                ["Category", *measures],
                [[n, *_percentages(s)] for n, s in zip(categories, kept.by_category, strict=True)],
            ),
        ],
    )


def matches(result: MatchResult) -> Report:
    audience, households = result.audience, result.households
    names = sorted(audience, key=lambda name: -audience[name])
    bars = Series("Households", names, [audience[name] for name in names], "bars")
    rows: list[list[Cell]] = [[n, audience[n], f"{audience[n] / households:.0%}"] for n in names]
    answer = (
        f"Of {counted(households, 'household')}, the most ({audience[names[0]]:,}) suit ads for "
        f"{names[0]}; {result.pushed_nothing:,} suit no category."
    )
    chart = Chart("Audience of each category", [bars], y_label="Households")
    return Report([answer], [chart, Grid("Audience", ["Category", "Households", "Share"], rows)])


def _why(slot: SlotPrice) -> str:
    factors = sorted(slot.factors.items(), key=lambda pair: -abs(pair[1].effect))
    return "; ".join(f"{name} {one.grade} ({one.effect:+.2f})" for name, one in factors)


def _price_answer(result: PriceResult, notes: list[str]) -> list[str]:
    slots = result.slots
    top, least = min(slots, key=lambda one: one.rank), min(one.reserve for one in slots)
    answer = [
        f"Reserves of {counted(len(slots), 'slot')} for cycle {result.cycle} run from "
        f"{_money(least)} to {_money(top.reserve)} per 5 seconds; {top.slot} ranks first."
    ]
    if changes := [one.change for one in slots if one.change is not None]:
        rose, fell = sum(one > 0 for one in changes), sum(one < 0 for one in changes)
        answer.append(f"Since cycle {result.last_cycle}, {rose} rose and {fell} fell.")
    if (replay := result.replay) and replay.under_these_reserves is not None:
        answer.append(
            f"The bids of cycle {replay.cycle} earned {_money(replay.revenue)}; under these "
            f"reserves they would earn {_money(replay.under_these_reserves)}."
        )
    if result.rank_by == "b1" and (tied := sum(one.b1 == 0 for one in slots)) > 1:
        answer.append(f"b1 is 0 for {tied} slots, which share one price; the default orders them.")
    return answer + notes


def prices(result: PriceResult, notes: list[str]) -> Report:
    shown = result.slots[:_SLOTS_SHOWN]
    names, factors = [one.slot for one in shown], list(result.weights)
    reserves = [Series(f"Cycle {result.cycle}", names, [s.reserve for s in shown], "bars")]
    if result.last_cycle:
        last = [one.last_reserve for one in shown]
        reserves.append(Series(f"Cycle {result.last_cycle}", names, last, "points"))
    graded = Counter(
        (name, one.grade) for slot in result.slots for name, one in slot.factors.items()
    )
    effects = [Series(f, names, [s.factors[f].effect for s in shown], "bars") for f in factors]
    grades = [Series(g, factors, [graded[f, g] for f in factors], "bars") for g in GRADES]
    ranked = sorted(result.slots, key=lambda one: one.rank)[:_SLOTS_SHOWN]
    consistency = f", consistency ratio {result.ahp['CR']:.3f}" if result.ahp else ""
    return Report(
        _price_answer(result, notes),
        [
            Chart("Reserves across the day", reserves, "Slot", "Price per 5 seconds"),
            Grid(
                "Reserves",
                ["Rank", "Slot", "Grade", "Reserve", "Change", "Why"],
                [[s.rank, s.slot, s.grade, s.reserve, s.change, _why(s)] for s in ranked],
                "In brackets: the grades that a factor adds, against the average slot.",
            ),
            Chart("What moves each slot's grade", effects, "Slot", "Grades", stacked=True),
            Chart("Grades by factor", grades, y_label="Slots", stacked=True),
            Grid(
                "Weights",
                ["Factor", "Weight"],
                [[name, round(weight, 3)] for name, weight in result.weights.items()],
                f"Weighting: {result.weighting}{consistency}. Operator: {result.operator}.",
            ),
        ],
    )


def awards(result: AuctionResult) -> Report:
    answer = [
        f"Cycle {result.cycle} earns {_money(result.revenue)}: {result.winners:,} of "
        f"{counted(result.bids, 'bid')} won, and they fill {result.fill_rate:.0%} of the airtime."
    ]
    if result.lost:
        answer.append(f"Lost: {'; '.join(f'{n:,} {why}' for why, n in result.lost.items())}.")
    if repeated := result.repeated_bids:
        answer.append(
            f"{repeated:,} bids repeat another exactly; each was taken as a further spot."
        )
    slots, spent = result.slots[:_SLOTS_SHOWN], result.top_advertisers
    names = [one.slot for one in slots]
    airtime = [
        Series("Sold", names, [one.sold_s for one in slots], "bars"),
        Series("Unsold", names, [one.capacity_s - one.sold_s for one in slots], "bars"),
    ]
    revenue = Series("Revenue", names, [one.revenue for one in slots], "bars")
    paid = Series("Paid", list(spent), list(spent.values()), "bars")
    return Report(
        answer,
        [
            Chart("Revenue by slot", [revenue], "Slot", "Revenue"),
            Chart("Airtime", airtime, "Slot", "Seconds", stacked=True),
            Chart("Largest advertisers", [paid], horizontal=True),
            Grid(
                "Awards",
                ["Slot", "Advertiser", "Seconds", "Price"],
                [list(one.values()) for one in result.awards],
                "The table slot_awards has every award.",
            ),
            Grid(
                "Losing bids",
                ["Slot", "Advertiser", "Seconds", "Bid", "Floor", "Why"],
                [list(one.values()) for one in result.losing_bids],
                "The table slot_bids has every bid.",
            ),
        ],
    )


def replays(result: ReplayResult) -> Report:
    free, median, *_ = tried = result.replays
    best = max(tried, key=lambda one: one.revenue)

    def change(one: Replay) -> str:
        return "" if one.change is None else f"{one.change:+.0%}"

    bars = Series("Revenue", [t.reserve for t in tried], [t.revenue for t in tried], "bars")
    return Report(
        [
            f"With no reserve these bids earn {_money(free.revenue)}; with a reserve at their "
            f"median price they earn {_money(median.revenue)} {change(median)}".strip()
            + ".",
            f"The reserve that earns most of those tried: {best.reserve}.",
            "Nothing was awarded. A replay keeps the bids as they were; advertisers who know a "
            "reserve may bid otherwise.",
        ],
        [
            Chart("Revenue by reserve", [bars], horizontal=True),
            Grid(
                "Replays",
                ["Reserve per 5 seconds", "Revenue", "Against none", "Winners", "Airtime sold"],
                [[t.reserve, t.revenue, change(t), t.winners, f"{t.fill_rate:.0%}"] for t in tried],
            ),
        ],
    )
