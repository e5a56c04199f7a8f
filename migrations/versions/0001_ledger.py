"""The ledger."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "heads",
        sa.Column("program", sa.Text, primary_key=True),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("hash", sa.Text, nullable=False),
    )
    op.create_table(
        "entries",
        sa.Column("program", sa.Text, nullable=False),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("format", sa.Integer, nullable=False),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("case_ref", sa.Text),
        sa.Column("parent", sa.BigInteger),
        sa.Column("counselor", sa.Text),
        sa.Column("office", sa.Text),
        sa.Column("slot", sa.Text),
        sa.Column("retry_key", sa.Text),
        sa.Column("body", sa.Text, nullable=False),
        sa.Column("seal", sa.Text),
        sa.Column("hash", sa.Text, nullable=False),
        sa.Column("salt", sa.Text),
        sa.Column("case_key", sa.Text),
        sa.Column("case_id", sa.Text),
        sa.Column("details", sa.Text),
        sa.Column("features", sa.Text),
        sa.PrimaryKeyConstraint("position", "program"),
    )
    op.create_index("entries_by_kind", "entries", ["kind", "program", "position"])
    _index_where("case_ref IS NOT NULL", "entries_by_case", ["case_ref"])
    _index_where(
        "kind = 'assessment'", "assessments_by_counselor", ["counselor", "program", "position"]
    )
    for column in ("slot", "retry_key", "case_key"):
        _index_where(
            f"{column} IS NOT NULL", f"one_entry_per_{column}", [column, "program"], unique=True
        )
    op.create_table(
        "blobs",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "secrets",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("value", sa.LargeBinary, nullable=False),
    )


def _index_where(condition: str, name: str, columns: list[str], unique: bool = False) -> None:
    where = sa.text(condition)
    op.create_index(
        name,
        "entries",
        columns,
        unique=unique,
        sqlite_where=where,
        postgresql_where=where,
    )
