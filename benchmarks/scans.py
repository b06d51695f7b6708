"""Identification of scans among the library's parts: rates, calibration, sources of evidence and time.

python -m benchmarks.scans DATA_DIR CAD_DIR [--catalogue PATH] [--cases 300] [--only SECTION ...]
"""

import argparse
import json
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.calibration import format_calibration_table
from benchmarks.scan_cases import (
    ABSENT_WEIGHT,
    generate_station_cases,
    make_case,
    open_library,
    read_near_duplicates,
)
from benchmarks.scan_libraries import ExtendedLibrary, ScaledLibrary
from partsight.files.cad.loader import load_model
from partsight.files.scans.loader import load_scan
from partsight.geometry.bvh.surface import Surface
from partsight.geometry.point_cloud.clustering import ScanSegmenter
from partsight.geometry.pose import apply_pose, invert_pose
from partsight.geometry.registration.samples import sample_scanned_object
from partsight.geometry.scan_simulator import simulate_scan
from partsight.identification.scans.geometric_verification import register_coarsely
from partsight.identification.scans.index import ScanIndex
from partsight.identification.scans.match_scoring import score_matches

ONE_VIEW, ALL_ROUND = "one view on a table", "all round"
SECTIONS = ("shared", "real", "fresh", "evidence", "time")


class ScanBenchmark:
    def __init__(self, library, data, cad, cases, seed):
        self.library, self.data, self.cad, self.cases, self.seed = library, data, cad, cases, seed
        self.names, self.duplicates = list(library.names), read_near_duplicates(data)
        self.index = ScanIndex(library)
        self.index.identify(self.make_case(0, ONE_VIEW).simulated.scan)  # Compiles and loads.

    def make_case(self, number, kind):
        return make_case(self.library, self.names, self.seed + number, kind)

    def generate_mixed_cases(self, count):
        return (self.make_case(number, ONE_VIEW if number % 3 else ALL_ROUND) for number in range(count))

    def get_correct_parts(self, case):
        return {case.part, self.duplicates.get(case.part)}

    def run_shared(self):
        """Print the rates on the simulated scans in the data directory."""
        directory, results = self.data / "scans/simulated", {}
        for row in _read_truth(directory):
            result = _evaluate_scan(self.index, load_scan(directory / row["file"]), row["right"])
            results.setdefault(f"shared, {row['kind']}", []).append(result)
        _print_rates(results)

    def run_real(self):
        """Print the best candidate of each real scan."""
        files = [*(self.cad / "models/pvc-fittings").iterdir(), self.data / "inspection/bracket-0.step"]
        models = {file.stem: load_model(file) for file in files}
        models["bun_zipper"] = load_model(self.cad / "models/bunny/bun_zipper.ply", "m")
        index = ScanIndex(ExtendedLibrary(self.library, self.names, models))
        for directory in (self.data / "scans", self.data / "inspection"):
            for row in _read_truth(directory):
                identity = index.identify(load_scan(directory / row["file"], row.get("units")))[0]
                best = identity.candidates[0]
                print(f"{row['file']:32} {identity.status:10} {best.part} {best.probability:.3f}")
                if "units" in row:
                    print("    read as mm:", *index.identify(load_scan(directory / row["file"]))[0].notes)

    def run_fresh(self):
        """Print rates and calibration on new scans, each with its part in the catalogue and without."""
        results, calibration_rows, errors = {}, [], []
        for case in generate_station_cases(self.library, self.seed, self.cases):
            scan, correct_parts = case.simulated.scan, self.get_correct_parts(case)
            others = [name for name in self.names if name not in correct_parts]
            present, absent = (
                _evaluate_scan(self.index, scan, correct_parts, among) for among in (None, others)
            )
            errors += [
                self._describe_error(case, result["identity"])
                for result in (present, absent)
                if result["wrongly"]
            ]
            is_undegraded = case.flaw == "none"
            results.setdefault(case.kind if is_undegraded else f"flaw: {case.flaw}", []).append(present)
            results.setdefault("not in the catalogue" + ("" if is_undegraded else ", flawed"), []).append(
                absent
            )
            calibration_rows += [
                (result["probability"], result["first"], weight, is_undegraded)
                for result, weight in ((present, 1), (absent, ABSENT_WEIGHT))
            ]
        _print_rates(dict(sorted(results.items())))
        print("Wrongly identified, with the largest difference of the scanned surface:", *errors, sep="\n  ")
        for title, rows in (
            ("All scans", calibration_rows),
            ("Faultless scans", [row for row in calibration_rows if row[3]]),
        ):
            print(f"{title}: first candidates, weighted so that one part in eight is not in the catalogue")
            print(format_calibration_table(*np.array(rows)[:, :3].T))

    def _describe_error(self, case, identity):
        """Return both parts, and how far the true surface under the scan is from the identified part."""
        true_model, model = self.library.get_model(case.part), self.library.get_model(identity.part)
        true_surface, surface = (Surface(each.vertices, each.triangles) for each in (true_model, model))
        points = apply_pose(case.simulated.pose, case.simulated.scan.points[case.simulated.on_part])
        seen_points = true_surface.find_closest_points(points).points
        motion = identity.pose @ invert_pose(case.simulated.pose)
        distance_mm = surface.find_closest_points(apply_pose(motion, seen_points)).distances.max()
        return (
            f"{distance_mm / model.diagonal_mm:6.2%} of its size: {case.part} as {identity.part} "
            f"({case.kind}, flaw: {case.flaw})"
        )

    def run_evidence(self):
        """Print the recall at ranks 1, 5 and 32 after each stage."""
        ranks = {}
        for case in self.generate_mixed_cases(self.cases // 2):
            for source, ranking in self._rank_by_stage(case.simulated.scan).items():
                rank = next(
                    (
                        position
                        for position, name in enumerate(ranking)
                        if name in self.get_correct_parts(case)
                    ),
                    np.inf,
                )
                ranks.setdefault((case.kind, source), []).append(rank)
        print(f"{'':48} cases  first  in 5   in 32")
        for (kind, source), stage_ranks in ranks.items():
            rates_text = " ".join(f"{np.mean(np.less(stage_ranks, count)):6.1%}" for count in (1, 5, 32))
            print(f"{kind:20} {source:27} {len(stage_ranks):5} {rates_text}")

    def _rank_by_stage(self, scan):
        """Return the ranking of parts for the largest object in `scan` after each stage."""
        retriever, scanned = self.index.retriever, next(ScanSegmenter(scan).iterate_segmentations())[0]
        samples, allowed = sample_scanned_object(scanned), np.ones(len(self.names), bool)
        retrieval_costs = retriever.retrieve_candidates(samples, allowed)
        coarse_matches = register_coarsely(samples, retrieval_costs, self.library)
        return {
            "geons alone": retriever.select_lowest_costs(
                -retriever.compute_geon_log_likelihoods(samples), allowed, 32
            ),
            "views alone": retriever.select_lowest_costs(retriever.compute_view_costs(samples), allowed, 32),
            "retrieval by both": retrieval_costs,
            "+ coarse registration": [coarse_match.part for coarse_match in coarse_matches],
            "+ geometric verification": [
                candidate.part
                for candidate in score_matches(scanned, samples, coarse_matches, self.library).candidates
            ],
        }

    def run_time(self):
        """Print rates and times for a tenfold catalogue and for million-point scans."""
        cases = [self.make_case(number, ONE_VIEW) for number in range(max(self.cases // 15, 2))]
        started = time.perf_counter()
        scaled_index = ScanIndex(ScaledLibrary(self.library))
        print(f"Building the tenfold index, with its scaled copies: {time.perf_counter() - started:.1f} s")
        results = {}
        for case in cases:
            for index in (self.index, scaled_index):
                result = _evaluate_scan(index, case.simulated.scan, self.get_correct_parts(case))
                results.setdefault(f"{len(index.retriever.names)} parts", []).append(result)
        for case in cases[:3]:
            model = self.library.get_model(case.part)
            scan = simulate_scan(model, self.seed, table=True, spacing_mm=model.diagonal_mm / 1010).scan
            result = _evaluate_scan(self.index, scan, self.get_correct_parts(case))
            results.setdefault(f"{len(scan.points) / 1e6:.0f} million points", []).append(result)
        _print_rates(results)


def _read_truth(directory):
    return [json.loads(line) for line in (directory / "truth.jsonl").read_text().splitlines()]


def _evaluate_scan(index, scan, correct_parts, among=None):
    """Identify `scan` in `index`, and return its outcome against `correct_parts` with the time taken."""
    started = time.perf_counter()
    identity = index.identify(scan, among)[0]
    seconds, hits = (
        time.perf_counter() - started,
        [candidate.part in correct_parts for candidate in identity.candidates],
    )
    identified = identity.status == "identified"
    return {
        "first": hits[0],
        "in 5": any(hits[:5]),
        "identified": identified,
        "wrongly": identified and not hits[0],
        "ambiguous": identity.status == "ambiguous",
        "probability": identity.candidates[0].probability,
        "seconds": seconds,
        "identity": replace(identity, point_indices=None),
    }


def _print_rates(results):
    """Print the outcome rates and time quantiles of each group in `results`."""
    rates = ("first", "in 5", "identified", "wrongly", "ambiguous")
    print(f"{'':30} cases", *(f"{rate:>10}" for rate in rates), "     s: median   90%   most")
    for label, group in results.items():
        rates_text = (f"{np.mean([result[rate] for result in group]):10.1%}" for rate in rates)
        seconds = np.quantile([result["seconds"] for result in group], [0.5, 0.9, 1])
        print(f"{label:30} {len(group):5}", *rates_text, " " * 7, *(f"{s:6.2f}" for s in seconds), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cad", type=Path)
    parser.add_argument("--catalogue", default="library.db")
    parser.add_argument("--cases", type=int, default=300)
    parser.add_argument(
        "--seed", type=int, default=100_000, help="the weights were fitted on seeds below this"
    )
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    options = parser.parse_args()
    library = open_library(options.catalogue, options.cad / "library")
    benchmark = ScanBenchmark(library, options.data, options.cad, options.cases, options.seed)
    for section in options.only:
        print(f"\n== {section}")
        getattr(benchmark, f"run_{section}")()


if __name__ == "__main__":
    main()
