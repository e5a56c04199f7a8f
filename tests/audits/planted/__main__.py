"""Run the planted truths many times, and print their error rates as a Markdown table."""

from argparse import ArgumentParser
from importlib import import_module
from pathlib import Path

from tests.audits.planted.harness import LONG_RUN_COUNT

parser = ArgumentParser(description=__doc__)
parser.add_argument("only", nargs="*", help="audits, or files such as test_reliance")
parser.add_argument("--runs", type=int, default=LONG_RUN_COUNT)
parser.add_argument("--match", default="", help="only situations whose description contains this")
parser.add_argument("--show", action="store_true", help="print each first summary too")
options = parser.parse_args()

print("| audit | planted truth | runs | false | missed |\n| --- | --- | --- | --- | --- |")
for path in sorted(Path(__file__).parent.glob("test_*.py")):
    for situation in getattr(import_module(f"{__package__}.{path.stem}"), "SITUATIONS", []):
        if (options.only and not {situation.audit, path.stem} & set(options.only)) or (
            options.match not in situation.description
        ):
            continue
        false_rate, miss_rate = (
            f"{count / options.runs:.1%}" for count in situation.count_errors(options.runs)
        )
        cells = [
            f"`{situation.audit}`",
            situation.description,
            options.runs,
            false_rate,
            miss_rate * situation.must_be_stated,
        ]
        print("|", " | ".join(map(str, cells)), "|", flush=True)
        if options.show:
            first_report = situation.compute_report(0)
            print(f"  [{first_report.status}] {first_report.summary} {first_report.remedy or ''}\n")
