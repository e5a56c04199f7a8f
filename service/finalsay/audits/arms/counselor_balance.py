"""Balance of counselors' traits between two arms.

Query filters are ignored, so that none can identify a counselor.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import polars as pl
lazy from scipy.stats import mannwhitneyu

from finalsay.audits.arms.schema import CounselorBalance
from finalsay.audits.core.dataset import AuditDataset
from finalsay.audits.core.discretion import is_supervisor_decision
from finalsay.audits.core.experiments import contrast_arms, map_units_to_strata
from finalsay.audits.core.findings import CLEAR_ALPHA
from finalsay.audits.core.labels import decapitalize_label, replace_underscores
from finalsay.audits.core.rows import Rows
from finalsay.schemas.estimates import MIN_GROUP_SIZE, SMALL_GROUPS, Estimate
from finalsay.stats import holm
from finalsay.stats.arrays import BoolArray, Codes, Floats
from finalsay.stats.clusters import ClusterDimension, Clusters
from finalsay.stats.intervals import compute_mean, to_mean_estimate
from finalsay.stats.stratified import compute_van_elteren_p_value
from finalsay.text import format_list

CASELOAD_TRAIT = "monthly_caseload"
MAX_CATEGORY_COUNT = 20
_DAYS_PER_MONTH = 365.25 / 12
_TOO_FEW_COUNSELORS_REASON = (
    f"suppressed: known for fewer than {MIN_GROUP_SIZE} counselors in an arm"
)
_RARE_VALUES_REASON = f"suppressed: no two values have {MIN_GROUP_SIZE} counselors each"
_UNIFORM_ARM_REASON = "suppressed: it would show the value of every counselor in an arm"


def compute_counselor_balance(
    dataset: AuditDataset, arm: str, baseline: str, unit: str
) -> list[CounselorBalance]:
    """Compare caseloads and each trait between `arm` and `baseline`, with Holm's adjustment.

    Returns an empty list if cases are the unit, since every counselor then works in both arms.
    """
    rows = Rows(dataset)
    in_arms = rows.has_value("arm", arm) | rows.has_value("arm", baseline)
    rows = rows.filter(in_arms & ~rows.is_missing("counselor") & (rows["final_level"] >= 0))
    if unit == "case" or not len(rows):
        return []
    staff = dataset.staff() if dataset.staff else None
    counselor_ids = staff.counselor_indices.to_numpy()[rows.index] if staff else rows["counselor"]
    counselors = _tabulate_counselors(rows, counselor_ids, arm, unit)
    comparison = _TraitComparison(counselors, (arm, baseline), map_units_to_strata(unit, rows))
    balances = [comparison.compare_values(CASELOAD_TRAIT, None, counselors["caseload"].to_numpy())]
    traits = (
        [staff.traits.get(counselor_id, {}) for counselor_id in counselors["who"]] if staff else []
    )
    for name in dict.fromkeys(name for counselor_traits in traits for name in counselor_traits):
        balances += comparison.compare_trait(
            name, [counselor_traits.get(name) for counselor_traits in traits]
        )
    adjusted = [Estimate(n=0, p_value=balance.p_value) for balance in balances]
    holm.adjust_p_values(adjusted)
    for balance, test in zip(balances, adjusted, strict=True):
        balance.adjusted_p_value = test.p_value
    return balances


def build_balance_notes(
    balance: Sequence[CounselorBalance], arm_label: str, baseline_label: str
) -> list[str]:
    """Return a note that names the traits which differ significantly, if any do."""
    imbalanced = [row.label for row in balance if (row.adjusted_p_value or 1) < CLEAR_ALPHA]
    note = (
        f"The counselors of {arm_label} and {baseline_label} clearly differ in "
        f"{format_list(imbalanced, 3)}. That may explain some of any difference between the arms."
    )
    return [note] if imbalanced else []


def _tabulate_counselors(rows: Rows, counselor_ids: Codes, arm: str, unit: str) -> pl.DataFrame:
    """Return one row for each counselor, with the unit and arm in which they decided most."""
    unit_count, treated = len(rows.get_categories(unit)), rows.has_value("arm", arm)
    frame = pl.DataFrame(
        {
            "post": (counselor_ids * unit_count + rows[unit]) * 2 + treated,
            "at": rows.get_series("decided_at"),
        }
    )
    if (supervisor_rows := is_supervisor_decision(rows)).any():
        frame = frame.with_columns(at=pl.when(pl.Series(~supervisor_rows)).then("at"))
    post, dates = pl.col("post"), pl.col("at")
    posts = frame.group_by(post).agg(
        pl.len(), first=dates.min(), last=dates.max(), dated=dates.count()
    )
    months = (pl.col("last") - pl.col("first")).dt.total_days() / _DAYS_PER_MONTH
    posts = posts.with_columns(
        who=post // (2 * unit_count),
        unit=post // 2 % unit_count,
        treated=post % 2 == 1,
        caseload=pl.col("dated") / months.clip(lower_bound=1),
    )
    return posts.sort("who", "len", "post").unique("who", keep="last", maintain_order=True)


class _TraitComparison:
    """Compares counselor-level values between two arms, with small-group suppression."""

    def __init__(
        self, counselors: pl.DataFrame, arm_names: tuple[str, str], strata: Codes | None
    ) -> None:
        self._treated: BoolArray = counselors["treated"].to_numpy()
        self._units: Codes = counselors["unit"].to_numpy().astype(np.intp)
        self._arm_names, self._strata = arm_names, strata

    def compare_trait(
        self, name: str, values: Sequence[float | str | None]
    ) -> Iterator[CounselorBalance]:
        """Yield one comparison for a numeric trait, and otherwise one for each category."""
        if not any(isinstance(value, str) for value in values):
            yield self.compare_values(name, None, np.array(values, dtype=np.float64))
            return
        texts = [None if value is None else str(value).removesuffix(".0") for value in values]
        pooled = _pool_rare_categories(Counter(filter(None, texts)))
        categories = list(dict.fromkeys(pooled.values()))
        if len(categories) < 2:
            yield self._build_unknown_balance(name, None, _RARE_VALUES_REASON)
            return
        columns = {
            category: np.array(
                [pooled[text] == category if text else np.nan for text in texts], float
            )
            for category in categories
        }
        rows = [self.compare_values(name, category, column) for category, column in columns.items()]
        reveals_values = any(1 in row.by_arm.values() for row in rows)
        # The second of two categories is the complement of the first.
        for row in rows[: 1 if len(rows) == 2 else None]:
            suppressed = self._build_unknown_balance(name, row.category, _UNIFORM_ARM_REASON)
            yield suppressed.model_copy(update={"p_value": row.p_value}) if reveals_values else row

    def compare_values(self, trait: str, category: str | None, values: Floats) -> CounselorBalance:
        """Return the standardized difference in `values`, where NaN means unknown."""
        is_known = ~np.isnan(values)
        arm_masks = [is_known & self._treated, is_known & ~self._treated]
        if min(map(np.count_nonzero, arm_masks)) < MIN_GROUP_SIZE:
            undated = trait == CASELOAD_TRAIT and not is_known.any()
            return self._build_unknown_balance(
                trait, category, "no decision has a date" if undated else _TOO_FEW_COUNSELORS_REASON
            )
        if not np.ptp(values[is_known]):
            return self._build_unknown_balance(
                trait, category, "it is the same for every counselor"
            )
        pooled_sd = (
            np.sqrt(np.mean([values[mask].var(ddof=1) for mask in arm_masks]))
            or values[is_known].std()
        )
        clusters = Clusters.from_labels(self._units)
        arm_mean, baseline_mean = (
            compute_mean(values / pooled_sd, clusters, mask) for mask in arm_masks
        )
        assert arm_mean and baseline_mean
        if arm_mean.has_single_unit or baseline_mean.has_single_unit:
            return self._build_unknown_balance(
                trait, category, "needs two or more offices in each arm"
            )
        return CounselorBalance(
            trait=trait,
            category=category,
            label=_format_trait_label(trait, category),
            by_arm={
                name: values[mask].mean()
                for name, mask in zip(self._arm_names, arm_masks, strict=True)
            },
            difference=to_mean_estimate(
                contrast_arms(arm_mean, baseline_mean, strata=self._strata)
            ),
            p_value=self._compute_p_value(
                values[is_known], self._treated[is_known], self._units[is_known]
            ),
        )

    def _compute_p_value(self, values: Floats, treated: BoolArray, units: Codes) -> float | None:
        """Return a rank test's p-value over the assigned units: counselors, or office means."""
        dimension = ClusterDimension.from_labels(2 * units + treated)
        means, is_treated = (
            dimension.sum_by_cluster(values) / dimension.sizes,
            dimension.ids % 2 == 1,
        )
        if self._strata is not None:
            return compute_van_elteren_p_value(means, is_treated, self._strata[dimension.ids // 2])
        if not np.ptp(means):
            return 1.0
        return float(mannwhitneyu(means[is_treated], means[~is_treated]).pvalue)

    def _build_unknown_balance(
        self, trait: str, category: str | None, reason: str
    ) -> CounselorBalance:
        return CounselorBalance(
            trait=trait,
            category=category,
            label=_format_trait_label(trait, category),
            by_arm=dict.fromkeys(self._arm_names),
            difference=Estimate.unknown(reason),
            p_value=None,
        )


def _pool_rare_categories(counts: Counter[str]) -> Mapping[str, str]:
    """Map rare values to one pooled category, adding the next rarest if the pool is too small."""
    ranked = sorted(counts, key=lambda value: (-counts[value], value))
    common_values = [
        value for value in ranked[:MAX_CATEGORY_COUNT] if counts[value] >= MIN_GROUP_SIZE
    ]
    if 0 < sum(counts[value] for value in ranked[len(common_values) :]) < MIN_GROUP_SIZE:
        common_values = common_values[:-1]
    return {value: value if value in common_values else SMALL_GROUPS for value in ranked}


def _format_trait_label(trait: str, category: str | None) -> str:
    name = decapitalize_label(replace_underscores(trait))
    return name if category is None else f"{name} “{category}”"
