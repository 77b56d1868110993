"""What a competent user would write: `python cars_peer.py TARGET lightgbm|autogluon THREADS`.

It reads train.csv and test.csv, and writes peer.db. Like us, both peers get units and dates as
numbers, learn the log price by a robust loss, learn from every row, and price 1% under the middle.
"""

import sqlite3
import sys
import tempfile

import numpy as np
import pandas as pd


def tidy(cars: pd.DataFrame, keep_names: bool) -> pd.DataFrame:
    for name in cars.select_dtypes(exclude="number"):
        cells = cars[name].astype("string").replace("-", None)
        known = cells.dropna()
        if known.str.match(r"\d{4}年\d+月").all():
            cars[name] = (pd.to_datetime(cells, format="%Y年%m月") - pd.Timestamp(0)).dt.days
        elif known.str.match(r"\d{4}-\d\d").mean() > 0.8:
            dates = pd.to_datetime(cells, format="ISO8601", errors="coerce")
            cars[name] = (dates - pd.Timestamp(0)).dt.days
        elif known.str.fullmatch(r"[\d.]+ ?\D*|null.*").mean() > 0.9:
            amounts = pd.to_numeric(cells.str.extract(r"([\d.]+)")[0], errors="coerce")
            cars[name] = amounts.astype(float)
        elif known.str.contains(" ").mean() > 0.9:  # a name: its make and model
            words = cells.fillna("").str.split()
            cars[f"{name} 1"] = words.str[0].astype("category")
            cars[f"{name} 2"] = words.str[:2].str.join(" ").astype("category")
            if not keep_names:
                del cars[name]
        else:
            cars[name] = cars[name].astype("category")
    return cars.set_axis([f"c{at}" for at in range(cars.shape[1])], axis=1)


def by_lightgbm(known: pd.DataFrame, y: pd.Series, asked: pd.DataFrame, threads: int) -> np.ndarray:
    """No search, since a dozen trials score no better. Three folds say how many trees to grow."""
    sys.modules["sklearn"] = None  # which halves the time to import it
    import lightgbm

    options = {"objective": "huber", "alpha": 0.2, "metric": "l1", "learning_rate": 0.05}
    options |= {"min_data_in_leaf": 5, "feature_fraction": 0.5, "min_data_per_group": 10}
    options |= {"num_threads": threads, "verbosity": -1}
    rows, fold = lightgbm.Dataset(known, y), np.arange(len(y)) % 3
    folds = [(np.flatnonzero(fold != at), np.flatnonzero(fold == at)) for at in range(3)]
    stop = lightgbm.early_stopping(50, verbose=False)
    curve = lightgbm.cv(options, rows, 2000, folds, callbacks=[stop])["valid l1-mean"]
    return lightgbm.train(options, rows, int(len(curve) * 1.2)).predict(asked)


def by_autogluon(known: pd.DataFrame, y: pd.Series, asked: pd.DataFrame, threads: int) -> pd.Series:
    """Its default preset, which finds the words in names by itself."""
    from autogluon.tabular import TabularPredictor

    with tempfile.TemporaryDirectory() as folder:
        predictor = TabularPredictor("y", "regression", "mae", folder, verbosity=0)
        predictor.fit(known.assign(y=y), num_cpus=threads, num_gpus=0)
        predictor.refit_full("best")
        return predictor.predict(asked)


def main(target: str, peer: str, threads: str) -> None:
    train = pd.read_csv("train.csv")
    y = np.log(train.pop(target))
    cars = tidy(pd.concat([train, pd.read_csv("test.csv")], ignore_index=True), peer != "lightgbm")
    learn = by_lightgbm if peer == "lightgbm" else by_autogluon
    prices = 0.99 * np.exp(learn(cars[: len(y)], y, cars[len(y) :], int(threads)))
    with sqlite3.connect("peer.db") as database:
        pd.DataFrame({"price": prices}).to_sql("prices", database, if_exists="replace")


if __name__ == "__main__":
    main(*sys.argv[1:])
