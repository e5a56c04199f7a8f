"""Charts and tables keep the extremes, state what they omit, and use labels."""

import re
from functools import partial
from xml.etree import ElementTree

import altair as alt
import numpy as np
import polars as pl
import pytest

from finalsay.app.service import open_service
from finalsay.audits.catalog import AUDITS
from finalsay.audits.presentation import marks, plots
from finalsay.audits.presentation.audit_run import AuditRun
from finalsay.audits.presentation.chart_spec import COUNT, ChartSpec, DataPoint
from finalsay.audits.presentation.layout import iter_chart_specs
from finalsay.imports.decision_logs import import_log
from finalsay.program import Program
from finalsay.registry.programs import apply_program
from finalsay.reporting import audit_pages
from finalsay.reporting.figures import build_finding_view, render_figure
from finalsay.schemas.estimates import Estimate
from finalsay.settings import Settings
from tests.support.processes import run_cli

BANDS = ["under 25", "25-39", "40-100", "101+"]
INTERVALS = partial(plots.plot_intervals, axis="Share")


@pytest.fixture(scope="module")
def agency(tmp_path_factory):
    """130 counselors. The last in the alphabet, k99, calls nearly everyone in debt high risk."""
    home, rng, row_count = tmp_path_factory.mktemp("agency"), np.random.default_rng(0), 130 * 80
    counselor, debt, risk = (
        np.arange(row_count) % 130,
        rng.random(row_count) < 0.5,
        rng.random(row_count),
    )
    high = (risk > 0.7) ^ (rng.random(row_count) < 0.1)
    high |= (counselor == 99) & debt & (rng.random(row_count) < 0.95)
    log = {
        "case_id": np.arange(row_count),
        "counselor": [f"k{index}" for index in counselor],
        "arm": np.where(counselor % 2, "blind_first", "control"),
        "model_level": np.where(risk > 0.7, "high", "low"),
        "final_level": np.where(high, "high", "low"),
        "decided_at": [f"2024-{month:02}-15" for month in rng.integers(1, 13, row_count)],
        "in_debt": debt,
        "age_band": rng.choice(BANDS, row_count),
    }
    program = {
        "name": "many",
        "levels": ["low", "high"],
        "grants": ["low"],
        "groups": ["age_band"],
        "outcome": {"observed": "always"},
        "policy": {"overrides": "any"},
        "import": {"overrides": "any"},
        "features": {"in_debt": {"type": "boolean", "label": "Owes money"}},
    }
    pl.DataFrame(log).write_csv(home / "log.csv")
    with open_service(Settings(home=home), create=True) as service:
        apply_program(service.registry, Program.model_validate(program), actor="test")
        import_log(service.decisions, "many", home / "log.csv", actor="test")
        yield service


def render_first_figure(service, name, **parameters):
    run = AuditRun(name, service.datasets.read("many"), parameters)
    return render_figure(next(iter_chart_specs(run)))


def extract_texts(svg):
    return [text.strip() for text in ElementTree.fromstring(svg).itertext()]


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("overrides", {}), ("drivers", {}), ("strong-causes", {"target": "adjustment"})],
)
def test_most_extreme_of_130_counselors_is_first_in_table_and_charted(agency, name, parameters):
    rendered = render_first_figure(agency, name, by="counselor", **parameters)
    assert len(rendered.table.rows) == 130 and rendered.table.rows[0][0].text == "k99"
    assert any(text.startswith("k99") for text in extract_texts(rendered.svg))
    assert rendered.omission_note.startswith("The chart ")


def test_chart_and_table_keep_extremes_of_every_series_and_state_omissions():
    rng = np.random.default_rng(0)
    points = [
        DataPoint(f"r{index}", series, rng.random()) for index in range(1100) for series in "ab"
    ]
    rendered = render_figure(ChartSpec("key", "", "", "Row", points, INTERVALS))
    for series in "ab":
        order = sorted(
            (point for point in points if point.series == series), key=lambda point: point.value
        )
        ends = {order[0].label, order[-1].label}
        assert ends <= set(extract_texts(rendered.svg)) and ends <= {
            row[0].text for row in rendered.table.rows
        }
    assert rendered.omission_note.startswith(
        "The chart shows the 24 of 1,100 rows that stand out most"
    )
    assert rendered.table.omission_note.startswith("The table shows the 1,000 of 1,100 rows")
    wide = ChartSpec(
        "key", "", "", "Row", [DataPoint("r", str(index), 0.5) for index in range(30)], INTERVALS
    )
    assert (
        "first 6 of 30 columns" in wide.build_chart()[1]
        and "first 20 of 30" in wide.build_table().omission_note
    )


def test_imprecise_extremes_do_not_displace_a_precise_outlier():
    imprecise = [Estimate(value=index % 2, low=0, high=1, n=2) for index in range(60)]
    points = [DataPoint(f"r{index}", "a", estimate) for index, estimate in enumerate(imprecise)]
    points.append(DataPoint("clear", "a", Estimate(value=0.8, low=0.7, high=0.9, n=200)))
    assert "clear" in str(ChartSpec("key", "", "", "Row", points, INTERVALS).build_chart()[0])


def test_line_chart_omits_a_point_with_few_rows_and_states_it():
    sizes = {1: 300, 2: 300, 3: 2}
    points = [DataPoint(str(x), "a", Estimate(value=x / 8, n=n), x=x) for x, n in sizes.items()]
    chart, omission_note = plots.plot_lines(points, "Across", "Up")
    assert (
        "0.25" in str(chart) and "0.375" not in str(chart) and "1 point from under" in omission_note
    )


def test_wide_bounds_are_described_and_not_charted():
    wide_bounds = DataPoint("All", "Took correct advice", Estimate(bounds=(0, 0.926), n=9))
    chart, sentence = ChartSpec("key", "", "", "Row", [wide_bounds], INTERVALS).build_chart()
    assert chart is None and "anywhere from 0.0% to 92.6%" in sentence
    narrow = wide_bounds._replace(label="Some", value=Estimate(bounds=(0.4, 0.6), n=9))
    chart, sentence = ChartSpec(
        "key", "", "", "Row", [wide_bounds, narrow], INTERVALS
    ).build_chart()
    assert "Some" in str(chart) and "All" not in str(chart) and "leaves out 1 figure" in sentence


@pytest.mark.parametrize(
    ("plot", "ticks"),
    [
        (
            partial(plots.plot_lines, x_title="Confidence", y_title="Cases"),
            ["2", "3", "4", "0", "1", "2"],
        ),
        (partial(plots.plot_bars, axis="Cases"), ["0", "1", "2"]),
    ],
)
def test_integer_axis_has_no_duplicate_ticks(plot, ticks):
    points = [DataPoint(f"r{index}", "Cases", index - 2, COUNT, x=index) for index in (2, 3, 4)]
    svg = render_figure(ChartSpec("key", "", "", "Row", points, plot)).svg
    assert sorted(text for text in extract_texts(svg) if text.isdigit()) == sorted(ticks)


def test_groups_have_labels_and_their_own_order(agency):
    bands = render_first_figure(agency, "fairness", by="age_band")
    assert bands.title == "Grants by age band"
    assert [row[0].text for row in bands.table.rows] == BANDS
    arms = render_first_figure(agency, "overrides", by="arm").table
    assert {row[0].text for row in arms.rows} == {"blind first", "control"}
    filters = {
        field.name: field
        for field in audit_pages.build_overview_page(agency, "many", [], {}).filters
    }
    assert filters["by"].options["age_band"] == "Age band"
    assert list(filters["counselor"].options)[:3] == ["k0", "k1", "k2"]


def test_a_cause_is_one_sentence_with_its_label(agency):
    run = AuditRun(
        "strong-causes", agency.datasets.read("many"), {"target": "adjustment", "counselor": "k99"}
    )
    label, _, reading = next(iter_chart_specs(run)).build_table().rows[0]
    assert label.text == "Owes money"
    assert "raise" in reading.text and "“owes money” is “yes”" in reading.text


@pytest.mark.parametrize(("quadrant", "drawn"), [("appropriate", True), ("indiscriminate", False)])
def test_reliance_quadrants_are_not_charted_when_reliance_is_indiscriminate(
    audited, quadrant, drawn
):
    run = AuditRun("reliance", audited.service.datasets.read("past"), {"by": "arm"})
    run.report.overall.quadrant = quadrant
    (plane,) = (spec for spec in iter_chart_specs(run) if spec.key == "plane")
    assert (plane.build_chart()[0] is not None) == drawn and len(plane.build_table().rows) == 2


@pytest.mark.parametrize("by", ["week", "month", "quarter"])
def test_a_split_by_time_is_a_line_with_every_period(agency, by):
    rendered = render_first_figure(agency, "overrides", by=by)
    assert len(rendered.table.rows) == (4 if by == "quarter" else 12) and not rendered.omission_note
    assert "mark-line" in rendered.svg and "Jan 2024" in " ".join(extract_texts(rendered.svg))


def test_on_the_command_line_a_split_is_one_table_with_a_row_for_each_group(agency):
    printed = run_cli(agency.settings, "audit", "many", "overrides", "--by", "month").stdout
    assert len(re.findall(r"^ *\w+ 2024 \(2024-\d\d\) ", printed, re.MULTILINE)) == 12
    assert len(printed.splitlines()) < 30 and printed.count("───\n") + printed.count("─ \n") == 1
    assert "(override_rate)" in printed and "changed the model's level" in printed
    unsplit_output = run_cli(agency.settings, "audit", "many", "overrides").stdout
    assert re.search(r"changed the model's level +override_rate +0\.1", unsplit_output)


def test_cli_error_names_the_option(agency):
    arguments = ["audit", "many", "timing", "--min-seconds", "soon"]
    assert "--min-seconds must be" in run_cli(agency.settings, *arguments, check=False).stderr


@pytest.mark.parametrize("name", AUDITS)
def test_every_split_has_its_tables_where_groups_are_tiny_or_withheld(audited, name):
    dataset = audited.service.datasets.read("hidden")
    for by in ("sex,office", "sex,month"):
        run = AuditRun(name, dataset, {"by": by, "until": "2024-02-01", "min_seconds": "45"})
        tables = [spec.build_table() for spec in iter_chart_specs(run) if spec.build_chart()]
        assert all(len(row) == len(table.headers) for table in tables for row in table.rows)
        assert build_finding_view(run, include_full_report=True).summary == run.report.summary


@pytest.mark.long
@pytest.mark.parametrize("program", ["past", "hidden"])
def test_every_chart_is_valid_vega_lite(audited, program):
    dataset = audited.service.datasets.read(program)
    runs = audit_pages.plan_runs(list(AUDITS), dataset, {"by": "sex"})
    charts = [
        chart for run in runs for spec in iter_chart_specs(run) if (chart := spec.build_chart()[0])
    ]
    assert len(charts) > 15
    for chart in charts:
        alt.LayerChart.validate(chart)


def test_long_row_label_is_wrapped_and_not_cut():
    label = "Months without work in the last five years: “more than twelve” rather than “none”"
    spec = ChartSpec("key", "Title", "", "Group", [DataPoint(label, "a", 0.5)], INTERVALS)
    svg = render_figure(spec).svg
    assert "…" not in svg and all(word in svg for word in label.split())


def test_reliance_chart_labels_each_of_many_groups(audited):
    run = AuditRun("reliance", audited.service.datasets.read("past"), {"by": "counselor"})
    run.report.overall.quadrant = "appropriate"
    (plane,) = (spec for spec in iter_chart_specs(run) if spec.key == "plane")
    svg = render_figure(plane).svg
    assert len(run.group_labels) > plots.MAX_SERIES_COUNT
    assert all(label in svg for label in run.group_labels.values())


@pytest.mark.parametrize("letter", ["a", "W", "@", "Ж"])
def test_skipping_the_label_limit_does_not_change_truncation(letter, monkeypatch):
    points = [DataPoint(letter * size, letter * size, 0.5) for size in (20, 24, 37, 41, 60, 120)]
    spec = ChartSpec("key", "Title", "", "Group", points, INTERVALS)
    drawn = render_figure(spec).svg
    monkeypatch.setattr(marks, "_fits_width", lambda label, width: False)
    assert "…" in drawn and drawn == render_figure(spec).svg
