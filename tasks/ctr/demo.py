"""Generated impressions with planted effects, and the jobs that the demo runs on them."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

# Log odds of a click.
BRANDS = {"华为": 0.0, "小米": 0.3, "Apple": 0.7, "OPPO": -0.4, "vivo": -0.2}
NEW_BRAND = {"荣耀": 1.5}
INTERSTITIAL = 0.9
_APPS = ["游戏", "新闻", "视频", "购物", "社交", "工具"]
_TAGS = np.array(["体育", "汽车", "美妆", "旅游", "理财"])


def impressions(
    rows: int, seed: int = 0, first_day: int = 0, days: int = 14, brands: dict[str, float] = BRANDS
) -> pd.DataFrame:
    """An ad does best in apps of its own kind, which only a model with interactions can learn."""
    rng = np.random.default_rng(seed)
    seconds = np.sort(rng.integers(first_day * 86_400, (first_day + days) * 86_400, rows))
    brand, app, ad = (rng.integers(0, count, rows) for count in (len(brands), 6, 6))
    # Apple's users see more interstitials, so its raw CTR overstates the brand's own effect.
    is_full_screen = rng.random(rows) < np.where(brand == 2, 0.6, 0.2)
    tags, age = rng.integers(1, 2 ** len(_TAGS), rows), rng.integers(16, 70, rows)
    lists = ["|".join(_TAGS[(bits >> np.arange(len(_TAGS))) % 2 == 1]) for bits in range(32)]
    logit = -2.6 + np.array(list(brands.values()))[brand] + INTERSTITIAL * is_full_screen
    logit += 1.5 * (app == ad) + 0.4 * (tags % 2) + 0.3 * (seconds % 86_400 >= 19 * 3600)
    return pd.DataFrame(
        {
            "impression_id": np.arange(rows) + seed * 10**9,
            "time": np.datetime64("2026-03-02") + seconds.astype("timedelta64[s]"),
            "brand": np.array(list(brands))[brand],
            "interstitial": is_full_screen.astype(int),
            "app": np.array(_APPS)[app],
            "ad": np.array(_APPS)[ad],
            "interests": np.array(lists)[tags],
            "age": age,
            "click": (rng.random(rows) < 1 / (1 + np.exp(-logit))).astype(int),
        }
    )


def jobs(folder: Path, scale: int = 1) -> list[tuple[str, dict[str, Any]]]:
    later = BRANDS | NEW_BRAND
    rng = np.random.default_rng(3)
    is_new = rng.random(20_000 * scale) < 0.5
    live_test = {
        "arm": np.where(is_new, "新素材", "对照组"),
        "click": (rng.random(len(is_new)) < np.where(is_new, 0.065, 0.05)).astype(int),
    }
    frames = {
        "impressions": impressions(12_000 * scale),
        "new_impressions": impressions(6_000 * scale, 1, 14, 2, later),
        "requests": impressions(1_000 * scale, 2, 16, 1, later).drop(columns="click"),
        "live_test": pd.DataFrame(live_test),
    }
    paths = {name: folder / f"generated_{name}.csv" for name in frames}
    for name, frame in frames.items():
        frame.to_csv(paths[name], index=False)
    return [
        ("ctr.factors", {"data": paths["impressions"], "label": "click"}),
        ("ctr.train", {"data": paths["impressions"], "label": "click"}),
        ("ctr.update", {"data": paths["new_impressions"]}),
        ("ctr.predict", {"data": paths["requests"], "id": "impression_id", "click_value": 2.5}),
        ("ctr.abtest", {"data": paths["live_test"], "label": "click", "arm": "arm"}),
    ]
