"""The script that a competent user would write: pandas, and LightGBM tuned by cross-validation.

With `untuned` after the target, LightGBM keeps its defaults.
"""

import sqlite3
import sys

import lightgbm
import numpy as np
import pandas as pd

target = sys.argv[1]
train = pd.read_csv("train.csv")
cars = pd.concat([train.drop(columns=target), pd.read_csv("test.csv")], ignore_index=True)
for name in cars.select_dtypes(["str", "object"]):
    cells = cars[name].astype("str").replace("-", None)
    if cells.dropna().str.match(r"\d{4}年\d+月").all():
        cars[name] = (
            pd.to_datetime(cells, format="%Y年%m月")
            .dt.to_period("M")
            .astype("int64")
            .where(cells.notna())
        )
    elif cells.dropna().str.match(r"\d{4}-\d\d").mean() > 0.8:
        cars[name] = (
            pd.to_datetime(cells, format="ISO8601", errors="coerce") - pd.Timestamp(0)
        ).dt.days
    elif cells.dropna().str.fullmatch(r"[\d.]+ ?\D*|null.*").mean() > 0.9:
        cars[name] = pd.to_numeric(cells.str.extract(r"([\d.]+)")[0], errors="coerce")
    elif cells.str.contains(" ").mean() > 0.9:  # a name: its make and model
        words = cells.str.split()
        cars[f"{name} 1"] = words.str[0].astype("category")
        cars[name] = words.str[:2].str.join(" ").astype("category")
    else:
        cars[name] = cells.astype("category")
cars.columns = [f"c{at}" for at in range(cars.shape[1])]

rng, trials = np.random.default_rng(0), []
rows = lightgbm.Dataset(
    cars[: len(train)], np.log(train[target]), params={"feature_pre_filter": False}
)
for _ in range(0 if "untuned" in sys.argv[2:] else 12):
    options = {
        "objective": "huber",
        "alpha": 0.2,
        "metric": "l1",
        "learning_rate": 0.05,
        "num_leaves": int(rng.choice([15, 31, 63])),
        "min_data_in_leaf": int(rng.choice([5, 10, 20])),
        "feature_fraction": rng.choice([0.3, 0.5, 0.8]),
        "cat_smooth": rng.choice([5, 20]),
        "min_data_per_group": int(rng.choice([10, 50])),
        "num_threads": 2,
        "verbosity": -1,
    }
    stop = lightgbm.early_stopping(50, verbose=False)
    curve = lightgbm.cv(options, rows, 2000, nfold=3, stratified=False, callbacks=[stop])[
        "valid l1-mean"
    ]
    trials.append((curve[-1], len(curve), options))
_, rounds, options = min(trials, key=lambda trial: trial[0], default=(0, 100, {"verbosity": -1}))
rounds = int(rounds * 1.2) if trials else rounds
prices = np.exp(lightgbm.train(options, rows, rounds).predict(cars[len(train) :]))
with sqlite3.connect("peer.db") as database:
    pd.DataFrame({"price": prices}).to_sql("prices", database, if_exists="replace")
