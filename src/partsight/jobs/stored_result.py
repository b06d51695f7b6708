"""A history entry with its stored files: the originals, the report and the 3D view."""

import math
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import PureWindowsPath
from typing import Any

import safetensors.numpy

from partsight.catalogue.history_entry import EvidenceFile, FileRole
from partsight.errors import InputError
from partsight.files.input_file import InputFile
from partsight.geometry.model import Model
from partsight.inspection.result import DeviationMap, Feature, Inspection
from partsight.jobs.provenance import NORMAL_SCALE, ResultData
from partsight.jobs.services import CatalogueServices
from partsight.reports.html_report import DeviationView, ReportContext, render_record_report
from partsight.reports.identity_report import render_identity_report
from partsight.reports.viewer_scene import build_inspection_scene

_MAX_STEM_BYTES = 200  # Leaves room for a time and a suffix within the usual limit of 255 bytes.
_UNSAFE_CHARACTERS = re.compile(r"[^\w .,()+=@-]+")
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


class StoredResult:
    """The entry `entry_id` of a catalogue. Its files are read on use, and verified by their hashes."""

    def __init__(self, services: CatalogueServices, entry_id: str) -> None:
        self.entry = services.history.get_entry(entry_id)
        self._services = services

    @property
    def record(self) -> dict[str, Any]:
        """The result's JSON as it was recorded, with any serial that was added later."""
        return {**self.entry.evidence, "serial": self.entry.evidence.get("serial") or self.entry.serial}

    def get_report_name(self, suffix: str = ".html") -> str:
        """Return a file name of the serial (else the part, else the file), the local time and `suffix`."""
        entry = self.entry
        subject = entry.serial or entry.operator_part or entry.part or PureWindowsPath(entry.file).stem
        return f"{_make_safe_stem(subject)}-{entry.at.astimezone():%Y%m%d-%H%M%S}-{entry.id[:6]}{suffix}"

    def read_file(self, file: EvidenceFile) -> InputFile:
        """Return one of the entry's files under its original name."""
        if self.entry.files_note is not None:
            raise InputError(self.entry.files_note)
        return InputFile(file.name, self._services.evidence.read_file(file))

    def load_files(self, role: FileRole) -> list[InputFile]:
        """Return the files with `role` under their original names; none if the entry was pruned."""
        files = () if self.entry.pruned_at else self.entry.provenance.files
        return [self.read_file(file) for file in files if file.role == role]

    def load_input_file(self, index: int) -> InputFile:
        """Return the input file `index` under a base name that is safe to write and unique in the entry."""
        files = self.entry.files
        if not 0 <= index < len(files):
            raise InputError(
                self.entry.files_note or f"The entry has no file {index}; give 0 to {len(files) - 1}."
            )
        return replace(self.read_file(files[index]), name=_make_unique_names(files)[index])

    def load_input_files(self) -> list[InputFile]:
        """Return every input file as `load_input_file` does. Raise `InputError` if there are none."""
        return [self.load_input_file(index) for index in range(len(self.entry.files) or 1)]

    def load_model(self) -> Model | None:
        """Return the model that was measured against, from the entry's files or else its part's revision."""
        for file in self.load_files("model"):
            return Model.from_arrays(safetensors.numpy.load(file.data))
        if self.entry.part is not None:
            for part in self._services.store.list_revisions(self.entry.part):
                if (part.name, part.revision) == (self.entry.part, self.entry.revision):
                    return self._services.get_snapshot().records.get_model(part)
        return None

    def load_deviation_map(self) -> DeviationMap | None:
        """Return the points that the report draws, or None if nothing was measured or stored."""
        metadata, arrays = self._result_data.metadata, self._result_data.arrays
        if "points" not in arrays or (model := self.load_model()) is None:
            return None
        return DeviationMap(
            model,
            arrays["points"].astype(float),
            arrays["deviations_mm"].astype(float),
            arrays["normals"] / NORMAL_SCALE,
            arrays["faces"],
            metadata["tolerance_mm"],
            metadata["spacing_mm"],
        )

    def load_feature_faces(self) -> list[list[int]]:
        """Return the indices of the model's faces for each of the features; none if they are not stored."""
        return list(self._result_data.metadata.get("feature_faces", ()))

    def load_outline(self) -> list[list[float]] | None:
        """Return the identified object's outline in the photo's pixels, or None."""
        outline: list[list[float]] | None = self._result_data.metadata.get("outlines", {}).get(self.entry.id)
        return outline

    def get_box(self) -> list[int] | None:
        """Return the object's `[x0, y0, x1, y1]` in the photo, or None."""
        box: list[int] | None = (self.entry.evidence.get("identity") or self.entry.evidence).get("box")
        return box

    def build_scene(self) -> dict[str, Any] | None:
        """Return the viewer's scene of the deviations, or None if there is no deviation map."""
        view = self._build_deviation_view()
        return view.scene if view else None

    def render_report(self) -> str:
        """Return the entry's HTML report. If its files are unavailable, it says so and has no picture."""
        entry, view, photo, outline, note = self.entry, None, None, None, self.entry.files_note
        try:
            if entry.job == "inspect":
                view = self._build_deviation_view()
            else:
                photo, outline = next(iter(self.load_files("photo")), None), self.load_outline()
        except InputError as error:
            note = str(error)
        notes = [*(decision.describe() for decision in entry.decisions), *([note] if note else [])]
        context = ReportContext(entry.file, entry.at, entry.id, entry.version, notes, entry.operator_decision)
        if entry.job == "inspect":
            return render_record_report(self.record, context, view)
        return render_identity_report(self.record, context, entry.outcome, photo, outline)

    @cached_property
    def _result_data(self) -> ResultData:
        return next((ResultData.from_bytes(file.data) for file in self.load_files("result")), ResultData())

    def _build_deviation_view(self) -> DeviationView | None:
        if (deviation_map := self.load_deviation_map()) is None:
            return None
        metadata = self._result_data.metadata
        features = tuple(
            Feature(
                item["name"], item["kind"], item["status"], (), tuple(item["centre_mm"]), faces=tuple(faces)
            )
            for item, faces in zip(self.record["features"], metadata["feature_faces"], strict=True)
        )
        # The stored points are a sample, so they lie further apart than the scan's.
        spacing_factor = math.sqrt(sum(metadata["bin_counts"]) / len(deviation_map.points))
        sparse_map = replace(deviation_map, spacing_mm=deviation_map.spacing_mm * spacing_factor)
        inspection = Inspection(self.record["verdict"], features=features, deviation_map=sparse_map)
        scene = build_inspection_scene(inspection, self.record["features"])
        return DeviationView(deviation_map, scene, metadata["bin_counts"])


def _make_safe_stem(text: str) -> str:
    """Return `text` as a file's stem that is valid on every platform and names no directory."""
    stem = _UNSAFE_CHARACTERS.sub("_", text).encode()[:_MAX_STEM_BYTES].decode(errors="ignore")
    stem = stem.strip(" .").lstrip("-") or "_"
    return f"_{stem}" if _WINDOWS_DEVICE.match(stem) else stem


def _make_unique_names(files: Iterable[EvidenceFile]) -> list[str]:
    """Return a safe base name for each of `files`, with a number added to any that repeats."""
    names: dict[str, str] = {}
    for file in files:
        path = PureWindowsPath(file.name)
        stem, suffix = _make_safe_stem(path.stem), _UNSAFE_CHARACTERS.sub("_", path.suffix)[:10]
        name, copy_number = stem + suffix, 1
        while name.casefold() in names:
            copy_number += 1
            name = f"{stem}-{copy_number}{suffix}"
        names[name.casefold()] = name
    return list(names.values())
