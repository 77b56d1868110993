"""borrowing.forecast beside statsforecast and scikit-learn."""

import sqlite3
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Row, best_time, real_file, scratch_mill, speed
from nightmill import Client
from nightmill.tasks.borrowing.maths import networks

PEER_SCRIPT = Path(__file__).with_name("borrowing_peer.py")
SHORT_HISTORIES = (12, 18, 24, 36)


def held_out(table: pd.DataFrame, months: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    is_past = table["month"] < sorted(set(table["month"]))[-months]
    return table[is_past], table[~is_past].rename(columns={"month": "period"})


def chicago() -> pd.DataFrame:
    table = pd.read_csv(real_file("borrowing/chicago_monthly.csv"))
    return table[(table["value"] > 0).groupby(table["series"]).transform("sum") == 60]


def smape(forecasts: pd.DataFrame, test: pd.DataFrame) -> float:
    both = test.merge(forecasts, validate="1:1")
    assert len(both) == len(test) and both["loans"].notna().all()
    missed = (both["loans"] - both["value"]).abs()
    return float((200 * missed / (both["loans"].abs() + both["value"])).mean())


def quality(name: str, ours: float, peer_name: str, peer: float, target: float) -> Row:
    return Row(name, f"{ours:.2f}", f"{peer_name} {peer:.2f}", str(target), ours <= target)


def m3() -> Iterator[Row]:
    from statsforecast import StatsForecast
    from statsforecast.models import AutoETS, Theta

    train, test = held_out(pd.read_csv(real_file("borrowing/m3_monthly.csv")), 18)
    with tempfile.TemporaryDirectory() as home:
        started = time.process_time()
        job = Client(home=home, inline=True).submit("borrowing.forecast", data=train, horizon=18)
        job.wait()
        ours = time.process_time() - started
        best = job.table("borrowing_forecasts").query("model == 'best'")
    frame = train.set_axis(["unique_id", "ds", "y"], axis=1).astype({"ds": "datetime64[ns]"})

    def peer(model: object) -> tuple[float, float]:
        engine = StatsForecast([model], freq="MS")
        engine.forecast(df=frame[:200], h=18)  # compiles
        started = time.process_time()
        found = engine.forecast(df=frame, h=18).set_axis(["series", "period", "loans"], axis=1)
        spent = time.process_time() - started
        return smape(found.assign(period=found["period"].dt.strftime("%Y-%m")), test), spent

    theta, _ = peer(Theta(season_length=12))
    yield quality("M3 monthly, sMAPE of best", smape(best, test), "Theta", theta, 13.4)
    both = test.merge(best)
    covered = both["value"].between(both["low"], both["high"]).mean()
    yield Row("M3, 80% intervals cover", f"{covered:.1%}", "", "75 to 85%", 0.75 <= covered <= 0.85)
    error, spent = peer(AutoETS(season_length=12))
    name = "M3, CPU time of the whole job, with its three models and four backtests"
    yield speed(name, ours, f"one AutoETS forecast (sMAPE {error:.2f})", spent, 5)


def batched_bp() -> Row:
    from sklearn.neural_network import MLPRegressor

    loans = chicago().pivot(index="series", columns="month", values="value").to_numpy(float)
    _, epochs = networks.bp(loans, 12, np.random.default_rng(0))
    ours = best_time(lambda: networks.bp(loans, 12, np.random.default_rng(0)))
    x = np.linspace(-1, 1, loans.shape[1])[:, None]

    def loop() -> None:
        for series, count in zip(loans, epochs.tolist(), strict=True):
            model = MLPRegressor(
                hidden_layer_sizes=networks.BP.sizes[1:-1],
                activation="tanh",
                learning_rate_init=networks.BP_RATE,
                max_iter=count,
                n_iter_no_change=count,
                shuffle=False,
                random_state=0,
            )
            model.fit(x, (series - series.min()) / np.ptp(series) - 0.5)

    with warnings.catch_warnings(action="ignore"):
        peer = best_time(loop, 1)
    return speed("bp on 74 series, the same epochs", ours, "MLPRegressor loop", peer, 10)


def end_to_end() -> Iterator[Row]:
    train, test = held_out(chicago(), 12)
    with scratch_mill() as mill:
        data, database = mill.folder / "loans.csv", mill.folder / "peer.db"
        train.to_csv(data, index=False)
        started = time.perf_counter()
        job = mill.json("run", "borrowing.forecast", "--data", data)
        ours = time.perf_counter() - started
        best = mill.client().job(job["id"]).table("borrowing_forecasts").query("model == 'best'")
        started = time.perf_counter()
        subprocess.run([sys.executable, "-Wignore", PEER_SCRIPT, data, database], check=True)
        peer = time.perf_counter() - started
        with closing(sqlite3.connect(database)) as connection:
            theirs = pd.read_sql("SELECT * FROM forecasts", connection)
    name = "mean of AutoETS, AutoTheta, AutoARIMA"
    yield quality("Chicago 2015, sMAPE of best", smape(best, test), name, smape(theirs, test), 9.7)
    yield speed("Chicago, file to database on two cores", ours, f"script ({name})", peer, 2)


def short_histories() -> Iterator[Row]:
    train, test = held_out(chicago(), 12)
    with tempfile.TemporaryDirectory() as home:
        client = Client(home=home, inline=True)
        job = client.submit("borrowing.forecast", data=real_file("borrowing/yonam_loans.csv"))
        errors = job.wait().result["backtest"]["month"]
        ours, naive = (round(100 * errors[model], 1) for model in ("best", "seasonal_naive"))
        yield quality("Yonam, monthly backtest's error, %", ours, "seasonal naive", naive, naive)
        covered = []
        for months in SHORT_HISTORIES:
            recent = held_out(train, months)[1].rename(columns={"period": "month"})
            rows = client.submit("borrowing.forecast", data=recent).wait()
            both = test.merge(rows.table("borrowing_forecasts").query("model == 'best'"))
            covered.append(both["value"].between(both["low"], both["high"]).mean())
    name = f"Chicago 2015, 80% intervals cover, from {SHORT_HISTORIES} months"
    is_even = min(covered) >= 0.7 and max(covered) <= 0.9
    yield Row(name, ", ".join(f"{one:.0%}" for one in covered), "", "70 to 90%", is_even)


def measure() -> Iterator[Row]:
    yield batched_bp()
    yield from end_to_end()
    yield from short_histories()
    yield from m3()
