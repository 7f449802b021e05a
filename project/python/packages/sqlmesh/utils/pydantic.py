"""For reading a custom kind's properties."""

from typing import Any


def validate_string(value: Any) -> str:
    return str(getattr(value, "name", value))
