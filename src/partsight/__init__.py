"""Part identification and inspection. Each public name imports its libraries on first use."""

import importlib
from typing import TYPE_CHECKING, Any

from partsight.errors import InputError

if TYPE_CHECKING:
    from partsight.files.scans.depth_image import load_depth_image
    from partsight.jobs.catalogue import Catalogue
    from partsight.jobs.decomposition import decompose
    from partsight.jobs.inspection.cad_inspection import inspect
    from partsight.jobs.mark_reading import read
    from partsight.jobs.parts.inspection_plan import plan_inspection
    from partsight.jobs.quality.gauge_studies import study_gauge
    from partsight.jobs.surface import Surface
    from partsight.line.line_station import open_line
    from partsight.mixture.bits import PackedBits
    from partsight.mixture.estimator import BernoulliMixture

__all__ = [
    "BernoulliMixture",
    "Catalogue",
    "InputError",
    "PackedBits",
    "Surface",
    "decompose",
    "inspect",
    "load_depth_image",
    "open_line",
    "plan_inspection",
    "read",
    "study_gauge",
]

_MODULES_BY_NAME = {
    "BernoulliMixture": "partsight.mixture.estimator",
    "Catalogue": "partsight.jobs.catalogue",
    "PackedBits": "partsight.mixture.bits",
    "Surface": "partsight.jobs.surface",
    "decompose": "partsight.jobs.decomposition",
    "inspect": "partsight.jobs.inspection.cad_inspection",
    "open_line": "partsight.line.line_station",
    "load_depth_image": "partsight.files.scans.depth_image",
    "plan_inspection": "partsight.jobs.parts.inspection_plan",
    "read": "partsight.jobs.mark_reading",
    "study_gauge": "partsight.jobs.quality.gauge_studies",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module 'partsight' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(_MODULES_BY_NAME[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
