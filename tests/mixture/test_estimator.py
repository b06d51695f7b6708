"""The Bernoulli mixture, checked against explicit formulas and synthetic ground truth."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import logsumexp, softmax
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from partsight.errors import InputError
from partsight.mixture.bits import PackedBits
from partsight.mixture.estimator import BernoulliMixture

pytestmark = pytest.mark.filterwarnings(
    "error::RuntimeWarning", "ignore::sklearn.exceptions.ConvergenceWarning"
)


def make_mixture_samples(sample_count=300, features=40, components=3, unknown=0.0, seed=0):
    rng = np.random.default_rng(seed)
    means = rng.choice([0.1, 0.9], (components, features))
    labels = rng.integers(components, size=sample_count)
    bits = (rng.random((sample_count, features)) < means[labels]).astype(float)
    bits[rng.random(bits.shape) < unknown] = np.nan
    return bits, labels, means


def compute_component_log_likelihoods(bits, means):
    return (bits == 1) @ np.log(means).T + (bits == 0) @ np.log1p(-means).T


class ThresholdingMixture(BernoulliMixture):
    """A mixture that thresholds its input at 0.5, because scikit-learn's checks supply real numbers."""

    def _pack_table(self, table):
        dense = table.toarray() if sparse.issparse(table) else table
        return super()._pack_table(np.where(np.isfinite(dense), dense > 0.5, dense))


@parametrize_with_checks(
    [ThresholdingMixture(2, max_iter=20)],
    expected_failed_checks=lambda _: dict.fromkeys(
        ("check_estimator_sparse_array", "check_estimator_sparse_matrix"),
        "The check takes whatever has predict_proba for a classifier.",
    ),
)
def test_scikit_learn_conventions(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # Otherwise one check is skipped.
    check(estimator)


@pytest.mark.parametrize("unknown", [0.0, 0.3])
@pytest.mark.parametrize("shape", [(5, 1, 1), (70, 33, 9), (4100, 7, 2), (40, 260, 17)])
def test_one_iteration_equals_the_formulas(shape, unknown):
    rng = np.random.default_rng(1)
    bits, _, _ = make_mixture_samples(*shape, unknown)
    means, weights = rng.uniform(0.4, 0.6, shape[:0:-1]), rng.dirichlet(np.ones(shape[2]))
    sample_weights = rng.uniform(0, 2, len(bits))
    model = BernoulliMixture(shape[2], max_iter=1, smoothing=0.5, means_init=means, weights_init=weights)
    model.fit(bits, sample_weight=sample_weights)
    responsibilities = (
        softmax(np.log(weights) + compute_component_log_likelihoods(bits, means), axis=1).T * sample_weights
    )
    assert model.weights_ == pytest.approx(responsibilities.sum(axis=1) / sample_weights.sum())
    assert model.means_ == pytest.approx(
        (responsibilities @ (bits == 1) + 0.5) / (responsibilities @ ~np.isnan(bits) + 1)
    )
    joint = np.log(model.weights_) + compute_component_log_likelihoods(bits, model.means_)
    assert model.score_samples(bits) == pytest.approx(logsumexp(joint, axis=1))
    assert model.predict_proba(bits) == pytest.approx(softmax(joint, axis=1))
    parameter_count = model.means_.size + shape[2] - 1
    assert model.bic(bits) == pytest.approx(
        parameter_count * np.log(len(bits)) - 2 * logsumexp(joint, axis=1).sum()
    )
    assert model.aic(bits) == pytest.approx(2 * parameter_count - 2 * len(bits) * model.score(bits))


@pytest.mark.parametrize("smoothing", [0, 1])
@pytest.mark.parametrize("unknown", [0.0, 0.3])
def test_penalised_likelihood_never_decreases(smoothing, unknown):
    bits, _, _ = make_mixture_samples(100, 6, 4, unknown)

    def compute_objective(iterations):
        model = BernoulliMixture(4, max_iter=iterations, tol=0, smoothing=smoothing, random_state=0).fit(bits)
        value = model.score(bits) + smoothing * np.log(model.means_ * (1 - model.means_)).sum() / len(bits)
        assert (model.n_iter_, model.lower_bound_) == (iterations, pytest.approx(value))
        return value

    gains = np.diff([compute_objective(iterations) for iterations in range(1, 30)])
    assert gains.min() > -1e-12
    assert gains.sum() > 0.01


def test_fit_reaches_the_published_stouffer_toby_optimum():
    counts = [42, 23, 6, 25, 6, 24, 7, 38, 1, 4, 1, 6, 2, 9, 2, 20]
    patterns = np.unpackbits(np.arange(16, dtype=np.uint8)[:, None], axis=1)[:, 4:]
    model = BernoulliMixture(2, n_init=5, smoothing=0, random_state=0).fit(patterns, sample_weight=counts)
    assert model.score(patterns, sample_weight=counts) * 216 == pytest.approx(-504.4677, abs=0.002)


@pytest.mark.parametrize("components", [1, 2, 5, 13])
def test_bic_recovers_the_true_component_count(components):
    bits, labels, _ = make_mixture_samples(60 * components, 60, components, unknown=0.1)
    model = BernoulliMixture("bic", n_init=3, random_state=0).fit(bits)
    assert model.n_components_ == components
    assert adjusted_rand_score(labels, model.predict(bits)) > 0.99


def test_scores_stay_finite_with_16000_features():
    bits, labels, _ = make_mixture_samples(30, 16_000)
    model = BernoulliMixture(3, smoothing=0, random_state=0).fit(bits)
    assert adjusted_rand_score(labels, model.predict(bits)) == 1
    assert np.isfinite(model.score_samples(1 - bits)).all()
    assert model.predict_proba(1 - bits).sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_fit_handles_degenerate_rows_columns_and_components(smoothing):
    bits, _, means = make_mixture_samples(features=400, components=2)
    bits[:, 0], bits[:, 1], bits[:, 2], bits[0] = np.nan, 0, 1, np.nan
    start = {"means_init": [*means, 1 - means[0]], "weights_init": [1, 1, 0]}
    model = BernoulliMixture(3, smoothing=smoothing, **start).fit(bits)
    assert model.weights_[2] == 0
    assert np.isfinite(model.means_).all()
    assert model.means_[:2, 1:3] == pytest.approx(np.array([[0, 1], [0, 1]]), abs=0.001)
    assert (model.score_samples(bits)[0], model.predict_proba(bits)[0]) == (
        pytest.approx(0, abs=1e-9),
        pytest.approx(model.weights_),
    )


def test_fit_accepts_more_components_than_distinct_rows():
    model = BernoulliMixture(4, smoothing=0, random_state=0).fit([[0, 1], [1, 0]] * 3)
    assert model.score([[0, 1]]) == pytest.approx(np.log(0.5))


def test_all_input_types_give_the_same_fit():
    complete, partial = make_mixture_samples(60, 11)[0], make_mixture_samples(60, 11, unknown=0.2)[0]
    known = ~np.isnan(partial)
    kinds = {
        "complete": [
            *(complete.astype(kind) for kind in (bool, np.uint8, int, np.float32)),
            *(
                np.asfortranarray(complete),
                complete.tolist(),
                sparse.coo_array(complete),
                pd.DataFrame(complete > 0),
            ),
            PackedBits(np.packbits(complete > 0, axis=1), 11),
        ],
        "partial": [
            *(
                sparse.csr_matrix(partial),
                np.ma.masked_invalid(partial),
                np.where(known, partial, None).tolist(),
            ),
            *(pd.DataFrame(partial).astype(kind) for kind in ("Int8", "boolean", object)),
            pd.DataFrame(partial).astype("Int8").astype(object),
            sparse.csr_matrix(partial).todense(),
            PackedBits(np.packbits(partial != 0, axis=1), 11, np.packbits(known, axis=1)),
        ],
    }
    for array, others in zip((complete, partial), kinds.values(), strict=True):
        expected = BernoulliMixture(3, random_state=0).fit(array).means_
        for other in others:
            assert BernoulliMixture(3, random_state=0).fit(other).means_ == pytest.approx(expected), type(
                other
            )


@pytest.mark.parametrize("value", [2, -1, 0.5, np.inf])
def test_non_binary_value_error_names_its_row_and_column(value):
    table = pd.DataFrame({"hole": [0.0, 1], "slot": [1, value]})
    with pytest.raises(InputError, match=f"Row 1, column slot holds {value}"):
        BernoulliMixture().fit(table)
    with pytest.raises(InputError, match="column 1"):
        BernoulliMixture().fit([[0, 1]]).predict(sparse.csr_array(table.to_numpy()))


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: BernoulliMixture().fit([["yes", "no"]]),
        lambda: BernoulliMixture().fit([0, 1]),
        lambda: BernoulliMixture(0).fit([[0, 1]]),
        lambda: BernoulliMixture(2).fit([[0, 1]]),
        lambda: BernoulliMixture().fit([[0, 1]], sample_weight=[-1]),
        lambda: BernoulliMixture(means_init=[[2, 0]]).fit([[0, 1]]),
        lambda: BernoulliMixture().fit([[0, 1]]).predict(PackedBits(np.zeros((1, 1), np.uint8), 3)),
        lambda: PackedBits(np.zeros((1, 1), np.uint8), 9),
    ],
)
def test_invalid_input_raises_input_error(attempt):
    with pytest.raises(InputError):
        attempt()


def test_impute_estimates_unknown_bits():
    (partial, labels, means) = make_mixture_samples(unknown=0.3)
    known = ~np.isnan(make_mixture_samples(unknown=0.3)[0])
    filled = BernoulliMixture(3, random_state=0).fit(partial).impute(partial)
    assert np.array_equal(filled[known], partial[known])
    assert abs(filled - means[labels])[~known].mean() < 0.05


def test_samples_follow_the_model():
    model = BernoulliMixture(3, random_state=0).fit(make_mixture_samples()[0])
    bits, labels = model.sample(6000)
    assert np.bincount(labels) / 6000 == pytest.approx(model.weights_, abs=0.03)
    assert bits[labels == 0].mean(axis=0) == pytest.approx(model.means_[0], abs=0.04)


def test_retrieve_matches_the_paper_formula():
    stored, observed = make_mixture_samples(20, 8)[0], make_mixture_samples(5, 8, unknown=0.4)[0]
    model, priors = BernoulliMixture(3, random_state=0).fit(stored), np.arange(1, 21)
    scores = priors * (
        np.exp(compute_component_log_likelihoods(observed, model.means_)) @ model.predict_proba(stored).T
    )
    assert model.retrieve(observed, stored, priors) == pytest.approx(
        scores / scores.sum(axis=1, keepdims=True)
    )


class PicklingExecutor(ThreadPoolExecutor):
    """An executor that pickles each task, as a process pool or a cluster does."""

    tasks = 0

    def submit(self, work, *arguments):
        self.tasks += 1
        return super().submit(pickle.loads(pickle.dumps(work)), *arguments)


def test_executors_and_threads_do_not_change_the_result(monkeypatch):
    bits = make_mixture_samples(40_000, 9, unknown=0.1)[0]
    model = BernoulliMixture(3, n_init=2, max_iter=8, random_state=0)
    monkeypatch.setenv("PARTSIGHT_THREADS", "1")
    serial_means = model.fit(bits).means_
    monkeypatch.setenv("PARTSIGHT_THREADS", "3")
    with PicklingExecutor(2) as executor:
        assert np.array_equal(model.fit(bits, executor=executor).means_, serial_means)
    assert executor.tasks == 2


def test_packed_samples_are_not_copied(monkeypatch):
    monkeypatch.setenv("PARTSIGHT_THREADS", "1")
    packed = PackedBits(np.random.default_rng(0).integers(256, size=(600_000, 50), dtype=np.uint8), 400)
    model = BernoulliMixture(4, max_iter=1, random_state=0).fit(packed[:100])
    tracemalloc.start()
    model.fit(packed)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < packed.values.nbytes / 2
