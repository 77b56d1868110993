"""Generated films, and generated pairs of text and summary."""

import csv
import random
from pathlib import Path
from typing import Any

_WORDS = {
    "武侠": "江湖 剑客 掌门 秘籍 复仇 门派 比武 镖局 客栈 侠女 师父 恩怨 武林 刀法",
    "科幻": "飞船 星球 机器人 宇航员 未来 实验室 外星 基地 时空 能源 舰队 信号 克隆 轨道",
    "爱情": "婚礼 初恋 重逢 误会 情书 校园 告白 分手 约会 思念 咖啡馆 恋人 承诺 青春",
    "犯罪": "警察 卧底 劫匪 证据 凶手 案件 银行 追捕 线索 黑帮 审讯 监狱 侦探 赃款",
    "战争": "战场 士兵 将军 阵地 突围 情报 游击队 炮火 前线 战友 撤退 指挥部 俘虏 冲锋",
    "乡村": "村庄 丰收 果园 村长 致富 水渠 山路 合作社 老乡 麦田 支教 集市 返乡 养殖",
}
_EVERYDAY = "生活 朋友 发现 决定 终于 故事 一天 开始 面对 秘密 家人 城市 命运 相遇 困难 希望"
_SURNAMES, _NAMES = "赵钱孙李周吴郑王冯陈", "明华强丽军芳平静伟敏"


def _story(rng: random.Random, genre: str) -> tuple[str, str]:
    """A synopsis and its summary."""
    subjects = rng.sample(_WORDS[genre].split(), 5)
    words = subjects + rng.choices(subjects, k=6) + rng.choices(_EVERYDAY.split(), k=7)
    rng.shuffle(words)
    clauses = ["的".join(words[at : at + 2]) + words[at + 2] for at in range(0, len(words), 3)]
    return "，".join(clauses) + "。", f"{genre}故事：{subjects[0]}与{subjects[1]}"


def write_catalogue(path: Path, films: int, seed: int = 0) -> Path:
    rng = random.Random(seed)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["编号", "片名", "类型", "导演", "地区", "简介"])
        for number in range(1, films + 1):
            genre = rng.choice(list(_WORDS))
            synopsis, summary = _story(rng, genre)
            director = rng.choice(_SURNAMES) + rng.choice(_NAMES)
            region = rng.choice(["中国大陆", "中国大陆", "中国大陆 / 中国香港", "美国"])
            title = summary.partition("：")[2]
            writer.writerow([f"F{number:05}", title, genre, director, region, synopsis])
    return path


def write_pairs(path: Path, pairs: int, seed: int = 1) -> Path:
    """In the LCSTS format."""
    rng = random.Random(seed)
    with path.open("w", encoding="utf-8") as file:
        for number in range(pairs):
            synopsis, summary = _story(rng, rng.choice(list(_WORDS)))
            file.write(f"<doc id={number}>\n  <summary>\n    {summary}\n  </summary>\n")
            file.write(f"  <short_text>\n    {synopsis}\n  </short_text>\n</doc>\n")
    return path


def jobs(folder: Path, scale: int = 1) -> list[tuple[str, dict[str, Any]]]:
    pairs = write_pairs(folder / "generated_pairs.txt", 1200 * scale)
    films = write_catalogue(folder / "generated_films.csv", 1500 * scale)
    columns = {"data": str(films), "id": "编号", "text": "简介", "title": "片名"}
    return [
        ("films.summariser", {"pairs": str(pairs), "hidden": 64, "epochs": 5}),
        ("films.similar", columns | {"genre": "类型", "director": "导演"}),
    ]
