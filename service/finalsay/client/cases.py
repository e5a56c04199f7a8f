"""Client methods that assign, appeal, read and erase cases, and record outcomes."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from finalsay.client.resource import ProgramResource, quote_segment
from finalsay.schemas.assessments import (
    Assessment,
)
from finalsay.schemas.cases import (
    Appeal,
    AppealPage,
    Case,
    CaseErasure,
    OutcomeItem,
    OutcomesRecorded,
)
from finalsay.schemas.fields import MAX_PAGE_SIZE
from finalsay.schemas.notices import Notice


class CaseMethods(ProgramResource):
    """The case methods of ProgramClient."""

    def assign(
        self,
        case_id: str,
        counselor: str | None = None,
        *,
        office: str | None = None,
        if_revision: str | None = None,
        idempotency_key: str | None = None,
    ) -> Assessment:
        """Assign or reassign an open case, and return the counselor's new assessment."""
        path = f"{_build_case_path(case_id)}/assignment"
        body = {"counselor": counselor, "office": office, "if_revision": if_revision}
        return self._post(Assessment, path, body, idempotency_key)

    def appeal(
        self,
        case_id: str,
        grounds: str,
        *,
        if_revision: str | None = None,
        idempotency_key: str | None = None,
    ) -> Appeal:
        """Open an appeal against the denial in force."""
        path = f"{_build_case_path(case_id)}/appeal"
        return self._post(
            Appeal, path, {"grounds": grounds, "if_revision": if_revision}, idempotency_key
        )

    def rule(
        self,
        case_id: str,
        level: str,
        note: str,
        *,
        public_reason: str | None = None,
        if_revision: str | None = None,
        idempotency_key: str | None = None,
    ) -> Appeal:
        """Rule on the case's open appeal. The ruling becomes the decision in force."""
        path = f"{_build_case_path(case_id)}/appeal/ruling"
        body = {
            "level": level,
            "note": note,
            "public_reason": public_reason,
            "if_revision": if_revision,
        }
        return self._post(Appeal, path, body, idempotency_key)

    def appeals(self) -> Iterator[Appeal]:
        """Yield the appeals that await a ruling, oldest first."""
        page = AppealPage(items=[], next=None, has_more=True)
        while page.has_more:
            page = self._get(AppealPage, "/appeals", after=page.next, limit=MAX_PAGE_SIZE)
            yield from page.items

    def case(self, case_id: str) -> Case:
        """Return the case's full record. The read is logged."""
        return self._get(Case, _build_case_path(case_id))

    def notice(self, case_id: str, *, language: str | None = None) -> Notice:
        """Return the notice for the person whom the case concerns. The read is logged."""
        return self._get(Notice, f"{_build_case_path(case_id)}/notice", language=language)

    def erase(self, case_id: str) -> CaseErasure:
        """Permanently erase the case's personal data."""
        return self._transport.request_model(
            CaseErasure, "DELETE", self._base_path + _build_case_path(case_id)
        )

    def record_outcomes(
        self,
        items: Iterable[OutcomeItem | Mapping[str, Any]],
        *,
        idempotency_key: str | None = None,
    ) -> OutcomesRecorded:
        """Record all of `items` or none. A later value for a case is a correction."""
        return self._post(OutcomesRecorded, "/outcomes", {"items": [*items]}, idempotency_key)


def _build_case_path(case_id: str) -> str:
    return f"/cases/{quote_segment(case_id)}"
