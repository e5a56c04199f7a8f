"""The bodies of the entries about the training feed."""

from finalsay.schemas.entry_kinds import ActorBody


class ExportBody(ActorBody):
    """EXPORT: someone read rows of the training feed."""

    rows: int
    overrides_only: bool
    labelled: bool
