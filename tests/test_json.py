from dataclasses import dataclass
from typing import Literal

import numpy as np

from partsight._json import JsonKey, JsonRecord, build_json_schema


@dataclass(frozen=True, slots=True)
class Sample(JsonRecord):
    status: Literal["pass", "fail"]
    data: bytes
    lengths_mm: tuple[float, ...]
    remark: str | None = None

    json_keys = (
        "status",
        JsonKey("hex", "data"),
        JsonKey("lengths_mm", digits=2),
        JsonKey("remark", include_if=lambda sample: sample.remark),
        "count",
    )

    @property
    def count(self) -> int:
        return len(self.lengths_mm)


def test_as_dict_renames_rounds_and_omits():
    sample = Sample("pass", b"\x1d", (np.float32(1.234), float("nan")))
    assert sample.as_dict() == {"status": "pass", "hex": "1d", "lengths_mm": [1.23, None], "count": 2}


def test_schema_follows_annotations():
    schema = build_json_schema(Sample)
    assert schema["required"] == ["status", "hex", "lengths_mm", "count"]
    assert schema["properties"] == {
        "status": {"enum": ["pass", "fail"]},
        "hex": {"type": "string"},
        "lengths_mm": {"type": "array", "items": {"type": "number"}},
        "remark": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "count": {"type": "integer"},
    }
