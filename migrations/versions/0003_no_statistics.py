"""Keeps samples of personal data out of PostgreSQL's statistics, where erasure does not reach."""

from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    if op.get_bind().dialect.name != "postgresql":
        return
    for column in ("salt", "case_id", "details", "features"):
        # Setting the type that it has drops the samples taken so far, and rewrites nothing.
        op.execute(f"ALTER TABLE entries ALTER COLUMN {column} TYPE text")
        op.execute(f"ALTER TABLE entries ALTER COLUMN {column} SET STATISTICS 0")
