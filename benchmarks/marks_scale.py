"""The reader's time and memory against image size, and its deadline overrun."""

import argparse
import time
import tracemalloc
from unittest.mock import patch

import numpy as np

from partsight.marks import reader
from partsight.marks.array_types import GreyImage
from partsight.marks.reader import read_image
from tests.generators.hard_marks import generate_negative_image
from tests.generators.marks import MarkRenderOptions, encode_symbol, render_mark_photo, render_rack


def render_large_image(megapixels: float, rng: np.random.Generator) -> GreyImage:
    """Return a noisy surface of `megapixels` with one small mark in its bottom right corner."""
    height, width = (round(side * (megapixels / 12) ** 0.5) for side in (3000, 4000))
    tile = render_mark_photo(np.zeros((10, 10), bool), MarkRenderOptions(), rng, (500, 500)).grey
    grey = np.pad(tile, ((0, height - 500), (0, width - 500)), "symmetric")
    mark = render_mark_photo(encode_symbol("SN 4711"), MarkRenderOptions(pitch_px=3), rng).grey
    grey[-len(mark) :, -len(mark) :] = mark
    return grey


def time_read(grey: GreyImage, **options: float) -> tuple[float, int]:
    """Return the CPU milliseconds and the mark count of `read_image(grey, **options)`."""
    start = time.thread_time()
    marks = read_image(grey, **options).marks
    return 1000 * (time.thread_time() - start), len(marks)


def measure_image_sizes(max_megapixels: float, rng: np.random.Generator) -> None:
    """Print the time and peak memory of a read for image sizes up to `max_megapixels`."""
    for megapixels in (size for size in (1, 3, 12, 50) if size <= max_megapixels):
        grey = render_large_image(megapixels, rng)
        ms, marks = min(time_read(grey) for _ in range(3))
        tracemalloc.start()
        read_image(grey)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        per_pixel = f"{ms / megapixels:.2f} ns and {peak / grey.size:.2f} extra bytes a pixel"
        print(f"{megapixels:3} MP: {marks} read in {ms:5.1f} ms, {per_pixel}")


def measure_deadlines(max_megapixels: float, rng: np.random.Generator) -> None:
    """Print the time taken under each deadline, on this thread's CPU clock so other load does not count."""
    tubes = render_rack(
        [encode_symbol(f"{tube:010}", (12, 12)) for tube in range(96)], 12, MarkRenderOptions("dots", 5), rng
    )
    images = {
        "rack of 96": tubes,
        "largest frame": render_large_image(max_megapixels, rng),
        "text": np.tile(generate_negative_image("text", rng), (8, 8)),
        "dotted 144 x 144": render_mark_photo(
            encode_symbol("1" * 3000, (144, 144)), MarkRenderOptions("dots", 4), rng
        ).grey,
    }
    for name, grey in images.items():
        read_image(grey, deadline_ms=1e6)
        with patch.object(reader, "perf_counter", time.thread_time):
            runs = {
                limit: max(time_read(grey, deadline_ms=limit) for _ in range(5))
                for limit in (2, 5, 10, 20, 50)
            }
        cells = [f"{limit} ms: {ms:.1f} ({marks})" for limit, (ms, marks) in runs.items()]
        print(f"{name:17} no deadline: {time_read(grey)[0]:.1f}; slowest of 5 (marks) at", ", ".join(cells))
    print(f"rack of 96 with count=1: {time_read(tubes, count=1)[0]:.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megapixels", type=float, default=50, help="the largest image")
    max_megapixels, rng = parser.parse_args().megapixels, np.random.default_rng(0)
    measure_image_sizes(max_megapixels, rng)
    measure_deadlines(max_megapixels, rng)


if __name__ == "__main__":
    main()
