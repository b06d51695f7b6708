"""The Bernoulli mixture as a scikit-learn estimator."""

import warnings
from collections.abc import Iterator
from concurrent.futures import Executor
from numbers import Integral, Real
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import logsumexp, softmax
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from partsight.errors import InputError
from partsight.mixture.bits import PackedBits, pack_bits
from partsight.mixture.em import MixtureFit, MixtureProblem
from partsight.mixture.model import MIN_PROBABILITY, MixtureParameters
from partsight.mixture.model_selection import MixtureSearch, compute_bic, count_parameters
from partsight.mixture.packed_matmul import Float64Array
from partsight.mixture.retrieval import retrieve_objects


class BernoulliMixture(DensityMixin, BaseEstimator):  # type: ignore[misc]
    """A mixture of products of Bernoulli distributions, also known as a latent class model.

    Samples are rows of 0, 1 and unknown (NaN, None, `pandas.NA` or masked): an array, a sparse matrix,
    a data frame or `PackedBits`. Unknown bits are left out of the likelihood.

    Parameters
    ----------
    n_components : a count, or "bic" for the count up to `max_components` with the lowest BIC.
    n_init : restarts; the one with the highest penalised likelihood is kept.
    max_iter : the maximum number of passes over the samples in one restart.
    tol : a restart ends when twelve iterations together raise the mean log-likelihood by less.
    smoothing : the pseudo-count of ones, and of zeros, per component and feature.
    weights_init, means_init : the initial parameters, instead of random restarts.
    random_state : seeds the restarts and `sample`.

    Attributes
    ----------
    weights_ : (components,), the paper's alpha.
    means_ : (components, features), the paper's theta: the probability of a one.
    lower_bounds_ : the penalised mean log-likelihood after each iteration; it never decreases.
    n_components_, n_iter_, converged_, lower_bound_, n_features_in_, feature_names_in_
    """

    def __init__(
        self,
        n_components: int | Literal["bic"] = 1,
        *,
        max_components: int = 64,
        n_init: int = 1,
        max_iter: int = 200,
        tol: float = 1e-6,
        smoothing: float = 0.1,
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_components = n_components
        self.max_components = max_components
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.smoothing = smoothing
        self.weights_init = weights_init
        self.means_init = means_init
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def fit(
        self, X: Any, y: None = None, sample_weight: ArrayLike | None = None, executor: Executor | None = None
    ) -> Self:
        """Fit the mixture to the (samples, features) bits `X` with optional `sample_weight`; `y` is ignored.

        Restarts run on `executor` if one is given; the result is the same without it.
        """
        self._check_parameters()
        bits = self._validate_and_pack(X, reset=True)
        weights = _validate_weights(sample_weight, len(bits), "sample_weight")
        fit = self._solve_problem(
            MixtureProblem(bits, weights, self.smoothing, self.max_iter, self.tol), executor
        )
        if self.tol > 0 and not fit.converged:
            message = (
                f"The best restart did not converge in max_iter={self.max_iter} iterations; increase it."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        self.weights_, self.means_ = fit.mixture.weights, fit.mixture.means
        self.n_components_, self.n_iter_ = len(self.weights_), len(fit.history)
        self.converged_ = fit.converged
        self.lower_bounds_, self.lower_bound_ = list(fit.history), fit.history[-1]
        return self

    def fit_predict(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> NDArray[np.intp]:
        """Fit the mixture to `X`, and return each sample's most probable component."""
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def predict(self, X: Any) -> NDArray[np.intp]:
        """Return the most probable component of each row of `X`."""
        return np.concatenate([log_joint.argmax(axis=1) for log_joint in self._iterate_log_joint(X)])

    def predict_proba(self, X: Any) -> Float64Array:
        """Return the (samples, components) responsibilities for `X`: the paper's z."""
        return np.concatenate([softmax(log_joint, axis=1) for log_joint in self._iterate_log_joint(X)])

    def score_samples(self, X: Any) -> Float64Array:
        """Return the log-likelihood of the known bits of each row of `X`."""
        return np.concatenate([logsumexp(log_joint, axis=1) for log_joint in self._iterate_log_joint(X)])

    def score(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean log-likelihood of the rows of `X`, weighted by `sample_weight`."""
        log_likelihood, sample_count = self._sum_log_likelihood(X, sample_weight)
        return log_likelihood / sample_count

    def bic(self, X: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return the Bayesian information criterion on `X`; lower is better."""
        return compute_bic(self._get_fitted_mixture(), *self._sum_log_likelihood(X, sample_weight))

    def aic(self, X: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return Akaike's information criterion on `X`; lower is better."""
        return (
            2 * count_parameters(self._get_fitted_mixture())
            - 2 * self._sum_log_likelihood(X, sample_weight)[0]
        )

    def sample(self, n_samples: int = 1) -> tuple[NDArray[np.uint8], NDArray[np.intp]]:
        """Draw `n_samples` rows of bits, and return them with the component of each."""
        mixture, rng = self._get_fitted_mixture(), check_random_state(self.random_state)
        if n_samples < 1:
            raise InputError(f"n_samples must be at least 1, not {n_samples}.")
        labels = rng.choice(len(mixture.weights), n_samples, p=mixture.weights)
        means = mixture.means[labels]
        return (rng.random_sample(means.shape) < means).astype(np.uint8), labels

    def impute(self, X: Any) -> Float64Array:
        """Return `X` with each unknown bit replaced by its probability of being one, given the known bits."""
        bits = self._validate_and_pack(X)
        signs = bits.unpack_signs()
        return np.where(signs == 0, self.predict_proba(bits) @ self.means_, signs > 0)

    def retrieve(self, X: Any, stored: Any, priors: ArrayLike | None = None) -> Float64Array:
        """Return the (observations, stored) probabilities that each row of `X` is each row of `stored`.

        P(k | V) is proportional to P(k) sum_j z_kj P(V | theta_j), with P(k) from `priors`. The paper prints
        a further alpha_j in the sum, which z already contains. The formula identifies a family: stored rows
        of one component get the same probability.
        """
        responsibilities = self.predict_proba(stored)
        priors = _validate_weights(priors, len(responsibilities), "priors")
        weighted = responsibilities if priors is None else responsibilities * priors[:, None]
        components = MixtureParameters(np.ones(len(self.means_)), self.means_)
        log_likelihoods = np.concatenate(list(components.iterate_log_joint(self._validate_and_pack(X))))
        return retrieve_objects(log_likelihoods, weighted)

    def _check_parameters(self) -> None:
        """Raise `InputError` if a constructor parameter has an invalid type or value."""
        counts = ["max_components", "n_init", "max_iter", *["n_components"] * (self.n_components != "bic")]
        try:
            for name in counts:
                check_scalar(getattr(self, name), name, Integral, min_val=1)
            for name in ("tol", "smoothing"):
                if not np.isfinite(check_scalar(getattr(self, name), name, Real, min_val=0)):
                    raise ValueError(f"{name} must be finite.")
            check_random_state(self.random_state)
        except (TypeError, ValueError) as error:
            raise InputError(str(error)) from error

    def _solve_problem(self, problem: MixtureProblem, executor: Executor | None) -> MixtureFit:
        """Solve `problem` from the initial parameters if given, and otherwise by restarts on `executor`."""
        if self.means_init is not None or self.weights_init is not None:
            return problem.solve_from_start(self._build_initial_mixture(problem.bits.n_features))
        seeds = check_random_state(self.random_state).randint(2**31, size=self.n_init)
        search = MixtureSearch(problem, tuple(seeds.tolist()), executor)
        if self.n_components == "bic":
            return search.select_by_bic(self.max_components)
        if self.n_components > len(problem.bits):
            raise InputError(
                f"n_components={self.n_components} must not exceed n_samples={len(problem.bits)}."
            )
        return search.fit_with_restarts(self.n_components)

    def _build_initial_mixture(self, feature_count: int) -> MixtureParameters:
        """Validate `means_init` and `weights_init` against `feature_count`, and return them as a mixture."""
        means = np.asarray(self.means_init, float)
        if means.shape != (self.n_components, feature_count) or not np.all((means >= 0) & (means <= 1)):
            raise InputError(
                f"means_init must be probabilities shaped ({self.n_components}, {feature_count})."
            )
        weights = _validate_weights(self.weights_init, len(means), "weights_init")
        weights = np.ones(len(means)) if weights is None else weights
        return MixtureParameters(
            weights / weights.sum(), np.clip(means, MIN_PROBABILITY, 1 - MIN_PROBABILITY)
        )

    def _get_fitted_mixture(self) -> MixtureParameters:
        """Return the fitted weights and means, or raise `NotFittedError`."""
        check_is_fitted(self, "means_")
        return MixtureParameters(np.asarray(self.weights_, float), np.asarray(self.means_, float))

    def _iterate_log_joint(self, X: Any) -> Iterator[Float64Array]:
        """Yield log P(sample, component) as a (samples, components) array for each chunk of `X`."""
        return self._get_fitted_mixture().iterate_log_joint(self._validate_and_pack(X))

    def _sum_log_likelihood(self, X: Any, sample_weight: ArrayLike | None) -> tuple[float, float]:
        """Return the weighted log-likelihood sum of the rows of `X`, and their total weight."""
        per_sample = self.score_samples(X)
        weights = _validate_weights(sample_weight, len(per_sample), "sample_weight")
        weights = np.ones(len(per_sample)) if weights is None else weights
        return float(per_sample @ weights), float(weights.sum())

    def _validate_and_pack(self, X: Any, *, reset: bool = False) -> PackedBits:
        """Validate `X` and return it as packed bits; `reset` records its features, as `fit` requires."""
        if not reset:
            check_is_fitted(self, "means_")
        if isinstance(X, PackedBits):
            if reset:
                validate_data(self, X, skip_check_array=True)
            elif X.n_features != self.n_features_in_:
                raise InputError(f"X has {X.n_features} features, but the mixture has {self.n_features_in_}.")
            return X
        try:
            table = validate_data(
                self, _normalise_missing_values(X), reset=reset, accept_sparse="csr", ensure_all_finite=False
            )
        except ValueError as error:
            raise InputError(f"X must be a table of 0, 1 and NaN with a row per sample. {error}") from error
        return self._pack_table(table)

    def _pack_table(self, table: Any) -> PackedBits:
        """Pack the validated `table`, naming the fitted columns in errors."""
        return pack_bits(table, getattr(self, "feature_names_in_", None))


def _normalise_missing_values(table: Any) -> Any:
    """Convert masked arrays, matrices, lists and `pandas.NA` in `table` to scikit-learn's input types."""
    if isinstance(table, np.ma.MaskedArray):
        return np.ma.filled(table.astype(float), np.nan)
    if isinstance(table, np.matrix):
        return np.asarray(table)
    if isinstance(table, list | tuple):
        return np.array(table, object)
    if hasattr(table, "columns") and hasattr(table, "notna") and object in list(table.dtypes):
        return table.where(table.notna(), np.nan)
    return table


def _validate_weights(raw_weights: ArrayLike | None, count: int, name: str) -> Float64Array | None:
    """Return `raw_weights` as `count` floats, or None; an error names the parameter `name`."""
    if raw_weights is None:
        return None
    weights = np.asarray(raw_weights, float)
    if weights.shape != (count,):
        raise InputError(f"{name} has shape {weights.shape}; expected ({count},).")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise InputError(f"{name} must be finite, non-negative weights that are not all zero.")
    return weights
