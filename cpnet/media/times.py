"""Durations, moments and dates as people and recorders write them."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from cpnet.errors import UsageError

UNIT_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
LONGEST = timedelta(days=36500)
DURATION_PART = rf"(\d+(?:\.\d+)?|\.\d+) ?({'|'.join(sorted(UNIT_SECONDS, key=len, reverse=True))})\s*"
DATE_IN_PATH = re.compile(r"(?<!\d)((?:19|20)\d\d)([-/_.]?)(0[1-9]|1[0-2])\2(0[1-9]|[12]\d|3[01])(?=(?:\d{6})?(?!\d))")


def parse_duration(text: str) -> timedelta:
    """Read a duration such as `10s`, `0.5s`, `2m`, `1h30m` or `3d`; a bare number is seconds."""
    spelt = text.strip().lower()
    spelt += "s" * spelt.replace(".", "", 1).isdecimal()
    if re.fullmatch(f"(?:{DURATION_PART})+", spelt):
        seconds = sum(float(number) * UNIT_SECONDS[unit] for number, unit in re.findall(DURATION_PART, spelt))
        if seconds <= LONGEST.total_seconds():
            return timedelta(seconds=seconds)
    raise UsageError(f"{text!r} is not a duration such as 10s, 0.5s, 2m or 1h")


def parse_moment(text: str, zone: tzinfo) -> datetime:
    """An ISO date or time, in `zone` unless it has an offset, or a duration before now."""
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text.strip())
        return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)
    if text.strip()[-1:].isalpha():  # A bare 2025 is more likely a year than seconds.
        with suppress(UsageError):
            return datetime.now(UTC) - parse_duration(text)
    raise UsageError(f"{text!r} is not a time such as 2025-01-10, 2025-01-10T08:30+01:00 or 3d (three days ago)")


def plausible(stated: datetime) -> datetime | None:
    """Return the time, or None if it is one that a camera gives when its clock was never set."""
    return stated if 1970 < stated.year < 2100 else None


def day_in_path(path: str) -> date | None:
    """The last year-first date in the path."""
    if found := DATE_IN_PATH.findall(path):
        year, _, month, day = found[-1]
        with suppress(ValueError):
            return date(int(year), int(month), int(day))
    return None


def day_span(day: date, zone: tzinfo) -> tuple[datetime, datetime]:
    """Return the UTC start and end of a local day."""
    start, end = (datetime.combine(day + timedelta(days), time(), zone).astimezone(UTC) for days in (0, 1))
    return start, end


@dataclass(frozen=True)
class Window:
    """A period, from `since` up to but not including `until`. Either may be open."""

    since: datetime | None = None
    until: datetime | None = None

    @classmethod
    def parse(cls, since: str | None, until: str | None, zone: tzinfo) -> "Window":
        """Read `--since` and `--until`, in `zone` unless they have an offset."""
        start, end = (None if text is None else parse_moment(text, zone) for text in (since, until))
        if start and end and start >= end:
            raise UsageError(f"--since {since} is not before --until {until}")
        return cls(start, end)

    def __bool__(self) -> bool:
        return bool(self.since or self.until)

    def excludes(self, start: datetime, end: datetime | None) -> bool:
        """Whether a span lies wholly outside. `end` is None if unknown, and `start` for a single moment."""
        too_early = self.since and end and start < self.since and end <= self.since
        return bool(too_early or (self.until and start >= self.until))
