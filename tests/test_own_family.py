"""examples/churn.py does from outside the package all that a built-in family does."""

import json
import shutil

import httpx
import numpy as np
import pandas as pd
import pytest

from nightmill import DataError, NewModel, Outcome, job
from nightmill.web.report import offline_page
from support import ROOT, free_port, is_listening, sql, until


def generated_customers(rows, seed=0):
    rng = np.random.default_rng(seed)
    months, region = rng.uniform(1, 60, rows).round(3), rng.choice(["north", "south"], rows)
    left = rng.logistic(size=rows) < 2 - months / 10 + (region == "south")
    columns = {"months": months, "region": region, "left": np.where(left, "✓", "no")}
    return pd.DataFrame(
        {"userId": np.arange(rows) * 7} | columns | {"paid": rng.integers(0, 2, rows)}
    )


def test_a_family_outside_the_package_trains_competes_predicts_serves_and_reports(mill):
    shutil.copy(ROOT / "examples" / "churn.py", mill.folder)
    mill.settings |= {"jobs": "churn", "token": "t"}
    customers = generated_customers(600)
    customers.to_csv(mill.folder / "all.csv", index=False)
    customers.drop(columns="months").assign(noise=np.arange(600) ** 2 % 601 / 7).to_csv(
        mill.folder / "poor.csv", index=False
    )
    mill.start("worker", concurrency=1)
    mill.start("web", "--port", port := free_port())
    until((client := mill.client()).workers)

    def train(file, target="left"):
        return mill.json("run", "churn.train", "--data", file, "--target", target)["result"][
            "model"
        ]

    assert (
        "no churn model" in mill.run("run", "churn.predict", "--data", "all.csv", status=2).stderr
    )
    assert train("all.csv")["champion"]
    assert train("all.csv")["champion"]  # a tie
    (contest,) = (model["contest"] for model in client.models.list() if model["champion"])
    assert contest["ours"] == contest["theirs"] < 0.6
    assert len(client.artifacts.get_arrays(contest["identities"])["rows"]) == contest["rows"] > 90
    assert "could not be compared" in train("poor.csv")["reason"]
    assert "were not compared" in train("all.csv", "paid")["reason"]

    said = mill.run("run", "churn.predict", "--data", "all.csv", "--id", "userId").stdout
    assert "version 2 of the churn model 'default', trained on 20" in said
    assert "The newer version 4, which predicts 'paid', is waiting" in said
    risks = client.job(client.jobs()[0]["id"]).table("churn_risks")
    assert np.corrcoef(risks["risk"], customers["left"] == "✓")[0, 1] > 0.5

    until(lambda: is_listening(port))
    api = httpx.Client(
        base_url=f"http://127.0.0.1:{port}/api", headers={"Authorization": "Bearer t"}, timeout=60
    )
    with pytest.raises(DataError, match="cannot share traffic"):
        client.models.challenge("churn", 4, 0.5)
    client.models.challenge("churn", 1, 0.5)
    body = {"records": customers.to_dict("records"), "key": "userId"}
    answer = api.post("/models/churn/default/predict", json=body).json()
    served = pd.DataFrame(answer["predictions"])
    assert answer["model_used"]["target"] == "left"
    assert 0.4 < served["model_version"].eq(1).mean() < 0.6
    np.testing.assert_allclose(served["risk"], risks["risk"])

    calling = ("run", "churn.calls", "--data", "all.csv", "--week")
    assert "W01 to W53" in mill.run(*calling, "1", status=2).stderr
    for week, count in [("W01", 3), ("W02", 2), ("W01", 1)]:
        last = mill.json(*calling, week, "--count", count)
    by_week = "SELECT week, count(*) FROM latest_churn_calls GROUP BY week ORDER BY week"
    assert sql(client, by_week) == [("W01", 1), ("W02", 2)]
    assert "Customers by region" in offline_page(client.job(last["id"]))
    listed = last["result"]["list"]
    fetched = json.loads(mill.run("artifact", listed).stdout)
    assert fetched == api.get(f"/artifacts/{listed}").json() == client.artifacts.get_json(listed)
    assert fetched[0][0] == risks["record_id"][risks["risk"].idxmax()]


@job("test.nightly")
async def nightly() -> Outcome:
    return Outcome(model=NewModel("toy", {}, promote=True))


def test_a_backfill_never_displaces_the_champion_and_a_rollback_goes_back_once(client):
    client.store.settings.config.write_text(
        '[schedules.s]\njob = "test.nightly"\ncron = "0 2 * * *"'
    )
    for _ in range(3):
        client.submit(nightly).wait()
    (run,) = client.schedules.backfill("s", "2020-01-01", "2020-01-01")
    verdict = client.job(run["jobs"][0]).wait().result["model"]
    assert not verdict["champion"]
    assert "A backfill never replaces a newer model" in verdict["reason"]
    assert client.models.rollback("toy", replace=3) == 2
    with pytest.raises(DataError, match="is version 2, not 3"):
        client.models.rollback("toy", replace=3)
