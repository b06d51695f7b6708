"""A small production batch whose bore drifts towards its limit, as it would under a wearing tool."""

import numpy as np

from partsight.demo.demo_parts import make_washer
from partsight.files.cad.mesh_formats import encode_point_cloud_ply
from partsight.geometry.scan_simulator import simulate_scan
from partsight.geometry.segmentation.face_recovery import recover_faces

BATCH_PART = "washer"  # The smallest sample, so that the batch takes little time.
BATCH_SERIALS = tuple(f"W{number:03}" for number in range(1, 9))  # The fewest that show a trend clearly.
_FIRST_BORE_MM, _WEAR_MM = 10.52, 0.018  # Per part. The last bore is still within 0.2 mm of nominal.
_PROCESS_DEVIATION_MM = 0.008
_NOISE_MM, _SPACING_MM = 0.02, 0.38  # The sparsest scan on which every feature is measured.


def get_batch_file_name(serial: str) -> str:
    return f"batch/{serial}.ply"


def generate_batch_files() -> dict[str, bytes]:
    """Return a simulated scan of each part of the batch, by its relative path."""
    rng, files = np.random.default_rng(0), {}
    for index, serial in enumerate(BATCH_SERIALS):
        sizes = 20.0, _FIRST_BORE_MM - index * _WEAR_MM, 2.0
        model = recover_faces(make_washer(*rng.normal(sizes, _PROCESS_DEVIATION_MM)))
        simulation = simulate_scan(model, index, all_round=True, noise_mm=_NOISE_MM, spacing_mm=_SPACING_MM)
        files[get_batch_file_name(serial)] = encode_point_cloud_ply(simulation.scan.points)
    return files
