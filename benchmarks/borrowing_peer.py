"""The script that a statsforecast user would write: `borrowing_peer.py LOANS.csv OUT.db`."""

import sqlite3
import sys

import pandas as pd
from statsforecast import StatsForecast
from statsforecast.models import AutoARIMA, AutoETS, AutoTheta

if __name__ == "__main__":
    loans = pd.read_csv(sys.argv[1], header=0, names=["unique_id", "ds", "y"], parse_dates=["ds"])
    models = [model(season_length=12) for model in (AutoETS, AutoTheta, AutoARIMA)]
    found = StatsForecast(models, freq="MS", n_jobs=2).forecast(df=loans, h=12, level=[80])
    rows = pd.DataFrame({"series": found["unique_id"], "period": found["ds"].dt.strftime("%Y-%m")})
    for column, suffix in {"loans": "", "low": "-lo-80", "high": "-hi-80"}.items():
        rows[column] = found[[f"{model}{suffix}" for model in models]].mean(axis=1).clip(lower=0)
    rows.to_sql("forecasts", sqlite3.connect(sys.argv[2]), index=False)
