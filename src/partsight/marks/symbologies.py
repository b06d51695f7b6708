"""The symbologies that can be read, and the parsing of a request for some of them."""

import re
from collections.abc import Iterable
from enum import StrEnum

from partsight.errors import InputError


class Symbology(StrEnum):
    """A kind of code. Of several codes on one label, the earliest here is the primary one."""

    DATA_MATRIX = "datamatrix"
    QR_CODE = "qrcode"
    AZTEC = "aztec"
    PDF417 = "pdf417"
    CODE128 = "code128"
    DATABAR = "databar"
    CODE93 = "code93"
    CODE39 = "code39"
    EAN13 = "ean13"
    EAN8 = "ean8"
    UPCE = "upce"
    ITF = "itf"
    CODABAR = "codabar"


type SymbologyNames = str | Iterable[str] | None

DEFAULT_SYMBOLOGIES = frozenset({Symbology.DATA_MATRIX})

_SYMBOLOGIES_BY_NAME: dict[str, Iterable[Symbology]] = {
    **{symbology.value: [symbology] for symbology in Symbology},
    "all": Symbology,
    "qr": [Symbology.QR_CODE],
    "gs1128": [Symbology.CODE128],
    "upca": [Symbology.EAN13],  # UPC-A is EAN-13 with a leading zero.
}


def parse_symbologies(symbologies: SymbologyNames) -> frozenset[Symbology]:
    """Return the set that `symbologies` names, in a list or separated by commas; None gives the default.

    Letter case, spaces, hyphens and underscores are ignored.
    """
    if symbologies is None:
        return DEFAULT_SYMBOLOGIES
    text = (
        ",".join(map(str, symbologies))
        if isinstance(symbologies, list | tuple | set | frozenset)
        else symbologies
    )
    names = [name for name in re.sub(r"[\s_-]", "", str(text)).lower().split(",") if name]
    if not names or not set(names) <= _SYMBOLOGIES_BY_NAME.keys():
        raise InputError(f"symbologies={text!r} is invalid; give all, or some of {', '.join(Symbology)}.")
    return frozenset(symbology for name in names for symbology in _SYMBOLOGIES_BY_NAME[name])
