"""Schedules as `nightmill.toml` gives them, and their due times."""

import re
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from itertools import count
from typing import Any, Literal, Self
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from tzlocal import get_localzone

from nightmill.storage.errors import DataError, near_match
from nightmill.storage.settings import Settings

_CYCLE = re.compile(r"([1-9]\d{0,5})? *(second|minute|hour|day|week)s?")


class Entry(BaseModel):
    model_config = ConfigDict(extra="forbid")

    job: str
    params: dict[str, Any] = {}


class Schedule(BaseModel):
    model_config = ConfigDict(extra="forbid")

    job: str | None = None
    params: dict[str, Any] = {}
    jobs: list[Entry] = []
    cron: str | None = None
    every: str | None = None
    start: datetime | date | None = None
    timezone: str | None = None
    missed: Literal["latest", "all", "none"] = "latest"
    overlap: Literal["queue", "skip", "alongside"] = "queue"
    skip_unchanged: bool = False
    notify_success: bool = False

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if bool(self.job) == bool(self.jobs):
            raise ValueError("give either `job` or a list of `jobs`")
        if bool(self.cron) == bool(self.every):
            raise ValueError("give either `cron` or `every`")
        if self.every and not (_CYCLE.fullmatch(self.every) and self.start):
            raise ValueError('a cycle needs `every`, such as "14 days", and a `start` date')
        try:
            next(self.times_after(0), None)
        except CronSimError as error:
            raise ValueError(f"cron '{self.cron}': {error}") from None
        except (KeyError, ValueError, OSError):
            raise ValueError(f"'{self.timezone}' is no time zone; try Asia/Shanghai") from None
        return self

    @property
    def entries(self) -> list[Entry]:
        """`params` beside `jobs` goes to each of them."""
        entries = self.jobs or [Entry(job=self.job or "")]
        return [Entry(job=one.job, params=self.params | one.params) for one in entries]

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone or get_localzone().key or "UTC")

    @property
    def timing(self) -> str:
        start = f" from {self.start}" if self.start else ""
        return f"{self.cron or f'every {self.every}'}{start} ({self.zone.key})"

    def localised(self, moment: datetime | date) -> datetime:
        if not isinstance(moment, datetime):
            moment = datetime(moment.year, moment.month, moment.day)
        return moment.astimezone(self.zone) if moment.tzinfo else moment.replace(tzinfo=self.zone)

    def times_after(self, after: float) -> Iterator[datetime]:
        """Compared as timestamps, since local times repeat when the clocks go back."""
        if self.start:
            after = max(after, self.localised(self.start).timestamp() - 1)
        if self.cron:
            times: Iterator[datetime] = CronSim(self.cron, datetime.fromtimestamp(after, self.zone))
        else:
            times = self._cycle_near(after)
        return (due for due in times if due.timestamp() > after)

    def _cycle_near(self, after: float) -> Iterator[datetime]:
        match = _CYCLE.fullmatch(self.every or "")
        assert match and self.start
        length = timedelta(**{f"{match[2]}s": int(match[1] or 1)})
        start, zone = self.localised(self.start), self.zone
        for number in count(max(0, int((after - start.timestamp()) / length.total_seconds()) - 1)):
            # Days keep their time of day across a clock change; hours keep their length.
            if match[2] in ("day", "week"):
                yield datetime.fromtimestamp((start + number * length).timestamp(), zone)
            else:
                yield datetime.fromtimestamp(
                    start.timestamp() + number * length.total_seconds(), zone
                )


def load(settings: Settings) -> dict[str, Schedule | str]:
    """Each schedule, or what is wrong with it."""
    tables = settings.read_config().get("schedules", {})
    if not isinstance(tables, dict):
        raise DataError(f"{settings.config}: write each schedule as a table, [schedules.NAME].")
    found: dict[str, Schedule | str] = {}
    for name, table in tables.items():
        try:
            found[name] = Schedule.model_validate(table)
        except ValidationError as error:
            found[name] = " ".join(map(_explained, error.errors()))
    return found


def _explained(problem: Any) -> str:
    place = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        return f"Unknown key '{place}'. {near_match(place, Schedule.model_fields)}"
    return f"{place}: {problem['msg']}.".removeprefix(": ").replace("Value error, ", "")
