"""Parse a TOML program file, reporting each error with its key."""

import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from finalsay.errors import InvalidProgram
from finalsay.program.spec import Program
from finalsay.text import get_validation_message

MAX_FILE_BYTES = 2_000_000


def read_program(path: Path) -> Program:
    """Read a program file, raising `InvalidProgram` with `path` in the message if it is invalid."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InvalidProgram(f"{path}: a program file has at most {MAX_FILE_BYTES:,} bytes.")
    try:
        return parse_program(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InvalidProgram(f"{path}: a TOML file must be saved as UTF-8.") from None
    except InvalidProgram as error:
        raise InvalidProgram(f"{path}: {error}") from None


def parse_program(text: str) -> Program:
    """Parse TOML `text`, raising `InvalidProgram` with one line per invalid key."""
    try:
        sections = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InvalidProgram(f"not valid TOML: {error}") from None
    if isinstance(sections.get("import"), dict):
        sections["import"] = _nest_import_columns(sections["import"])
    try:
        program = Program.model_validate(sections)
    except ValidationError as validation_error:
        raise InvalidProgram(
            "\n".join(
                _format_validation_error(detail, sections) for detail in validation_error.errors()
            )
        ) from None
    # Imported decisions inherit `policy.overrides` only if the file sets it explicitly. The default
    # says nothing about another system's policy.
    if "overrides" in program.policy.model_fields_set - program.import_map.model_fields_set:
        imports = program.import_map.model_copy(update={"overrides": program.policy.overrides})
        return program.model_copy(update={"import_map": imports})
    return program


def _nest_import_columns(section: dict[str, Any]) -> dict[str, Any]:
    """Restructure the flat [import] section to match `ImportMap`."""
    settings: dict[str, Any] = {
        key: section.pop(key)
        for key in ("levels", "overrides", "automatic_accounts")
        if key in section
    }
    columns = {
        name: {"column": source} if isinstance(source, str) else source
        for name, source in section.items()
    }
    return {"columns": columns, **settings}


def _format_validation_error(detail: ErrorDetails, sections: dict[str, Any]) -> str:
    """Format one Pydantic error as "key: message", using the key as the TOML file spells it."""
    location = [str(part) for part in detail["loc"]]
    if location[:2] == ["import", "columns"]:
        del location[1]
    match detail["loc"]:
        case ("rules", int(index), *_) if isinstance(rule := sections["rules"][index], dict):
            location[1] = str(rule.get("name", index))
    key = ".".join(location)
    message = get_validation_message(detail)
    return f"{key}: {message}" if key else message
