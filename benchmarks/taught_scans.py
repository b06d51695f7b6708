"""Parts taught from one simulated scan: identification of other scans, and the error of the deviation map.

python -m benchmarks.taught_scans --catalogue DB [--parts 12] [--seed 1]
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

import partsight
from partsight.geometry.scan_simulator import simulate_scan
from partsight.jobs.catalogue import get_services

SIZE_RANGE_MM, NOISE_MM = (30, 130), 0.02
TAUGHT_POINT_COUNT = 50_000


def simulate_full_scan(model, seed):
    spacing_mm = np.sqrt(model.areas.sum() / TAUGHT_POINT_COUNT)
    return simulate_scan(model, seed, all_round=True, noise_mm=NOISE_MM, spacing_mm=spacing_mm).scan.points


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--catalogue", required=True)
    parser.add_argument("--parts", type=int, default=12)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    library = get_services(partsight.Catalogue(options.catalogue)).get_snapshot()
    names = [
        name
        for name, part in library.parts.items()
        if SIZE_RANGE_MM[0] < max(part.extent_mm) < SIZE_RANGE_MM[1]
    ]
    drawn = np.random.default_rng(options.seed).choice(names, options.parts, replace=False).tolist()
    models, counts, errors_mm = (
        {f"part-{index}": library.get_model(name) for index, name in enumerate(drawn)},
        Counter(),
        [],
    )
    with (
        tempfile.TemporaryDirectory() as directory,
        partsight.Catalogue(Path(directory, "taught.db")) as catalogue,
    ):
        for name, model in models.items():
            catalogue.teach(name, simulate_full_scan(model, options.seed), units="mm")
        for name, model in models.items():
            full_scan = simulate_full_scan(model, options.seed + 1)
            single_view = simulate_scan(model, options.seed + 2, table=True, noise_mm=NOISE_MM).scan.points
            for kind, scan in (("all round", full_scan), ("one view", single_view)):
                identity = catalogue.identify(scan, units="mm")[0]
                counts[kind, "first"] += identity.candidates[0].part == name
                counts[kind, "identified"] += identity.part == name
                counts[kind, "wrong"] += identity.part not in (name, None)
            deviation = catalogue.inspect(full_scan, part=name, units="mm").deviation_mm
            errors_mm.append((deviation.rms, max(-deviation.min, deviation.max)))
    print(f"Of {len(models)}:", ", ".join(f"{' '.join(key)} {count}" for key, count in counts.items()))
    for label, values_mm in zip(("rms", "largest"), np.transpose(errors_mm), strict=True):
        print(f"{label} deviation: median {np.median(values_mm):.3f} mm, worst {max(values_mm):.3f}")


if __name__ == "__main__":
    main()
