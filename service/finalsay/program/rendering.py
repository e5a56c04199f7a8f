"""Write a program as TOML, and list the keys in which two programs differ."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import tomli_w

from finalsay.program.spec import Program


@dataclass(frozen=True)
class KeyChange:
    """One key of the program file that differs. A value is None where the key is absent."""

    key: str
    before: Any
    after: Any


def render_program_file(program: Program) -> str:
    """Return TOML that parses back to `program`. Keys at their defaults are left out."""
    sections = program.model_dump(mode="json", exclude_defaults=True)
    if "overrides" in sections.get("policy", {}):
        # Without this key, the parser would copy `policy.overrides` to it.
        sections.setdefault("import", {})["overrides"] = program.import_map.overrides
    text = tomli_w.dumps(_flatten_import_columns(sections))
    # TOML allows C1 control characters in a string, but a terminal would act on them.
    return re.sub(r"[\x80-\x9f]", lambda match: f"\\u{ord(match[0]):04x}", text)


def list_key_changes(before: Program, after: Program) -> list[KeyChange]:
    """Return each key whose value differs, with defaults filled in."""
    old, new = (
        _flatten_import_columns(program.model_dump(mode="json", exclude_none=True))
        for program in (before, after)
    )
    return list(_diff_tables(old, new, ""))


def _diff_tables(before: dict[str, Any], after: dict[str, Any], prefix: str) -> Iterator[KeyChange]:
    for key in before | after:
        old, new = before.get(key), after.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from _diff_tables(old, new, f"{prefix}{key}.")
        elif old != new:
            yield KeyChange(prefix + key, old, new)


def _flatten_import_columns(sections: dict[str, Any]) -> dict[str, Any]:
    """Move the entries of `import.columns` up into [import], where the file has them."""
    if import_section := sections.get("import"):
        import_section |= import_section.pop("columns", {})
    return sections
