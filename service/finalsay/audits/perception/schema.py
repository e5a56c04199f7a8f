"""Query and report models of the `perception` audit, whose rows are survey answers."""

from pydantic import Field

from finalsay.schemas.audits.common import AuditFigures, AuditQuery, Count, Report
from finalsay.schemas.estimates import Estimate


class PerceptionQuery(AuditQuery):
    pass


class PerceptionFigures(AuditFigures):
    n: int = Field(title="Answers")
    counselors: Count = Field(title="Counselors who answered")
    perceived_accuracy: Estimate = Field(title="Decisions they think were right")
    actual_accuracy: Estimate = Field(title="Decisions that matched the outcome")
    accuracy_gap: Estimate = Field(
        title="Accuracy: belief less record", description="Over the answers that have both."
    )
    accuracy_correlation: Estimate = Field(
        title="Link between believed and actual accuracy",
        description="Spearman's rank correlation over answers, from -1 to 1.",
    )
    overconfident: Estimate = Field(title="Answers that put accuracy above the record")
    reported_change: Estimate = Field(title="Decisions they think the advice changed")
    actual_change: Estimate = Field(
        title="Decisions that changed after the advice",
        description="The final level differs from a blind initial judgement.",
    )
    change_gap: Estimate = Field(
        title="Change: belief less record", description="Over the answers that have both."
    )
    trust: Estimate = Field(title="Answers that trust the advice")
    confidence: Estimate = Field(title="Confidence in own decisions, of 5")


class PerceptionReport(Report[PerceptionFigures]):
    """What counselors believe, against what they did. Without `by`, the groups are the arms."""
