"""The bodies of the entries about counselors."""

from finalsay.schemas.entry_kinds import ActorBody


class AnswerBody(ActorBody):
    """ANSWER: a counselor answered or skipped the questionnaire.

    As with TRAITS, the values are in `details`, and the `counselor` column is a normalized name. A
    later entry with the same counselor and `answered_at` corrects an earlier one.
    """

    answered_at: int | None
    skipped: bool
