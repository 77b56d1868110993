import numpy as np
import pandas as pd
import pytest
from scipy import stats

from nightmill.client import JobFailed
from nightmill.tasks.ctr import demo
from nightmill.tasks.ctr.maths import experiments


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


def report(**clicks):
    return pd.DataFrame({"arm": list(clicks), "impressions": 5000, "click": clicks.values()})


def test_the_verdict_quotes_the_winners_own_p_value_and_does_not_pick_between_equals(client):
    result = abtest(client, report(A=250, B=300, C=130))
    expected = stats.chi2_contingency([[250, 4750], [300, 4700]], correction=False).pvalue
    assert (result["winner"], result["p_value"]) == ("B", pytest.approx(expected))
    assert "p = 0.028" in result["verdict"]
    result = abtest(client, report(A=250, B=330, C=329))
    assert result["winner"] is None
    assert "'B' and 'C' cannot be told apart" in result["verdict"]
    assert "p = 0.028" in abtest(client, report(A=300, B=250, C=130))["verdict"]


def test_the_impressions_that_a_test_asks_for_find_its_gap_four_times_in_five(client):
    result = abtest(client, report(A=250, B=275))
    assert "more impressions" in result["verdict"]
    each = 5000 + result["more_impressions"] // 2
    draws = np.random.default_rng(0).binomial(each, [0.05, 0.055], (2000, 2))
    found = [experiments.p_value(clicks, (each, each)) < 0.05 for clicks in draws]
    assert np.mean(found) == pytest.approx(0.8, abs=0.03)


def visitors(rng, users=400):
    """Two equal arms, whose users differ much in how often they come and click."""
    visits = rng.geometric(0.05, users)
    clicks = rng.binomial(visits, rng.beta(0.5, 4, users))
    return pd.DataFrame({"arm": np.arange(users) % 2, "impressions": visits, "click": clicks})


def test_repeat_visitors_give_a_false_winner_one_time_in_twenty(client):
    rng, alarms = np.random.default_rng(0), []
    for _ in range(500):
        both = [arm.to_numpy().T[1:] for _, arm in visitors(rng).groupby("arm")]
        shown, clicks = np.sum(both, axis=2).T
        effects = [experiments.design_effect(*arm) for arm in both]
        alarms.append([experiments.p_value(clicks / e, shown / e) < 0.05 for e in (1, effects)])
    naive, allowed = np.mean(alarms, axis=0)
    assert naive > 0.3
    assert allowed == pytest.approx(0.05, abs=0.025)

    log = visitors(rng).rename_axis("person").reset_index().assign(member=["yes", "no"] * 200)
    plain, by_user = (abtest(client, log, user=user) for user in (None, "person"))
    assert (by_user["users"], by_user["split_p_value"]) == (400, pytest.approx(1))
    assert plain["users"] is None
    assert by_user["p_value"] > plain["p_value"]


def test_a_factors_interval_allows_for_users_who_come_back(client):
    log = visitors(np.random.default_rng(0))
    plain, by_user = (
        client.submit("ctr.factors", data=one, label="click").wait().table("ctr_factors")
        for one in (log, log.rename_axis("user_id").reset_index())
    )
    arm = log[log.arm == 0]
    resampled = (arm.sample(frac=1, replace=True, random_state=seed) for seed in range(500))
    low, high = np.quantile(
        [r.click.sum() / r.impressions.sum() for r in resampled], [0.025, 0.975]
    )
    widths = [
        (t.high - t.low)[t.impressions == arm.impressions.sum()].item() for t in (plain, by_user)
    ]
    assert widths[0] < (high - low) / 2
    assert widths[1] == pytest.approx(high - low, rel=0.15)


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
