"""Used-car valuation."""

from collections.abc import Callable, Sequence
from typing import Annotated, Literal

from nightmill import (
    ColumnOf,
    Ignore,
    Model,
    ModelVersion,
    Outcome,
    Promote,
    RecordId,
    Scores,
    Seed,
    Table,
    about,
    job,
    needs_model,
    scorer,
)
from nightmill.tasks.cars.records import Method, TrainingSettings

Layer = Annotated[int, about("Units", ge=1, le=512)]


@job("cars.train")
async def train(
    data: Annotated[Table, about("Listings, a car a row")],
    target: Annotated[
        str,
        ColumnOf(like="^(price|售价|价格|가격)$ ^报价|sell|sale price|价"),
        about("The price column"),
    ],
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
    from nightmill.tasks.cars import flows

    descent = rate if trainer == "gradient" else None
    settings = TrainingSettings(
        list(hidden), iterations, goal, descent, population, generations, islands, budget, seed
    )
    return await flows.train(data, target, list(ignore), method, settings, promote)


@job("cars.predict", check=needs_model("cars"))
async def predict(
    data: Annotated[Table, about("Cars to value, with the columns that the model learnt from")],
    id: RecordId = None,
    model_version: ModelVersion = None,
    explain: Annotated[bool, about("Give each car comparable listings, and reasons")] = False,
) -> Outcome:
    """Value cars, each with a 90% interval."""
    from nightmill.tasks.cars import flows

    return await flows.predict(data, id, model_version, explain)


@scorer("cars")
def load(model: Model) -> Callable[..., Scores]:
    from nightmill.tasks.cars.scorer import CarScorer

    return CarScorer(model)
