"""Client methods that create, decide and read assessments."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from typing import Any, Literal

from finalsay.client.resource import ProgramResource, quote_segment
from finalsay.schemas.assessments import (
    Assessment,
    AssessmentPage,
    AssessmentRequest,
    Batch,
    Direction,
    InitialRequest,
    Status,
    SuppliedAdvice,
    Value,
)
from finalsay.schemas.fields import MAX_PAGE_SIZE
from finalsay.schemas.model_guide import OutcomeRate
from finalsay.schemas.work_queue import QueueItem, QueuePage, QueueRole


class AssessmentMethods(ProgramResource):
    """The assessment methods of ProgramClient."""

    def assess(
        self,
        case_id: str,
        features: Mapping[str, Value],
        *,
        counselor: str | None = None,
        office: str | None = None,
        groups: Mapping[str, Value] | None = None,
        explain: bool | None = None,
        initial: InitialRequest | Mapping[str, Any] | None = None,
        advice: SuppliedAdvice | Mapping[str, Any] | None = None,
        if_revision: str | None = None,
        idempotency_key: str | None = None,
    ) -> Assessment:
        """Score a case, and return its assessment with the advice that the arm allows."""
        body = {
            "case_id": case_id,
            "counselor": counselor,
            "office": office,
            "features": features,
            "groups": groups,
            "explain": explain,
            "initial": initial,
            "advice": advice,
            "if_revision": if_revision,
        }
        return self._post(Assessment, "/assessments", body, idempotency_key)

    def assess_batch(
        self,
        items: Iterable[AssessmentRequest | Mapping[str, Any]],
        *,
        idempotency_key: str | None = None,
    ) -> list[Assessment]:
        """Score all of `items` or none. The assessments are returned without advice."""
        return self._post(Batch, "/assessments/batch", {"items": [*items]}, idempotency_key).items

    def judge_first(
        self,
        assessment: Assessment | str,
        level: str,
        *,
        probability: float | None = None,
        confidence: int | None = None,
        if_revision: str | None = None,
        idempotency_key: str | None = None,
    ) -> Assessment:
        """Record the counselor's initial judgement, and return the assessment with its advice."""
        body = {
            "level": level,
            "probability": probability,
            "confidence": confidence,
            "if_revision": if_revision,
        }
        return self._post(
            Assessment, f"{_build_assessment_path(assessment)}/initial", body, idempotency_key
        )

    def decide(
        self,
        assessment: Assessment | str,
        level: str,
        confidence: int,
        *,
        direction: Direction | None = None,
        probability: float | None = None,
        reason: str | None = None,
        note: str | None = None,
        seconds: float | None = None,
        dissent_only: bool | None = None,
        correction: str | None = None,
        public_reason: str | None = None,
        if_revision: str | None = None,
        idempotency_key: str | None = None,
    ) -> Assessment:
        """Record the final decision.

        Raises:
            OverrideNotAllowed: If the policy refuses `level`. The dissent is recorded.
            ApprovalRequired: If a rule sends the override to a supervisor. It is recorded.
        """
        body = {
            "level": level,
            "confidence": confidence,
            "direction": direction,
            "probability": probability,
            "reason": reason,
            "note": note,
            "seconds": seconds,
            "dissent_only": dissent_only,
            "correction": correction,
            "public_reason": public_reason,
            "if_revision": if_revision,
        }
        return self._post(
            Assessment, f"{_build_assessment_path(assessment)}/decision", body, idempotency_key
        )

    def resolve_approval(
        self,
        assessment: Assessment | str,
        approved: bool,
        note: str,
        *,
        public_reason: str | None = None,
        if_revision: str | None = None,
        idempotency_key: str | None = None,
    ) -> Assessment:
        """Approve or refuse the override in `pending_approval`, which decides the case."""
        body = {
            "approved": approved,
            "note": note,
            "public_reason": public_reason,
            "if_revision": if_revision,
        }
        path = f"{_build_assessment_path(assessment)}/approval"
        return self._post(Assessment, path, body, idempotency_key)

    def iter_queue(
        self, *, waits_for: QueueRole | None = None, office: str | None = None
    ) -> Iterator[QueueItem]:
        """Yield the open assessments, oldest first. No advice is recorded as shown."""
        page = QueuePage(items=[], next=None, has_more=True)
        while page.has_more:
            paging = {"after": page.next, "limit": MAX_PAGE_SIZE}
            page = self._get(QueuePage, "/queue", waits_for=waits_for, office=office, **paging)
            yield from page.items

    def withdraw(
        self,
        assessment: Assessment | str,
        note: str,
        *,
        if_revision: str | None = None,
        idempotency_key: str | None = None,
    ) -> Assessment:
        """Close an assessment without a decision."""
        path = f"{_build_assessment_path(assessment)}/withdrawal"
        return self._post(
            Assessment, path, {"note": note, "if_revision": if_revision}, idempotency_key
        )

    def assessment(self, assessment: Assessment | str) -> Assessment:
        """Return the current state of one assessment."""
        return self._get(Assessment, _build_assessment_path(assessment))

    def outcome_rate(self, assessment: Assessment | str) -> OutcomeRate:
        """Return how many of 100 past cases with a similar score had the outcome."""
        return self._get(OutcomeRate, f"{_build_assessment_path(assessment)}/outcome-rate")

    def assessments(
        self,
        *,
        case_id: str | None = None,
        counselor: str | None = None,
        office: str | None = None,
        status: Status | Literal["open"] | None = None,
        since: date | str | None = None,
        until: date | str | None = None,
        dissent: bool | None = None,
        order: Literal["oldest", "newest"] = "oldest",
        advice: bool = True,
    ) -> Iterator[Assessment]:
        """Yield every match. With `advice=False`, no advice is recorded as shown."""
        query = {"case_id": case_id, "counselor": counselor, "office": office, "status": status}
        filters = {"since": since, "until": until, "dissent": dissent}
        page = AssessmentPage(items=[], next=None, has_more=True)
        while page.has_more:
            paging = {"after": page.next, "limit": MAX_PAGE_SIZE, "advice": advice, "order": order}
            page = self._get(AssessmentPage, "/assessments", **query, **filters, **paging)
            yield from page.items


def _build_assessment_path(assessment: Assessment | str) -> str:
    assessment_id = assessment if isinstance(assessment, str) else assessment.id
    return f"/assessments/{quote_segment(assessment_id)}"
