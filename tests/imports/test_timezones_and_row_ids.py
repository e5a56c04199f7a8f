"""Tests of the program's time zone, and of logs without case ids, from import to audit."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from finalsay.audits.core.queries import parse_query
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import build_time_range_filter
from finalsay.audits.core.splits import split_rows
from finalsay.errors import InvalidProgram, InvalidTable
from finalsay.monitoring.series import MonitoredRows
from finalsay.program import parse_program
from finalsay.registry.programs import apply_program
from finalsay.schemas.audits.common import AuditQuery
from finalsay.tabular.options import ReadOptions
from finalsay.workers.monitor_checks import replay_monitors_until
from tests.support.imports import PROGRAM, ImportHarness

DATED_HEADER = "case_id,worker,score,final_level,decided_at,sex\n"
HEADER_WITHOUT_ID = "worker,score,final_level,outcome\n"


@pytest.fixture
def harness(service, tmp_path):
    return ImportHarness(service, tmp_path)


def set_timezone(harness, timezone):
    program = parse_program(f'timezone = "{timezone}"{PROGRAM}')
    apply_program(harness.service.registry, program, actor="test")


def import_times(harness, times, timezone=None):
    rows = [f"c{index},k,3,high,{time},f\n" for index, time in enumerate(times)]
    harness.import_rows(rows, DATED_HEADER, options=ReadOptions(timezone=timezone))


def count_by_month(harness):
    groups = split_rows(Rows(harness.service.datasets.read("past")), "month")
    return {month: len(rows) for month, rows in groups.items()}


def test_unknown_timezone_is_refused():
    with pytest.raises(InvalidProgram, match="Did you mean 'Europe/Berlin'"):
        parse_program(f'timezone = "Europe/Berlim"{PROGRAM}')


def test_date_stays_on_its_day_in_any_timezone(harness):
    import_times(harness, ["2025-06-01", "2025-07-01", "2025-07-15 12:00"], "Europe/Berlin")
    assert count_by_month(harness) == {"2025-06": 1, "2025-07": 2}
    set_timezone(harness, "America/New_York")
    assert count_by_month(harness) == {"2025-06": 1, "2025-07": 2}


def test_date_is_accepted_where_midnight_is_skipped(harness):
    set_timezone(harness, "America/Santiago")
    import_times(harness, ["2025-09-07"])
    assert harness.rows["decided_at"][0] == datetime(2025, 9, 7, 4, tzinfo=UTC)


def test_months_weeks_and_filters_begin_in_the_program_timezone(harness):
    set_timezone(harness, "America/New_York")
    # Sunday 31 August in New York, twice, and then Monday. In UTC, all three are in September.
    import_times(harness, ["2025-08-31 22:00", "2025-09-01T03:59Z", "2025-09-01"])
    assert count_by_month(harness) == {"2025-08": 2, "2025-09": 1}
    dataset = harness.service.datasets.read("past")
    for since, expected_count in (("2025-09-01", 1), ("2025-09-01T00:00Z", 3)):
        query = parse_query(AuditQuery, {"since": since})
        in_range = build_time_range_filter(pl.col("decided_at"), dataset.program, query)
        assert len(dataset.rows.filter(in_range)) == expected_count
    for hour, expected_count in ((3, 0), (4, 2)):
        until = datetime(2025, 9, 1, hour, tzinfo=UTC)
        assert len(MonitoredRows.from_dataset(dataset, until).rows) == expected_count


def test_group_that_goes_blank_raises_an_alert(harness):
    start = datetime(2025, 1, 6, tzinfo=UTC)
    rows = [
        f"c{index},k,3,high,{start + timedelta(weeks=index // 20)},"
        f"{'fm'[index % 2] * (index < 160)}\n"
        for index in range(260)
    ]
    harness.import_rows(rows, DATED_HEADER)
    (alert,) = replay_monitors_until(harness.service, "past", start + timedelta(weeks=13))
    assert (alert.figure, alert.part, alert.since) == (
        "blank_inputs",
        "sex",
        start + timedelta(weeks=8),
    )


def test_log_without_ids_adds_each_row_once(harness):
    rows = ["k1,3,high,1\n", "k1,3,high,\n", "k2,1.5,low,0\n"]
    assert harness.import_rows(rows, HEADER_WITHOUT_ID).added == 3
    assert harness.rows["case"].n_unique() == 3
    resaved = ["k2,1.50,LOW,0\n", "k1,3.0,high,1\n", "k1,3.0,high,0\n", "k3,9,high,\n"]
    report = harness.import_rows(resaved, HEADER_WITHOUT_ID)
    assert (report.added, report.already_held, report.outcomes_added) == (1, 3, 1)


def test_reordered_equal_rows_cannot_double_an_outcome(harness):
    rows = ["k1,3,high,1\n", "k1,3,high,\n"]
    harness.import_rows(rows, HEADER_WITHOUT_ID)
    with pytest.raises(InvalidTable, match="their order has changed"):
        harness.import_rows(rows[::-1], HEADER_WITHOUT_ID)
