"""Generated listings, typed the way that a Chinese listing site shows them."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

_MAKES = {
    "青云": 9.0,
    "北辰": 13.0,
    "远帆": 19.0,
    "银杉": 28.0,
    "赤兔": 45.0,
}  # made up; new, in 万
_TRIMS = {"基本型": 1.0, "舒适型": 1.1, "豪华型": 1.3}


def listings(rows: int, seed: int = 0) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    make, trim = rng.choice(list(_MAKES), rows), rng.choice(list(_TRIMS), rows)
    series, months = rng.integers(1, 6, rows), rng.integers(6, 150, rows)
    mileage = np.round(months / 10 * rng.lognormal(0, 0.4, rows), 2)
    litres, is_automatic = (
        np.round(1.2 + 0.2 * series + 0.2 * rng.integers(0, 2, rows), 1),
        rng.random(rows) < 0.7,
    )
    new = np.array([_MAKES[m] * _TRIMS[t] for m, t in zip(make, trim, strict=True)])
    worn = np.exp(-months / 110 - mileage / 60 + rng.normal(0, 0.05, rows))
    year, month = np.divmod(2025 * 12 - months, 12)
    return pd.DataFrame(
        {
            "编号": [f"{seed}{row:06}" for row in range(rows)],
            "名称": [
                f"{m} S{s} {y}款 {t}" for m, s, y, t in zip(make, series, year, trim, strict=True)
            ],
            "品牌": make,
            "上牌时间": [f"{y}年{m + 1}月" for y, m in zip(year, month, strict=True)],
            "表显里程": [f"{km}万公里" for km in mileage],
            "排量": litres,
            "变速箱": np.where(is_automatic, "自动", "手动"),
            "城市": rng.choice(["成都", "武汉", "杭州", "西安"], rows),
            "售价": np.round(new * (0.7 + 0.15 * series) * (1 + 0.08 * is_automatic) * worn, 2),
        }
    )


def jobs(folder: Path, scale: int = 1) -> list[tuple[str, dict[str, Any]]]:
    sold, stock = folder / "generated_listings.csv", folder / "generated_stock.csv"
    listings(1200 * scale).to_csv(sold, index=False)
    listings(200 * scale, seed=1).drop(columns="售价").to_csv(stock, index=False)
    return [
        ("cars.train", {"data": sold, "target": "售价"}),
        ("cars.predict", {"data": stock, "id": "编号"}),
    ]
