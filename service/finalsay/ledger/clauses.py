"""The `entries` table for SQLAlchemy Core statements, without the slow import of SQLModel."""

import sqlalchemy as sa

from finalsay.ledger.entry import INTEGER_COLUMNS, Entry

entries = sa.table(
    "entries",
    *(
        sa.column(name, sa.BigInteger if name in INTEGER_COLUMNS else sa.Text)
        for name in Entry._fields
    ),
)
