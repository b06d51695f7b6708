"""Libraries that extend a catalogue's without changing it."""

from dataclasses import replace

import numpy as np

from partsight.geometry.model import Model
from partsight.geometry.segmentation.face_recovery import recover_faces
from partsight.geons.decomposition.pipeline import decompose_model
from partsight.identification.scans.records import SAMPLE_RECORD_KIND, build_scan_records
from tests.generators.catalogue_view import BulkQueryMixin


class ExtendedLibrary(BulkQueryMixin):
    """The parts `names` of `library`, and additional `models`."""

    def __init__(self, library, names, models):
        self.names = [*names, *models]
        self._library = library
        self._models = {name: recover_faces(model) for name, model in models.items()}
        self._records = {name: build_scan_records(model) for name, model in self._models.items()}

    def get_model(self, name):
        return self._models.get(name) or self._library.get_model(name)

    def get_geons(self, name):
        return decompose_model(self._models[name]) if name in self._models else self._library.get_geons(name)

    def get_record(self, name, kind):
        return self._records[name][kind] if name in self._models else self._library.get_record(name, kind)


class ScaledLibrary(ExtendedLibrary):
    """Each part in ten sizes, 7% apart: harder than a catalogue of as many unrelated parts."""

    def __init__(self, library):
        self._library = library
        self._sources = {
            f"{name} x{1.07**step:.2f}" if step else name: (name, 1.07**step)
            for name in library.names
            for step in range(-4, 6)
        }
        self.names = list(self._sources)

    def get_model(self, name):
        source, scale = self._sources[name]
        model = self._library.get_model(source)
        return Model(scale * model.vertices, model.triangles)

    def get_geons(self, name):
        source, scale = self._sources[name]
        decomposition = self._library.get_geons(source)
        geons = (
            replace(geon, size_mm=tuple(scale * side for side in geon.size_mm))
            for geon in decomposition.geons
        )
        return replace(decomposition, geons=tuple(geons))

    def get_record(self, name, kind):
        source, scale = self._sources[name]
        record, lengths = (
            self._library.get_record(source, kind),
            "measures" if kind == SAMPLE_RECORD_KIND else "lengths_mm",
        )
        return {**record, lengths: np.multiply(record[lengths], scale)}
