"""Times in UTC."""

from __future__ import annotations

import re
from datetime import date, datetime, timedelta, timezone
from typing import Union

TimeLike = Union[date, datetime, str, int, float]
DatetimeRange = tuple[datetime, datetime]
DatetimeRanges = list[DatetimeRange]

UTC = timezone.utc
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAYS_FROM_TODAY = {"yesterday": -1, "today": 0, "tomorrow": 1}


def now() -> datetime:
    return datetime.now(UTC).replace(second=0, microsecond=0)


def to_datetime(value: TimeLike) -> datetime:
    """A number counts milliseconds since 1970."""
    if isinstance(value, (int, float)):
        return _EPOCH + timedelta(milliseconds=value)
    if isinstance(value, str):
        value = _parse(value.strip())
    if not isinstance(value, datetime):
        value = datetime(value.year, value.month, value.day)
    return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


def _parse(text: str) -> date:
    if text in _DAYS_FROM_TODAY:
        return now().date() + timedelta(days=_DAYS_FROM_TODAY[text])
    if ago := re.fullmatch(r"(\d+) (minute|hour|day|week)s? ago", text):
        then = now() - timedelta(**{f"{ago[2]}s": int(ago[1])})
        return then.date() if ago[2] in ("day", "week") else then
    # Before 3.11, Python reads only fractions of three or six digits, and no `Z`.
    text = re.sub(r"\.(\d+)", lambda digits: f".{digits[1]:0<6.6}", text)
    return datetime.fromisoformat(re.sub(r"(Z| UTC)$", "+00:00", text))


def to_date(value: TimeLike) -> date:
    return to_datetime(value).date()


def to_timestamp(value: TimeLike) -> int:
    return (to_datetime(value) - _EPOCH) // timedelta(milliseconds=1)


def to_ds(value: TimeLike) -> str:
    return to_date(value).isoformat()


def to_ts(value: TimeLike) -> str:
    return to_datetime(value).replace(tzinfo=None).isoformat(" ")


def to_tstz(value: TimeLike) -> str:
    return to_datetime(value).isoformat(" ")


def yesterday() -> datetime:
    return to_datetime("yesterday")


def yesterday_ds() -> str:
    return to_ds("yesterday")
