"""Run the guide that takes a lender from a table to automatic decisions and rules."""

from finalsay.app.service import open_service
from finalsay.auth.roles import Role
from finalsay.client import Client
from finalsay.settings import read_settings
from tests.journeys.tables import generate_loans
from tests.support.manual import read_code_blocks
from tests.support.toy import create_test_client


def test_the_guide_sets_up_automatic_grants_and_rules(terminal):
    loans = generate_loans()
    loans.write_csv("loans.csv")
    terminal.run_shell("".join(read_code_blocks("docs/automation.md", "sh")))
    with open_service(read_settings()) as service, create_test_client(service) as http:
        key = service.keys.create_key("intake", Role.FRONTEND, actor="test")
        client = Client("http://testserver", key, http=http).program("loans")
        rows = loans.drop("id", "defaulted").head(100).to_dicts()
        items = [{"case_id": str(index), "features": row} for index, row in enumerate(rows)]
        assessments = client.assess_batch(items)
        waiting_count = len(list(client.iter_queue()))
    bases = [item.decision and item.decision.basis for item in assessments]
    denial_count = sum(row["age"] < 21 for row in rows)
    assert (bases.count("rule"), bases.count(None)) == (denial_count, waiting_count)
    assert denial_count and "automatic" in bases

    terminal.run_shell("sed -i 's/lt = 21/lt = 30/' loans.toml")
    output = terminal.run_shell("finalsay apply loans.toml --dry-run")
    assert f"Rule under_age matches {sum(row['age'] < 30 for row in rows)}." in output
