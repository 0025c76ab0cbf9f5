"""The `digest` and `limit` keys of a pipeline, and the `hours` of a step."""

import re
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, Field, model_validator

from mcl_actions.documents.keys import YAML_MAP
from mcl_actions.durations import Duration
from mcl_actions.weekly import known_zone, tidied, weekday_of, weekdays_in

_DAY = 86400
_A_MONDAY = date(2024, 1, 1)
_AT = re.compile(r"(?:([a-z]{3,9})\s+)?([01]?\d|2[0-3]):([0-5]\d)")
_CLOCK = r"(?:[01]?\d|2[0-3]):[0-5]\d|24:00"
_HOURS = re.compile(rf"(?:([a-z][a-z ,-]*) )?({_CLOCK})-({_CLOCK})(?: (\S+))?", re.IGNORECASE)


def _read_at(text: str) -> tuple[int | None, time]:
    if found := _AT.fullmatch(text.strip().lower()):
        weekday = weekday_of(found[1] or "")
        if weekday is not None or not found[1]:
            return weekday, time(int(found[2]), int(found[3]))
    raise ValueError(f'\'{text}\' is not a time; write one such as "09:00" or "Monday 09:00"')


def _checked_at(text: str) -> str:
    _read_at(text)
    return text


class Digest(BaseModel):
    """Many events, one execution."""

    model_config = YAML_MAP

    every: Duration
    """The period. Without `at`, it starts with the first event."""
    at: Annotated[str, AfterValidator(_checked_at)] | None = None
    """A time of day, or a weekday and a time, on which periods end: `"09:00"`, `"Monday 09:00"`."""
    timezone: Annotated[str, AfterValidator(known_zone)] = "UTC"
    """The time zone of `at`."""
    by: str | None = None
    """A field of the entity or the event. There is one digest for each of its values."""

    @model_validator(mode="after")
    def _fits_the_calendar(self) -> "Digest":
        if self.at and self.every % _DAY and _DAY % self.every:
            raise ValueError("with `at`, `every` must be whole days or divide a day evenly")
        if self.at and _read_at(self.at)[0] is not None and self.every % (7 * _DAY):
            raise ValueError("with a weekday in `at`, `every` must be whole weeks")
        return self

    def closes_after(self, now: float) -> float:
        """When a digest that opens now is sent. Wall-clock times hold across daylight saving."""
        if self.at is None:
            return now + self.every
        zone, period = ZoneInfo(self.timezone), timedelta(seconds=self.every)
        weekday, time_of_day = _read_at(self.at)
        origin = datetime.combine(_A_MONDAY + timedelta(days=weekday or 0), time_of_day, zone)
        closes = origin + period * ((datetime.fromtimestamp(now, zone) - origin) // period)
        while closes.timestamp() <= now:
            closes += period
        return closes.timestamp()


@dataclass(frozen=True, slots=True)
class Hours:
    """The times of the week at which a step may run. A span that ends before it starts passes midnight."""

    text: str
    weekdays: frozenset[int]
    start: time
    end: time
    zone: ZoneInfo

    def __str__(self) -> str:
        return self.text

    def includes(self, now: float) -> bool:
        return self.opens_after(now) == now

    def opens_after(self, now: float) -> float:
        """The first moment within the hours, from now on."""
        today = datetime.fromtimestamp(now, self.zone).date()
        for day in (today + timedelta(days=ahead) for ahead in range(-1, 8)):
            closes = datetime.combine(day + timedelta(days=self.end <= self.start), self.end, self.zone)
            if day.weekday() in self.weekdays and closes.timestamp() > now:
                return max(now, datetime.combine(day, self.start, self.zone).timestamp())
        raise ValueError("hours need at least one day")


def parse_hours(written: object) -> Hours:
    text = tidied(written)
    if not (found := _HOURS.fullmatch(text)):
        raise ValueError('write days, times and a time zone, as in "Mon-Fri 09:00-18:00 Europe/Berlin"')
    start, end = (time(int(clock[:-3]) % 24, int(clock[-2:])) for clock in (found[2], found[3]))
    if found[2] == "24:00" or (start == end and found[3] != "24:00"):
        raise ValueError(f"{found[2]}-{found[3]} is no span of time; for whole days, write 00:00-24:00")
    return Hours(text, weekdays_in(found[1]), start, end, ZoneInfo(known_zone(found[4] or "UTC")))


class Limit(BaseModel):
    """The most entities that a pipeline writes to in a period. The excess is held until it is released."""

    model_config = YAML_MAP

    entities: int = Field(1000, ge=1)
    """How many."""
    per: Duration = 3600.0
    """The period."""
