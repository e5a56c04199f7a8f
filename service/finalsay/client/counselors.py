"""Client methods that read and erase a counselor's feedback and questionnaire data."""

from finalsay.client.resource import ProgramResource, quote_segment
from finalsay.schemas.cases import (
    Erasure,
    Feedback,
)
from finalsay.schemas.surveys import SurveyStatus


class CounselorMethods(ProgramResource):
    """The counselor methods of ProgramClient."""

    def feedback(self, counselor: str, *, after: str | None = None, limit: int = 100) -> Feedback:
        """Return one page of the counselor's decisions, with the advice and outcomes."""
        path = f"/counselors/{quote_segment(counselor)}/feedback"
        return self._get(Feedback, path, after=after, limit=limit)

    def survey(self, counselor: str) -> SurveyStatus:
        """Return the questionnaire status, whose `due` says whether to offer it."""
        return self._get(SurveyStatus, f"/counselors/{quote_segment(counselor)}/survey")

    def answer_survey(
        self,
        counselor: str,
        *,
        own_accuracy: float | None = None,
        changed: float | None = None,
        trust: bool | None = None,
        confidence: int | None = None,
        idempotency_key: str | None = None,
    ) -> SurveyStatus:
        """Record the answers. With none at all, record that the counselor skipped them."""
        path = f"/counselors/{quote_segment(counselor)}/survey"
        body = {
            "own_accuracy": own_accuracy,
            "changed": changed,
            "trust": trust,
            "confidence": confidence,
        }
        return self._post(SurveyStatus, path, body, idempotency_key)

    def erase_counselor(self, counselor: str) -> Erasure:
        """Permanently erase the counselor's traits and answers. Their decisions remain."""
        path = f"{self._base_path}/counselors/{quote_segment(counselor)}"
        return self._transport.request_model(Erasure, "DELETE", path)
