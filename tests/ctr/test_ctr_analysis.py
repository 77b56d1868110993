import numpy as np
import pandas as pd
import pytest

from nightmill.client import JobFailed
from nightmill.tasks.ctr import demo


def arms(**counts):
    """arm=(impressions, clicks)"""
    return pd.concat(
        pd.DataFrame({"arm": name, "click": (np.arange(shown) < clicks).astype(int)})
        for name, (shown, clicks) in counts.items()
    )


def abtest(client, data, **options):
    options = {"label": "click", "arm": "arm"} | options
    return client.submit("ctr.abtest", data=data, **options).wait().result


def test_the_published_log_gives_its_p_value(client, real_data):
    result = abtest(client, real_data / "ctr" / "ab_log.csv", arm="policy", control="random")
    assert result["p_value"] == pytest.approx(0.0315, abs=5e-5)
    assert (result["winner"], result["arms"][1]["lift"]) == ("bts", pytest.approx(0.5))


@pytest.mark.parametrize(
    ("counts", "winner", "words"),
    [
        ({"B": (2000, 150), "control": (2000, 100)}, "B", "'B' wins"),
        ({"B": (2000, 60), "control": (2000, 100)}, "control", "'control' wins"),
        ({"A": (2000, 100), "B": (2000, 110)}, None, "No clear winner"),
        ({"A": (9000, 450), "B": (1000, 90)}, "B", "'B' wins"),
        ({"A": (10_000, 500), "B": (9000, 700)}, None, "not split as planned"),
        ({"A": (50, 0), "B": (50, 0)}, None, "No clear winner"),
        ({"A": (2000, 100), "B": (2000, 130), "C": (2000, 100)}, None, "No clear winner"),
    ],
)
def test_the_verdict_is_plain(client, counts, winner, words):
    result = abtest(client, arms(**counts))
    assert result["winner"] == winner
    assert words in result["verdict"]


def test_the_split_is_checked_against_the_given_plan_and_one_arm_is_refused(client):
    assert not abtest(client, arms(A=(900, 45), B=(100, 9)), share=[1, 1])["split_is_sound"]
    with pytest.raises(JobFailed, match="needs two arms"):
        abtest(client, arms(A=(100, 5)))


def test_a_winning_version_comes_with_the_command_that_promotes_it(client):
    for ignore in ([], ["interstitial"]):
        options = {"label": "click", "model": "lr", "trials": 1, "ignore": ignore}
        client.submit("ctr.train", data=demo.impressions(2000), **options).wait()
    client.models.challenge("ctr", 2, 0.27)
    result = abtest(client, arms(**{"1": (7300, 365), "2": (2700, 220)}))
    assert result["arms"][1]["planned_share"] == pytest.approx(0.27)
    assert result["promote_with"] == "nightmill models promote 2 --family ctr --name default"
    assert not abtest(client, arms(**{"1": (7300, 700), "2": (2700, 100)}))["promote_with"]


def test_factors_recover_planted_effects_that_raw_rates_confound(client):
    log = demo.impressions(40_000)
    job = client.submit("ctr.factors", data=log, label="click").wait()
    table = job.table("ctr_factors").set_index(["factor", "level"]).sort_index()
    brands = table.loc["brand"].loc[list(demo.BRANDS)]
    found = np.log(brands.odds_ratio / brands.odds_ratio["华为"])
    assert found.tolist() == pytest.approx(list(demo.BRANDS.values()), abs=0.12)
    raw = np.log(brands.ctr / (1 - brands.ctr))
    assert raw["Apple"] - raw["华为"] > demo.BRANDS["Apple"] + 0.2
    odds = np.log(table.odds_ratio)
    assert odds["interstitial", "1"] == pytest.approx(demo.INTERSTITIAL, abs=0.1)
    assert odds["interests", "体育"] == pytest.approx(0.4, abs=0.1)
    assert odds["interests", "汽车"] == pytest.approx(0, abs=0.1)
    assert brands.clicks.to_dict() == log.groupby("brand").click.sum().to_dict()
    assert table.loc["age"].impressions.sum() == len(log)
    assert ((table.low < table.ctr) & (table.ctr < table.high)).all()
    assert {one["factor"] for one in job.result["factors"][:2]} == {"brand", "interstitial"}


def test_a_time_of_day_in_its_own_column_gives_the_same_hours_as_a_timestamp(client):
    log = demo.impressions(500)[["time", "click"]]
    hours = []
    for data in (log, log.assign(time=log.time.dt.strftime("%H:%M"))):
        table = client.submit("ctr.factors", data=data, label="click").wait().table("ctr_factors")
        hours.append(table[table.factor == "time (hour)"].set_index("level").clicks.to_dict())
    expected = log.groupby(log.time.dt.hour.astype(str)).click.sum().to_dict()
    assert hours == [expected, expected]


def test_a_level_with_no_clicks_has_finite_odds_and_rare_levels_are_pooled(client):
    log = arms(a=(300, 60), b=(200, 0), c=(20, 5), d=(10, 1))
    table = client.submit("ctr.factors", data=log, label="click", levels=2).wait()
    table = table.table("ctr_factors").set_index("level")
    assert table.impressions.to_dict() == {"a": 300, "b": 200, "(other)": 30}
    assert 0 < table.odds_ratio["b"] < 0.05
