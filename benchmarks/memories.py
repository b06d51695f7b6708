"""The two geon memories: python -m benchmarks.memories [--catalogue PATH]

Repeats the paper's experiment, compares the memories, and times the posterior at 100,000 parts. The parts are
synthetic unless a catalogue is given.
"""

import argparse
import time
import tracemalloc
from collections.abc import Mapping
from itertools import product

import numpy as np

from benchmarks import memories_paper
from partsight.errors import InputError
from partsight.geons.geon import Decomposition
from partsight.geons.memory.factory import make_memory
from partsight.geons.memory.interface import GeonMemory
from partsight.geons.memory.posterior import PosteriorMemory
from partsight.jobs.catalogue import get_services
from tests.generators.geon_streams import (
    CLEAN,
    NOISY,
    ObservationNoise,
    make_random_parts,
    simulate_observation,
)

Parts = Mapping[str, Decomposition]
HEADINGS = ("clean", "+ connections", "noisy", "+ connections")


def run_paper_experiment(ordering_count: int) -> None:
    """Print the SARDSRN's success rates with `ordering_count` random orderings of each of ten objects."""
    started = time.process_time()
    memory = memories_paper.train_memory()
    training_set, seconds = memory.training_set, time.process_time() - started
    print(
        f"Ten objects: {training_set.sequence_count} minimal sequences, "
        f"{training_set.balanced_count} balanced, ",
        end="",
    )
    print(f"{len(memory.lexicons[0].codes)} states, trained in {seconds:.1f} s")
    for experiment in memories_paper.EXPERIMENTS:
        trials = experiment(memory, ordering_count)
        print(f"  {experiment.__name__.removeprefix('evaluate_'):17} {np.mean(trials):6.1%} of {len(trials)}")
    print("  5, 11, 15 passes through", *memories_paper.trace_recall_states(memory, [5, 11, 15])[1:])


def score_memory(
    memory: GeonMemory, parts: Parts, noise: ObservationNoise, trial_count: int, **options: bool
) -> str:
    """Return as text the top-1 rate (ties shared) and the wrong-decision rate over `trial_count` streams."""
    rng, names = np.random.default_rng(0), list(parts)
    top_count = wrong_count = 0.0
    for trial in range(trial_count):
        index = trial * len(names) // trial_count
        recall = memory.recall()
        recall.observe_all(simulate_observation(parts[names[index]], rng, noise, **options))
        recall.finish()
        probabilities = recall.probabilities()
        is_best = np.isclose(probabilities, probabilities.max(), rtol=1e-6, atol=0)
        top_count += is_best[index] / is_best.sum()
        wrong_count += recall.decision() not in (None, names[index])
    return f"{top_count / trial_count:6.1%} ({wrong_count / trial_count:5.1%})"


def compare_memories(parts: Parts, trial_count: int) -> None:
    """Print both memories' build time and accuracy on `parts`, with and without noise and connections."""
    for name in ("sardsrn", "posterior"):
        started = time.process_time()
        try:
            memory = make_memory(name, parts)
        except InputError as error:
            print(f"{len(parts):5} {name:18} refused in {time.process_time() - started:.2f} s: {error}")
            continue
        seconds = time.process_time() - started
        for sizes in (False, True) if name == "posterior" else (False,):
            cases = product((CLEAN, NOISY), (False, True))
            scores = [
                score_memory(memory, parts, noise, trial_count, sizes=sizes, connections=connections)
                for noise, connections in cases
            ]
            print(f"{len(parts):5} {name + ' + sizes' * sizes:18} {seconds:7.2f} s ", *scores, sep="  ")


def measure_scaling(parts: Parts, count: int) -> None:
    """Print the posterior memory's size and time per call with `parts` repeated to `count` parts."""
    stored = list(parts.values())
    repeated_parts = {f"part-{index}": stored[index % len(stored)] for index in range(count)}
    PosteriorMemory(parts).recall().observe_all(stored[0])  # Loads the kernels.
    tracemalloc.start()
    memory = PosteriorMemory(repeated_parts)
    megabytes = tracemalloc.get_traced_memory()[0] / 1e6
    tracemalloc.stop()
    memory.recall().observe_all(stored[0])
    rng, seconds = np.random.default_rng(0), {"geon": [], "connection": [], "decision": []}

    def time_call(kind, call, *arguments):
        started = time.thread_time()
        call(*arguments)
        seconds[kind].append(time.thread_time() - started)

    for part in stored[:100]:
        recall, observation = memory.recall(), simulate_observation(part, rng, NOISY)
        for geon in observation.geons:
            time_call("geon", recall.observe, geon)
        for connection in observation.connections:
            time_call(
                "connection",
                recall.connect,
                observation.geons[connection.a],
                observation.geons[connection.b],
                connection.kind,
            )
        time_call("decision", recall.decision)
    geons = sum(len(part.geons) for part in repeated_parts.values())
    print(f"Posterior memory of {count:,} parts, {geons:,} geons: {megabytes:.0f} MB")
    for kind, times in seconds.items():
        milliseconds = 1000 * np.array(times)
        print(
            f"  {kind:11} mean {milliseconds.mean():.2f} ms, 95% under {np.quantile(milliseconds, 0.95):.2f}"
        )


def load_catalogue_parts(location: str) -> Parts:
    """Load the decompositions at `location`, in a fixed random order so that any prefix is representative."""
    from partsight import Catalogue

    library = get_services(Catalogue(location)).get_snapshot()
    parts = [(name, library.get_geons(name)) for name in library.names]
    return dict(parts[index] for index in np.random.default_rng(0).permutation(len(parts)))


def main() -> None:
    """Run the benchmarks selected on the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--catalogue", help="take the parts from this catalogue")
    parser.add_argument("--parts", type=int, nargs="*", default=[10, 100, 1000])
    parser.add_argument("--trials", type=int, default=1000, help="streams for each figure")
    parser.add_argument("--scale", type=int, default=100_000, help="parts for the timing")
    parser.add_argument("--only", choices=["paper", "compare", "scale"])
    options = parser.parse_args()
    parts = load_catalogue_parts(options.catalogue) if options.catalogue else make_random_parts(10_000)
    if options.only in (None, "paper"):
        run_paper_experiment(options.trials // len(memories_paper.TEN_OBJECTS))
    if options.only in (None, "compare"):
        print("Right part first (wrong decisions)")
        print(f"parts {'memory':18} {'building':11}", *map("{:>14}".format, HEADINGS), sep="  ")
        for count in options.parts:
            compare_memories(dict(list(parts.items())[:count]), options.trials)
    if options.only in (None, "scale"):
        measure_scaling(parts, options.scale)


if __name__ == "__main__":
    main()
