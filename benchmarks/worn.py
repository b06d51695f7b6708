"""Worn marks: the photographed set, generated unregistered siblings, and a million payloads."""

import argparse
import json
import tempfile
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from partsight.catalogue.database import Database
from partsight.catalogue.mark_registry import MarkRegistry
from partsight.files.images.loader import load_grey_pages
from partsight.files.input_file import InputFile
from partsight.files.tables.csv_io import format_csv
from partsight.identification.families.symbols import (
    classify_reading,
    group_symbols_by_size,
    sample_registered_symbols,
)
from partsight.identification.families.training import train_families
from partsight.identification.mark_lookup import MarkIndex
from partsight.identification.part_names import PartNameIndex
from partsight.identification.worn.identity_assignment import identify_worn_marks
from partsight.identification.worn.index import WornIndex
from partsight.marks.reader import read_image
from tests.generators.marks import MarkRenderOptions, add_wear, render_mark_photo
from tests.generators.worn import (
    FORMATS,
    build_series,
    generate_payloads,
    simulate_worn_modules,
    write_marked_symbol,
)

LOST_FRACTIONS = (0.25, 0.4, 0.55)
DAMAGE_KINDS = ("erased", "erased", "stained", "randomised")


def benchmark_photos(directory: Path, register: MarkRegistry, limit: int) -> None:
    """Print rates and CPU times for reading and matching up to `limit` photos in `directory`."""
    cases = [json.loads(line) for line in (directory / "truth.jsonl").read_text().splitlines()][:limit]
    images = [load_grey_pages(directory / case["file"])[0] for case in cases]
    index, counts = MarkIndex(register, []), Counter()
    start = time.process_time()
    index.identify(
        next(reading for reading in map(read_image, images) if reading.unread or reading.fragments)
    )
    print(
        f"{register.count_payloads():,} payloads; the first image takes {time.process_time() - start:.2f} s"
    )
    reading_ms, matching_ms = [], []
    for case, image in zip(cases, images, strict=True):
        start = time.process_time()
        reading = read_image(image)
        read_time = time.process_time()
        identities = index.identify(reading)
        reading_ms.append(1000 * (read_time - start))
        matching_ms.append(1000 * (time.process_time() - read_time))
        best = index.merge_identities(identities) if identities else None
        outcome = {
            "images": True,
            "issued": case["registered"],
            "named": bool(best and case["registered"] and best.payload == case["payload"]),
            "decoded": bool(reading.marks),
            "right part": bool(best and best.candidates and best.candidates[0].part == case["part"]),
            "wrong serial": any(identity.payload not in (None, case["payload"]) for identity in identities),
        }
        for group in (case["worn"], "all"):
            counts.update({(group, key): int(value) for key, value in outcome.items()})
    for group in (*LOST_FRACTIONS, "all"):
        totals = {key: counts[group, key] for key in outcome}
        print(
            f"  {group:4}: serial named {totals['named']}/{totals['issued']}, right part first "
            f"{totals['right part']}/{totals['images']}, wrong serials {totals['wrong serial']}, "
            f"decoded {totals['decoded']}"
        )
    total = np.add(reading_ms, matching_ms)
    print(
        f"  CPU ms an image: mean {total.mean():.0f} (matching {np.mean(matching_ms):.0f}), "
        f"median {np.median(total):.0f}, slowest {total.max():.0f}"
    )


def benchmark_families(directory: Path, register: MarkRegistry, limit: int) -> None:
    """Print how often families that were learnt from `register` name the part, with no payload to match."""
    cases = [json.loads(line) for line in (directory / "truth.jsonl").read_text().splitlines()][:limit]
    symbols = sample_registered_symbols(register.load_series(), None)
    families, counts = train_families(group_symbols_by_size(symbols), from_payloads=True).families, Counter()
    for case in cases:
        reading = read_image(load_grey_pages(directory / case["file"])[0])
        if not reading.marks:
            results = [
                result for *_, result in classify_reading(reading, families) if result.status != "none"
            ]
            is_right = bool(results) and results[0].candidates[0].family == case["part"]
            counts.update(worn=1, right=is_right, wrong=bool(results) and not is_right)
    print(
        f"Families alone, on {counts['worn']} undecoded marks: right part first {counts['right']}, "
        f"wrong part first {counts['wrong']}"
    )


def benchmark_rendered_photos(cases: int) -> None:
    """Print rates on `cases` rendered photos, in formats and sizes that the photographed set lacks."""
    rng = np.random.default_rng(11)
    registers = [
        (payload_format, *generate_payloads(payload_format, 20, 500, rng)) for payload_format in FORMATS
    ]
    indexes = [WornIndex(build_series(registered)) for _, registered, _ in registers]
    for style in ("printed", "dots"):
        counts = Counter()
        for case in range(cases // 2):
            (payload_format, registered, unregistered), index = (
                registers[case % len(FORMATS)],
                indexes[case % len(FORMATS)],
            )
            parts = registered if rng.random() < 0.6 else unregistered
            payload = list(parts)[rng.integers(len(parts))]
            look = MarkRenderOptions(
                style, rng.uniform(5, 9), inverted=rng.random() < 0.5, tilt_degrees=rng.uniform(0, 25)
            )
            modules = add_wear(
                write_marked_symbol(payload, payload_format, rng), LOST_FRACTIONS[case % 3], rng
            )
            reading = read_image(render_mark_photo(modules, look, rng, (480, 640)).grey)
            identities = identify_worn_marks(reading, index, PartNameIndex(()), None)
            texts = {identity.payload for identity in identities} - {None} | {
                mark.text for mark in reading.marks
            }
            first = [identity.candidates[0].part for identity in identities if identity.candidates][:1]
            counts.update(issued=parts is registered, named=parts is registered and payload in texts)
            counts.update(part=payload in texts or first == [parts[payload]], wrong=len(texts - {payload}))
        print(
            f"{style:7}: serial named {counts['named']:d}/{counts['issued']:d}, right part first "
            f"{counts['part']:d}/{cases // 2}, wrong serials {counts['wrong']}"
        )


def benchmark_soft_modules(cases: int) -> None:
    """Print the wrong-serial rate on `cases` simulated soft module grids, bypassing the reader."""
    rng, wrong = np.random.default_rng(7), 0
    for payload_format in FORMATS:
        registered, unregistered = generate_payloads(payload_format, 20, 500, rng)
        index = WornIndex(build_series(registered))
        unregistered_counts = _count_outcomes(
            index, payload_format, unregistered, cases // len(FORMATS), DAMAGE_KINDS, rng
        )
        registered_counts = _count_outcomes(
            index, payload_format, registered, cases // len(FORMATS) // 8, DAMAGE_KINDS[:1], rng
        )
        false_serials = unregistered_counts["named"] + unregistered_counts["wrong"]
        wrong += false_serials + registered_counts["wrong"]
        print(
            f"{payload_format:9}: never issued: {false_serials} of {unregistered_counts['all']} "
            "given a serial, "
            f"right part first {unregistered_counts['part'] / unregistered_counts['all']:.1%}; "
            "issued and erased: "
            f"{registered_counts['named'] / registered_counts['all']:.1%} of {registered_counts['all']} "
            f"named, {registered_counts['wrong']} wrongly",
            flush=True,
        )
    print(f"wrong serials in all: {wrong}")


def _count_outcomes(
    index: WornIndex,
    payload_format: str,
    parts: Mapping[str, str],
    cases: int,
    damage_kinds: tuple[str, ...],
    rng: np.random.Generator,
) -> Counter:
    """Match `cases` damaged symbols of the payloads in `parts`; count correct parts and right and wrong
    serials.
    """
    payloads, counts = list(parts), Counter(all=cases)
    for case in range(cases):
        payload = payloads[rng.integers(len(payloads))]
        soft = simulate_worn_modules(
            write_marked_symbol(payload, payload_format, rng),
            LOST_FRACTIONS[case % 3],
            rng,
            damage_kinds[case % len(damage_kinds)],
        )
        match = index.match(soft)
        counts["part"] += bool(match and match.candidates and match.candidates[0].part == parts[payload])
        if match and match.message:
            counts["named" if match.message.text == payload else "wrong"] += 1
    return counts


def fill_register(register: MarkRegistry, part_count: int) -> None:
    """Fill `register` to a million payloads of `part_count` further parts, and print the time taken."""
    registered, _ = generate_payloads(
        "counted", part_count, -(-(10**6 - register.count_payloads()) // part_count), np.random.default_rng(8)
    )
    rows = list(registered.items())
    np.random.default_rng(9).shuffle(rows)
    source = InputFile("million.csv", format_csv(("payload", "part"), rows).encode())
    start, wall_start = time.process_time(), time.perf_counter()
    added = register.import_csv(source)
    cpu_s, wall_s = time.process_time() - start, time.perf_counter() - wall_start
    print(f"registered {added:,} in {cpu_s:.1f} CPU s, {wall_s:.1f} s by the clock")


def main() -> None:
    sections = ("photos", "families", "million", "rendered", "generated")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that holds marks/worn")
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    parser.add_argument("--images", type=int, default=60)
    parser.add_argument("--cases", type=int, default=10_000, help="the number of unregistered siblings")
    parser.add_argument("--parts", type=int, default=200, help="among which the million are shared")
    parser.add_argument("--catalogue", help="an empty PostgreSQL database, in place of a temporary file")
    options = parser.parse_args()
    directory = options.data / "marks" / "worn"
    with tempfile.TemporaryDirectory() as temporary_directory:
        register = MarkRegistry(Database(options.catalogue or Path(temporary_directory) / "parts.db"))
        register.import_csv(directory / "register.csv")
        if "photos" in options.only:
            benchmark_photos(directory, register, options.images)
        if "families" in options.only:
            benchmark_families(directory, register, options.images)
        if "million" in options.only:
            fill_register(register, options.parts)
            benchmark_photos(directory, register, options.images)
    if "rendered" in options.only:
        benchmark_rendered_photos(2 * options.images)
    if "generated" in options.only:
        benchmark_soft_modules(options.cases)


if __name__ == "__main__":
    main()
