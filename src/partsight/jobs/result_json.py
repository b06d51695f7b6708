"""The JSON objects that the command line prints and the HTTP API returns."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from partsight.identification.identity import Identity

if TYPE_CHECKING:
    from partsight.inspection.result import Inspection


def build_identification_json(
    file: str, objects: Sequence[Identity], among: Iterable[str] | None = None
) -> dict[str, Any]:
    """Return the JSON of the `objects` in `file`. `among` lists a part once per expected copy."""
    counts = Counter(identity.part for identity in objects if identity.part is not None)
    missing = {} if among is None else {"missing": list((Counter(among) - counts).elements())}
    return {
        "file": file,
        "objects": [identity.as_dict() for identity in objects],
        "counts": dict(sorted(counts.items())),
        **missing,
    }


def build_inspection_json(file: str, inspection: Inspection) -> dict[str, Any]:
    """Return the JSON of the `inspection` of `file`."""
    return {"file": file, **inspection.as_dict()}
