"""The pages of the car jobs."""

from nightmill import Chart, Grid, Report, Series, counted, number
from nightmill.tasks.cars.records import Method, Stock, Study, Trained, TrainingResult


def training(result: TrainingResult, trained: dict[Method, Trained], study: Study) -> Report:
    methods, kept = result.methods, result.method
    answer = [
        f"On {result.held_out_rows:,} listings it had not seen, the {kept} model was off by "
        f"{methods[kept].mape:.1f}% on average, and by under {methods[kept].median_ape:.1f}% "
        "for half of them.",
        f"The price depends most on {', '.join(name for name, _ in study.influence[:3])}.",
    ]
    if (gain := result.ga_bp_gain) is not None:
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
    names, moves = zip(*study.influence[:15], strict=True)
    influence = Chart(
        "What moves the price",
        [Series("influence", names, moves, "bars")],
        y_label="% change in price when the column is shuffled",
        horizontal=True,
    )
    return Report(answer, [comparison, scatter, influence, *_curves(trained)])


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


def prices(stock: Stock) -> Report:
    (middles, counts), result = stock.histogram, stock.result
    answer = [
        f"It values {counted(result.cars, 'car')} at {number(result.total_value)} in all, and "
        f"the median car at {number(result.median_price)}.",
        "About nine in ten real prices fall between a car's low and high.",
    ]
    first = Grid("The first cars", ["record", "price", "low", "high"], stock.first)
    spread = Chart("Cars by price", [Series("cars", middles, counts, "bars")], "price", "cars")
    return Report(answer, [first, spread])
