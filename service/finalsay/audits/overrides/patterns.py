"""Find the recorded features that predict which of the model's denials are overridden."""

from dataclasses import replace

import numpy as np

from finalsay.audits.core.covariates import (
    Covariate,
    build_covariates,
    list_features_and_groups,
    stack_covariates,
)
from finalsay.audits.core.labels import format_feature_label, format_value_label
from finalsay.audits.core.rows import Rows
from finalsay.audits.overrides.schema import TellingFeature
from finalsay.program import Program
from finalsay.schemas.estimates import Estimate
from finalsay.stats.arrays import Floats
from finalsay.stats.auc import compute_clustered_auc
from finalsay.stats.intervals import to_rate_estimate
from finalsay.stats.separability import correlate_columns, cross_validate_auc

MIN_CLASS_SIZE = 10
MAX_FEATURE_COUNT = 5


def find_override_patterns(
    rows: Rows, max_class_size: int
) -> tuple[Estimate, list[TellingFeature]]:
    """Return the cross-validated AUC of predicting overrides, and the most predictive features.

    The AUC does not depend on class prevalence, so overridden and upheld denials are each sampled
    down to `max_class_size` rows, with a fixed seed.
    """
    is_denial = ~rows["model_grant"] & rows["may_override"] & ~rows["erased"]
    class_indices = [
        np.flatnonzero(is_denial & (rows["final_grant"] == is_granted))
        for is_granted in (True, False)
    ]
    denial_count = sum(map(len, class_indices))
    if min(map(len, class_indices)) < MIN_CLASS_SIZE:
        reason = f"needs {MIN_CLASS_SIZE} overridden denials and {MIN_CLASS_SIZE} that stood"
        return Estimate.unknown(reason, denial_count), []
    rng = np.random.default_rng(0)
    sampled_indices = [
        rng.choice(indices, min(len(indices), max_class_size), replace=False)
        for indices in class_indices
    ]
    sample = rows.take(np.sort(np.concatenate(sampled_indices)))
    terms = build_covariates(sample, list_features_and_groups(rows.program))
    if not terms:
        reason = "no recorded feature or group varies among denials"
        return Estimate.unknown(reason, denial_count), []
    # Each number also enters as its distance from the mean, which detects a U-shaped pattern.
    numeric_terms = [term for term in terms if term.value is None]
    is_absolute = [False] * len(terms) + [True] * len(numeric_terms)
    terms += [replace(term, column=np.abs(term.column)) for term in numeric_terms]
    # Winsorize at 3 standard deviations, so that outliers do not dominate the linear score.
    columns = stack_covariates(terms).clip(-3, 3)
    cross_validated = cross_validate_auc(
        columns, sample["final_grant"], sample["case"], sample.clusters
    )
    estimate = to_rate_estimate(cross_validated, "needs denials of several cases")
    if cross_validated and len(sample) < denial_count:
        estimate.note = f"from a seeded sample of {len(sample):,} of {denial_count:,} denials"
    return estimate, _find_predictive_features(sample, terms, columns, is_absolute)


def _format_pattern(term: Covariate, is_absolute: bool, is_high: bool) -> str:
    """Return the `pattern` field for a high or a low value of `term`'s column.

    `is_absolute` says that the column holds the distance from the mean.
    """
    if term.value is not None:
        return f"is {term.value}" if is_high else f"not {term.value}"
    if is_absolute:
        return "far from the mean" if is_high else "near the mean"
    return "higher" if is_high else "lower"


def _describe_pattern(program: Program, term: Covariate, is_absolute: bool, is_high: bool) -> str:
    """Return the `words` field, such as "“age” is higher", for the same inputs as `pattern`.

    The feature's label is quoted, because it may be a noun or a whole phrase.
    """
    label = f"“{format_feature_label(program, term.feature)}”"
    if is_absolute:
        return f"{label} is {'unusual' if is_high else 'typical'}"
    if term.value is None:
        return f"{label} is {'higher' if is_high else 'lower'}"
    if term.value == "true":
        return f"{label} {'applies' if is_high else 'does not apply'}"
    value = format_value_label(program, term.feature, term.value)
    return f"{label} is {value}" if is_high else f"{label} is anything but {value}"


def _find_predictive_features(
    sample: Rows, terms: list[Covariate], columns: Floats, is_absolute: list[bool]
) -> list[TellingFeature]:
    """Return the features whose own AUC exceeds 0.5 after a Bonferroni correction.

    Each feature is represented by its most correlated column, and the strongest comes first.
    """
    is_overridden = sample["final_grant"]
    correlations = correlate_columns(columns, is_overridden)
    strongest_indices: dict[str, int] = {}
    for index in np.argsort(-np.abs(correlations)):
        strongest_indices.setdefault(terms[index].feature, index)
    features = []
    for feature, index in list(strongest_indices.items())[:MAX_FEATURE_COUNT]:
        is_high = not correlations[index] < 0
        feature_auc = compute_clustered_auc(
            columns[:, index], is_overridden == is_high, sample.clusters
        )
        assert feature_auc
        p_value = replace(feature_auc, value=feature_auc.value - 0.5).p_value
        if feature_auc.value > 0.5 and (p_value or 0) * len(terms) < 0.05:
            pattern = terms[index], is_absolute[index], is_high
            features.append(
                TellingFeature(
                    feature=feature,
                    pattern=_format_pattern(*pattern),
                    auc=to_rate_estimate(feature_auc),
                    words=_describe_pattern(sample.program, *pattern),
                )
            )
    return features
