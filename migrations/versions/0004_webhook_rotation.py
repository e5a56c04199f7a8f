"""Keeps a webhook's previous secret, which also signs deliveries until it expires."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("webhooks", sa.Column("previous_secret", sa.Text))
    op.add_column("webhooks", sa.Column("previous_secret_expires_at", sa.BigInteger))
