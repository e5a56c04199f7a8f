"""Time each feature through each interface that offers it, on a small and a large simulated log.

    python -m tests.benchmarks.features [--rows 1000 200000] [--store sqlite] [--only WORD ...]

Times are wall seconds. Each is the best of up to three runs that follow a new decision, so no
response is cached. The first run is shown in parentheses if it took over twice as long.
"""

import argparse
import contextlib
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from finalsay.settings import Settings
from tests.benchmarks import agency, world
from tests.benchmarks.agency import (
    ADVICE,
    DENIED_FEATURES,
    FEATURE_FORM_FIELDS,
    FEATURES_WITH_NULLS,
    SURVEY_ANSWERS,
)
from tests.support.postgres import Postgres


class Feature(NamedTuple):
    """One feature's request for each interface.

    `{case_id}` and `{id}` refer to a new case at `stage`.
    """

    name: str
    http: str | tuple[str, dict] | None = None
    client: Callable | None = None
    console: str | tuple[str, dict] | None = None
    command: str | None = None
    stage: str = "denied"


def build_audit_feature(label, name, **parameters):
    query = "&".join(f"{key}={value}" for key, value in parameters.items())
    options = "".join(f" --{key}={value}" for key, value in parameters.items())
    return Feature(
        label,
        f"GET /audits/{name}?{query}",
        lambda api, _: api.audit(name, **parameters),
        f"GET /audits/{name}?{query}",
        f"audit bench {name}{options}",
    )


def build_list_feature(label, console_path, **filters):
    query = "&".join(f"{key}={value}" for key, value in filters.items())
    return Feature(
        label,
        f"GET /assessments?advice=false&limit=1000&{query}",
        lambda api, _: next(api.assessments(advice=False, **filters), None),
        console_path and f"GET {console_path}",
    )


ASSIGNMENT = {"counselor": "k1", "office": "o1"}
NEW_CASE = {"case_id": "{case_id}", **ASSIGNMENT}
GRANT, DENIAL = {"level": "high", "confidence": 3}, {"level": "low", "confidence": 3}
POST_ASSESSMENT = "POST /assessments/{id}"
POST_CASE = "POST /cases/{case_id}"
NOTE = {"note": "Simulated."}
# fmt: off
FEATURES = [
    Feature("assess", ("POST /assessments", NEW_CASE | {"features": DENIED_FEATURES}),
            lambda api, case: api.assess(case.case_id, DENIED_FEATURES, **ASSIGNMENT),
            ("POST /new", NEW_CASE | FEATURE_FORM_FIELDS), stage="new"),
    Feature("assess with blanks",
            ("POST /assessments", NEW_CASE | {"features": FEATURES_WITH_NULLS}),
            lambda api, case: api.assess(case.case_id, FEATURES_WITH_NULLS, **ASSIGNMENT),
            stage="new"),
    Feature("caller's advice",
            ("POST /../caller/assessments",
             NEW_CASE | {"features": DENIED_FEATURES, "advice": ADVICE}),
            lambda _, case: case.caller.assess(
                case.case_id, DENIED_FEATURES, advice=ADVICE, **ASSIGNMENT), stage="new"),
    Feature("form for a new case", console="GET /new"),
    Feature("read an assessment", "GET /assessments/{id}",
            lambda api, case: api.assessment(case.id),
            "GET /assessments/{id}", stage="open"),
    Feature("decide", (f"{POST_ASSESSMENT}/decision", DENIAL),
            lambda api, case: api.decide(case.id, "low", 3),
            (f"{POST_ASSESSMENT}/decision", DENIAL), stage="open"),
    Feature("correct", (f"{POST_ASSESSMENT}/decision", GRANT | {"correction": "Simulated."}),
            lambda api, case: api.decide(case.id, "high", 3, correction="Simulated."),
            (f"{POST_ASSESSMENT}/decision",
             GRANT | {"correction": "Simulated.", "replaces": "{decided}"})),
    Feature("hand over", (f"{POST_CASE}/assignment", {"counselor": "k21", "office": "o1"}),
            lambda api, case: api.assign(case.case_id, "k21", office="o1"),
            (f"{POST_ASSESSMENT}/assignment", {"counselor": "k21", "office": "o1"}), stage="open"),
    Feature("withdraw", (f"{POST_ASSESSMENT}/withdrawal", NOTE),
            lambda api, case: api.withdraw(case.id, **NOTE),
            (f"{POST_ASSESSMENT}/withdrawal", NOTE), stage="open"),
    Feature("appeal", (f"{POST_CASE}/appeal", {"grounds": "Simulated."}),
            lambda api, case: api.appeal(case.case_id, "Simulated."),
            ("POST /case/appeal?case_id={case_id}", {"grounds": "Simulated."})),
    Feature("rule", (f"{POST_CASE}/appeal/ruling", NOTE | {"level": "high"}),
            lambda api, case: api.rule(case.case_id, "high", **NOTE),
            ("POST /case/ruling?case_id={case_id}", NOTE | {"level": "high"}), stage="appealed"),
    Feature("read a case", "GET /cases/{case_id}", lambda api, case: api.case(case.case_id),
            "GET /case?case_id={case_id}"),
    Feature("search", "GET /assessments?case_id={case_id}",
            lambda api, case: [*api.assessments(case_id=case.case_id)],
            "GET /open?case_id={case_id}"),
    Feature("list appeals", "GET /appeals", lambda api, _: [*api.appeals()], "GET /appeals"),
    build_list_feature("list open", "/open", status="open"),
    build_list_feature("list one's own open", "/open?counselor=k1", status="open", counselor="k1"),
    build_list_feature("list an office's open", "/open?office=o1", status="open", office="o1"),
    build_list_feature("list unassigned", "/unassigned", status="unassigned"),
    build_list_feature("list decided", "/decided", status="decided", order="newest"),
    build_list_feature("list withdrawn", None, status="withdrawn"),
    build_list_feature("list dissents", "/dissents", status="open", dissent=True),
    build_list_feature("list by date", None, since="2100-01-01"),
    Feature("feedback", "GET /counselors/k1/feedback", lambda api, _: api.feedback("k1"),
            "GET /feedback?counselor=k1"),
    Feature("events", "GET /events?limit=1000", lambda api, _: next(iter(api.events()))),
    Feature("new events", "GET /events?after=now", lambda api, _: [*api.events(after="now")]),
    Feature("monitors", command="check bench"),
    Feature("alerts", "GET /alerts", lambda api, _: api.alerts()),
    Feature("overview", console="GET /audits"),
    build_audit_feature("reliance", "reliance"),
    build_audit_feature("trend", "overrides", by="week"),
    build_audit_feature("counselors", "counselors"),
    build_audit_feature("what-if", "what-if"),
    build_audit_feature("arms", "arms"),
    build_audit_feature("perception", "perception"),
    Feature("rows", "GET /rows?format=csv", lambda api, _: api.rows("csv"), "GET /rows",
            "rows bench --out rows.csv"),
    Feature("report", "GET /report", lambda api, _: api.report(), "GET /report",
            "report bench --out report.html"),
    Feature("log of readings", command="access-log bench"),
    Feature("plan", command="plan bench --units 20 --cases 3000 --effect 0.4"),
    Feature("draw arms", command="arms draw caller offices.csv --dry-run"),
    Feature("list arms", command="arms list bench"),
    Feature("questionnaire due", "GET /counselors/k1/survey", lambda api, _: api.survey("k1"),
            "GET /survey"),
    Feature("answer", ("POST /counselors/k1/survey", SURVEY_ANSWERS),
            lambda api, _: api.answer_survey("k1", **SURVEY_ANSWERS),
            ("POST /survey", {"trust": "yes"}),
            "surveys import bench answers.csv"),
    Feature("load traits", command="counselors import bench staff.csv"),
    Feature("training feed, a page", "GET /training-data?limit=1000",
            lambda api, _: next(iter(api.training_data(limit=1000)))),
    Feature("training feed, whole", command="export bench --out export.parquet"),
    Feature("erase a case", "DELETE /cases/{case_id}", lambda api, case: api.erase(case.case_id),
            command="erase bench {case_id} --yes"),
    Feature("erase a counselor", "DELETE /counselors/k1", lambda api, _: api.erase_counselor("k1"),
            command="counselors erase bench k1 --yes", stage="answered"),
]
# fmt: on
MAX_REPEATED_SECONDS = 8
INTERFACES = ("http", "client", "console", "command")


def time_feature(driver, feature, interface):
    """Return the formatted best time of up to three runs of `feature` through `interface`."""
    seconds = []
    for _ in range(3):
        case = driver.create_case(feature.stage)
        start = time.perf_counter()
        getattr(driver, f"call_{interface}")(getattr(feature, interface), case)
        seconds.append(time.perf_counter() - start)
        # Do not repeat slow runs, so that the benchmark finishes in minutes.
        if seconds[-1] > (MAX_REPEATED_SECONDS if len(seconds) == 1 else 0.5):
            break
    first, best = seconds[0], min(seconds)
    return f"{best:.3f}" + (f" ({first:.2f})" if first > max(2 * best, 0.1) else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[1000, 200_000])
    parser.add_argument("--store", choices=["sqlite", "postgresql"], default="sqlite")
    parser.add_argument("--only", nargs="+", default=[""], help="Words in the features' names.")
    options = parser.parse_args()
    model = world.train_model_file("large")
    for row_count in options.rows:
        with contextlib.ExitStack() as stack:
            directory, url = Path(stack.enter_context(tempfile.TemporaryDirectory())), None
            if options.store == "postgresql":
                url = stack.enter_context(Postgres(durable=True)).build_url()
            settings = Settings(home=directory / "home", database_url=url)
            keys = agency.install_agency(settings, directory, model, row_count)
            driver = stack.enter_context(agency.serve_agency(settings, directory, keys))
            print(f"\n{row_count:,} decisions on {options.store}")
            print_table(
                driver,
                [
                    feature
                    for feature in FEATURES
                    if any(word in feature.name for word in options.only)
                ],
            )


def print_table(driver, features):
    print(f"  {'':24}" + "".join(f"{name:16}" for name in INTERFACES))
    for feature in features:
        cells = (
            time_feature(driver, feature, interface) if getattr(feature, interface) else ""
            for interface in INTERFACES
        )
        print(f"  {feature.name:24}" + "".join(f"{cell:16}" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
