"""`finalsay migrate`."""

from finalsay.cli.output import AsJson, print_json, print_line
lazy from finalsay.app.database import open_database
lazy from finalsay.db.migrate import list_known_revisions


def migrate_schema(as_json: AsJson = False) -> None:
    """Create the database, or bring it to this release's schema."""
    with open_database(create=True):
        revision = list_known_revisions()[-1]
    if as_json:
        print_json({"schema": revision})
    else:
        print_line(f"The database is at schema {revision}.")
