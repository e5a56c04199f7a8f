"""Selection of the causes, and the count of each row's factors that are among them."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from finalsay.audits.confidence_by_overlap.schema import MAX_OVERLAP, OverlapQuery
from finalsay.audits.core.dataset import AuditDataset
from finalsay.audits.core.queries import parse_name_list
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import select_rows
from finalsay.audits.strong_causes.fit import CausesFit, build_fit_exclusions, fit_causes
from finalsay.audits.strong_causes.schema import PooledFit, Target
from finalsay.errors import format_suggestion
from finalsay.schemas.parameters import InvalidParameter, Parameter
from finalsay.stats.arrays import Column

MAX_CAUSE_COUNT = 100
NO_FEATURES_REASON = "no decision has its features on record"
# A few weakly supported causes are often real. Many indicate that counselors have fewer causes than
# were requested, and would only add noise to the overlap.
_MIN_SUPPORT_Z_SCORE = 2
_MIN_SUPPORTED_SHARE = 2 / 3


@dataclass(frozen=True)
class Overlap:
    """The causes in use, and each row's overlap with them."""

    causes: list[str]
    counts: Column
    """One count for every row of the dataset. Only the selected rows' counts are valid."""
    unconfirmed_causes: list[str]
    """Fitted causes that are not significant."""
    reason: str | None
    """Why there are no causes."""
    target: Target | None
    fit: PooledFit | None

    @property
    def has_confirmed_cause(self) -> bool:
        """Whether any cause was given by the caller or is significant."""
        return len(self.unconfirmed_causes) < len(self.causes)


@dataclass(frozen=True)
class _EncodedFactors:
    code_by_name: dict[str, int]
    codes_by_rank: Column
    """Factor rank × dataset row, with -1 where a row has fewer factors."""


def count_overlap(rows: Rows, query: OverlapQuery) -> Overlap:
    """Count each row's factors that are among the query's causes, fitting them if not given.

    With `query.direction`, a factor counts only if its value favors that direction.
    """
    dataset = rows.dataset
    names = (
        None
        if query.causes is None
        else _validate_causes(dataset, query.causes, bool(query.direction))
    )
    unconfirmed: list[str] = []
    favoring_rows, reason, target, fit = {}, None, None, None
    if names is None or query.direction:
        target = query.target or _choose_default_target(rows, query)
        # Select the same rows as strong-causes, so that both audits share one memoized fit.
        fit_rows = select_rows(
            dataset, query, build_fit_exclusions(target, query.condition), complete_logs=True
        ).rows
        fitted = fit_causes(fit_rows, target, query, names)
        if names is None:
            (names, unconfirmed), fit = _select_causes(fitted), fitted.pooled_fit
        else:
            names = [cause.feature for cause in fitted.causes]
        reason = fitted.reason if len(fit_rows) else NO_FEATURES_REASON
        if query.direction and names and len(rows):
            features = rows.load_features(names)
            favoring_rows = {
                cause.feature: cause.favors_direction(query.direction, features[cause.feature])
                for cause in fitted.causes
                if cause.feature in names
            }

    factors = _get_encoded_factors(dataset)
    factor_codes = factors.codes_by_rank.take(rows.index, axis=1)
    selected_counts = np.zeros(len(rows), np.int8)
    for name in factors.code_by_name.keys() & names:
        selected_counts += (factor_codes == factors.code_by_name[name]).any(
            axis=0
        ) & favoring_rows.get(name, True)
    counts = np.zeros(dataset.rows.height, np.int8)
    counts[rows.index] = selected_counts
    return Overlap(names, counts, unconfirmed, None if names else reason, target, fit)


def _choose_default_target(rows: Rows, query: OverlapQuery) -> Target:
    """Return "initial" if most rows have a blind judgement, and otherwise "adjustment".

    The final level is never the default, because it mostly reflects the model's features.
    """
    blind_count = np.count_nonzero(rows["blind"] & (rows["initial_level"] >= 0))
    return "initial" if 2 * blind_count > len(rows) and not query.direction else "adjustment"


def _select_causes(fitted: CausesFit) -> tuple[list[str], list[str]]:
    """Return the causes to use, and those among them that are not significant."""
    causes = fitted.causes
    supported = [cause for cause in causes if cause.support_z_score > _MIN_SUPPORT_Z_SCORE]
    if 0 < len(supported) < _MIN_SUPPORTED_SHARE * len(causes):
        causes = supported
    return [cause.feature for cause in causes], [
        cause.feature for cause in causes if not cause.beyond_chance
    ]


def _validate_causes(dataset: AuditDataset, joined: str, need_values: bool) -> list[str]:
    """Return the distinct cause names, or raise `InvalidInput` for an unknown one.

    Logged factors are accepted too, since an import-only program may declare no features.
    """
    valid_names = dataset.program.features.keys() | (
        () if need_values else _get_encoded_factors(dataset).code_by_name
    )
    names = list(dict.fromkeys(filter(None, parse_name_list(joined, valid_names))))
    if not 0 < len(names) <= MAX_CAUSE_COUNT:
        raise InvalidParameter(
            t"{Parameter('causes')} must name 1 to {MAX_CAUSE_COUNT} features.", "causes"
        )
    for name in names:
        if name not in valid_names:
            explanation = "a direction needs its values" if need_values else "is no logged factor"
            raise InvalidParameter(
                t"{Parameter('causes')}: '{name[:200]}' is not a feature of this program, "
                t"and {explanation}.{format_suggestion(name, valid_names)}",
                "causes",
            )
    return names


def _get_encoded_factors(dataset: AuditDataset) -> _EncodedFactors:
    return dataset.memoize("factors", lambda: _encode_factors(dataset.rows["factors"]))


def _encode_factors(lists: pl.Series) -> _EncodedFactors:
    """Convert each row's list of factors to a matrix of categorical codes."""
    by_rank = lists.to_frame().select(
        pl.first().list.get(rank, null_on_oob=True).alias(str(rank)) for rank in range(MAX_OVERLAP)
    )
    names = pl.concat(by_rank.select(pl.all().unique().implode()).get_columns())
    names = names.list.explode(empty_as_null=False).drop_nulls()
    codes = by_rank.select(pl.all().to_physical().cast(pl.Int32).fill_null(-1))
    return _EncodedFactors(
        dict(zip(names, names.to_physical(), strict=True)), codes.to_numpy(order="fortran").T
    )
