"""Cache files are reused and shared, and never serve incorrect or erased data."""

import json
import os
import shutil
import stat
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from filelock import FileLock
from polars.testing import assert_frame_equal

from finalsay.analytics import cache, cached_frame, events, features
from finalsay.analytics.cache_files import get_cache_directory, list_cache_files
from finalsay.analytics.cache_format import read_frame, write_frame
from finalsay.analytics.cache_verification import find_invalid_cache_files
from finalsay.app.service import open_service
from finalsay.audits import reader
from finalsay.audits.reader import DatasetReader
from finalsay.cases.erasure import erase_case_refs
from finalsay.imports.decision_logs import import_log
from finalsay.integrity.backups import create_backup
from finalsay.ledger.erasure_keys import get_or_create_erasure_key, read_erasure_key
from finalsay.progress import ignore_progress
from finalsay.retention import erase_case
from finalsay.settings import Settings
from tests.support import toy
from tests.support.analytics import build_uncached_projection
from tests.support.analytics import read_uncached_rows as uncached_rows
from tests.support.processes import run_cli, run_cli_json

FRAME_NAMES = ["events", "rows", "features"]
on_sqlite = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)


def decide_cases(api, count=1, **case):
    for _ in range(count):
        api.decide(api.assess(**case), "low", note="why", reason="a reason")


def read_rows(service, dataset_reader=None):
    """Return the rows with feature x0. The default reader simulates a newly started process."""
    dataset = (dataset_reader or DatasetReader(service.ledger, service.registry)).read("toy")
    return dataset.rows.hstack(dataset.features(dataset.rows["position"], ["x0"]))


def read_uncached_rows(service):
    rows = uncached_rows(service, "toy")
    return rows.hstack(
        build_uncached_projection(service, "toy").load_features(rows["position"], ["x0"])
    )


def list_files_by_name(service):
    return {
        path.name.split(".")[0]: path for path in list_cache_files(service.ledger.database, "toy")
    }


def forge_file(service, name, change):
    """Rewrite a cache file with `change` applied, using the key from the database."""
    path, key = list_files_by_name(service)[name], read_erasure_key(service.ledger.database, "toy")
    with path.open("rb") as file:
        frame = read_frame(file, path.name, key).with_columns(change)
    path.unlink()
    with path.open("w+b") as file:
        write_frame(file, path.name, key, frame, frame.select("^(reason|x0)$"))


def decrypt_personal_columns(path, key):
    """Decrypt a file's personal columns, independently of `read_frame`."""
    content = path.read_bytes()
    length, nonce, tag = int.from_bytes(content[-36:-28], "little"), content[-28:-16], content[-16:]
    header = f"{path.name} {length}".encode() + content[:length]
    return AESGCM(key).decrypt(nonce, content[length:-36] + tag, header)


@pytest.fixture(autouse=True)
def _ignore_free_space(monkeypatch):
    monkeypatch.setattr(cache, "_MIN_FREE_BYTES", 0)


@pytest.fixture
def entries_read(monkeypatch):
    """The number of entries in each bulk read from the ledger."""
    counts, original_read_range, original_read_at = (
        [],
        events.read_position_range,
        features.read_at_positions,
    )

    def counting_read_range(ledger, program, after, until, *columns):
        counts.append(until - after)
        return original_read_range(ledger, program, after, until, *columns)

    def counting_read_at(ledger, program, positions, *columns):
        counts.append(len(positions))
        return original_read_at(ledger, program, positions, *columns)

    monkeypatch.setattr(events, "read_position_range", counting_read_range)
    monkeypatch.setattr(features, "read_at_positions", counting_read_at)
    return counts


def test_a_new_process_reads_only_what_the_cache_lacks(api, service, entries_read):
    decide_cases(api, 5)
    first, saved_at = read_rows(service), api.position
    entries_read.clear()
    assert_frame_equal(read_rows(service), first)
    assert sum(entries_read) == 0

    decide_cases(api)
    later = read_rows(service)
    assert entries_read == [api.position - saved_at, 1]
    assert_frame_equal(later, read_uncached_rows(service))


@on_sqlite
def test_processes_load_each_others_newer_files(api, service, monkeypatch, entries_read):
    monkeypatch.setattr(cached_frame, "_MIN_UNSAVED_COUNT", 2)
    decide_cases(api, 2)
    read_rows(service, service.datasets)
    old_files = list_files_by_name(service)
    decide_cases(api, 4)
    read_rows(service)
    assert len(list_cache_files(service.ledger.database, "toy")) == 3
    assert not set(old_files.values()) & set(list_files_by_name(service).values())
    entries_read.clear()
    rows = read_rows(service, service.datasets)
    assert sum(entries_read) == 0
    assert_frame_equal(rows, read_uncached_rows(service))


@on_sqlite
def test_concurrent_readers_read_the_ledger_once(api, service, entries_read):
    decide_cases(api, 5)
    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(read_rows, [service] * 4))
    assert entries_read == [api.position, 5]
    assert all(result.equals(results[0]) for result in results)


@on_sqlite
def test_only_its_owner_can_read_the_cache(api, service, settings):
    decide_cases(api)
    get_cache_directory(service.ledger.database, "toy").parent.mkdir(mode=0o700)
    get_cache_directory(service.ledger.database, "toy").mkdir(mode=0o755)
    read_rows(service)
    assert sorted(list_files_by_name(service)) == sorted(FRAME_NAMES)
    assert [
        path for path in settings.home.rglob("*") if stat.S_IMODE(path.stat().st_mode) & 0o077
    ] == []


@on_sqlite
@pytest.mark.parametrize("name", FRAME_NAMES)
def test_corrupt_file_fails_verification_and_is_rebuilt(api, service, name):
    decide_cases(api, 3)
    expected = read_rows(service, service.datasets)
    original = list_files_by_name(service)[name].read_bytes()
    offsets = [
        0,
        len(original) // 2,
        len(original) - 60,
        len(original) - 36,
        len(original) - 30,
        len(original) - 1,
    ]
    flipped = [
        original[:offset] + bytes([original[offset] ^ 1]) + original[offset + 1 :]
        for offset in offsets
    ]
    for number, content in enumerate(
        [*flipped, original[:-1], original[:20], b"", original + b"\0"]
    ):
        # File timestamps have a resolution of several milliseconds.
        time.sleep(0.02)
        list_files_by_name(service)[name].write_bytes(content)
        assert find_invalid_cache_files(service.ledger, "toy") == [
            list_files_by_name(service)[name]
        ]
        # Alternate between a reader that has the file mapped and a new reader.
        rows = read_rows(service, service.datasets if number % 2 else None)
        assert_frame_equal(rows, expected)
        assert find_invalid_cache_files(service.ledger, "toy") == []
        expected = read_uncached_rows(service)


@on_sqlite
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("events", pl.col("level") * 0),
        ("rows", pl.col("final_level") + 1),
        ("rows", pl.col("reason") + "!"),
        ("rows", pl.all().reverse()),
        ("features", pl.col("x0") + 1),
    ],
)
def test_forged_file_fails_verification_and_running_server_recovers_on_deletion(
    api, service, name, change
):
    decide_cases(api, 3)
    read_rows(service)
    forge_file(service, name, change)
    read_rows(service, service.datasets)
    assert find_invalid_cache_files(service.ledger, "toy") == [list_files_by_name(service)[name]]
    shutil.rmtree(get_cache_directory(service.ledger.database, "toy").parent)
    assert_frame_equal(read_rows(service, service.datasets), read_uncached_rows(service))
    assert find_invalid_cache_files(service.ledger, "toy") == []


@on_sqlite
@pytest.mark.parametrize("shift", [-1000, 1000, None])
def test_forged_null_features_at_invalid_positions_fail_verification(api, service, shift):
    decide_cases(api)
    read_rows(service)
    blank = pl.when(False).then(pl.exclude(features.POSITION_COLUMN))
    forge_file(
        service, "features", [blank, pl.col(features.POSITION_COLUMN) + pl.lit(shift, pl.Int64)]
    )
    assert find_invalid_cache_files(service.ledger, "toy") == [
        list_files_by_name(service)["features"]
    ]


@on_sqlite
def test_deleting_a_forged_file_invalidates_snapshots(api, service):
    decide_cases(api, 2)
    earlier_position = api.position
    decide_cases(api)
    read_rows(service)
    forge_file(service, "events", pl.col("level") * 0)
    assert service.datasets.read("toy", earlier_position).rows["model_level"].to_list() == [0, 0]
    shutil.rmtree(get_cache_directory(service.ledger.database, "toy"))
    read_rows(service)
    assert service.datasets.read("toy", earlier_position).rows["model_level"].to_list() == [2, 2]


@on_sqlite
@pytest.mark.parametrize("hidden_by", ["an erasure", "its old time"])
def test_a_change_to_a_mapped_file_is_neither_served_nor_saved(api, service, hidden_by):
    decide_cases(api, 3)
    score = read_rows(service, service.datasets)["model_probability"][0]
    path = list_files_by_name(service)["rows"]
    original_stat, offset = path.stat(), path.read_bytes().index(struct.pack("d", score))
    time.sleep(0.02)
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(struct.pack("d", 0.001))
    if hidden_by == "an erasure":
        erase_case(service.ledger, "toy", "case-2", actor="test")
    else:
        os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert_frame_equal(read_rows(service, service.datasets), read_uncached_rows(service))
    assert find_invalid_cache_files(service.ledger, "toy") == []


def test_the_verify_command_names_a_forged_file(api, service, settings):
    decide_cases(api, 3)
    read_rows(service)
    decide_cases(api)
    assert run_cli_json(settings, "verify")["ok"]
    forge_file(service, "rows", pl.col("final_level") + 1)
    process = run_cli(settings, "verify", "--json", check=False)
    report = json.loads(process.stdout)
    assert (process.returncode, report["ok"]) == (1, False)
    assert report["cache"] == [str(list_files_by_name(service)["rows"])]
    assert f"Delete the directory {settings.home / 'cache'}," in process.stderr


def test_an_erased_case_is_in_no_file_and_no_later_one(api, service, entries_read, tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("case_id,model_level,final_level,factors\nB,low,low,a rare factor\n")
    import_log(service.decisions, "toy", log, actor="test")
    personal = {
        "groups": {"sex": "a group of one person"},
        "features": toy.make_features(x0=0.123456),
    }
    assessment = api.assess(case_id="A", **personal)
    api.decide(assessment, "low", note="why", reason="short secret")
    decide_cases(api, 2)
    secrets = [b"group of one", b"short secret", b"rare factor", struct.pack("d", 0.123456)]

    def find_encrypted_secrets():
        key, paths = (
            read_erasure_key(service.ledger.database, "toy"),
            list_files_by_name(service).values(),
        )
        assert not [secret for secret in secrets for path in paths if secret in path.read_bytes()]
        return {
            secret
            for secret in secrets
            for path in paths
            if secret in decrypt_personal_columns(path, key)
        }

    read_rows(service, service.datasets)
    assert find_encrypted_secrets() == set(secrets)
    for case_id in "AB":
        assert api.call("DELETE", f"/cases/{case_id}", "admin").status_code == 200
    assert list_files_by_name(service) == {}

    entries_read.clear()
    read_rows(service, service.datasets)
    assert entries_read == [2, 2]
    assert len(list_files_by_name(service)) == 3
    assert find_encrypted_secrets() == set()
    assert_frame_equal(read_rows(service), read_uncached_rows(service))


@pytest.mark.parametrize("settings", ["postgresql"], indirect=True)
def test_erasure_on_another_machine_invalidates_local_cache(api, service, settings, tmp_path):
    decide_cases(api, case_id="A", groups={"sex": "f"})
    read_rows(service)
    before = list_files_by_name(service)
    with open_service(Settings(**{**settings.model_dump(), "home": tmp_path / "other"})) as other:
        erase_case(other.ledger, "toy", "A", actor="test")
    key = read_erasure_key(service.ledger.database, "toy")
    for path in before.values():
        with path.open("rb") as file:
            assert read_frame(file, path.name, key) is None
    assert find_invalid_cache_files(service.ledger, "toy") == []
    assert read_rows(service).select("group:sex", "x0").row(0) == (None, None)
    assert not [path for path in before.values() if path.exists()]


@on_sqlite
def test_what_was_read_before_an_erasure_is_not_saved_after_it(api, service):
    decide_cases(api, case_id="A")
    dataset = service.datasets.read("toy")
    key = read_erasure_key(service.ledger.database, "toy")
    erase_case(service.ledger, "toy", "A", actor="test")
    dataset.features(dataset.rows["position"], ["x0"])
    assert list_files_by_name(service) == {}
    assert read_erasure_key(service.ledger.database, "toy") != key


@on_sqlite
def test_erasure_just_before_head_read_invalidates_files(api, service, monkeypatch):
    decide_cases(api, case_id="A")
    read_rows(service)
    ledger, read_head = service.ledger, service.ledger.read_head_with_epoch

    def erase_first(program):
        # Keep the files, as an erasure on another machine would.
        with ledger.open_transaction("toy") as transaction:
            if ref := transaction.get_case_ref("A"):
                erase_case_refs(transaction, [ref], "test")
        return read_head(program)

    service.registry.load_state("toy")
    monkeypatch.setattr(ledger, "read_head_with_epoch", erase_first)
    for dataset_reader in (service.datasets, service.datasets, None):
        assert read_rows(service, dataset_reader).select("erased", "x0").row(0) == (True, None)


def test_a_backup_holds_no_key_and_an_empty_database_gets_none(api, service, tmp_path):
    decide_cases(api)
    read_rows(service)
    database = service.ledger.database
    create_backup(database, tmp_path / "all.backup", ignore_progress)
    assert read_erasure_key(database, "toy") not in (tmp_path / "all.backup").read_bytes()
    assert get_or_create_erasure_key(database, "gone") is None


@on_sqlite
def test_files_saved_since_the_head_was_read_serve_up_to_that_head(
    api, service, monkeypatch, entries_read
):
    decide_cases(api, 3)
    expected = read_uncached_rows(service)

    def save_newer_files_first(*arguments):
        monkeypatch.setattr(reader, "FrameCache", cache.FrameCache)
        decide_cases(api)
        read_rows(service)
        entries_read.clear()
        return cache.FrameCache(*arguments)

    monkeypatch.setattr(reader, "FrameCache", save_newer_files_first)
    assert_frame_equal(read_rows(service, service.datasets), expected)
    assert sum(entries_read) == 0
    assert_frame_equal(read_rows(service, service.datasets), read_uncached_rows(service))


@on_sqlite
def test_process_with_a_frame_does_not_wait_for_the_file_lock(api, service, monkeypatch):
    decide_cases(api, case_id="A")
    read_rows(service, service.datasets)
    erase_case(service.ledger, "toy", "A", actor="test")
    with FileLock(get_cache_directory(service.ledger.database, "toy") / "events.lock"):
        # Any wait would fail.
        monkeypatch.setattr(time, "sleep", None)
        assert_frame_equal(read_rows(service, service.datasets), read_uncached_rows(service))
    assert sorted(list_files_by_name(service)) == ["features", "rows"]


@on_sqlite
def test_a_new_version_of_the_program_or_of_the_code_makes_the_files_stale(
    api, service, monkeypatch
):
    decide_cases(api)
    read_rows(service)
    api.install(groups=["region", "sex", "age"])
    decide_cases(api, groups={"age": "young"})
    assert read_rows(service)["group:age"].to_list() == [None, "young"]
    forge_file(service, "rows", pl.col("final_level") + 1)
    monkeypatch.setattr(cache, "_CODE_DIGEST", b"another release")
    assert_frame_equal(read_rows(service), read_uncached_rows(service))
    assert len(list_cache_files(service.ledger.database, "toy")) == 3


@on_sqlite
@pytest.mark.parametrize("obstacle", ["no directory", "no space"])
def test_audits_work_where_no_cache_can_be_written(
    api, service, settings, monkeypatch, caplog, obstacle
):
    if obstacle == "no directory":
        (settings.home / "cache").touch()
    else:
        monkeypatch.setattr(cache, "_MIN_FREE_BYTES", 2**62)
    for _ in range(2):
        decide_cases(api)
        assert_frame_equal(read_rows(service, service.datasets), read_uncached_rows(service))
    assert list_files_by_name(service) == {}
    assert caplog.text.count("slower without their cache") == 1


def test_a_frame_without_rows_can_be_saved(tmp_path):
    frame = pl.DataFrame(schema={"a": pl.Categorical, "b": pl.List(pl.Categorical), "c": pl.String})
    with (tmp_path / "file").open("w+b") as file:
        write_frame(file, "name", bytes(32), frame, frame.select("b"))
        file.flush()
        assert_frame_equal(read_frame(file, "name", bytes(32)), frame)
        assert read_frame(file, "another name", bytes(32)) is None
