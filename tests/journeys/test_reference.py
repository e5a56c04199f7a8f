"""Tests that the manual and the product have the same commands, options, keys and errors."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest

from finalsay.audits.catalog import find_audit
from finalsay.auth.roles import Role
from finalsay.program import Feature, parse_program, spec
from finalsay.scoring.upload.column_map import ColumnMap, FeatureMap
from tests.journeys.command_line import COMMANDS, list_options, split_command
from tests.support.manual import PAGES, read_code_blocks, read_commands, read_page, read_prose
from tests.support.prerequisites import ROOT
from tests.support.reference import GENERATED_PAGES, generate_page

MINIMAL_PROGRAM = """
name = "any"
levels = ["low", "high"]
grants = ["low"]
outcome = { observed = "always" }
"""


def parse_table_rows(markdown):
    """Return the cells of each Markdown table row that starts with a code span."""
    lines = re.findall(r"^\| (`.*)\|$", markdown, re.MULTILINE)
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)] for line in lines]


def parse_table_keys(markdown):
    return {
        key for first, *_ in parse_table_rows(markdown) for key in re.findall(r"`([^`]+)`", first)
    }


def find_flags(markdown):
    return set(re.findall(r"(?<![\w#-])--[a-z][a-z-]*", markdown))


@pytest.mark.parametrize("page", GENERATED_PAGES)
def test_generated_tables_are_current(page):
    assert read_page(page) == generate_page(page), "run `make docs`"


@pytest.mark.parametrize(
    ("heading", "sections", "excluded_keys"),
    [
        (
            "Top level",
            [spec.Program],
            {
                "outcome",
                "policy",
                "model",
                "training",
                "wording",
                "privacy",
                "features",
                "experiment",
                "survey",
                "import_map",
                "monitors",
                "automation",
                "rules",
                "interventions",
            },
        ),
        ("`[outcome]`", [spec.OutcomeSection], set()),
        ("`[policy]`", [spec.Policy], set()),
        ("`[wording]`", [spec.Wording], set()),
        ("`[privacy]`", [spec.Privacy], set()),
        ("`[model]`", [spec.ModelSection], set()),
        ("`[training]`", [spec.TrainingSection], set()),
        ("`[features]`", [Feature], set()),
        ("`[experiment]`", [spec.Experiment, spec.Arm], set()),
        ("`[[interventions]]`", [spec.Intervention], set()),
        ("`[survey]`", [spec.Survey], set()),
        ("`[automation]`", [spec.Automation], set()),
        ("`[[rules]]`", [spec.Rule], set()),
        ("`[[monitors]]`", [spec.Monitor], set()),
        ("`[import]`", [spec.ImportMap, spec.ImportColumn], {"columns"}),
    ],
)
def test_every_key_of_a_program_file_is_documented(heading, sections, excluded_keys):
    actual = {key for section in sections for key in section.model_fields}
    assert parse_table_keys(read_page("docs/program-file.md", heading)) == actual - excluded_keys


def test_every_log_column_map_key_and_role_is_documented():
    assert parse_table_keys(read_page("docs/files.md", "Importing a decision log")) == set(
        spec.LOG_COLUMNS
    )
    assert parse_table_keys(read_page("docs/operations.md", "Keys and roles")) == set(Role)
    assert set(re.findall(r"(\w+) = ", read_page("docs/own-model.md", "The map"))) >= {
        *FeatureMap.model_fields
    }


def extract_example_commands(page):
    """Yield the arguments of each example command, including those run by docker or sudo."""
    for tokens in read_commands(page):
        program = next((word for word in tokens if "=" not in word), "")
        indices = [index for index, word in enumerate(tokens) if Path(word).name == "finalsay"]
        if indices and program in ("finalsay", "docker", "sudo"):
            yield shlex.split(re.split(r" '?[<>]", shlex.join(tokens[indices[-1] + 1 :]))[0])


@pytest.mark.parametrize("page", PAGES)
def test_every_example_command_parses(page):
    assert not read_code_blocks(page, "console"), (
        "write shell examples as sh, so that they are checked"
    )
    for arguments in extract_example_commands(page):
        name, rest = split_command(arguments)
        if "--help" not in rest:
            parameters = COMMANDS[name].make_context(name, rest).params
            if name == "audit":
                audit_parameters = {
                    key.removeprefix("option_"): value
                    for key, value in parameters.items()
                    if key.startswith("option_")
                }
                assert find_audit(parameters["name"]).parse_query(audit_parameters)


# The changelog also names commands and options that were removed.
@pytest.mark.parametrize("page", [page for page in PAGES if page != "CHANGELOG.md"])
def test_every_command_and_option_in_running_text_exists(page):
    every_option = {"--help", "--version"}.union(*map(list_options, COMMANDS))
    for span in re.findall(r"`([^`]+)`", read_prose(page)):
        first, *arguments = span.split()
        if first == "finalsay" and arguments and arguments[0] not in ("COMMAND", "--version"):
            assert find_flags(span) <= list_options(split_command(arguments)[0]) | {"--help"}, span
        elif first.startswith("--"):
            assert find_flags(span) <= every_option, span


@pytest.mark.parametrize("page", PAGES)
def test_every_toml_example_is_a_program_a_section_of_one_or_a_map(page):
    for example in read_code_blocks(page, "toml"):
        content = tomllib.loads(example)
        if content.keys() & {"columns", "scorecard"}:
            assert ColumnMap.model_validate(content)
        else:
            assert parse_program(example if "name" in content else MINIMAL_PROGRAM + example)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_every_relative_link_resolves(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_prose(page)):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        assert not anchor or anchor in list_anchors(target), f"{file}#{anchor}"


def test_the_readme_links_to_every_page_and_the_methods_to_every_audit():
    index = read_page("README.md") + read_page("docs/methods.md").replace("](", "](docs/")
    assert [page for page in PAGES if page.startswith("docs/") and page not in index] == []
