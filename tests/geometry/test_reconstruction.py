import numpy as np
from manifold3d import Manifold

from partsight.geometry.bvh.surface import Surface
from partsight.geometry.mesh.reconstruction import reconstruct_solid
from partsight.geometry.point_cloud.clustering import ScanSegmenter
from partsight.geometry.point_cloud.sampling import sample_surface
from partsight.geometry.scan_simulator import simulate_scan
from tests.generators.parts import convert_to_model


def test_mesh_keeps_sharp_edges_and_thin_walls_and_adds_no_surface():
    tray = convert_to_model(Manifold.cube((50, 30, 8)) - Manifold.cube((48, 28, 8)).translate((1, 1, 1)))
    scan = simulate_scan(tray, all_round=True, noise_mm=0.02, spacing_mm=0.4).scan
    reconstruction = reconstruct_solid(next(ScanSegmenter(scan).iterate_segmentations())[0])
    mesh = reconstruction.model
    distances_mm = (
        Surface(mesh.vertices, mesh.triangles).find_closest_points(reconstruction.measured_points).distances
    )
    assert np.quantile(distances_mm, 0.99) < 0.15
    assert (
        reconstruction.select_measured(sample_surface(mesh, 2000, np.random.default_rng(0)).points).mean()
        > 0.98
    )
