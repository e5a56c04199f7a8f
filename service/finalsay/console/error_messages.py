"""Word the use cases' errors for a caseworker, in the active language."""

from finalsay import errors
from finalsay.errors import FinalsayError
from finalsay.i18n import N_
from finalsay.i18n import gettext as _
from finalsay.i18n.translation import is_english

INTERNAL_ERROR_MESSAGE = N_("The fault is ours. If it lasts, tell whoever runs the service.")

_MESSAGES_BY_ERROR_TYPE: dict[type, str] = {
    errors.NothingToAppeal: N_("Only a denial can be appealed."),
    errors.AppealAlreadyOpen: N_("This case already has an appeal that waits for a ruling."),
    errors.NoOpenAppeal: N_("This case has no appeal that waits for a ruling."),
    errors.CaseTaken: N_("This case is not yours. Check the reference, or ask a supervisor."),
    errors.SupervisorRequired: N_("Only a supervisor can replace it."),
    errors.Unassigned: N_("This case has no counselor"),
    errors.NoActiveModel: N_("This program has no model yet"),
    errors.Erased: N_("This case was erased"),
    errors.RateLimited: N_("There have been too many requests. Wait a minute, and try again."),
    errors.NotAuthenticated: N_("Your key or sign-in is not valid."),
    errors.Forbidden: N_("Your role, office or part in this case does not allow this."),
    errors.NotFound: N_("This does not exist, or you may not see it."),
    errors.InvalidInput: N_("This value is not accepted. Check it, and send the form again."),
    errors.Conflict: N_("The state of the case does not allow this. Nothing was recorded."),
    FinalsayError: INTERNAL_ERROR_MESSAGE,
}


class TranslatedError(errors.InvalidInput):
    """Invalid input whose message is already in the active language."""


def describe_error(error: FinalsayError) -> str:
    """Return the message of `error`, or that of its type if the catalog lacks its own."""
    message = _(error.message)
    if message != error.message or is_english() or isinstance(error, TranslatedError):
        return message
    error_type = next(base for base in type(error).__mro__ if base in _MESSAGES_BY_ERROR_TYPE)
    return _(_MESSAGES_BY_ERROR_TYPE[error_type])
