"""The client for one program."""

from finalsay.client.assessments import AssessmentMethods
from finalsay.client.audits import AuditMethods
from finalsay.client.cases import CaseMethods
from finalsay.client.counselors import CounselorMethods
from finalsay.client.feeds import Events
from finalsay.client.models import ModelMethods
from finalsay.schemas.programs import ProgramInfo


class ProgramClient(AssessmentMethods, CaseMethods, CounselorMethods, AuditMethods, ModelMethods):
    """The routes of one program, as methods.

    Pass your own `idempotency_key` to make a write safe to repeat after your process restarts.
    """

    def describe(self) -> ProgramInfo:
        """Return the program's levels, features and policy."""
        return self._transport.request_model(ProgramInfo, "GET", self._base_path)

    def events(self, *, after: str | None = None) -> Events:
        """Return an iterable of the events after a cursor. `after="now"` skips past events."""
        return Events(self._transport, f"{self._base_path}/events", after)
