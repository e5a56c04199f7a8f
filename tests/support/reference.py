"""Generate the manual's reference tables from the code. `make docs` runs this module.

A table replaces the text between `<!-- make docs: NAME -->` and `<!-- end -->` on its page.
"""

import ast
import inspect
import re
from annotationlib import Format
from itertools import pairwise

from finalsay import errors
from finalsay.audits.catalog import AUDITS
from finalsay.cli.option_names import to_option_name
from finalsay.client import Client, ProgramClient
from finalsay.settings import Settings
from tests.journeys.command_line import COMMANDS, list_options
from tests.support.manual import read_page
from tests.support.prerequisites import ROOT

GENERATED_PAGES = ("docs/commands.md", "docs/settings.md", "docs/errors.md", "docs/client.md")
_GENERATED_BLOCK = re.compile(r"(<!-- make docs: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)

_AUDIT_OPTIONS = {
    name: {to_option_name(parameter) for parameter in audit.parameters}
    for name, audit in AUDITS.items()
}
_SHARED_AUDIT_OPTIONS = set.intersection(*_AUDIT_OPTIONS.values())
# Sets of options that a row names with one link, if the command takes all of them.
_OPTION_GROUPS = {
    "[reading](files.md#options-for-what-a-file-leaves-open)": (
        list_options("train") & list_options("outcomes") - {"--json"}
    ),
    "[filters](methods.md#parameters)": _SHARED_AUDIT_OPTIONS - {"--by"},
}
# The page that explains a command, by its full name or else by its first word.
_COMMAND_LINKS = {
    "access-log": "rows.md#the-log-of-readings",
    "acknowledge": "monitors.md#alerts",
    "apply": "program-file.md#changing-a-program",
    "arms": "pilot.md#draw-the-arms",
    "audit": "auditing.md",
    "backup": "ledger.md#backing-up",
    "check": "monitors.md",
    "checkpoint": "ledger.md#verifying",
    "counselors": "questionnaire.md",
    "demo": "demo.md",
    "erase": "ledger.md#erasing",
    "export": "retraining.md#the-training-feed",
    "import": "files.md#importing-a-decision-log",
    "init": "files.md#drafting-a-program",
    "keys": "operations.md#keys-and-roles",
    "models": "retraining.md#promotion",
    "models add": "own-model.md",
    "models export": "retraining.md#reproducing-a-score",
    "models list": "models.md#the-card",
    "models resume": "operations.md#the-stop-switch",
    "models suspend": "operations.md#the-stop-switch",
    "outcomes": "files.md#loading-outcomes",
    "plan": "pilot.md#plan-its-size",
    "purge": "ledger.md#erasing",
    "replay": "retraining.md#reproducing-a-score",
    "report": "auditing.md#4-write-the-report",
    "restore": "ledger.md#backing-up",
    "retrain": "retraining.md",
    "rows": "rows.md",
    "serve": "operations.md",
    "simulate": "override-study.md",
    "surveys": "questionnaire.md#from-a-file",
    "tradeoff": "override-study.md#the-two-period-formula",
    "train": "models.md#training",
    "verify": "ledger.md#verifying",
    "webhooks": "events.md#webhooks",
}


def _format_table(header, rows):
    """Return a Markdown table, with each cell on one line and its vertical bars escaped."""
    lines = (
        " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in row)
        for row in (header, ["---"] * len(header), *rows)
    )
    return "".join(f"| {line} |\n" for line in lines)


def _format_option(option):
    flags = " or ".join(f"`{flag}`" for flag in (*option.opts, *option.secondary_opts))
    if option.required:
        return f"{flags} (required)"
    has_default = option.default not in (None, "") and not option.is_flag
    return f"{flags} ({option.default})" if has_default else flags


def _format_options(name):
    """Return the options of the command `name`, without `--json` and each audit's own."""
    flags = _SHARED_AUDIT_OPTIONS if name == "audit" else list_options(name) - {"--json"}
    groups = {label: group for label, group in _OPTION_GROUPS.items() if group <= flags}
    ungrouped = flags.difference(*groups.values())
    options = [option for option in COMMANDS[name].params if ungrouped.intersection(option.opts)]
    return ", ".join([*map(_format_option, options), *groups])


def _format_usage(name):
    placeholders = [
        parameter.name.upper() if parameter.required else f"[{parameter.name.upper()}]"
        for parameter in COMMANDS[name].params
        if parameter.param_type_name == "argument"
    ]
    usage = f"`{' '.join([name, *placeholders])}`"
    link = _COMMAND_LINKS.get(name) or _COMMAND_LINKS.get(name.split()[0])
    return f"[{usage}]({link})" if link else usage


def format_commands():
    rows = (
        (_format_usage(name), COMMANDS[name].help.split("\n\n")[0], _format_options(name))
        for name in sorted(COMMANDS)
    )
    return _format_table(("command", "purpose", "options"), rows)


def format_audit_options():
    rows = (
        (f"`{name}`", ", ".join(f"`{flag}`" for flag in sorted(own_flags)))
        for name, flags in _AUDIT_OPTIONS.items()
        if (own_flags := flags - _SHARED_AUDIT_OPTIONS)
    )
    return _format_table(("audit", "options"), rows)


def _read_attribute_docstrings(model):
    """Return the docstring under each annotated attribute of the class `model`, by name."""
    (definition,) = ast.parse(inspect.getsource(model)).body
    return {
        statement.target.id: following.value.value
        for statement, following in pairwise(definition.body)
        if isinstance(statement, ast.AnnAssign) and isinstance(following, ast.Expr)
    }


def _format_default(value):
    """Return `value` as it is written in an environment variable, or "" if it is unset."""
    if isinstance(value, list):
        value = ",".join(value) or None
    if isinstance(value, bool):
        value = str(value).lower()
    return "" if value is None else f"`{value}`"


def format_settings():
    docstrings = _read_attribute_docstrings(Settings)
    rows = (
        (f"`FINALSAY_{name.upper()}`", _format_default(field.default), docstrings[name])
        for name, field in Settings.model_fields.items()
    )
    return _format_table(("variable", "default", "meaning"), rows)


def format_errors():
    classes = [value for value in vars(errors).values() if inspect.isclass(value)]
    rows = (
        (str(error.status), f"`{error.code}`", f"`{error.__name__}`", error.__doc__)
        for error in classes
        if issubclass(error, errors.FinalsayError)
    )
    return _format_table(
        ("status", "code", "class", "meaning"), sorted(rows, key=lambda row: row[0])
    )


def _format_method(name, method):
    """Return the cells for `method`: its parameters with defaults, return type and docstring."""
    signature = inspect.signature(method, annotation_format=Format.STRING)
    _, *parameters = (
        parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()
    )
    docstring = inspect.getdoc(method).replace("Args:", "").replace("Raises:", "Raises")
    docstring = re.sub(r"^    (\w+):", r"`\1`:", docstring, flags=re.MULTILINE)
    return_type = (
        "" if signature.return_annotation == "None" else f"`{signature.return_annotation}`"
    )
    return f"`{name}{inspect.Signature(parameters)}`", return_type, docstring


def _format_methods(client_class, *first_rows):
    rows = (
        _format_method(name, method)
        for name, method in inspect.getmembers(client_class, inspect.isfunction)
        if not name.startswith("_")
    )
    return _format_table(("method", "returns", "purpose"), (*first_rows, *rows))


_TABLE_FORMATTERS = {
    "commands": format_commands,
    "audit_options": format_audit_options,
    "settings": format_settings,
    "errors": format_errors,
    "client": lambda: _format_methods(Client, _format_method("Client", Client.__init__)),
    "program_client": lambda: _format_methods(ProgramClient),
}


def generate_page(page):
    """Return the text of `page` with each of its generated tables up to date."""
    content, block_count = _GENERATED_BLOCK.subn(
        lambda block: f"{block[1]}\n{_TABLE_FORMATTERS[block[2]]()}\n{block[3]}", read_page(page)
    )
    assert block_count, f"{page} has no generated block"
    return content


if __name__ == "__main__":
    for page in GENERATED_PAGES:
        (ROOT / page).write_text(generate_page(page), encoding="utf-8")
