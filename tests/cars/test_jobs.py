import numpy as np
import pandas as pd
import pytest

from nightmill import DataError, JobFailed
from nightmill.tasks.cars.demo import listings

BAND = ["price", "low", "high"]


def train(client, data, **params):
    return client.submit("cars.train", data=data, target="售价", **params).wait().result


def predict(client, data, **params):
    return client.submit("cars.predict", data=data, **params).wait().table("car_prices")


def test_auto_compares_four_methods_and_prices_new_cars(any_client):
    result, stock = train(any_client, listings(600)), listings(400, seed=1)
    assert list(result["methods"]) == ["linear", "bp", "ga-bp", "ensemble"]
    assert result["method"] == min(result["methods"], key=lambda m: result["methods"][m]["mape"])
    assert list(result["influence"])[-1] == "城市"
    assert result["derived_from_price"] == []
    read_as = result["reading"][0]["columns"]
    assert [read_as[c] for c in ("编号", "名称", "上牌时间", "表显里程")] == [
        "unused: an id",
        "text",
        "date",
        "number in 公里",
    ]

    prices = predict(any_client, stock.drop(columns="售价"), id="编号")
    assert prices["record_id"].tolist() == stock["编号"].tolist()
    assert set(prices["model_version"]) == {1}
    assert np.mean(abs(prices["price"] / stock["售价"] - 1)) < 0.07
    assert 0.84 < stock["售价"].between(prices["low"], prices["high"]).mean() < 0.97


def test_repeats_in_other_cities_and_row_order_change_nothing(client):
    cars = listings(300).drop(columns=["编号"])
    relisted = pd.concat([cars, cars.assign(城市="成都", 售价=cars["售价"] - 0.01)])
    once, twice = (train(client, data, method="linear") for data in (cars, relisted))
    assert twice["held_out_rows"] == 2 * once["held_out_rows"]
    shuffled = train(
        client, pd.concat([cars, cars]).sample(frac=1, random_state=0), method="linear"
    )
    assert shuffled["methods"] == once["methods"]
    assert shuffled["reading"][0]["dropped"] == {"the same car at the same price again": 300}


def test_a_column_derived_from_the_price_is_named_and_the_new_price_is_not(client):
    cars = listings(400)
    new = (cars.groupby(cars["名称"].str[:5])["售价"].transform("max") * 1.6).round(1)
    cars = cars.assign(
        新车价=new, 便宜=(new - cars["售价"]).round(2), 税=(cars["售价"] * 0.1).round(3)
    )
    assert train(client, cars, method="linear")["derived_from_price"] == ["便宜", "税"]


def test_unseen_values_and_blanks_are_fine_but_a_missing_column_or_another_unit_is_named(client):
    train(client, listings(200), method="ensemble")
    stock = listings(8, seed=1)
    odd = stock.assign(品牌="新牌", 名称="never seen", 排量=None, 上牌时间="暂无")
    prices = predict(client, odd)
    assert (
        (prices["low"] > 0) & (prices["low"] < prices["price"]) & (prices["price"] < prices["high"])
    ).all()
    assert predict(client, stock[:1])[BAND].equals(predict(client, stock)[BAND][:1])
    with pytest.raises(DataError, match="no column '排量'"):
        predict(client, stock.drop(columns="排量"))
    with pytest.raises(JobFailed, match=r"'表显里程'.*unit"):
        predict(client, stock.assign(表显里程=stock["表显里程"].str.removesuffix("万公里")))


def test_a_new_model_wins_only_on_rows_that_neither_trained_on(client):
    cars = listings(500)
    first = train(client, cars[:400], method="linear")
    better = train(client, cars, method="bp")
    worse = train(client, cars, method="linear")
    other = train(client, cars.drop(columns="排量"), method="bp")
    assert [r["model"]["champion"] for r in (first, better, worse, other)] == [
        True,
        True,
        False,
        False,
    ]
    # The champion was refitted on every row, yet it is scored as when it had not seen them.
    assert f"against {better['methods']['bp']['mape']:.4g}" in worse["model"]["reason"]
    assert "could not be compared" in other["model"]["reason"]
    assert set(predict(client, cars[:5], model_version=3)["model_version"]) == {3}


def test_gradient_descent_and_other_layers_train_across_chunks(client, monkeypatch):
    options = {"method": "bp", "trainer": "gradient", "hidden": [5], "iterations": 60}
    whole = client.submit("cars.train", data=listings(200), target="售价", **options).wait()
    monkeypatch.setattr("nightmill.tasks.cars.flows._WORK_PER_CHUNK", 2e7)
    pieces = client.submit("cars.train", data=listings(200), target="售价", **options).wait()
    assert len(pieces.chunks()) > len(whole.chunks())
    assert pieces.result["methods"] == whole.result["methods"]
    curve = [value for _, value in pieces.metrics()["bp training error"]]
    assert len(curve) == 61
    assert curve[-1] < curve[0] / 2


def test_auto_compares_the_classic_methods_on_a_sample_of_a_large_file(client, monkeypatch):
    whole = train(client, listings(300))["methods"]
    monkeypatch.setattr("nightmill.tasks.cars.flows._ROWS_TO_COMPARE", 200)
    sampled = train(client, listings(300))["methods"]
    assert sampled["ensemble"] == whole["ensemble"]
    assert sampled["linear"]["mse"] != whole["linear"]["mse"]


def test_a_budget_lets_the_genetic_algorithm_try_that_many_settings(client):
    handle = client.submit(
        "cars.train", data=listings(80), target="售价", method="ensemble", budget=8
    ).wait()
    steps = [chunk["step"] for chunk in handle.chunks()]
    assert (steps.count("cars.breed_settings"), steps.count("cars.assess")) == (2, 1 + 8 + 2)


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda cars: cars[:20], "at least 30 different cars"),
        (lambda cars: cars.assign(售价=5), "nothing to learn"),
        (lambda cars: cars[["售价"]], "No column besides"),
        (lambda cars: cars.assign(售价=["贵", *cars["售价"][1:]]), "row 1, column '售价'"),
    ],
)
def test_listings_that_cannot_teach_fail_with_the_reason(client, change, says):
    with pytest.raises(JobFailed, match=says):
        train(client, change(listings(100)))


def test_ga_bp_values_real_listings_through_the_command(mill, real_data):
    cars = pd.read_csv(real_data / "cars/guazi.csv", dtype=str).drop_duplicates(
        ["名称", "表显里程", "上牌时间"]
    )
    is_test = np.arange(len(cars)) % 5 == 4
    cars[~is_test].to_csv(mill.folder / "train.csv", index=False)
    mill.run("run", "cars.train", "--data", "train.csv", "--target", "售价", "--method", "ga-bp")
    prices = predict(mill.client(inline=True), cars[is_test])["price"]
    assert np.corrcoef(prices, cars["售价"][is_test].astype(float))[0, 1] > 0.9
