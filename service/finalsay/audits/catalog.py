"""The list of audits, from which the API, the command line and the console are generated.

To add an audit, write its package (`schema`, `compute`, `summary` and optionally `page`) and add
an entry here. Only schemas are imported eagerly, so the serving process never loads Polars.
"""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Literal

from pydantic.fields import FieldInfo

from finalsay.audits.arms.schema import ArmsQuery, ArmsReport
from finalsay.audits.confidence_by_overlap.schema import OverlapQuery, OverlapReport
from finalsay.audits.consistency.schema import ConsistencyQuery, ConsistencyReport
from finalsay.audits.core.queries import parse_query
from finalsay.audits.counselors.schema import CounselorsQuery, CounselorsReport
from finalsay.audits.drift.schema import DriftQuery, DriftReport
from finalsay.audits.drivers.schema import DriversQuery, DriversReport
from finalsay.audits.fairness.schema import FairnessQuery, FairnessReport
from finalsay.audits.impact.schema import ImpactQuery, ImpactReport
from finalsay.audits.overrides.schema import OverridesQuery, OverridesReport
from finalsay.audits.perception.schema import PerceptionQuery, PerceptionReport
from finalsay.audits.performance.schema import PerformanceQuery, PerformanceReport
from finalsay.audits.reliance.schema import RelianceQuery, RelianceReport
from finalsay.audits.strong_causes.schema import CausesQuery, CausesReport
from finalsay.audits.timing.schema import TimingQuery, TimingReport
from finalsay.audits.what_if.schema import WhatIfQuery, WhatIfReport
from finalsay.errors import NotFound, format_suggestion
from finalsay.schemas.audits.common import AuditQuery, Report
lazy from finalsay.audits.arms.compute import audit_arms
lazy from finalsay.audits.arms.page import LAYOUT as ARMS_LAYOUT
lazy from finalsay.audits.confidence_by_overlap.compute import audit_confidence_by_overlap
lazy from finalsay.audits.confidence_by_overlap.page import LAYOUT as CONFIDENCE_BY_OVERLAP_LAYOUT
lazy from finalsay.audits.consistency.compute import audit_consistency
lazy from finalsay.audits.consistency.page import LAYOUT as CONSISTENCY_LAYOUT
lazy from finalsay.audits.core.comparisons import add_group_comparison
lazy from finalsay.audits.core.dataset import AuditDataset
lazy from finalsay.audits.core.reports import suppress_withheld_counselor
lazy from finalsay.audits.core.severity import keep_coarser_verdict, list_coarser_splits
lazy from finalsay.audits.core.trends import add_trends
lazy from finalsay.audits.counselors.compute import audit_counselors
lazy from finalsay.audits.counselors.page import LAYOUT as COUNSELORS_LAYOUT
lazy from finalsay.audits.drift.compute import audit_drift
lazy from finalsay.audits.drift.page import LAYOUT as DRIFT_LAYOUT
lazy from finalsay.audits.drivers.compute import audit_drivers
lazy from finalsay.audits.drivers.page import LAYOUT as DRIVERS_LAYOUT
lazy from finalsay.audits.fairness.compute import audit_fairness
lazy from finalsay.audits.fairness.page import LAYOUT as FAIRNESS_LAYOUT
lazy from finalsay.audits.impact.compute import audit_impact
lazy from finalsay.audits.impact.page import LAYOUT as IMPACT_LAYOUT
lazy from finalsay.audits.overrides.compute import audit_overrides
lazy from finalsay.audits.overrides.page import LAYOUT as OVERRIDES_LAYOUT
lazy from finalsay.audits.perception.compute import audit_perception
lazy from finalsay.audits.perception.page import LAYOUT as PERCEPTION_LAYOUT
lazy from finalsay.audits.performance.compute import audit_performance
lazy from finalsay.audits.performance.page import LAYOUT as PERFORMANCE_LAYOUT
lazy from finalsay.audits.presentation.layout import PageLayout
lazy from finalsay.audits.reliance.compute import audit_reliance
lazy from finalsay.audits.reliance.page import LAYOUT as RELIANCE_LAYOUT
lazy from finalsay.audits.strong_causes.compute import audit_strong_causes
lazy from finalsay.audits.strong_causes.page import LAYOUT as STRONG_CAUSES_LAYOUT
lazy from finalsay.audits.timing.compute import audit_timing
lazy from finalsay.audits.timing.page import LAYOUT as TIMING_LAYOUT
lazy from finalsay.audits.what_if.compute import audit_what_if
lazy from finalsay.audits.what_if.page import LAYOUT as WHAT_IF_LAYOUT
lazy from finalsay.stats.threads import limit_blas_threads

# `dataclass` evaluates its fields' annotations, which would resolve the lazy imports. A type alias
# is not evaluated.
type ComputeLoader = Callable[[], Callable[[AuditDataset, Any], Report[Any]]]
type LayoutLoader = Callable[[], PageLayout]


@dataclass(frozen=True)
class Audit:
    """An audit's name, schemas and implementation."""

    name: str
    title: str
    question: str
    query: type[AuditQuery]
    response: type[Report[Any]]
    load_compute: ComputeLoader
    """Returns the function that computes the report. The call resolves its lazy import."""
    load_layout: LayoutLoader = lambda: PageLayout()
    """Returns the page layout. The default shows the finding, the groups and every figure."""
    cost: Literal["quick", "slow", "fit"] = "quick"
    """The overview waits only for quick audits. Fits take minutes, in a separate worker."""
    row_noun: str = "decision"
    """What one of the rows counted in the report's `n` is."""
    needs_split: bool = False
    """Whether `by` is required. Pages then run the audit once for each of the program's groups."""
    lists_counselors: bool = False
    """Whether its figures identify counselors for any query, so that every access is logged."""

    @property
    def description(self) -> str:
        return f"{self.question} Needs by." if self.needs_split else self.question

    @property
    def parameters(self) -> dict[str, FieldInfo]:
        """The query's fields, by their public names."""
        return {field.alias or name: field for name, field in self.query.model_fields.items()}

    def requires_fit(self, query: AuditQuery) -> bool:
        """Return whether `query` needs a fit. Explicit `causes` without a direction need none."""
        skips_fit = getattr(query, "causes", None) and not getattr(query, "direction", None)
        return self.cost == "fit" and not skips_fit

    def parse_query(self, parameters: Mapping[str, Any]) -> AuditQuery:
        """Validate `parameters`, raising `InvalidInput` for the first invalid one."""
        return parse_query(self.query, parameters, f"the {self.name} audit")


_REFERRAL_CAVEAT = (
    "This covers only the cases that went to a person. They differ from those that were decided "
    "automatically, so it does not hold for all cases."
)

# In the order of the console's navigation and of the report.
_ENTRIES = [
    Audit(
        "overrides",
        "Overrides",
        "How often counselors depart from the model, which way, and for whom.",
        OverridesQuery,
        OverridesReport,
        lambda: audit_overrides,
        lambda: OVERRIDES_LAYOUT,
    ),
    Audit(
        "reliance",
        "Reliance",
        "Whether counselors take correct advice and resist wrong advice.",
        RelianceQuery,
        RelianceReport,
        lambda: audit_reliance,
        lambda: RELIANCE_LAYOUT,
    ),
    Audit(
        "performance",
        "Performance",
        "How counselors, the model and the two together did against outcomes.",
        PerformanceQuery,
        PerformanceReport,
        lambda: audit_performance,
        lambda: PERFORMANCE_LAYOUT,
    ),
    Audit(
        "fairness",
        "Fairness",
        "Gaps between groups in grants, errors and overrides.",
        FairnessQuery,
        FairnessReport,
        lambda: audit_fairness,
        lambda: FAIRNESS_LAYOUT,
        needs_split=True,
    ),
    Audit(
        "counselors",
        "Counselors",
        "Who overrides far more or far less than colleagues would with the same cases.",
        CounselorsQuery,
        CounselorsReport,
        lambda: audit_counselors,
        lambda: COUNSELORS_LAYOUT,
        cost="slow",
        lists_counselors=True,
    ),
    Audit(
        "what-if",
        "What if",
        "Where the line should be for a number of places, and how the model would do alone.",
        WhatIfQuery,
        WhatIfReport,
        lambda: audit_what_if,
        lambda: WHAT_IF_LAYOUT,
    ),
    Audit(
        "confidence-by-overlap",
        "Confidence by overlap",
        "Whether factors that match counselors' strong causes make them more confident.",
        OverlapQuery,
        OverlapReport,
        lambda: audit_confidence_by_overlap,
        lambda: CONFIDENCE_BY_OVERLAP_LAYOUT,
        cost="fit",
    ),
    Audit(
        "strong-causes",
        "Strong causes",
        "The few features that go with counselors' final levels, or with their adjustments.",
        CausesQuery,
        CausesReport,
        lambda: audit_strong_causes,
        lambda: STRONG_CAUSES_LAYOUT,
        cost="fit",
    ),
    Audit(
        "arms",
        "Experiment arms",
        "Each arm of an experiment against a baseline arm.",
        ArmsQuery,
        ArmsReport,
        lambda: audit_arms,
        lambda: ARMS_LAYOUT,
    ),
    Audit(
        "impact",
        "Impact",
        "What an intervention changed, beyond what changed elsewhere.",
        ImpactQuery,
        ImpactReport,
        lambda: audit_impact,
        lambda: IMPACT_LAYOUT,
        cost="fit",
    ),
    Audit(
        "drivers",
        "Drivers",
        "What decisions weigh that the model's predictions do not.",
        DriversQuery,
        DriversReport,
        lambda: audit_drivers,
        lambda: DRIVERS_LAYOUT,
    ),
    Audit(
        "consistency",
        "Consistency",
        "Whether counselors' levels follow from their own stated probabilities.",
        ConsistencyQuery,
        ConsistencyReport,
        lambda: audit_consistency,
        lambda: CONSISTENCY_LAYOUT,
    ),
    Audit(
        "perception",
        "Perception",
        "What counselors believe about their decisions, against what they did.",
        PerceptionQuery,
        PerceptionReport,
        lambda: audit_perception,
        lambda: PERCEPTION_LAYOUT,
        row_noun="answer",
    ),
    Audit(
        "timing",
        "Timing",
        "How long counselors take from advice to decision.",
        TimingQuery,
        TimingReport,
        lambda: audit_timing,
        lambda: TIMING_LAYOUT,
        lists_counselors=True,
    ),
    Audit(
        "drift",
        "Drift",
        "Cases and advice against the training data, and a shadow model against the active one.",
        DriftQuery,
        DriftReport,
        lambda: audit_drift,
        lambda: DRIFT_LAYOUT,
        cost="slow",
    ),
]

AUDITS: dict[str, Audit] = {audit.name: audit for audit in _ENTRIES}


def find_audit(name: str) -> Audit:
    """Return the audit `name`, or raise `NotFound`."""
    if name not in AUDITS:
        raise build_unknown_audit_error(name)
    return AUDITS[name]


def build_unknown_audit_error(name: str) -> NotFound:
    hint = format_suggestion(name, AUDITS) or f" The audits are {', '.join(AUDITS)}."
    return NotFound(f"There is no audit '{name[:200]}'.{hint}")


def run_audit(name: str, dataset: AuditDataset, query: AuditQuery) -> Report[Any]:
    """Compute the report of the audit `name`, with group comparisons and trends.

    `query` must be of the audit's own query class, and `dataset` must be read at its `as_of`.
    """
    audit, program = find_audit(name), dataset.program
    compute = audit.load_compute()

    def compute_report(by: str | None) -> Report[Any]:
        return suppress_withheld_counselor(compute(dataset, query.model_copy(update={"by": by})))

    with nullcontext() if audit.requires_fit(query) else limit_blas_threads():
        report = compute_report(query.by)
        # The verdict of an audit that `compares_groups` already covers all rows.
        if not report.compares_groups:
            default_by = audit.query.model_fields["by"].default
            for by in list_coarser_splits(program, query.by, audit.needs_split, default_by):
                report = keep_coarser_verdict(report, program, by, compute_report)
    omits_automatic = report.excluded.get("automatic") and report.status != "not_applicable"
    if omits_automatic and (dataset.rows["basis"] == "automatic").any():
        report = report.model_copy(update={"summary": f"{report.summary} {_REFERRAL_CAVEAT}"})
    return add_trends(add_group_comparison(report, program), dataset, query)
