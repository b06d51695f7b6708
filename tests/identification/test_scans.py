import numpy as np
import pytest
from manifold3d import Manifold

from partsight.geometry.pose import apply_pose, sample_random_pose
from partsight.geometry.scan import Scan
from partsight.geometry.scan_simulator import simulate_scan
from partsight.identification.scans.index import ScanIndex
from partsight.identification.scans.records import build_scan_records
from partsight.jobs.decomposition import decompose
from tests.generators import parts
from tests.generators.catalogue_view import InMemoryCatalogueView
from tests.generators.scenes import arrange_in_row, compute_pose_distance, simulate_table_scan

SLAB = Manifold.cube((50, 30, 12))
MODELS = {
    **parts.make_sample_parts(),
    "slab": parts.convert_to_model(SLAB),
    "slab-pocketed": parts.convert_to_model(SLAB - Manifold.cube((20, 10, 4)).translate((5, 5, 0))),
    "spacer": parts.make_washer(30.0, 12.0, 9.0),
    "spacer-copy": parts.transform_mesh(
        parts.make_washer(30.0, 12.0, 9.0, 48), sample_random_pose(np.random.default_rng(0))
    ),
}


@pytest.fixture(scope="module")
def index():
    return ScanIndex(InMemoryCatalogueView(MODELS, build_scan_records))


def simulate_single_view(name, seed=0, **options):
    return simulate_scan(MODELS[name], seed, table=True, spacing_mm=MODELS[name].diagonal_mm / 110, **options)


def simulate_full_scan(model, **options):
    return simulate_scan(model, all_round=True, spacing_mm=model.diagonal_mm / 90, **options)


@pytest.mark.parametrize("name", parts.make_sample_parts())
def test_single_view_identifies_the_part(index, name):
    (identity,) = index.identify(simulate_single_view(name).scan)
    assert (identity.status, identity.part, identity.notes) == ("identified", name, ())
    probabilities = [candidate.probability for candidate in identity.candidates]
    assert len(probabilities) == 5
    assert probabilities == sorted(probabilities, reverse=True)
    assert sum(probabilities) <= 1


def test_identity_has_pose_point_indices_and_siblings(index):
    simulated = simulate_full_scan(MODELS["bracket-right"])
    (identity,) = index.identify(simulated.scan)
    assert (identity.part, identity.siblings) == ("bracket-right", ("bracket-left",))
    assert compute_pose_distance(identity.pose, simulated.pose, simulated.scan.points) < 0.1
    assert simulated.on_part[identity.point_indices].mean() > 0.995


def test_occluded_difference_is_ambiguous_until_visible(index):
    (identity,) = index.identify(simulate_table_scan(MODELS["slab-pocketed"], spacing_mm=0.6).scan)
    assert (identity.status, identity.part) == ("ambiguous", None)
    assert {candidate.part for candidate in identity.candidates[:2]} == {"slab", "slab-pocketed"}
    assert "turn the part over" in identity.notes[0]
    assert "slab-pocketed has 1 more" in identity.notes[0]
    (inverted_identity,) = index.identify(
        simulate_table_scan(MODELS["slab-pocketed"], up=(0, 0, -1), spacing_mm=0.6).scan
    )
    assert inverted_identity.part == "slab-pocketed"


def test_duplicate_shapes_are_ambiguous(index):
    (identity,) = index.identify(simulate_full_scan(MODELS["spacer"], noise_mm=0.005).scan)
    assert identity.status == "ambiguous"
    assert identity.candidates[0].probability == pytest.approx(identity.candidates[1].probability)
    assert "same shape" in identity.notes[0]


@pytest.mark.parametrize(
    "defective_model",
    [parts.make_dented_bracket(), parts.make_bracket(base_holes=parts.BRACKET_BASE_HOLES[1:])],
    ids=["dent", "hole"],
)
def test_defective_part_is_identified(index, defective_model):
    (identity,) = index.identify(simulate_full_scan(defective_model, noise_mm=0.02).scan)
    assert identity.part == "bracket-left"


@pytest.mark.parametrize(("pocket_count", "part"), [(1, "slab"), (2, None)])
def test_exact_fit_with_two_separate_deviations_may_be_a_variant(index, pocket_count, part):
    pockets = [Manifold.cube((4, 4, 1)).translate((x, 8, 11.8)) for x in (8, 38)[:pocket_count]]
    scan = simulate_full_scan(parts.convert_to_model(SLAB - sum(pockets, Manifold())), noise_mm=0.02).scan
    (identity,) = index.identify(scan, among=["slab"])
    assert (identity.part, identity.may_be_variant) == (part, part is None)
    assert identity.candidates[0].part == "slab"


@pytest.mark.parametrize(
    ("offset_mm", "part"),
    [(0.06, "slab"), (0.4, None), (-0.4, None)],
    ids=["machining", "longer", "shorter"],
)
def test_face_displaced_beyond_manufacturing_error_may_be_a_variant(index, offset_mm, part):
    scan = simulate_full_scan(
        parts.convert_to_model(Manifold.cube((50 + offset_mm, 30, 12))), noise_mm=0.01
    ).scan
    (identity,) = index.identify(scan, among=["slab"])
    assert (identity.part, identity.may_be_variant) == (part, part is None)


def test_smoothly_warped_scan_is_not_a_variant(index):
    points = simulate_full_scan(MODELS["bracket-left"], noise_mm=0.02).scan.points
    (identity,) = index.identify(Scan(points + 0.3 * np.sin(np.roll(points, 1, axis=1) / 12)))
    assert identity.part == "bracket-left"


def test_face_of_an_identified_part_is_not_replaced_by_a_support_plane(monkeypatch):
    monkeypatch.setattr("partsight.identification.scans.index.MIN_EXPLAINED_FRACTION", 1.0)  # Tries all.
    rib = Manifold.cube((30, 8, 6))
    solids = {"ribbed": Manifold.cube((60, 40, 2)) + rib.translate((15, 16, 2)), "rib": rib}
    models = {name: parts.convert_to_model(solid) for name, solid in solids.items()}
    scan = simulate_scan(models["ribbed"], up=np.array([0, 0, 1.0]), noise_mm=0.05, spacing_mm=0.6).scan
    identities = ScanIndex(InMemoryCatalogueView(models, build_scan_records)).identify(scan)
    assert [identity.part for identity in identities] == ["ribbed"]


def test_part_that_the_quick_retrieval_omits_is_found_with_geons(index, monkeypatch):
    retrieve = index.retriever.retrieve_candidates
    monkeypatch.setattr(
        index.retriever,
        "retrieve_candidates",
        lambda *arguments, is_quick=False: {"slab": 0.1} if is_quick else retrieve(*arguments),
    )
    assert index.identify(simulate_full_scan(MODELS["nut"]).scan)[0].part == "nut"


def test_washer_with_another_bore_is_not_identified():
    scan = simulate_full_scan(parts.make_washer(30.0, 16.3, 3.0), noise_mm=0.02).scan
    view = InMemoryCatalogueView({"washer": parts.make_washer(30.0, 16.0, 3.0)}, build_scan_records)
    (identity,) = ScanIndex(view).identify(scan)
    assert (identity.part, identity.may_be_variant) == (None, True)


@pytest.mark.parametrize(
    ("hole_count", "part", "expected"), [(0, None, "4 holes"), (2, None, "2 holes"), (3, "plate", "1 hole")]
)
def test_closed_holes_are_listed_and_a_blank_is_not_identified(index, hole_count, part, expected):
    (identity,) = index.identify(
        simulate_full_scan(parts.make_plate(holes=parts.PLATE_HOLES[:hole_count])).scan
    )
    assert identity.part == part
    assert f"plate, but lacks {expected} of about 5 mm" in identity.notes[-1]


@pytest.mark.parametrize("name", ["bolt-8x30", "bolt-8x35", "bracket-left", "pebble"])
def test_excluded_part_is_not_identified_as_its_sibling(index, name):
    (identity,) = index.identify(simulate_single_view(name).scan, among=set(MODELS) - {name})
    assert identity.status != "identified"
    assert name not in [candidate.part for candidate in identity.candidates]


@pytest.mark.parametrize("factor", [0.99, 1.01])
def test_part_with_one_percent_scale_error_is_identified(index, factor):
    (identity,) = index.identify(
        Scan(factor * simulate_full_scan(MODELS["bracket-left"], noise_mm=0.02).scan.points)
    )
    assert identity.part == "bracket-left"


@pytest.mark.parametrize("factor", [0.985, 0.988, 1.012, 1.015])
def test_part_with_larger_scale_error_ranks_first(index, factor):
    (identity,) = index.identify(
        Scan(factor * simulate_full_scan(MODELS["bracket-left"], noise_mm=0.02).scan.points)
    )
    assert identity.status != "unknown"
    assert identity.candidates[0].part == "bracket-left"


@pytest.mark.parametrize("seed", range(4))
def test_screw_without_support_plane_does_not_match_longer_screw(index, seed):
    scan = simulate_scan(MODELS["bolt-8x30"], seed, up=(1, 0, 0)).scan
    assert index.identify(scan, among=["bolt-8x35"])[0].status != "identified"


def test_full_scan_does_not_match_its_mirror_image(index):
    (identity,) = index.identify(simulate_full_scan(MODELS["bracket-left"]).scan, among=["bracket-right"])
    assert identity.status == "unknown"


def test_several_parts_are_identified_largest_first(index):
    names = ["nut", "bracket-left", "bushing"]
    scene = arrange_in_row([*(MODELS[name] for name in names), parts.make_pebble(seed=5)], spacing_mm=30)
    identities = index.identify(simulate_table_scan(scene, noise_mm=0.04, spacing_mm=0.7).scan)
    assert [identity.part for identity in identities] == ["bracket-left", None, "bushing", "nut"]


def test_disconnected_fragments_merge_into_one_object(index):
    simulated = simulate_scan(MODELS["bolt-8x35"], 1)
    axial_mm = simulated.scan.points @ simulated.pose[2, :3]
    low, high = np.quantile(axial_mm, [0.4, 0.7])
    identities = index.identify(Scan(simulated.scan.points[(axial_mm < low) | (axial_mm > high)]))
    assert [identity.candidates[0].part for identity in identities] == ["bolt-8x35"]


@pytest.mark.parametrize(("factor", "unit"), [(1e-3, "m"), (1 / 25.4, "in"), (0.1, "cm"), (1000, "mm")])
def test_wrong_unit_is_reported_and_not_applied(index, factor, unit):
    (identity,) = index.identify(Scan(factor * simulate_single_view("bracket-left").scan.points))
    assert (identity.status, identity.part) == ("unknown", None)
    assert "bracket-left" in identity.notes[0]
    assert identity.notes[0].endswith(f"set the units to {unit!r}.")


@pytest.mark.parametrize("extents_mm", [(50, 0, 0), (50, 30, 0), (50, 50, 50)], ids=["line", "table", "dust"])
def test_scan_without_a_part_identifies_nothing(index, extents_mm):
    identities = index.identify(Scan(np.random.default_rng(0).random((3000, 3)) * extents_mm))
    assert [identity.part for identity in identities] == [None] * len(identities)


def test_planar_patch_does_not_identify_its_part(index):
    simulated = simulate_table_scan(MODELS["slab"], outlier_fraction=0)
    model_points = apply_pose(simulated.pose, simulated.scan.points)
    patch = simulated.scan.points[(model_points[:, 2] > 11.5) & (model_points[:, 0] < 35)]
    assert index.identify(Scan(patch), among=["slab"])[0].status != "identified"


def test_empty_among_gives_unknown(index):
    (identity,) = index.identify(simulate_single_view("nut").scan, among=[])
    assert (identity.status, identity.candidates) == ("unknown", ())


def test_identification_is_deterministic(index):
    scan = simulate_single_view("bolt-8x30").scan
    assert index.identify(scan)[0].as_dict() == index.identify(scan)[0].as_dict()


def test_scan_decomposition_excludes_the_support_plane():
    geons = decompose(
        simulate_table_scan(parts.make_washer(30.0, 12.0, 9.0), all_round=True, spacing_mm=0.5).scan.points
    ).geons
    diameters = {geon.material: geon.size_mm[1] for geon in geons}
    assert diameters == {"solid": pytest.approx(30, abs=0.3), "hole": pytest.approx(12, abs=0.3)}
