"""What a competent user would write with pandas, scikit-learn and scipy: files to SQLite.

`match SURVEY HOUSEHOLDS DATABASE LABEL…`, or `sell SLOTS CARD BIDS DATABASE`.
"""

import sqlite3
import sys
from typing import Any

import numpy as np
import pandas as pd


def learner(
    survey: pd.DataFrame, labels: list[str], with_network: bool = True
) -> tuple[Any, float]:
    """The best model and threshold by five-fold micro-F1, as a function of new households."""
    from sklearn.compose import make_column_selector, make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import KFold, cross_val_predict
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    survey = survey.dropna(subset=labels)
    encoder = make_column_transformer(
        (
            make_pipeline(SimpleImputer(), StandardScaler()),
            make_column_selector(dtype_include="number"),
        ),
        (
            OneHotEncoder(handle_unknown="ignore", sparse_output=False),
            make_column_selector(dtype_exclude="number"),
        ),
    )
    x, y = encoder.fit_transform(survey.drop(columns=labels)), survey[labels].to_numpy(int)
    models = [OneVsRestClassifier(LogisticRegression(C=c)) for c in (0.003, 0.01, 0.1, 1)]
    if with_network:
        models += [MLPClassifier((64,), alpha=alpha, random_state=0) for alpha in (1, 4)]
    best = (0.0, 0.5, models[0])
    for model in models:
        folds = KFold(5, shuffle=True, random_state=0)
        scores = cross_val_predict(model, x, y, cv=folds, method="predict_proba", n_jobs=2)
        for threshold in np.arange(0.1, 0.7, 0.02):
            push = scores >= threshold
            if (f1 := 2 * (push * y).sum() / (push.sum() + y.sum())) > best[0]:
                best = (f1, threshold, model)
    _, threshold, model = best
    model.fit(x, y)
    return lambda households: model.predict_proba(encoder.transform(households)), threshold


def match(survey: str, households: str, database: str, *labels: str) -> None:
    predict, threshold = learner(pd.read_csv(survey), list(labels))
    with sqlite3.connect(database) as connection:
        for chunk in pd.read_csv(households, chunksize=100_000):
            scores = predict(chunk).ravel()
            rows = {
                "record_id": chunk.index.repeat(len(labels)) + 1,
                "category": np.tile(labels, len(chunk)),
                "score": scores,
                "push": scores >= threshold,
            }
            pd.DataFrame(rows).to_sql("matches", connection, if_exists="append", index=False)


def settle(bids: pd.DataFrame, capacity: pd.Series) -> list[tuple[str, str, float, float]]:
    """An integer program for each slot and each winner, on arrays. `bids` has a `floor`."""
    from scipy.optimize import milp

    # The jump heuristic takes three quarters of the time on problems this small.
    exact = {"mip_rel_gap": 0, "mip_heuristic_run_feasibility_jump": False}

    def best(amounts: Any, seconds: Any, room: int) -> Any:
        # Among bids of one length, only as many of the best as fit can win.
        order = np.lexsort((-amounts, seconds))
        place = np.arange(len(order)) - np.searchsorted(seconds[order], seconds[order])
        able = order[(place < room // seconds[order]) & (amounts[order] > 0)]
        if seconds[able].sum() <= room:
            return able
        unit = np.gcd.reduce(seconds[able])
        how = {"integrality": 1, "bounds": (0, 1), "options": dict(exact)}
        fits = (seconds[able] // unit, -np.inf, room // unit)
        return able[milp(-amounts[able], constraints=fits, **how).x > 0.5]

    awards = []
    bids = bids[bids["amount"] >= bids["floor"]]
    arrays = [bids[name].to_numpy() for name in ("advertiser", "seconds", "amount", "floor")]
    for slot, rows in bids.groupby("slot").indices.items():
        (who, seconds, amounts, floors), room = (one[rows] for one in arrays), capacity[slot]
        won = best(amounts, seconds, room)
        for at in won:
            without = amounts[best(amounts * (who != who[at]), seconds, room)].sum()
            price = max(without - amounts[won].sum() + amounts[at], floors[at])
            awards.append((slot, who[at], seconds[at], price))
    return awards


def sell(slots_file: str, card_file: str, bids_file: str, database: str) -> None:
    slots, card = (pd.read_csv(file, index_col="slot") for file in (slots_file, card_file))
    points = 4 * (slots - slots.min()) / (slots.max() - slots.min())
    grades = {f"b{5 - peak}": (1 - (points - peak).abs()).clip(0).mean(axis=1) for peak in range(5)}
    prices = pd.DataFrame(grades).loc[points.mean(axis=1).sort_values().index]
    prices["reserve"] = np.sort(card["price_5s"])
    bids = pd.read_csv(bids_file)
    floors = bids["slot"].map(prices["reserve"]) * bids["seconds"] / 5
    awards = settle(bids.assign(floor=floors), card["capacity_s"])
    with sqlite3.connect(database) as connection:
        prices.to_sql("prices", connection)
        table = pd.DataFrame(awards, columns=["slot", "advertiser", "seconds", "price"])
        table.to_sql("awards", connection)


if __name__ == "__main__":
    (match if sys.argv[1] == "match" else sell)(*sys.argv[2:])
