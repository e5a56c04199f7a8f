"""Verification and checkpoints detect changes to the stored data."""

import random
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa

from finalsay.app.service import open_service
from finalsay.db import tables
from finalsay.errors import Conflict, InvalidInput
from finalsay.integrity.checkpoints import create_checkpoint, find_lost_heads, read_checkpoint
from finalsay.integrity.verification import verify_ledger
from finalsay.ledger.entry import Entry, generate_case_refs
from finalsay.ledger.store import Write, utc_now
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.settings import Settings
from tests.support.processes import run_cli, run_cli_json
from tests.support.toy import HIGH, LOW

entries = tables.entries


@pytest.fixture
def database(api):
    """A chain with entries of many kinds, one case of which is erased."""
    api.post("/assessments", api.make_case(LOW, case_id="A", office="o1"), idempotency_key="r1")
    assessment = api.assess(LOW, case_id="B", initial={"level": "high"})
    api.decide(assessment, "high", note="a dissent")
    api.decide(assessment, "low", note="a decision")
    api.decide(api.assess(HIGH, case_id="C"), "high", note="erased")
    api.post("/outcomes", {"items": [{"case_id": "B", "outcome": True}]})
    api.call("DELETE", "/cases/C", "admin")
    return api.service.ledger.database


def list_fault_positions(database):
    return [(result.program, result.position) for result in verify_ledger(database) if result.fault]


def check_against_checkpoint(database, settings, content):
    return find_lost_heads(database, read_checkpoint(database, settings, content))


def execute_statements(database, *statements):
    with database.open_transaction() as connection:
        for statement in statements:
            connection.execute(statement)


def read_all_entries(database):
    with database.open_connection() as connection:
        result = connection.execute(sa.select(entries).order_by("program", "position"))
        return [Entry._make(row) for row in result]


def match_entry(entry, position=None):
    return entries.c.program == entry.program, entries.c.position == (position or entry.position)


def test_editing_any_column_of_any_entry_fails_at_its_position(database):
    assert list_fault_positions(database) == []
    for entry in read_all_entries(database):
        for name in Entry._fields[2:]:
            original = getattr(entry, name)
            changed = (
                (original or 0) + 1 if entries.c[name].type.python_type is int else f"{original} "
            )
            execute_statements(
                database, entries.update().where(*match_entry(entry)).values({name: changed})
            )
            fault_positions = list_fault_positions(database)
            # A corrupt erasure entry no longer accounts for its case's earlier, emptied rows.
            assert fault_positions == [(entry.program, entry.position)] or (
                fault_positions and entry.kind == "erasure"
            )
            execute_statements(
                database, entries.update().where(*match_entry(entry)).values({name: original})
            )


def test_deleting_any_entry_fails_at_its_position(database):
    for entry in read_all_entries(database):
        execute_statements(database, entries.delete().where(*match_entry(entry)))
        fault_positions = list_fault_positions(database)
        assert fault_positions == [(entry.program, entry.position)] or (
            fault_positions and entry.kind == "erasure"
        )
        execute_statements(database, entries.insert().values(entry._asdict()))


def test_swapping_two_entries_fails_at_the_first(database):
    entry = next(entry for entry in read_all_entries(database) if entry.kind == "dissent")
    first_position, second_position = entry.position, entry.position + 1
    moves = [(first_position, 999), (second_position, first_position), (999, second_position)]
    execute_statements(
        database,
        *(
            entries.update().where(*match_entry(entry, old)).values(position=new)
            for old, new in moves
        ),
    )
    assert list_fault_positions(database) == [("toy", first_position)]


def test_emptying_personal_data_without_a_logged_erasure_fails(database):
    entry = next(entry for entry in read_all_entries(database) if entry.case_id == "A")
    empty = dict.fromkeys(["salt", "case_key", "case_id", "details", "features"])
    execute_statements(database, entries.update().where(*match_entry(entry)).values(empty))
    assert list_fault_positions(database) == [("toy", entry.position)]


@pytest.mark.parametrize(
    ("statement", "chain"),
    [
        (tables.blobs.update().values(content=b"{}"), "toy"),
        (tables.blobs.delete(), "toy"),
        (tables.secrets.update().values(value=b"known"), "_service"),
        (tables.heads.delete().where(tables.heads.c.program == "toy"), "toy"),
        (tables.heads.update().where(tables.heads.c.program == "toy").values(hash="0"), "toy"),
    ],
    ids=["model edited", "model deleted", "secret edited", "head deleted", "head edited"],
)
def test_verification_covers_blobs_secrets_and_heads(database, statement, chain):
    execute_statements(database, statement)
    assert [program for program, _ in list_fault_positions(database)] == [chain]


def test_missing_secret_is_not_regenerated(database, settings):
    execute_statements(database, tables.secrets.delete().where(tables.secrets.c.name == "lottery"))
    with pytest.raises(Conflict, match="lottery secret is gone"):
        open_service(settings)


def test_truncated_chain_fails_only_against_a_checkpoint(database, settings, api):
    api.assess()
    checkpoint_bytes = create_checkpoint(database, settings, utc_now()).model_dump_json().encode()
    *_, new_last_entry, deleted_entry = (
        entry for entry in read_all_entries(database) if entry.program == "toy"
    )
    api.assess()
    assert check_against_checkpoint(database, settings, checkpoint_bytes) == []
    execute_statements(
        database,
        entries.delete().where(
            entries.c.program == "toy", entries.c.position > new_last_entry.position
        ),
        tables.heads.update()
        .where(tables.heads.c.program == "toy")
        .values(position=new_last_entry.position, hash=new_last_entry.hash),
    )
    assert list_fault_positions(database) == []
    assert [
        result.position for result in check_against_checkpoint(database, settings, checkpoint_bytes)
    ] == [deleted_entry.position]
    api.service.ledger.read_head("toy")
    api.assess()
    assert "rewritten" in check_against_checkpoint(database, settings, checkpoint_bytes)[0].fault


def test_an_edited_or_foreign_checkpoint_is_refused(database, settings):
    checkpoint = create_checkpoint(database, settings, utc_now())
    other_settings = Settings(**{**settings.model_dump(), "signing_key": "k" * 32})
    with pytest.raises(Conflict, match="signature"):
        check_against_checkpoint(database, other_settings, checkpoint.model_dump_json().encode())
    checkpoint.heads["toy"].position -= 1
    with pytest.raises(Conflict, match="signature"):
        check_against_checkpoint(database, settings, checkpoint.model_dump_json().encode())
    with pytest.raises(InvalidInput):
        check_against_checkpoint(database, settings, b"not JSON")


def test_failed_writes_in_a_batch_leave_no_entries_and_no_gap(api):
    ledger, rng, expected = api.service.ledger, random.Random(0), {}

    def build_write(case_id, text, fails):
        def append_entry(transaction):
            existing_ref = transaction.get_case_ref(case_id)
            ref = existing_ref or generate_case_refs(1)[0]
            entry_count = len(transaction.get_history(ref))
            columns = {"case_ref": ref, "case_id": case_id, "opens_case": not existing_ref}
            transaction.append_record(EntryKind.READ, {"by": text}, counselor=text, **columns)
            if fails:
                raise Conflict("refused")
            return entry_count

        return Write("toy", append_entry, case_ids=[case_id])

    for _ in range(20):
        texts = ["k1", 'é"\\', "\N{GRINNING FACE}\t", "1.0"]
        plans = [(f"c{rng.randrange(15)}", rng.choice(texts), rng.random() < 0.4) for _ in range(8)]
        results = ledger.write_batch([build_write(*plan) for plan in plans])
        for (case_id, _, fails), result in zip(plans, results, strict=True):
            assert isinstance(result, Conflict) if fails else result == expected.get(case_id, 0)
            expected[case_id] = expected.get(case_id, 0) + (not fails)
    assert sum(entry.kind == "read" for entry in read_all_entries(ledger.database)) == sum(
        expected.values()
    )
    assert list_fault_positions(ledger.database) == []


def test_null_replaced_by_its_sentinel_byte_fails(database):
    entry = next(
        entry for entry in read_all_entries(database) if entry.salt and entry.features is None
    )
    execute_statements(database, entries.update().where(*match_entry(entry)).values(features="\1"))
    assert list_fault_positions(database) == [("toy", entry.position)]


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_an_index_that_hides_a_decision_fails_and_is_not_signed(database, settings, tmp_path):
    checkpoint_path = tmp_path / "checkpoint.json"
    run_cli(settings, "checkpoint", "--out", checkpoint_path)
    checkpoint_bytes = checkpoint_path.read_bytes()
    with closing(sqlite3.connect(settings.home / "finalsay.db")) as connection:
        where = "WHERE name = 'entries_by_case'"
        ((original_sql,),) = connection.execute(f"SELECT sql FROM sqlite_master {where}")
        connection.executescript(
            f"DROP INDEX entries_by_case; {original_sql} AND kind != 'decision';"
            f"PRAGMA writable_schema = ON; UPDATE sqlite_master SET sql = '{original_sql}' {where};"
        )
    for command in (
        ("verify", "--checkpoint", checkpoint_path),
        ("checkpoint", "--out", checkpoint_path),
    ):
        process = run_cli(settings, *command, check=False)
        assert process.returncode and "entries_by_case" in process.stderr
    assert checkpoint_path.read_bytes() == checkpoint_bytes


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_verify_lists_the_erasures_since_the_checkpoint(database, settings, api, tmp_path):
    checkpoint_path = tmp_path / "checkpoint.json"
    checkpoint_path.write_text(create_checkpoint(database, settings, utc_now()).model_dump_json())
    ref = next(entry.case_ref for entry in read_all_entries(database) if entry.case_id == "A")
    api.call("DELETE", "/cases/A", "admin:dpo")
    (erasure,) = run_cli_json(settings, "verify", "--checkpoint", checkpoint_path)["erasures"]
    assert (erasure["reference"], erasure["by"], erasure["position"]) == (ref, "dpo", api.position)
    assert f"{ref}, by dpo" in run_cli(settings, "verify", "--checkpoint", checkpoint_path).stdout
