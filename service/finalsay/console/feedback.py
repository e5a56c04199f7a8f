"""The page that compares a counselor's decisions with the advice and the outcomes."""

from pydantic import BaseModel
from starlette.responses import Response

from finalsay.auth.roles import Action, Role
from finalsay.console import forms
from finalsay.console.context import PROGRAM_PATH, PageContext, build_route
from finalsay.schemas.cases import Feedback, FeedbackQuery
from finalsay.schemas.fields import MAX_PAGE_SIZE, Text
from finalsay.staff.feedback import build_counselor_feedback

PAGE_SIZE = 25
RECENT_OUTCOME_COUNT = 10


class _CounselorFilter(BaseModel):
    counselor: Text | None = None


async def show_feedback(context: PageContext) -> Response:
    """Render a page of a counselor's decisions, preceded by the latest known outcomes."""
    caller = context.authorize(Action.READ_FEEDBACK)
    is_counselor = caller.role == Role.COUNSELOR
    requested_name = context.query.get("counselor", "").strip() or None
    counselor = forms.validate_form(_CounselorFilter, {"counselor": requested_name}).counselor
    if counselor is None and not is_counselor:
        return context.render_page("feedback", feedback=None, is_counselor=False)

    async def fetch_feedback(query: FeedbackQuery) -> Feedback:
        return await context.server.audit_worker.run_job(
            build_counselor_feedback,
            caller,
            context.program_name,
            counselor or caller.name,
            query,
            context.translator.language,
        )

    cursor = context.query.get("after")
    query = forms.validate_form(FeedbackQuery, {"after": cursor, "limit": PAGE_SIZE})
    feedback = await fetch_feedback(query)
    items_with_outcome = []
    if not cursor:
        # Outcomes are due long after their decisions, so the first page rarely has any.
        longest_page = await fetch_feedback(FeedbackQuery(limit=MAX_PAGE_SIZE))
        items_with_outcome = [item for item in longest_page.items if item.outcome is not None]
    return context.render_page(
        "feedback",
        feedback=feedback,
        recent_outcomes=items_with_outcome[:RECENT_OUTCOME_COUNT],
        is_counselor=is_counselor,
    )


ROUTES = [build_route("GET", f"{PROGRAM_PATH}/feedback", show_feedback, Action.READ_FEEDBACK)]
