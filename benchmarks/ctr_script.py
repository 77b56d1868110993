"""What a competent user would write instead: tune LR and LightGBM, refit the best, store scores.

python ctr_script.py TRAIN TEST LABEL SEPARATOR LIGHTGBM_TRIALS DATABASE
"""

import sqlite3
import sys

import lightgbm
import numpy as np
import optuna
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import OneHotEncoder


def main(train_path, test_path, label, separator, trials, database):
    train, test = (pd.read_csv(path, sep=separator) for path in (train_path, test_path))
    clicks = train.pop(label).to_numpy()
    x = pd.concat([train, test[train.columns]], ignore_index=True).drop(
        columns="id", errors="ignore"
    )
    if "hour" in x:
        x["hour"] %= 100
    binned = x.copy()
    for name in x:
        if not pd.api.types.is_numeric_dtype(x[name]):
            x[name] = binned[name] = x[name].astype("category")
        elif x[name].nunique() > 30:
            binned[name] = pd.qcut(x[name], 16, duplicates="drop")
    binned = np.column_stack([pd.factorize(binned[name])[0] for name in binned])
    known, asked = np.arange(len(train)), np.arange(len(train), len(x))
    fitting, held = train_test_split(known, test_size=0.2, random_state=0)
    encoder = OneHotEncoder(min_frequency=5, handle_unknown="infrequent_if_exist")
    one_hot = encoder.fit(binned[known]).transform(binned)

    def linear(strength, rows, scored):
        model = LogisticRegression(C=strength, max_iter=300).fit(one_hot[rows], clicks[rows])
        return model.predict_proba(one_hot[scored])[:, 1]

    losses = {c: log_loss(clicks[held], linear(c, fitting, held)) for c in (0.02, 0.1, 0.5)}
    fixed = {"objective": "binary", "learning_rate": 0.07, "num_threads": 2, "verbosity": -1}
    fixed["feature_pre_filter"] = False
    rows = lightgbm.Dataset(x.iloc[fitting], clicks[fitting], params=fixed)
    validation = rows.create_valid(x.iloc[held], clicks[held])

    def boosted(trial):
        settings = {
            "num_leaves": trial.suggest_int("num_leaves", 7, 127, log=True),
            "min_data_in_leaf": trial.suggest_int("min_data_in_leaf", 5, 100, log=True),
            "feature_fraction": trial.suggest_float("feature_fraction", 0.3, 1),
            "cat_smooth": trial.suggest_float("cat_smooth", 5, 100, log=True),
        }
        stop = [lightgbm.early_stopping(30, verbose=False)]
        booster = lightgbm.train(fixed | settings, rows, 500, [validation], callbacks=stop)
        trial.set_user_attr("trees", booster.best_iteration)
        return booster.best_score["valid_0"]["binary_logloss"]

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(boosted, int(trials))
    if study.best_value < min(losses.values()):
        everything = lightgbm.Dataset(x.iloc[known], clicks)
        trees = study.best_trial.user_attrs["trees"]
        chances = lightgbm.train(fixed | study.best_params, everything, trees).predict(
            x.iloc[asked]
        )
    else:
        chances = linear(min(losses, key=losses.get), known, asked)
    with sqlite3.connect(database) as connection:
        pd.DataFrame({"probability": chances}).to_sql("scores", connection, if_exists="replace")


if __name__ == "__main__":
    main(*sys.argv[1:])
