import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from partsight.demo.demo_parts import (
    make_bolt,
    make_bracket,
    make_bushing,
    make_plate,
    make_washer,
    mirror_model,
)
from partsight.geometry.mesh.shape_similarity import (
    classify_shape_relation,
    compute_shape_signature,
    compute_signature_distances,
    find_duplicate_candidates,
)
from partsight.geometry.model import Model


def apply_random_pose(model, seed):
    return Model(Rotation.random(random_state=seed).apply(model.vertices) + 100, model.triangles)


@pytest.mark.parametrize("make", [make_bracket, make_bolt, make_bushing, make_plate, make_washer])
def test_duplicate_detection_ignores_pose_and_tessellation(make):
    one, other = make(), apply_random_pose(make(segments=48), 1)
    assert find_duplicate_candidates(compute_shape_signature(one)[None], compute_shape_signature(other)) == [
        0
    ]
    assert classify_shape_relation(one, other) == "duplicate"


def test_mirror_relation_requires_chiral_part():
    assert (
        classify_shape_relation(make_bracket(), apply_random_pose(mirror_model(make_bracket()), 2))
        == "mirror image"
    )
    assert (
        classify_shape_relation(make_bolt(), apply_random_pose(mirror_model(make_bolt()), 2)) == "duplicate"
    )


def test_similar_parts_are_not_duplicates():
    assert classify_shape_relation(make_bolt(), make_bolt(length=31)) is None
    assert (
        classify_shape_relation(
            make_plate(), make_plate(holes=((8, 8, 5), (52, 8, 5), (8, 32, 5), (52, 32, 5.5)))
        )
        is None
    )
    others = np.array(
        [
            compute_shape_signature(model)
            for model in (make_washer(), make_bolt(length=35), make_bushing(), make_plate())
        ]
    )
    assert np.argmin(compute_signature_distances(others, compute_shape_signature(make_bolt()))) == 1
