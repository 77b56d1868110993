"""Used-car valuation."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Annotated, Any, Literal, get_args

from nightmill.storage.reading.source import Table
from nightmill.storage.registry import Contest, NewModel
from nightmill.tasks.cars import report, steps
from nightmill.tasks.cars.methods import Options, Trained, Trainer
from nightmill.tasks.cars.records import Method, Verdict
from nightmill.tasks.context import progress
from nightmill.tasks.flow import gather, job
from nightmill.tasks.learning.predicting import check_columns, predict_table
from nightmill.tasks.outcome import Outcome, Rows
from nightmill.tasks.params import ColumnOf, Ignore, ModelVersion, Promote, RecordId, Seed, about

Layer = Annotated[int, about("Units", ge=1, le=512)]
_ROWS_TO_COMPARE = 20_000
_SHOWN_BESIDE: dict[str, list[Method]] = {
    "auto": list(get_args(Method)),
    "linear": [],
    "bp": ["linear"],
    "ga-bp": ["linear", "bp"],
    "ensemble": ["linear"],
}


@job("cars.train")
async def train(
    data: Annotated[Table, about("Listings, a car a row")],
    target: Annotated[str, ColumnOf(), about("The price column")],
    ignore: Ignore = (),
    method: Annotated[Literal["auto", Method], about("auto keeps the best of the four")] = "auto",
    hidden: Annotated[Sequence[Layer], about("Units of a BP layer", min_length=1, max_length=8)] = (
        3,
        10,
    ),
    trainer: Annotated[Literal["marquardt", "gradient"], about("How BP learns")] = "marquardt",
    rate: Annotated[float, about("The rate of gradient descent", gt=0, le=10)] = 0.1,
    iterations: Annotated[int, about("BP's most iterations", ge=1, le=100_000)] = 1000,
    goal: Annotated[float, about("The scaled MSE at which GA and BP stop", ge=0)] = 1e-5,
    population: Annotated[int, about("Genomes on all islands", ge=4, le=10_000)] = 100,
    generations: Annotated[int, about("The GA's most generations", ge=1, le=100_000)] = 100,
    islands: Annotated[int, about("Populations that evolve in parallel", ge=1, le=256)] = 4,
    budget: Annotated[int, about("Ensemble settings for the GA to try", ge=0, le=1000)] = 0,
    promote: Promote = False,
    seed: Seed = 0,
) -> Outcome:
    """Learn what used cars are worth from listings."""
    progress(0.02, "reading")
    listings = await steps.prepare(data, target, list(ignore))
    if method == "auto":  # on a large file the small networks would take longest, and not win
        stride = 1 + listings.rows // _ROWS_TO_COMPARE
        listings = replace(listings, trial=replace(listings.trial, stride=stride))
    descent = rate if trainer == "gradient" else None
    options = Options(
        list(hidden), iterations, goal, descent, population, generations, islands, budget, seed
    )
    methods = Trainer(listings, options)
    obstacles = {one: methods.obstacle(one) for one in _SHOWN_BESIDE[method]}
    compared = [one for one, obstacle in obstacles.items() if not obstacle]
    compared += [] if method == "auto" else [method]
    trained: dict[Method, Trained] = {}

    async def try_out(one: Method) -> Verdict:
        trained[one] = await methods.trial(one)
        verdict = await steps.judge(listings.trial, trained[one].valuation)
        progress(0.1 + 0.5 * len(trained) / len(compared), "comparing methods")
        return verdict

    progress(0.1, "comparing methods")
    verdicts = dict(zip(compared, await gather(map(try_out, compared)), strict=True))
    trained = {one: trained[one] for one in compared}
    kept = (
        min(verdicts, key=lambda one: verdicts[one].scores["mape"]) if method == "auto" else method
    )
    progress(0.65, f"training {kept} on every row")
    both: list[Any] = [
        steps.study(
            listings.trial,
            trained[kept].valuation,
            verdicts[kept].prices,
            listings.champion_prices,
            seed,
        ),
        methods.final(kept, trained[kept]),
    ]
    study, valuation = await gather(both)

    table = {
        one: verdicts[one].scores | {"iterations": fit.iterations, "stopped": fit.stop}
        for one, fit in trained.items()
    }
    result: dict[str, Any] = {
        "method": kept,
        "rows": listings.rows,
        "held_out_rows": listings.held_out,
        "methods": table,
        "left_out": {one: obstacle for one, obstacle in obstacles.items() if obstacle},
        "influence": dict(study.influence),
        "derived_from_price": listings.derived,
        "settings": trained[kept].settings,
    }
    if "ga-bp" in verdicts and verdicts["bp"].scores["mse"]:
        result["ga_bp_gain"] = 100 * (
            1 - verdicts["ga-bp"].scores["mse"] / verdicts["bp"].scores["mse"]
        )
    payload = {
        "columns": [name for name, _ in listings.roles],
        "target": target,
        "valuation": asdict(valuation),
        "interval": study.interval,
        "roles": listings.roles,
        "identity": listings.identity,
        "seen": study.seen,
    }
    contest = None
    if listings.champion_version and study.contest:
        contest = Contest(listings.champion_version, "Mean error %", **study.contest)
    return Outcome(
        result,
        model=NewModel(
            "cars",
            payload,
            {"method": kept, "mape": table[kept]["mape"]} | verdicts[kept].scores,
            contest,
            promote,
            target,
            payload["columns"],
        ),
        report=report.training(result, trained, study),
        reading=[listings.reading],
    )


@job("cars.predict", check=lambda given: check_columns("cars", given.data, given.model_version))
async def predict(
    data: Annotated[Table, about("Cars to value, with the columns that the model learnt from")],
    id: RecordId = None,
    model_version: ModelVersion = None,
) -> Outcome:
    """Value cars, each with a 90% interval."""
    found = await predict_table("cars", data, id, model_version)
    summary = await steps.summarise_prices(found.parts)
    totals = {key: summary[key] for key in ("cars", "median_price", "total_value")}
    return Outcome(
        totals | {"model_version": found.model.version},
        {"car_prices": Rows(found.parts, built_in=True)},
        report=report.prices(summary, found.model.version),
        reading=[found.reading],
    )
