"""The processor time of deriving one part's records, by stage, on a sample of the CAD library.

PARTSIGHT_THREADS=1 python -m benchmarks.catalogue_add CAD_DIR [--every 25]
"""

import argparse
import time
from collections import Counter
from pathlib import Path

import psutil

from partsight.files.cad.loader import read_cad_file
from partsight.files.cad.suffixes import CAD_SUFFIXES
from partsight.files.input_file import find_files
from partsight.jobs.parts import indexing

STAGES = (
    (indexing, "load_component_models"),
    (indexing, "recover_faces"),
    (indexing.pipeline, "decompose_model"),
    (indexing.scans, "build_scan_records"),
    (indexing.photos, "build_photo_records"),
    (indexing, "pack_records"),
)


def measure_processor_s():
    """Return the processor time of this process and of its running descendants, such as the CAD kernel."""
    children = psutil.Process().children(recursive=True)
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in children)


def time_stage(module, name, seconds_by_stage):
    """Replace the function `name` of `module` with one that adds its time to `seconds_by_stage`."""
    function = getattr(module, name)

    def call_timed(*arguments):
        started = time.process_time()
        result = function(*arguments)
        seconds_by_stage[name] += time.process_time() - started
        return result

    setattr(module, name, call_timed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cad", type=Path)
    parser.add_argument("--every", type=int, default=25, help="take only every Nth file")
    options = parser.parse_args()
    paths = sorted(find_files(options.cad / "library", CAD_SUFFIXES))[:: options.every]
    sources, seconds_by_stage = [read_cad_file(path) for path in paths], Counter()
    for source in {source.suffix: source for source in sources}.values():  # Loads the kernels.
        indexing.index_cad_file(source, None)
    for module, name in STAGES:
        time_stage(module, name, seconds_by_stage)
    started = measure_processor_s()
    for source in sources:
        indexing.index_cad_file(source, None)
    total_s = measure_processor_s() - started
    seconds_by_stage["the CAD kernel and the rest"] = total_s - seconds_by_stage.total()
    print(f"{len(sources)} files: {total_s / len(sources):.3f} s each")
    for name, seconds in seconds_by_stage.most_common():
        print(f"  {name:28} {seconds / len(sources):.3f} s")


if __name__ == "__main__":
    main()
