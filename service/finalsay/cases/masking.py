"""Applies the staff privacy setting to the case and assessment views that auditors read."""

from typing import Any

from pydantic import BaseModel

from finalsay.auth.roles import Caller, Role
from finalsay.auth.staff_privacy import NO_STAFF_PRIVACY, StaffPrivacy, build_privacy_error
from finalsay.cases.context import DecisionContext
from finalsay.ledger.repository import EntryRepository

# Supervisors and keys are masked too, since a supervisor may also be a counselor.
_NAME_FIELDS = {"counselor", "by", "decided_by", "opened_by", "approved_by"}
_FREE_TEXT_FIELDS = {"note", "reason", "correction", "grounds", "public_reason", "approval_note"}


class StaffMask:
    """Replaces or removes staff names in views. It changes nothing for roles other than auditor."""

    def __init__(
        self, context: DecisionContext, caller: Caller, repository: EntryRepository
    ) -> None:
        self.privacy = NO_STAFF_PRIVACY
        self._names = context.registry.get_name_directory(repository.program)
        if caller.role == Role.AUDITOR:
            program = context.registry.get_cached_state(repository.program).program
            self.privacy = StaffPrivacy.from_program(context.secrets, program)
        self._counselors: list[str] = []
        if not self.privacy.shows_names:
            self._names.refresh(repository)
            self._counselors = self._names.list_names("counselor")

    def mask_view[View: BaseModel](self, view: View) -> View:
        """Return `view` with its staff names masked."""
        masked: View = view if self.privacy.shows_names else self._mask_value("", view)
        return masked

    def resolve_counselor_filter(self, filter_value: str) -> str:
        """Return the counselor name that a `counselor` filter value refers to.

        Unless staff are named, a real name is rejected, because the results would reveal its
        pseudonym.
        """
        if self.privacy.shows_names:
            return filter_value
        if self.privacy.setting == "pseudonyms":
            for counselor in self._counselors:
                if filter_value in map(
                    self.privacy.mask_name, self._names.get_spellings("counselor", counselor)
                ):
                    return counselor
        raise build_privacy_error(self.privacy.setting, "counselor")

    def _mask_value(self, field: str, value: Any) -> Any:
        if isinstance(value, BaseModel):
            return value.model_copy(
                update={name: self._mask_value(name, item) for name, item in value}
            )
        if isinstance(value, list):
            return [self._mask_value(field, item) for item in value]
        if isinstance(value, str) and field in _NAME_FIELDS:
            # The name on a counselor's key may be spelled differently from the name on their cases.
            spellings = self._names.get_spellings("counselor", value)
            return self.privacy.mask_name(
                spellings[0] if spellings and value not in spellings else value
            )
        if isinstance(value, str) and field in _FREE_TEXT_FIELDS:
            return self.privacy.redact_names(value, self._counselors)
        return value
