"""Lengths of time as people type them."""

import re

from guard.core.errors import UsageError
from guard.core.text.redact import escape

_UNITS = {"s(ec(ond)?s?)?": 1, "m(in(ute)?s?)?": 60, "h((ou)?rs?)?": 3600, "d(ays?)?": 86400, "w(eeks?)?": 604800}
_PART = r"\s*([0-9]{1,9}(?:\.[0-9]{1,9})?)\s*([a-z]+)\s*"


def seconds_in(text: str) -> float:
    parts = re.findall(_PART, text.lower()) if re.fullmatch(f"(?:{_PART}){{1,5}}", text.lower()) else []
    units = [next((size for name, size in _UNITS.items() if re.fullmatch(name, unit)), 0) for _, unit in parts]
    if text.strip() != "0" and not (units and all(units)):
        raise UsageError(f"`{escape(text)}` is not a length of time.", "Give a unit, as in 90s, 10m, 1h30m or 2d.")
    return sum(float(number) * size for (number, _), size in zip(parts, units, strict=True))
