"""Assigns an object to a family, or to none, and measures the fit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from partsight._json import JsonKey, JsonRecord
from partsight.identification.decision import MAX_CANDIDATE_COUNT
from partsight.identification.families.family import (
    Families,
    Family,
    ObjectSet,
    SignedBits,
    get_discriminative_features,
    pack_signs,
)
from partsight.identification.worn.alignment_hypotheses import find_alignment_hypotheses
from partsight.identification.worn.family_scoring import MIN_LOG_ODDS, score_family
from partsight.marks.codec.sizes import SIZE_BY_SHAPE
from partsight.mixture.model import MixtureParameters
from partsight.mixture.retrieval import retrieve_objects

type Doubles = NDArray[np.float64]

# "None of these" is modelled as a family with one of these fractions of its bits flipped.
OUTLIER_FLIP_RATES = (0.05, 0.15, 0.5)
OUTLIER_PRIOR = 0.05  # The assumed fraction of objects that belong to no family.
BIT_ERROR_RATE = 0.01  # The fraction of a member's bits that may be misread.
MIN_KNOWN_SOFT_BIT = 0.7  # A worn module of smaller magnitude does not count as known.
MIN_CLASSIFIED_FRACTION = 0.9  # Of all families' total probability, for the best to be assigned.


@dataclass(frozen=True, slots=True)
class FamilyCandidate(JsonRecord):
    """A family name and the probability that the object belongs to it."""

    family: str
    probability: float

    json_keys = ("family", "probability")


@dataclass(frozen=True, slots=True)
class FamilyClassification(JsonRecord):
    """The family of one object, with its alternatives."""

    status: Literal["classified", "ambiguous", "none"]
    candidates: tuple[FamilyCandidate, ...] = ()  # Best first; the remainder is "none of these".
    fit: float | None = None  # The confidence-weighted fraction of known bits that match the best family.
    known_bits: int = 0

    @property
    def family(self) -> str | None:
        return self.candidates[0].family if self.status == "classified" else None

    json_keys = ("status", "family", JsonKey("fit", digits=4), "known_bits", "candidates")


def classify_objects(objects: ObjectSet, families: Families) -> Iterator[FamilyClassification]:
    """Yield a classification of each of `objects` among the `families` of the same size."""
    same_size_families = families.select_by_size(objects.size)
    if not same_size_families:
        yield from (FamilyClassification("none") for _ in objects.names)
        return
    signs = objects.signs[:, get_discriminative_features(objects.size, objects.signs.shape[1])]
    rows = iter(signs)
    for log_joint in _iterate_log_joint(signs, same_size_families):
        for candidates, best in _retrieve_names(same_size_families, log_joint):
            yield _build_classification(candidates, same_size_families[best], next(rows))


def classify_worn_mark(soft_modules: NDArray[np.float32], families: Families) -> FamilyClassification:
    """Classify a (rows, columns) grid of `soft_modules` with a symbol of any size, offset and rotation."""
    priors = {SIZE_BY_SHAPE[family.size]: 0.0 for family in families.families if family.size}
    same_size_families: list[Family] = []
    log_ratios, outlier_scores, observed_signs = [], [], []
    for alignments in find_alignment_hypotheses(soft_modules, priors):
        sized_families = families.select_by_size((alignments.size.rows, alignments.size.columns))
        outlier_scores.append(np.logaddexp.reduce(alignments.scores) + MIN_LOG_ODDS)  # A random pattern.
        for family, log_prior in zip(sized_families, np.log(_compute_priors(sized_families)), strict=True):
            means = _get_discriminative_means(family).reshape(-1, 8).astype(np.float32)
            member, other_part = np.add(
                score_family(alignments.codewords, means), alignments.scores + log_prior
            )
            log_ratios.append(np.logaddexp.reduce(member))
            outlier_scores.append(np.logaddexp.reduce(other_part))
            data = alignments.codewords[member.argmax(), : len(means)].ravel()
            observed_signs.append((np.sign(data) * (abs(data) >= MIN_KNOWN_SOFT_BIT)).astype(np.int8))
        same_size_families += sized_families
    if not same_size_families:
        return FamilyClassification("none")
    log_joint = np.array([[*log_ratios, np.logaddexp.reduce(outlier_scores)]])
    candidates, best = next(_retrieve_names(same_size_families, log_joint))
    return _build_classification(candidates, same_size_families[best], observed_signs[best])


def _iterate_log_joint(signs: SignedBits, same_size_families: Sequence[Family]) -> Iterator[Doubles]:
    """Yield the log prior times likelihood for chunks of the rows of `signs`.

    Each result has a column for each of `same_size_families`, then one for the outlier class.
    """
    means = np.array([_get_discriminative_means(family) for family in same_size_families])
    priors = [1 - OUTLIER_PRIOR, *[OUTLIER_PRIOR / len(OUTLIER_FLIP_RATES)] * len(OUTLIER_FLIP_RATES)]
    mixture = MixtureParameters(
        np.outer(priors, _compute_priors(same_size_families)).ravel(),
        np.concatenate(
            [means + flip_rate * (1 - 2 * means) for flip_rate in (BIT_ERROR_RATE, *OUTLIER_FLIP_RATES)]
        ),
    )
    for log_joint in mixture.iterate_log_joint(pack_signs(signs)):
        members, outliers = np.hsplit(log_joint, [len(means)])
        yield np.column_stack([members, np.logaddexp.reduce(outliers, axis=1)])


def _retrieve_names(
    families: Sequence[Family], log_joint: Doubles
) -> Iterator[tuple[list[FamilyCandidate], int]]:
    """Yield for each row of `log_joint` every name's candidate, best first, and the best family's index.

    A name is a stored object that belongs to one of `families` for each of its sizes. The last column of
    `log_joint` is the outlier class.
    """
    names, name_indices = np.unique([family.name for family in families], return_inverse=True)
    component_count = len(families) + 1
    memberships = csr_array((np.ones(component_count), ([*name_indices, len(names)], range(component_count))))
    for probabilities, best in zip(
        retrieve_objects(log_joint, memberships)[:, :-1], log_joint[:, :-1].argmax(axis=1), strict=True
    ):
        order = np.argsort(-probabilities, kind="stable")
        yield (
            list(map(FamilyCandidate, names[order].tolist(), probabilities[order].tolist(), strict=True)),
            int(best),
        )


def _build_classification(
    candidates: Sequence[FamilyCandidate], best_family: Family, signs: SignedBits
) -> FamilyClassification:
    """Return the classification from the sorted `candidates`, and the fit of `signs` to `best_family`."""
    total_probability = sum(candidate.probability for candidate in candidates)
    agreements = signs * (2 * _get_discriminative_means(best_family) - 1)
    fit = float(agreements.clip(0).sum() / abs(agreements).sum()) if agreements.any() else None
    is_confident = (
        fit is not None and candidates[0].probability >= MIN_CLASSIFIED_FRACTION * total_probability
    )
    return FamilyClassification(
        "none" if total_probability < 0.5 else "classified" if is_confident else "ambiguous",
        tuple(candidates[:MAX_CANDIDATE_COUNT]),
        fit,
        int(np.count_nonzero(signs)),
    )


def _compute_priors(families: Sequence[Family]) -> Doubles:
    """Return the fraction of all members that each of `families` has."""
    member_counts = np.array([family.members for family in families], float)
    return np.asarray(member_counts / member_counts.sum())


def _get_discriminative_means(family: Family) -> Doubles:
    """Return the Bernoulli means of the discriminative features of `family`."""
    return family.means[get_discriminative_features(family.size, len(family.means))]
