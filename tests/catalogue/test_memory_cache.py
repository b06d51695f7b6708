import pytest

from partsight import Catalogue
from partsight.demo.demo_parts import make_bracket, make_washer
from partsight.files.cad.mesh_formats import encode_stl
from partsight.files.input_file import InputFile
from partsight.geons.memory.sardsrn.memory import Sardsrn

WASHER, BRACKET = (
    InputFile(f"{make.__name__}.stl", encode_stl(make())) for make in (make_washer, make_bracket)
)


def test_sardsrn_is_trained_once_for_each_set_of_parts(location, monkeypatch):
    epochs, train_epoch = [], Sardsrn._train_epoch
    monkeypatch.setitem(Sardsrn.__init__.__kwdefaults__, "epochs", 3)
    monkeypatch.setattr(Sardsrn, "_train_epoch", lambda *call: epochs.append(train_epoch(*call)))

    def recall_in_new_connection():
        with Catalogue(location) as catalogue:
            candidates = catalogue.recall(WASHER, memory="sardsrn").candidates
            return {candidate.part: candidate.probability for candidate in candidates}

    for file, epoch_count in ((WASHER, 3), (BRACKET, 6)):
        with Catalogue(location) as catalogue:
            catalogue.add(file)
            names = catalogue.names
        trained, restored = recall_in_new_connection(), recall_in_new_connection()
        assert (sorted(restored), len(epochs)) == (names, epoch_count)
        assert restored == pytest.approx(trained)
