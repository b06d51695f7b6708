"""Length units, as users give them and as files state them."""

import re
from typing import Literal

from partsight.errors import InputError

Units = Literal["mm", "cm", "m", "in"]
MM_PER_UNIT = {"mm": 1.0, "cm": 10.0, "m": 1000.0, "in": 25.4}
MM_PER_FILE_UNIT = MM_PER_UNIT | {
    "nm": 1e-6,
    "um": 1e-3,
    "dm": 100.0,
    "km": 1e6,
    "mil": 0.0254,
    "ft": 304.8,
    "us-ft": 1_200_000 / 3937,
}
_METRE = r"(?:met(?:er|re)s?|mètres?)"
_SPELLINGS_BY_UNIT = {
    "nm": f"nano{_METRE}",
    "um": f"[\u00b5\u03bc]m|mi[ck]ro{_METRE}|microns?",
    "mm": f"milli{_METRE}",
    "cm": f"[cz]enti{_METRE}",
    "dm": f"deci{_METRE}",
    "m": _METRE,
    "km": f"kilo{_METRE}",
    "mil": "mils|thou",
    "in": "inch|inches|zoll",
    "ft": "foot|feet",
    "us-ft": "usft|ftus",
}


def parse_unit(word: str) -> str | None:
    """Return the key of `MM_PER_FILE_UNIT` that `word` spells, in any letter case, or None."""
    spellings = _SPELLINGS_BY_UNIT.items()
    return next((unit for unit, pattern in spellings if re.fullmatch(f"{unit}|{pattern}", word, re.I)), None)


def get_mm_per_unit(units: str | None) -> float:
    """Return the millimetres per unit of `units`, in any letter case; None means millimetres."""
    try:
        return MM_PER_UNIT[(units or "mm").lower()]
    except KeyError:
        raise InputError(f"units={units!r} is not a unit; use one of {', '.join(MM_PER_UNIT)}.") from None
