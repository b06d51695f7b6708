"""An in-memory catalogue view, for testing an index without a database."""

from partsight.geometry.row_table import RowTable
from partsight.geons.memory.factory import make_memory


class BulkQueryMixin:
    """Implements the bulk queries of a catalogue view through its single-part queries."""

    def list_names_with_suffix(self, suffix):
        return []

    def read_records(self, names, kind):
        return (self.get_record(name, kind) for name in names)

    def get_row_table(self, layout):
        return RowTable.from_rows(map(layout.extract_row, self.read_records(self.names, layout.kind)))

    def get_memory(self, name):
        return make_memory(name, {part: self.get_geons(part) for part in self.names})


class InMemoryCatalogueView(BulkQueryMixin):
    """A catalogue view of `models`, by name."""

    def __init__(self, models, derive, decompositions=None):
        """Compute each model's records with `derive`, and its geons unless `decompositions` is given."""
        from partsight.geons.decomposition.pipeline import decompose_model

        self.names = list(models)
        self._models = models
        self._records = {name: derive(model) for name, model in models.items()}
        self._geons = decompositions or {name: decompose_model(model) for name, model in models.items()}

    def get_model(self, name):
        return self._models[name]

    def get_geons(self, name):
        return self._geons[name]

    def get_record(self, name, kind):
        return self._records[name][kind]
