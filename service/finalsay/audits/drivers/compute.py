"""Computation of the `drivers` audit: features that affect decisions beyond the advice."""

from collections.abc import Iterator, Sequence
from functools import partial

from finalsay.audits.core.covariates import (
    Covariate,
    build_covariates,
    list_features_and_groups,
    stack_covariates,
)
from finalsay.audits.core.dataset import AuditDataset
from finalsay.audits.core.labels import format_feature_label, format_value_label
from finalsay.audits.core.queries import parse_name_list
from finalsay.audits.core.reports import (
    blank_when_truncated,
    build_envelope,
    split_selection,
    suppress_small_groups,
)
from finalsay.audits.core.rows import Rows, regroup_under_shared_parent
from finalsay.audits.core.selection import ERASED, INCOMPLETE, select_rows
from finalsay.audits.drivers import fits
from finalsay.audits.drivers.schema import (
    Driver,
    DriversFigures,
    DriversQuery,
    DriversReport,
    NumericDriver,
)
from finalsay.audits.drivers.summary import build_finding
from finalsay.errors import InvalidInput, format_suggestion
from finalsay.program import Program
from finalsay.schemas.parameters import InvalidParameter, Parameter
from finalsay.stats import holm

MAX_FEATURE_COUNT = 30
SELECTION_SAMPLE_SIZE = 10_000
# The limit on rows × terms, for the overall fits and again for all groups together.
MAX_CELL_COUNT = 1_500_000
MIN_SAMPLE_SIZE = 500
ASSOCIATION_NOTE = "A feature that goes with decisions need not be the counselors' reason for them."


def audit_drivers(dataset: AuditDataset, query: DriversQuery) -> DriversReport:
    """Estimate each feature's weight in the advice and in decisions, overall and by group."""
    selection = select_rows(dataset, query, {**INCOMPLETE, **ERASED}, complete_logs=True)
    rows, notes = selection.rows, [ASSOCIATION_NOTE]
    preview = rows.sample(SELECTION_SAMPLE_SIZE)
    names = (
        _validate_features(query.features, dataset)
        if query.features
        else list_features_and_groups(dataset.program)
    )
    candidate_terms = build_covariates(preview, names)
    if not query.features:
        names = fits.select_features(preview, candidate_terms)
    omitted_count = sum(term.feature not in names for term in candidate_terms)
    if omitted_count:
        notes.append(
            "The features were chosen as the most promising, and the tests allow for that."
        )
    sample_size = max(MAX_CELL_COUNT // (len(candidate_terms) - omitted_count + 1), MIN_SAMPLE_SIZE)
    rows_by_group = split_selection(selection)
    group_sample_size = max(sample_size // max(len(rows_by_group), 1), MIN_SAMPLE_SIZE)
    (overall,) = _iter_group_figures([rows], names, candidate_terms, sample_size)
    figures = _iter_group_figures(
        list(rows_by_group.values()), names, candidate_terms, group_sample_size
    )
    groups = suppress_small_groups(selection, dict(zip(rows_by_group, figures, strict=True)))
    if len(rows) > sample_size:
        notes.append(f"The overall figures use a sample of {sample_size:,} decisions.")
    if any(group_figures.n > group_sample_size for group_figures in groups.values()):
        notes.append(f"Each group's figures use at most {group_sample_size:,} of its decisions.")
    for family in ([overall], groups.values()):
        for fit in ("extra_high_risk", "model", "final", "beyond_model"):
            holm.adjust_p_values(
                (
                    getattr(driver, fit)
                    for group_figures in family
                    for driver in group_figures.drivers
                ),
                omitted_count,
            )
    return DriversReport(
        **build_envelope("drivers", selection, notes),
        **build_finding(selection, overall),
        features=names,
        overall=overall,
        groups=groups,
    )


def _validate_features(features: str, dataset: AuditDataset) -> list[str]:
    """Return the distinct feature names, or raise `InvalidInput` for an unknown one."""
    valid_names = list_features_and_groups(dataset.program)
    names = list(dict.fromkeys(parse_name_list(features, valid_names)))
    if len(names) > MAX_FEATURE_COUNT:
        raise InvalidParameter(
            t"{Parameter('features')} takes at most {MAX_FEATURE_COUNT} names, not {len(names)}.",
            "features",
        )
    for name in names:
        if name not in valid_names:
            hint = format_suggestion(name, valid_names)
            raise InvalidInput(f"'{name[:200]}' is not a feature or group.{hint}", "features")
    return names


def _iter_group_figures(
    groups: Sequence[Rows],
    names: Sequence[str],
    reference_terms: Sequence[Covariate],
    sample_size: int,
) -> Iterator[DriversFigures]:
    """Yield each group's figures, coding features like `reference_terms` so that they compare."""
    samples = [group.sample(sample_size) for group in groups]
    for group, sample, sample_with_features in zip(
        groups, samples, regroup_under_shared_parent(samples), strict=True
    ):
        compute_figures = partial(
            _compute_figures,
            sample=sample,
            terms=build_covariates(sample_with_features, names, reference_terms),
        )
        yield blank_when_truncated(compute_figures, [])(group)


def _compute_figures(all_rows: Rows, sample: Rows, terms: Sequence[Covariate]) -> DriversFigures:
    """Run the four regressions on `sample`, and report the row count of `all_rows`."""
    if not terms:
        return DriversFigures(n=len(all_rows), drivers=[])
    columns, discretionary = stack_covariates(terms), fits.is_comparable(sample)
    discretionary_rows, discretionary_columns = (
        sample.filter(discretionary),
        columns.T.compress(discretionary, axis=1).T,
    )
    estimates_by_fit = {
        "extra_high_risk": fits.estimate_extra_high_risk(discretionary_rows, discretionary_columns),
        "model": fits.estimate_log_odds(sample, columns, sample["model_positive"]),
        "final": fits.estimate_log_odds(sample, columns, sample["final_positive"]),
        "beyond_model": fits.estimate_log_odds_given_advice(
            discretionary_rows, discretionary_columns
        ),
    }
    drivers = [
        (NumericDriver if term.value is None else Driver)(
            feature=term.feature,
            term=_format_term(term),
            label=format_feature_label(sample.program, term.feature),
            step=_describe_step(sample.program, term),
            **{fit: estimates[index] for fit, estimates in estimates_by_fit.items()},
        )
        for index, term in enumerate(terms)
    ]
    return DriversFigures(n=len(all_rows), drivers=drivers)


def _format_term(term: Covariate) -> str:
    if term.value is None:
        return f"per {term.scale:.4g} (one standard deviation)"
    return f"{term.value} against {term.reference}"


def _describe_step(program: Program, term: Covariate) -> str:
    """Return the comparison that `term` stands for, in words for readers."""
    if term.value is None or term.reference is None:
        return f"higher by {float(f'{term.scale:.2g}'):,.10g}"
    value, reference = (
        format_value_label(program, term.feature, category)
        for category in (term.value, term.reference)
    )
    return (
        "“yes”" if (value, reference) == ("yes", "no") else f"“{value}” rather than “{reference}”"
    )
