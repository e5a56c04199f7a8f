"""Run the operations and ledger guides: keys, probes, suspension, erasure and backups."""

import re
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from tests.support.manual import read_code_blocks, read_commands, read_page

GUIDE, LEDGER = "docs/operations.md", "docs/ledger.md"


def test_probes_metrics_suspension_and_shutdown(terminal, credit):
    create, revoke = read_commands(GUIDE, "Keys and roles")
    suspend, resume = read_commands(GUIDE, "The stop switch")
    intake_key = terminal.run_line(create).strip()
    terminal.run_shell(*read_code_blocks(GUIDE, "sh", "Metrics"))
    monitor_key = Path("finalsay.key").read_text().strip()
    with terminal.start_server() as server:

        def get_with_key(path, key):
            return server.client.get(path, headers={"Authorization": f"Bearer {key}"})

        for probe in re.findall(r"`(/health/\w+)`", read_page(GUIDE, "Probes and stopping")):
            assert server.client.get(probe).is_success
        assert not get_with_key("/v1/programs/credit", intake_key).json()["suspended"]
        terminal.run_line(suspend)
        terminal.run_line(revoke)
        time.sleep(1.1)
        assert get_with_key("/v1/programs/credit", intake_key).status_code == 401
        metrics = get_with_key("/metrics", monitor_key).text
        assert 'finalsay_model_suspended{program="credit"} 1' in metrics
        for name in re.findall(r"`(finalsay_\w+)`", read_page(GUIDE, "Metrics")):
            assert f"\n{name}" in metrics
        terminal.run_line(resume)
    assert server.process.returncode == 0


def test_erasure_restore_and_tamper_detection(terminal, credit):
    terminal.run_section(LEDGER, "Verifying")
    assert terminal.run_section(LEDGER, "Erasing")[0] == "Erased.\n"
    assert "no case" in terminal.run_unchecked("erase", "credit", "A-17", "--yes").stderr
    terminal.run_section(LEDGER, "Backing up")
    verify = read_commands(LEDGER, "Verifying")[-1][1:]
    assert terminal.run_json(*verify, FINALSAY_HOME="restored") == terminal.run_json(*verify)

    with closing(sqlite3.connect("restored/finalsay.db")) as database, database:
        database.execute("DELETE FROM entries WHERE program = 'credit' AND position = 50")
    result = terminal.run_unchecked(*verify, FINALSAY_HOME="restored")
    assert result.returncode == 1
    assert "50" in result.stderr
