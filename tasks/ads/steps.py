"""The chunks of the four ad jobs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from nightmill import Artifact, Table, artifacts, metric, read, step
from nightmill.tasks.ads import cycles
from nightmill.tasks.ads.records import (
    FACTORS,
    Audience,
    Method,
    Priced,
    Rules,
    Sale,
    Settled,
    Survey,
    Trial,
)

if TYPE_CHECKING:
    import pandas as pd


@step
def read_survey(
    data: Table, labels: list[str], ignore: list[str], ranges: list[str], single: list[str]
) -> Survey:
    from nightmill.tasks.ads import survey

    return survey.prepare(read(data), labels, ignore, ranges, single)


@step
def try_method(survey: Artifact, method: Method, recipes: list[int] | None, seed: int) -> Trial:
    """The best of those of the method's recipes, by squared error, which is steadier than F1."""
    import numpy as np

    from nightmill.tasks.ads import matching

    arrays = artifacts().get_arrays(survey)
    x, y, fold = arrays["x"], arrays["y"], arrays["fold"]
    coding = arrays["coding"] if method == "bp" else matching.standardising(x)
    shape = matching.shape_of(method, len(coding), len(y))
    network, known = matching.network_of(method, [len(x), *shape[1:]]), matching.RECIPES[method]

    def tried(at: int) -> tuple[float, Any, Any, Any]:
        weights, curve = matching.train(method, known[at], x, y, fold, coding, seed)
        scores = matching.out_of_fold(network, weights, x, fold)
        return float(np.nanmean((scores - y) ** 2)), weights, curve, scores

    error, weights, curve, scores = min(
        map(tried, recipes or range(len(known))), key=lambda one: one[0]
    )
    for update, training, _ in curve:
        metric(
            f"{method}{f' {recipes[0] + 1}' if recipes else ''} training error", update, training
        )
    threshold = matching.best_threshold(scores, y)
    push = scores >= threshold
    return Trial(
        method,
        shape,
        artifacts().put_arrays({"weights": weights}),
        threshold,
        matching.quality(push, y) | {"squared_error": error},
        [matching.quality(*pair) for pair in zip(push, y, strict=True)],
        curve,
    )


@step
def count_audience(parts: list[Artifact], categories: int) -> list[int]:
    """The households pushed each category, those pushed none, and all of them."""
    import numpy as np

    counts = np.zeros(categories + 2, int)
    for part in parts:
        push = artifacts().get_arrow(part)["push"].to_numpy().reshape(-1, categories)
        counts += [*push.sum(axis=0), (~push.any(axis=1)).sum(), len(push)]
    return [int(count) for count in counts]


@step
def price_slots(
    slots: Table,
    rate_card: Table,
    price_column: str,
    cycle: str | None,
    rules: Rules,
    audience: Audience | None,
) -> Priced:
    from nightmill.tasks.ads import pricing

    sheet, card = read(slots, rules.factors or FACTORS), read(rate_card, ["slot"])
    return pricing.price(sheet, card, price_column, cycles.to_price(cycle), rules, audience)


@step
def open_sale(
    bids: Table,
    rate_card: Table,
    cycle: str | None,
    audience: Audience | None,
    is_replay: bool,
    reserve_column: str | None,
) -> Sale:
    from nightmill.tasks.ads.bids import open_sale

    return open_sale(read(bids), read(rate_card), cycle, audience, is_replay, reserve_column)


@step
def settle(book: Artifact, rows: tuple[int, int], times: float, flat: float | None) -> Artifact:
    """Under the book's reserves times a factor, or under one flat reserve."""
    import pandas as pd

    from nightmill.tasks.ads import bids

    some = artifacts().get_arrow(book)[rows[0] : rows[1]].to_pandas()
    reserves = some["reserve"] * times if flat is None else pd.Series(flat, some.index)
    return artifacts().put_frame(bids.settle(some, reserves))


def _joined(parts: list[Artifact]) -> pd.DataFrame:
    import pyarrow as pa

    return pa.concat_tables(map(artifacts().get_arrow, parts)).to_pandas()


@step
def add_up(parts: list[Artifact], capacity: float) -> dict[str, Any]:
    from nightmill.tasks.ads import bids

    return bids.totals(_joined(parts), capacity)


@step
def close_sale(sale: Sale, parts: list[Artifact]) -> Settled:
    from nightmill.tasks.ads import bids

    return bids.close_sale(sale, _joined(parts))
