"""Durations and counts, as a person reads them."""

import math


def lasting(seconds: float) -> str:
    """Spell a duration in its two largest units, as `3 h 20 min`."""
    left = round(seconds)
    parts: list[str] = []
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        amount, left = divmod(left, size)
        if amount or parts:
            parts.append(f"{amount} {unit}" if amount else "")
    return " ".join(filter(None, parts[:2])) or "0 s"


def people(count: float | None, beside: float | None = None) -> str:
    """Format a count, with a decimal below 100, or as many as tell it from the figure `beside` it."""
    if count is None or math.isnan(count):
        return "\N{EN DASH}"
    decimals = int(count < 100)
    while beside is not None and decimals < 4 and count != beside and round(count, decimals) == round(beside, decimals):
        decimals += 1
    text = f"{count:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text
