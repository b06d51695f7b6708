"""The Bernoulli mixture: published log-likelihoods, the paper's example, speed against peers, and memory."""

import argparse
import json
import resource
import time
import warnings
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from partsight.mixture.bits import PackedBits
from partsight.mixture.estimator import BernoulliMixture

SHAPES = ((20_000, 784, 10), (2_000, 16_000, 20), (200_000, 256, 16))  # Samples, features, components.
ITERATIONS = 30  # Amortises packing and initialisation, as a typical fit does.
PAPER_WEIGHTS = (0.44, 0.06, 0.48, 0.02)  # The mixture weights that Ferreira et al. report.


def report_published_likelihoods(directory: Path, seed_count: int) -> None:
    """Compare fits with ten restarts, under `seed_count` seeds, to the published values in `directory`."""
    worst = 0.0
    for name, case in json.loads((directory / "expected.json").read_text()).items():
        bits = np.genfromtxt(directory / case["file"], delimiter=",", skip_header=1)
        for count, values in case["classes"].items():
            expected = values["published_loglik"] or values["stepmix_3_0_0"]
            fits = (
                BernoulliMixture(int(count), n_init=10, smoothing=0, random_state=seed)
                for seed in range(seed_count)
            )
            log_likelihoods = [model.fit(bits).score(bits) * len(bits) for model in fits]
            errors = abs(np.array(log_likelihoods) - expected)
            worst = max(worst, errors.max())
            within = f"{np.sum(errors <= 0.002)} of {seed_count} seeds within 0.002"
            print(
                f"{name:15} {count} components: expected {expected:.4f}, "
                f"worst {min(log_likelihoods):.4f}, {within}"
            )
    print(f"largest difference: {worst:.5f}")


def report_paper_example(directory: Path) -> None:
    """Print fits to the example of Ferreira et al. in `directory`: two families, four components."""
    bits = np.loadtxt(directory / "paper_fim.csv", delimiter=",").T
    family = bits[:, 0 : bits.shape[1] // 2].mean(axis=1) < 0.5
    fitted = BernoulliMixture(4, n_init=50, smoothing=0, random_state=0).fit(bits)
    labels = fitted.predict(bits)
    mixed = sum(len(set(family[labels == label])) > 1 for label in set(labels))
    log_likelihood = fitted.score(bits) * len(bits)
    print(f"random starts: log-likelihood {log_likelihood:.1f}, weights {fitted.weights_.round(2)}")
    print(f"  components that mix the two families: {mixed}")
    chosen = BernoulliMixture("bic", n_init=10, smoothing=0, random_state=0).fit(bits)
    print(f"BIC chooses {chosen.n_components_} components, weights {chosen.weights_.round(2)}")
    # By its weights, the paper's third component is the second family, and the other three share the first.
    means = [bits[members].mean(axis=0) for members in (~family, ~family, family, ~family)]
    near = BernoulliMixture(4, smoothing=0, weights_init=PAPER_WEIGHTS, means_init=means).fit(bits)
    print(f"from the paper's weights: {near.score(bits) * len(bits):.1f}, weights {near.weights_.round(2)}")
    print(f"  means of the first component: {near.means_[0].round(2)}")
    partial_bits = np.where(np.arange(bits.shape[1]) % 4 == 0, bits, np.nan)
    own_family = (chosen.retrieve(partial_bits, bits) * (family[:, None] == family)).sum(axis=1)
    print(f"retrieval from a quarter of the bits: at least {own_family.min():.3f} on the right family")


def make_mixture_samples(
    sample_count: int, feature_count: int, component_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return (sample_count, feature_count) bits from a random mixture of `component_count` components."""
    means = rng.uniform(0.1, 0.9, (component_count, feature_count)).astype(np.float32)
    return (
        rng.random((sample_count, feature_count), np.float32)
        < means[rng.integers(component_count, size=sample_count)]
    )


def run_numpy_em(table: np.ndarray, component_count: int, iteration_count: int) -> None:
    """Run the float32 NumPy peer on `table`: two matrix products per iteration, or four with unknown bits."""
    known = ~np.isnan(table)
    complete = known.all()
    ones = table if complete else np.nan_to_num(table)
    known_mask = None if complete else known.astype(np.float32)
    means = np.random.default_rng(0).uniform(0.25, 0.75, (component_count, table.shape[1])).astype(np.float32)
    weights = np.full(component_count, 1 / component_count, np.float32)
    for _ in range(iteration_count):
        log_zero = np.log1p(-means)
        responsibilities = ones @ (np.log(means) - log_zero).T + np.log(weights)
        responsibilities += log_zero.sum(axis=1) if complete else known_mask @ log_zero.T
        responsibilities -= responsibilities.max(axis=1, keepdims=True)
        np.exp(
            np.maximum(responsibilities, -60, out=responsibilities), out=responsibilities
        )  # Denormal numbers would slow it down.
        responsibilities /= responsibilities.sum(axis=1, keepdims=True)
        component_totals = responsibilities.sum(axis=0)
        weights = component_totals / len(table)
        means = (responsibilities.T @ ones + 0.1) / (
            (component_totals[:, None] if complete else responsibilities.T @ known_mask) + 0.2
        )
        means = np.clip(means, 1e-6, 1 - 1e-6)


def run_stepmix_em(table: np.ndarray, component_count: int, iteration_count: int) -> None:
    """Run exactly `iteration_count` iterations of StepMix on `table`."""
    from stepmix.stepmix import StepMix

    measurement = "binary_nan" if np.isnan(table).any() else "binary"
    quiet = {"progress_bar": 0, "verbose": 0, "abs_tol": 0, "rel_tol": 0, "random_state": 0}
    model = StepMix(component_count, measurement=measurement, max_iter=iteration_count, **quiet)
    assert model.fit(table).n_iter_ == iteration_count


def run_partsight_em(table: np.ndarray, component_count: int, iteration_count: int) -> None:
    """Run exactly `iteration_count` iterations of `BernoulliMixture` on `table`."""
    assert (
        BernoulliMixture(component_count, max_iter=iteration_count, tol=0, random_state=0).fit(table).n_iter_
        == iteration_count
    )


def measure_iteration_ms(fit, table: np.ndarray, component_count: int, iteration_count: int) -> float:
    """Return the CPU time in ms per iteration of the function `fit` on `table`."""
    start = time.process_time()
    fit(table, component_count, iteration_count)
    return 1000 * (time.process_time() - start) / iteration_count


def report_speed(stepmix_iterations: int, shapes: list[int], unknown_fractions: list[float]) -> None:
    """Print the CPU time per iteration against the peers, including packing and initialisation."""
    rng = np.random.default_rng(0)
    for warm_up in (run_partsight_em, run_stepmix_em) if stepmix_iterations else (run_partsight_em,):
        warm_up(make_mixture_samples(50, 8, 2, rng).astype(np.float32), 2, 2)
    for sample_count, feature_count, component_count in (SHAPES[index] for index in shapes):
        table = make_mixture_samples(sample_count, feature_count, component_count, rng).astype(np.float32)
        for unknown in sorted(unknown_fractions):
            table[rng.random(table.shape, np.float32) < unknown] = np.nan
            partsight_ms, numpy_ms = (
                measure_iteration_ms(fit, table, component_count, ITERATIONS)
                for fit in (run_partsight_em, run_numpy_em)
            )
            line = f"{sample_count} x {feature_count} x {component_count}, {unknown:.0%} unknown: "
            line += f"{partsight_ms:.1f} ms an iteration"
            line += f"; NumPy float32 {numpy_ms:.1f} ms ({numpy_ms / partsight_ms:.1f}x)"
            if stepmix_iterations:
                stepmix_ms = measure_iteration_ms(run_stepmix_em, table, component_count, stepmix_iterations)
                line += f"; StepMix {stepmix_ms:.0f} ms ({stepmix_ms / partsight_ms:.0f}x)"
            print(line, flush=True)


def report_memory() -> None:
    """Print the time and peak memory of a fit to ten million packed rows."""
    rng = np.random.default_rng(0)
    patterns = rng.integers(256, size=(8, 50), dtype=np.uint8)
    packed = np.empty((10_000_000, 50), np.uint8)
    for block in np.split(packed, 100):
        flips = np.bitwise_and.reduce(rng.integers(256, size=(3, *block.shape), dtype=np.uint8))
        block[:] = patterns[rng.integers(8, size=len(block))] ^ flips
    start = time.process_time()
    model = BernoulliMixture(8, random_state=0).fit(PackedBits(packed, 400))
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"10,000,000 x 400 x 8, packed: {model.n_iter_} iterations in {time.process_time() - start:.1f} s")
    print(f"  peak memory of the process {peak_gb:.2f} GB; weights {model.weights_.round(3)}")


def main() -> None:
    """Run the benchmarks selected on the command line."""
    benchmarks = ("memory", "published", "paper", "speed")  # Memory first: the peak only ever grows.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that holds mixture/")
    parser.add_argument("--only", nargs="+", choices=benchmarks, default=benchmarks)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--stepmix-iterations", type=int, default=ITERATIONS, help="0 leaves StepMix out")
    parser.add_argument("--shapes", nargs="+", type=int, choices=range(3), default=range(3))
    parser.add_argument("--unknown", nargs="+", type=float, default=(0.0, 0.3), help="fractions of the bits")
    options = parser.parse_args()
    runs = {
        "memory": report_memory,
        "published": lambda: report_published_likelihoods(options.data / "mixture", options.seeds),
        "paper": lambda: report_paper_example(options.data / "mixture"),
        "speed": lambda: report_speed(options.stepmix_iterations, options.shapes, options.unknown),
    }
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        for benchmark in benchmarks:
            if benchmark in options.only:
                runs[benchmark]()


if __name__ == "__main__":
    main()
