"""Exceptions that the API, the command line and the client report to users.

Each class has a stable `code`, which problem documents carry, and an HTTP `status`.
"""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Self

_MAX_DETAILED_ERRORS = 20


class FinalsayError(Exception):
    """An internal error, and the base class of all others."""

    code = "internal_error"
    status = 500

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.field = field
        self.errors: list[tuple[str, str]] = []
        """For a refused batch, the field and the message of every invalid item."""


class NotAuthenticated(FinalsayError):
    """The key or token is missing, unknown, revoked or expired."""

    code = "not_authenticated"
    status = 401


class Forbidden(FinalsayError):
    """The caller's role, program or office does not allow this."""

    code = "forbidden"
    status = 403


class NotFound(FinalsayError):
    """There is no such program, assessment, case, model, audit or route."""

    code = "not_found"
    status = 404


class MethodNotAllowed(FinalsayError):
    """The route does not take this method."""

    code = "method_not_allowed"
    status = 405


class Conflict(FinalsayError):
    """The request conflicts with the recorded state."""

    code = "conflict"
    status = 409


class NoActiveModel(Conflict):
    """The program has no model to score with."""

    code = "no_active_model"


class InitialRequired(Conflict):
    """The arm is blind first, and no initial judgement is logged yet."""

    code = "initial_required"


class InitialAlreadyLogged(Conflict):
    """The assessment already has a different initial judgement."""

    code = "initial_already_logged"


class OverrideNotAllowed(Conflict):
    """The policy refused the override. The attempt is on record as dissent."""

    code = "override_not_allowed"


class ApprovalRequired(Conflict):
    """A rule requires a supervisor's approval of the override. The request is on record."""

    code = "approval_required"


class NoApprovalRequest(Conflict):
    """The assessment has no override that waits for approval."""

    code = "no_approval_request"


class AlreadyDecided(Conflict):
    """The assessment already has a different decision."""

    code = "already_decided"


class Superseded(Conflict):
    """The case has since been scored again, assigned or decided."""

    code = "superseded"


class Withdrawn(Conflict):
    """The assessment was withdrawn."""

    code = "withdrawn"


class Unassigned(Conflict):
    """The case has no counselor yet."""

    code = "unassigned"


class CaseTaken(Conflict):
    """The case is not this counselor's."""

    code = "case_taken"


class CaseAlreadyDecided(Conflict):
    """The case has a decision in force, which only a correction replaces."""

    code = "case_already_decided"


class CaseChanged(Conflict):
    """The case's revision is no longer the request's `if_revision`."""

    code = "case_changed"


class SupervisorRequired(Conflict):
    """Only a supervisor can replace a supervisor's decision or a rule's denial."""

    code = "supervisor_required"


class NothingToAppeal(Conflict):
    """The case has no denial in force."""

    code = "nothing_to_appeal"


class AppealAlreadyOpen(Conflict):
    """The case already has an appeal that waits for a ruling."""

    code = "appeal_already_open"


class NoOpenAppeal(Conflict):
    """The case has no appeal to rule on."""

    code = "no_open_appeal"


class IncompatibleChange(Conflict):
    """The changed program file does not fit the stored records or the active model."""

    code = "incompatible_change"


class JustChanged(Conflict):
    """The program changed while the case was scored. Send the request again."""

    code = "just_changed"


class PromotionRefused(Conflict):
    """The promotion guard rejects the model, and it was not forced with a reason."""

    code = "promotion_refused"


class Erased(FinalsayError):
    """The case was erased."""

    code = "erased"
    status = 410


class TooLarge(FinalsayError):
    """The body or file is over a stated limit."""

    code = "too_large"
    status = 413


class InvalidInput(FinalsayError):
    """A field or parameter is missing, unknown, of the wrong type or out of range."""

    code = "invalid_input"
    status = 422

    @classmethod
    def from_item_errors(cls, item_errors: Mapping[int, FinalsayError]) -> Self:
        """Build the error for a refused batch from each invalid item's error, keyed by index."""
        errors = [
            (".".join(filter(None, [f"items.{index}", error.field])), error.message)
            for index, error in item_errors.items()
        ]
        messages = [f"items.{index}: {error}" for index, error in item_errors.items()]
        if remaining_indices := list(item_errors)[_MAX_DETAILED_ERRORS:]:
            remaining_fields = ", ".join(f"items.{index}" for index in remaining_indices)
            messages[_MAX_DETAILED_ERRORS:] = [f"Also refused: {remaining_fields}."]
        batch_error = cls(f"{' '.join(messages)} Nothing was recorded.", errors[0][0])
        batch_error.errors = errors
        return batch_error


class UnknownCase(InvalidInput):
    """An outcome names a case that the program does not hold."""

    code = "unknown_case"


class InvalidProgram(InvalidInput):
    """The program file is invalid."""

    code = "invalid_program"


class InvalidTable(InvalidInput):
    """The table is invalid or ambiguous."""

    code = "invalid_table"


class InvalidModel(InvalidInput):
    """The file is not a valid model for this program."""

    code = "invalid_model"


class IdempotencyKeyReused(InvalidInput):
    """The Idempotency-Key was first sent with another body."""

    code = "idempotency_key_reused"


class RateLimited(FinalsayError):
    """Too many requests or failed sign-ins. Retry-After says how long to wait."""

    code = "rate_limited"
    status = 429


class StoreUnavailable(FinalsayError):
    """The database cannot be reached or written. Retry with the same Idempotency-Key."""

    code = "store_unavailable"
    status = 503
    public_message = (
        "The database cannot be reached or written. Retry with the same Idempotency-Key."
    )
    """Sent to API clients instead of `message`, which may contain host names and file paths."""


class Unreachable(FinalsayError):
    """The client got no response from the service after all its retries."""

    code = "unreachable"
    status = 503


def format_suggestion(name: str, candidates: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the candidate closest to `name`, or "" if none is close."""
    by_casefold = {name.casefold(): name for name in candidates}
    nearest = get_close_matches(name[:100].casefold(), by_casefold, n=1)
    return f" Did you mean '{by_casefold[nearest[0]]}'?" if nearest else ""
