"""Least-squares circles beside NIST's reference results: python -m benchmarks.fits DATA_DIR"""

import argparse
from pathlib import Path

import numpy as np

from partsight.geometry.fitting.least_squares import fit_circle


def measure_fit_errors(points_file: Path) -> tuple[float, float, float]:
    """How far the centre (mm), the normal (radians) and the diameter (mm) are from the reference."""
    circle = fit_circle(np.loadtxt(points_file, skiprows=1))
    reference = np.loadtxt(points_file.with_suffix(".fit"))
    return (
        float(np.linalg.norm(circle.centre - reference[:3])),
        float(np.linalg.norm(np.cross(circle.normal, reference[3:6]))),
        abs(2 * circle.radius - reference[6]),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds fits/nist-circle2d")
    files = sorted((parser.parse_args().data / "fits" / "nist-circle2d").glob("*.ds"))
    centre, normal, diameter = np.max([measure_fit_errors(file) for file in files], axis=0)
    print(f"Largest difference over {len(files)} reference pairs:")
    print(f"centre {centre:.1e} mm, normal {normal:.1e} rad, diameter {diameter:.1e} mm")


if __name__ == "__main__":
    main()
