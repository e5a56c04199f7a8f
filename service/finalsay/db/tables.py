"""The SQLModel table definitions."""

import sqlalchemy as sa
from sqlmodel import Field, SQLModel


def _build_partial_index(
    condition: str, name: str, *columns: str, unique: bool = False
) -> sa.Index:
    where = sa.text(condition)
    return sa.Index(name, *columns, unique=unique, sqlite_where=where, postgresql_where=where)


class HeadRow(SQLModel, table=True):
    """A chain's head. Writers lock this row, so positions are gapless and in commit order."""

    __tablename__ = "heads"

    program: str = Field(primary_key=True, sa_type=sa.Text)
    position: int = Field(sa_type=sa.BigInteger)
    hash: str = Field(sa_type=sa.Text)


class EntryRow(SQLModel, table=True):
    """A ledger entry. `Entry` documents the columns."""

    __tablename__ = "entries"
    # No index starts with `program`. Until it refreshes its statistics, PostgreSQL can assume that
    # a program is small, and would use such an index to scan all of its entries.
    __table_args__ = (
        sa.PrimaryKeyConstraint("position", "program"),
        sa.Index("entries_by_kind", "kind", "program", "position"),
        _build_partial_index("case_ref IS NOT NULL", "entries_by_case", "case_ref"),
        _build_partial_index(
            "kind = 'assessment'", "assessments_by_counselor", "counselor", "program", "position"
        ),
        *(
            _build_partial_index(
                f"{name} IS NOT NULL", f"one_entry_per_{name}", name, "program", unique=True
            )
            for name in ("slot", "retry_key", "case_key")
        ),
    )

    program: str = Field(primary_key=True, sa_type=sa.Text)
    position: int = Field(primary_key=True, sa_type=sa.BigInteger)
    kind: str = Field(sa_type=sa.Text)
    format: int
    at: int = Field(sa_type=sa.BigInteger)
    case_ref: str | None = Field(sa_type=sa.Text)
    parent: int | None = Field(sa_type=sa.BigInteger)
    counselor: str | None = Field(sa_type=sa.Text)
    office: str | None = Field(sa_type=sa.Text)
    slot: str | None = Field(sa_type=sa.Text)
    retry_key: str | None = Field(sa_type=sa.Text)
    body: str = Field(sa_type=sa.Text)
    seal: str | None = Field(sa_type=sa.Text)
    hash: str = Field(sa_type=sa.Text)
    salt: str | None = Field(sa_type=sa.Text)
    case_key: str | None = Field(sa_type=sa.Text)
    case_id: str | None = Field(sa_type=sa.Text)
    details: str | None = Field(sa_type=sa.Text)
    features: str | None = Field(sa_type=sa.Text)


class BlobRow(SQLModel, table=True):
    """Binary content such as a model file, keyed by its SHA-256 hash."""

    __tablename__ = "blobs"

    digest: str = Field(primary_key=True, sa_type=sa.Text)
    content: bytes = Field(sa_type=sa.LargeBinary)


class SecretRow(SQLModel, table=True):
    """A named secret."""

    __tablename__ = "secrets"

    name: str = Field(primary_key=True, sa_type=sa.Text)
    value: bytes = Field(sa_type=sa.LargeBinary)


class WebhookRow(SQLModel, table=True):
    """A webhook and its delivery state. `Webhook` documents the columns."""

    __tablename__ = "webhooks"

    id: str = Field(primary_key=True, sa_type=sa.Text)
    program: str = Field(sa_type=sa.Text)
    url: str = Field(sa_type=sa.Text)
    secret: str = Field(sa_type=sa.Text)
    position: int = Field(sa_type=sa.BigInteger)
    due_at: int = Field(sa_type=sa.BigInteger)
    sender: str | None = Field(sa_type=sa.Text)
    failures: int
    last_error: str | None = Field(sa_type=sa.Text)
    last_error_at: int | None = Field(sa_type=sa.BigInteger)
    paused: str | None = Field(sa_type=sa.Text)
    previous_secret: str | None = Field(sa_type=sa.Text)
    previous_secret_expires_at: int | None = Field(sa_type=sa.BigInteger)


heads = SQLModel.metadata.tables["heads"]
entries = SQLModel.metadata.tables["entries"]
blobs = SQLModel.metadata.tables["blobs"]
secrets = SQLModel.metadata.tables["secrets"]
webhooks = SQLModel.metadata.tables["webhooks"]
