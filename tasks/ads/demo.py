"""A generated TV station: its survey, households, slots, rate card and bids."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

CATEGORIES = ["化妆品", "药品", "食品", "家居", "学习用品", "花草"]


def survey(rows: int, seed: int = 0) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    age, is_female = rng.integers(12, 80, rows), rng.random(rows) < 0.5
    hobby = rng.choice(["阅读", "运动", "园艺", "烹饪"], rows)
    field = rng.choice(["教育", "医疗", "制造", "服务"], rows)
    income, education = rng.lognormal(8.6, 0.4, rows).round(-2), rng.integers(1, 6, rows)
    hours, bought = rng.gamma(4, 0.6, rows).round(1), rng.poisson(3, rows)
    odds = [
        3 * is_female - abs(age - 30) / 10,
        (age - 52) / 8 + (field == "医疗"),
        2.5 * (hobby == "烹饪") + hours / 2 - 1.5,
        2 * np.log(income / 5400) + bought / 2 - abs(age - 42) / 9,
        (26 - age) / 8 + 2 * (hobby == "阅读") + education / 3,
        3.5 * (hobby == "园艺") + (age - 90) / 20,
    ]
    wants = (np.array(odds) + rng.logistic(size=(len(odds), rows)) > 0).astype(int)
    answers = {
        "户号": np.char.mod("H%07d", np.arange(rows)),
        "年龄": age,
        "性别": np.where(is_female, "女", "男"),
        "爱好": hobby,
        "行业": field,
        "月收入": income,
        "学历": education,
        "收视时长": hours,
        "购买件数": bought,
    }
    return pd.DataFrame(answers | dict(zip(CATEGORIES, wants, strict=True)))


def rate_card(slots: int) -> pd.DataFrame:
    """An evening that peaks in the middle."""
    peak = np.sin(np.linspace(0.4, 2.7, slots)) ** 2
    minutes = np.linspace(18 * 60, 23 * 60, slots).astype(int)
    return pd.DataFrame(
        {
            "slot": [f"晚间{at + 1:02}" for at in range(slots)],
            "start": [f"{minute // 60}:{minute % 60:02}" for minute in minutes],
            "capacity_s": np.resize([90, 120, 60], slots),
            "price_5s": (1000 + 3000 * peak).round(-1),
        }
    )


def factors(card: pd.DataFrame, seed: int = 0) -> pd.DataFrame:
    noise = np.random.default_rng(seed).lognormal(0, 0.2, (2, len(card)))
    return card[["slot"]].assign(
        viewership=(card["price_5s"] / 800 * noise[0]).round(2),
        competitor_price=(card["price_5s"] * noise[1]).round(-1),
    )


def audience(card: pd.DataFrame, households: pd.DataFrame, seed: int = 0) -> pd.DataFrame:
    """Older viewers watch earlier."""
    when = (80 - households["年龄"]) / 68 + np.random.default_rng(seed).normal(
        0, 0.2, len(households)
    )
    at = np.clip(when * len(card), 0, len(card) - 1).astype(int)
    return pd.DataFrame({"record_id": households["户号"], "slot": card["slot"].to_numpy()[at]})


def bids(card: pd.DataFrame, each: int = 8, seed: int = 0) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    slots = card.loc[card.index.repeat(each)]
    advertisers = np.concatenate([rng.permutation(3 * each)[:each] for _ in card.index])
    seconds = rng.choice([5, 15, 30], len(slots), p=[0.2, 0.4, 0.4])
    rates = slots["price_5s"].to_numpy() * rng.lognormal(0.2, 0.3, len(slots))
    return pd.DataFrame(
        {
            "slot": slots["slot"].to_numpy(),
            "advertiser": [f"广告主{number + 1:02}" for number in advertisers],
            "seconds": seconds,
            "amount": (rates * seconds / 5).round(-1),
            "category": np.array(CATEGORIES)[advertisers % len(CATEGORIES)],
        }
    )


def jobs(folder: Path, scale: int = 1) -> list[tuple[str, dict[str, Any]]]:
    card, answers = rate_card(18 * scale), survey(800 * scale)
    answers.loc[::200, "性别"] = "男,女"
    households = survey(2000 * scale, seed=1).drop(columns=CATEGORIES)
    tables = {
        "survey": answers,
        "households": households,
        "rate_card": card,
        "slots": factors(card),
        "audience": audience(card, households),
        "bids": bids(card),
    }
    path = {name: folder / f"generated_{name}.csv" for name in tables}
    for name, table in tables.items():
        table.to_csv(path[name], index=False)
    sale = {"rate_card": path["rate_card"], "audience": path["audience"], "cycle": "2025-03"}
    return [
        ("ads.train", {"data": path["survey"], "label": CATEGORIES}),
        ("ads.match", {"data": path["households"], "id": "户号"}),
        ("ads.price", {"slots": path["slots"], **sale}),
        ("ads.auction", {"bids": path["bids"], **sale}),
    ]
