"""Compare the reader with zxing-cpp on labelled images: python -m benchmarks.marks DATA_DIR/marks/real"""

import argparse
import json
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import zxingcpp

import partsight
from partsight.files.images.loader import load_grey_pages
from partsight.marks.array_types import GreyImage
from partsight.marks.reader import read_image

LARGE_IMAGE_PIXELS = 2_000_000  # Full HD and above, where the scan dominates the time.
SMALL_IMAGE_PIXELS = 100_000  # Below it the interpreter dominates the time.
HOLD_OUT_STRIDE = 3  # The candidate classifier is fitted without the photos that `--every 3` takes.
COPY_SCALE_RANGE = (0.78, 1.41)
MIN_COPY_PITCH_PX = 2.5  # Resampling smaller modules would blur them beyond what a camera does.
# These may omit symbols, so an unlisted read is not counted as wrong.
INCOMPLETE_TRUTH_SOURCES = ("decoder-consensus", "unknown")


@dataclass(frozen=True, slots=True)
class ReaderRun:
    """One reader's hex payloads and CPU time for one image."""

    payloads: Counter
    time_ms: float


@dataclass(frozen=True, slots=True)
class ImageComparison:
    """The ground truth of one image and both readers' runs."""

    case: dict
    pixels: int
    partsight_run: ReaderRun
    zxing_run: ReaderRun

    @property
    def expected(self) -> Counter:
        return Counter(self.case.get("expected", []))

    @property
    def both_read(self) -> bool:
        """Whether each reader returned at least one payload and every expected one."""
        return all(
            run.payloads and not self.expected - run.payloads for run in (self.partsight_run, self.zxing_run)
        )


def read_with_partsight(grey: GreyImage) -> list[str]:
    """Return the hex payloads that partsight reads in `grey`."""
    return [mark.data.hex() for mark in partsight.read(grey)]


def read_with_zxing(grey: GreyImage) -> list[str]:
    """Return the hex payloads that zxing-cpp reads in `grey`."""
    return [
        found.bytes.hex() for found in zxingcpp.read_barcodes(grey, formats=zxingcpp.BarcodeFormat.DataMatrix)
    ]


def time_reader(read: Callable[[GreyImage], list[str]], grey: GreyImage, repeats: int) -> ReaderRun:
    """Return the payloads of `read(grey)` and its shortest CPU time over `repeats` runs."""
    durations = []
    for _ in range(repeats):
        start = time.thread_time()
        payloads = read(grey)
        durations.append(time.thread_time() - start)
    return ReaderRun(Counter(payloads), 1000 * min(durations))


def rotate_and_scale(grey: GreyImage, degrees: float, scale: float) -> tuple[GreyImage, np.ndarray]:
    """Return all of `grey` rotated by `degrees` and resized by `scale`, and the (2, 3) affine transform."""
    size = np.array(grey.shape[::-1])
    transform = cv2.getRotationMatrix2D(size / 2, degrees, scale)
    new_size = (abs(transform[:, :2]) @ size).astype(int) + 1
    transform[:, 2] += (new_size - size) / 2
    return cv2.warpAffine(grey, transform, new_size, None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE), transform


def generate_copy(grey: GreyImage, rng: np.random.Generator) -> GreyImage:
    """Return `grey` at a random rotation and scale, enlarged if its modules would be too small."""
    pitch = min((mark.pixels_per_module for mark in read_image(grey).marks), default=3.0)
    scale = max(np.exp(rng.uniform(*np.log(COPY_SCALE_RANGE))), MIN_COPY_PITCH_PX / pitch)
    return rotate_and_scale(grey, rng.uniform(0, 360), scale)[0]


def compare_readers(directory: Path, stride: int, repeats: int, seed: int | None) -> list[ImageComparison]:
    """Run both readers on every `stride`-th image in the truth.jsonl of `directory`.

    With a `seed`, each image is replaced by a rotated and rescaled copy.
    """
    results, rng = [], np.random.default_rng(seed)
    for line in (directory / "truth.jsonl").read_text().splitlines()[::stride]:
        case = json.loads(line)
        grey = load_grey_pages(directory / case["file"])[0]
        if seed is not None:
            grey = generate_copy(grey, rng)
        if not results:
            read_with_partsight(grey)  # Loads the kernels.
        results.append(
            ImageComparison(
                case,
                grey.size,
                time_reader(read_with_partsight, grey, repeats),
                time_reader(read_with_zxing, grey, repeats),
            )
        )
    return results


def print_row(name: str, results: list[ImageComparison]) -> None:
    """Print the read rate, wrong reads and time of both readers over `results`, and the median time ratio."""
    symbol_count = sum(result.expected.total() for result in results)
    cells = []
    for reader in ("partsight_run", "zxing_run"):
        runs = [(getattr(result, reader), result) for result in results]
        read = sum((run.payloads & result.expected).total() for run, result in runs)
        unlisted = [(len(run.payloads.keys() - result.expected.keys()), result.case) for run, result in runs]
        wrong = sum(
            count
            for count, case in unlisted
            if case.get("truth_source") not in INCOMPLETE_TRUTH_SOURCES or case["kind"] == "negative"
        )
        total_ms = sum(run.time_ms for run, _ in runs)
        cells.append(f"{read:4} {read / max(symbol_count, 1):6.1%} {wrong:5} {total_ms:7.0f}")
    speed = np.median(
        [result.zxing_run.time_ms / result.partsight_run.time_ms for result in results] or np.nan
    )
    print(f"{name:24} {len(results):6} {symbol_count:7} | {' | '.join(cells)} | {speed:5.2f}x")


def print_differences(result: ImageComparison) -> None:
    """Print the payloads that partsight missed, or read but that are not listed, in `result`."""
    source = f"{result.case['file']} ({result.case.get('truth_source', 'generated')})"
    for payload in result.expected - result.partsight_run.payloads:
        print(f"{source}: missed {bytes.fromhex(payload)[:60]!r}")
    for payload in result.partsight_run.payloads - result.expected:
        print(f"{source}: not listed {bytes.fromhex(payload)[:60]!r}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="images and their truth.jsonl")
    parser.add_argument("--every", type=int, default=1, help="take every n-th image")
    parser.add_argument("--repeats", type=int, default=3, help="runs per reader; the fastest counts")
    parser.add_argument(
        "--list", action="store_true", help="name the misses, and the reads that are not listed"
    )
    parser.add_argument("--copies", type=int, metavar="SEED", help="read rotated and rescaled copies")
    options = parser.parse_args()
    results = compare_readers(options.directory, options.every, options.repeats, options.copies)
    print(f"{'':39} | {'partsight':25} | {'zxing-cpp':25} |")
    print(f"{'':24} images symbols | {'read        wrong      ms | ' * 2}median speed")
    for kind in sorted({result.case["kind"] for result in results}):
        print_row(kind, [result for result in results if result.case["kind"] == kind])
    print_row("all", results)
    print_row("both read", both := [result for result in results if result.both_read])
    print_row("both read, under 0.1 MP", [result for result in both if result.pixels < SMALL_IMAGE_PIXELS])
    print_row("both read, 2 MP or more", [result for result in both if result.pixels >= LARGE_IMAGE_PIXELS])
    for result in results if options.list else ():
        print_differences(result)


if __name__ == "__main__":
    main()
