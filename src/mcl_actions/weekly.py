"""Days of the week, time zones and weekly deadlines, as people write them."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DEADLINES = re.compile(r"(?:([a-z][a-z ,-]*) )?([01]?\d|2[0-3]):([0-5]\d)(?: (\S+))?", re.IGNORECASE)


def weekday_of(word: str) -> int | None:
    return next((n for n, day in enumerate(_WEEKDAYS) if word[2:] and day.startswith(word.lower())), None)


def weekdays_in(spans: str | None) -> frozenset[int]:
    """From `Mon-Fri` or `Sat,Sun`; all seven by default."""
    return frozenset(day for span in (spans or "mon-sun").replace(",", " ").split() for day in _days_in(span))


def _days_in(span: str) -> list[int]:
    """A range may pass the week's end, as `Sun-Thu` does."""
    start, dash, end = span.partition("-")
    first, last = weekday_of(start), weekday_of(end if dash else start)
    if first is None or last is None:
        raise ValueError(f"'{span}' is not a day or a range of days; write them as in Mon-Fri or Sat,Sun")
    return [(first + ahead) % 7 for ahead in range((last - first) % 7 + 1)]


def tidied(written: object) -> str:
    """With single spaces, and a plain hyphen for each dash."""
    return re.sub(r" ?[-\u2013\u2014] ?", "-", " ".join(str(written).split()))


@cache
def known_zone(name: str) -> str:
    for zone in available_timezones():
        if zone.lower() == name.lower():
            return zone
    raise ValueError(f"'{name}' is not a time zone; write one such as Europe/Berlin or America/New_York")


@dataclass(frozen=True, slots=True)
class Deadlines:
    """A time on the wall clock, on some days of each week."""

    text: str
    weekdays: frozenset[int]
    time_of_day: time
    zone: ZoneInfo

    def after(self, moment: datetime) -> datetime:
        return min(each for each in self._around(moment) if each > moment)

    def up_to(self, moment: datetime) -> datetime:
        return max(each for each in self._around(moment) if each <= moment)

    def _around(self, moment: datetime) -> list[datetime]:
        """In UTC, since Python compares two times of one zone by the wall clock."""
        today = moment.astimezone(self.zone).date()
        days = (today + timedelta(days=ahead) for ahead in range(-8, 9))
        return [
            datetime.combine(day, self.time_of_day, self.zone).astimezone(UTC)
            for day in days
            if day.weekday() in self.weekdays
        ]


def parse_deadlines(written: object) -> Deadlines:
    text = tidied(written)
    if not (found := _DEADLINES.fullmatch(text)):
        raise ValueError(f"'{text}' is not a deadline; write one such as \"Mon-Fri 07:00 Europe/Berlin\"")
    days, hour, minute, zone = found.groups()
    return Deadlines(
        text, weekdays_in(days), time(int(hour), int(minute)), ZoneInfo(known_zone(zone or "UTC"))
    )
