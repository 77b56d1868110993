"""The pages of the car jobs."""

from dataclasses import replace

from nightmill import Artifact, Chart, Grid, Lookup, Report, Series, counted, number
from nightmill.tasks.cars.records import Explained, Method, Stock, Study, Trained, TrainingResult

_FAILED = 100  # mean % error; which of two such networks is the better means nothing


def training(result: TrainingResult, trained: dict[Method, Trained], study: Study) -> Report:
    methods, kept = result.methods, result.method
    answer = [
        f"On {result.held_out_rows:,} listings it had not seen, the {kept} model was off by "
        f"{methods[kept].mape:.1f}% on average, and by under {methods[kept].median_ape:.1f}% "
        "for half of them.",
        f"The price depends most on {', '.join(list(result.influence)[:3])}.",
    ]
    if newest := result.newest:
        answer.insert(
            1,
            f"On the {newest.rows:,} newest listings ({newest.column} from {newest.since}), a "
            f"model of the older ones was off by {newest.mape:.1f}%. Expect that in use.",
        )
    if false := result.placeholder_prices:
        examples = ", ".join(list(dict.fromkeys(f"{one.price:.15g}" for one in false))[:3])
        answer.append(f"Placeholder prices, such as {examples}, were left out and are listed.")
    if (gain := result.ga_bp_gain) is not None and methods["ga-bp"].mape < _FAILED:
        word = "lower" if gain >= 0 else "higher"
        answer.append(f"GA-BP's squared error was {abs(gain):.1f}% {word} than plain BP's.")
    answer += [f"{method} was left out: {why}." for method, why in result.left_out.items()]
    keys = ("mape", "median_ape", "r", "rmse", "mse", "iterations")
    comparison = Grid(
        "Methods on the same held-out rows",
        ["method", "mean error %", "median error %", "R", "RMSE", "MSE", "iterations", "kept"],
        [
            [m, *(getattr(row, key) for key in keys), "yes" * (m == kept)]
            for m, row in methods.items()
        ],
    )
    actual, predicted = zip(*study.sample, strict=True)
    ends = [min(actual), max(actual)]
    scatter = Chart(
        "Predicted against actual price",
        [
            Series("held-out cars", actual, predicted, "points"),
            Series("exact", ends, ends, "dashed"),
        ],
        "actual",
        "predicted",
        log_x=True,
        log_y=True,
    )
    names, moves = zip(*list(result.influence.items())[:15], strict=True)
    influence = Chart(
        "What moves the price",
        [Series("influence", names, moves, "bars")],
        y_label="% change in price when the column is shuffled",
        horizontal=True,
    )
    shares = [(member, 100 * weight) for member, weight in result.blend.items()]
    rows = [[one.file, str(one.row), f"{one.price:.15g}"] for one in false]
    grids = [
        Grid("Placeholder prices that were left out", ["file", "row", "price"], rows),
        Grid("The ensemble's blend", ["member", "weight %"], shares * (kept == "ensemble")),
    ]
    filled = [grid for grid in grids if grid.rows]
    return Report(answer, [comparison, scatter, influence, *filled, *_curves(trained)])


def _curves(trained: dict[Method, Trained]) -> list[Chart]:
    def curve(name: str, values: list[float], is_dashed: bool = False) -> Series:
        return Series(name, list(range(len(values))), values, "dashed" if is_dashed else "line")

    lines = [
        curve(f"{method} {rows}", [pair[at] for pair in one.curve], is_dashed=bool(at))
        for method, one in trained.items()
        for at, rows in enumerate(("training", "validation"))
        if one.curve
    ]
    charts = [Chart("Back-propagation", lines, "iteration", "MSE of scaled price", log_y=True)]
    for method, one in trained.items():
        what = "MSE of scaled price" if method == "ga-bp" else "validation error %"
        fittest = [curve("fittest", one.evolution)] if one.evolution else []
        charts.append(Chart(f"Genetic algorithm for {method}", fittest, "generation", what))
    return [chart for chart in charts if chart.series]


def prices(stock: Stock, target: str) -> Report:
    (middles, counts), result = stock.histogram, stock.result
    answer = [
        f"It values {counted(result.cars, 'car')} at {number(result.total_value)} in all, and "
        f"the median car at {number(result.median_price)}, in the unit of '{target}'.",
        "About nine in ten real prices fall between a car's low and high.",
    ]
    first = Grid("The first cars", ["record", "price", "low", "high"], stock.first)
    tail = "The last bar also holds the dearest hundredth of the cars, whatever they are worth."
    spread = Chart("Cars by price", [Series("cars", middles, counts, "bars")], target, "cars", tail)
    if deals := result.deals:
        under, fair, over = (deals.get(deal, 0) for deal in ("under", "fair", "over"))
        answer.append(f"{under:,} ask under that range, {fair:,} within it and {over:,} over.")
    if result.mape is not None:
        then = result.training_mape
        answer.append(
            f"On {counted(result.new_cars_with_prices, 'priced car')} that it had not seen, it is "
            f"off by {result.mape:.1f}% on average"
            + ("." if then is None else f", against {then:.1f}% in training.")
        )
    elif deals:
        answer.append("It learnt from all of those cars, so they cannot show its error today.")
    bargains = Grid(
        "The best bargains",
        ["record", "car", "asking", "price", "low"],
        [list(vars(one).values()) for one in result.bargains],
        "Those whose asking price is furthest under their low, among cars without a warning.",
    )
    return Report(answer, [*[bargains] * bool(bargains.rows), first, spread])


def explained(report: Report, first: Explained, entries: Artifact, shown: int | None) -> Report:
    note = (
        f"What an input adds or takes is measured from a typical listing: {first.typical}, "
        f"which is valued at {number(first.typical_price)}."
    )
    partly = f" These are the first {shown:,} cars." if shown else ""
    lookup = Lookup("Why each car has its price", ["", "what", "amount"], entries, note + partly)
    return replace(report, sections=[lookup, *report.sections])
