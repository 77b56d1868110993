"""The step that proposes which settings to try next."""

import math
import random
from itertools import product

from nightmill import step
from nightmill.tasks.ctr.maths import models
from nightmill.tasks.ctr.records import Search, Settings

History = list[tuple[Settings, float | None]]  # with each trial's loss, unless it failed
ROUND = 4  # trials of one model that run side by side, before the search learns from them


@step
def propose(
    model: str, fixed: Settings, tried: History, count: int, search: Search, seed: int
) -> list[Settings]:
    """Settings not yet tried. The grid starts next to the best so far and moves outwards."""
    space = models.space_of(model, fixed)
    grid = [dict(zip(space, values, strict=True)) for values in product(*space.values())]
    done = [settings for settings, _ in tried]
    untried = [settings for settings in grid if settings not in done]
    if search == "grid":
        centre = min(tried, key=lambda pair: pair[1] or math.inf)[0]

        def distance(settings: Settings) -> tuple[int, int, list[int]]:
            moves = [
                (space[name].index(value), at)
                for at, (name, value) in enumerate(settings.items())
                if value != centre[name]
            ]
            return len(moves), sum(rank for rank, _ in moves), [at for _, at in moves]

        return sorted(untried, key=distance)[:count]
    random.Random(seed + len(tried)).shuffle(untried)
    wanted = _parzen(space, tried, 4 * count, seed) if search == "tpe" else []
    untried.sort(key=lambda one: wanted.index(one) if one in wanted else len(wanted))
    return untried[:count]


def _parzen(space: models.Space, tried: History, count: int, seed: int) -> list[Settings]:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    steps = {name: sorted(values) for name, values in space.items()}
    ranges: dict[str, optuna.distributions.BaseDistribution] = {
        name: optuna.distributions.IntDistribution(0, len(values) - 1)
        for name, values in steps.items()
    }
    sampler = optuna.samplers.TPESampler(n_startup_trials=ROUND, seed=seed + len(tried))
    study = optuna.create_study(sampler=sampler)
    for settings, loss in tried:
        if loss is not None:
            places = {name: steps[name].index(value) for name, value in settings.items()}
            study.add_trial(optuna.create_trial(params=places, distributions=ranges, value=loss))
    asked = (study.ask(ranges).params for _ in range(count))
    return [{name: steps[name][places[name]] for name in space} for places in asked]
