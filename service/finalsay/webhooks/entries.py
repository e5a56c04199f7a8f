"""The bodies of the service chain's entries about webhooks."""

from finalsay.schemas.entry_kinds import ActorBody


class WebhookBody(ActorBody):
    """WEBHOOK: a webhook was added. This entry is the parent of its WEBHOOK_REMOVAL.

    The URL and the secret are stored in the `webhooks` table, not in the chain.
    """

    id: str
    program: str
    host: str
    digest: str


class WebhookRotationBody(ActorBody):
    """WEBHOOK_ROTATION: the webhook `id` got a new secret. `digest` replaces its earlier one."""

    id: str
    digest: str
