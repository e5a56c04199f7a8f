"""Read what fastexcel does not report from an xlsx package: merged cells and formulas.

A sheet's XML is searched with regular expressions, because parsing it in Python would take many
times longer than reading its cells.
"""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import BytesIO
from typing import NamedTuple
from xml.etree.ElementTree import ParseError, fromstring
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from xlsxwriter.utility import xl_cell_to_rowcol

WORKBOOK_PART = "xl/workbook.xml"
_MERGE_PATTERN = re.compile(rb'mergeCell\s[^>]*?ref="([A-Z]{1,3}\d{1,7}):([A-Z]{1,3}\d{1,7})"')
_FORMULA_TAG_PATTERN = re.compile(rb"[<:]f[\s>/]")
_FORMULA_CELL_PATTERN = re.compile(
    rb'<(?:\w+:)?c\s(?P<attributes>[^>]*?\br="(?P<reference>[A-Z]{1,3}\d{1,7})"[^>]*+)>\s*+'
    rb"<(?:\w+:)?f\b(?:[^>]*/>|[^>]*>[^<]*<[^>]*>)\s*+(?:<(?:\w+:)?v\b[^>]*>(?P<value>[^<]*))?"
)
_ERROR_VALUE_PATTERN = re.compile(
    rb'(\st="e"[^>]*>\s*(?:<(?:\w+:)?f\b(?:[^>]*/>|[^>]*>[^<]*<[^>]*>)\s*)?<(?:\w+:)?v>)[^<]*'
)


class MergedRange(NamedTuple):
    """The first column of a merged range. Rows are one-based and inclusive."""

    column_index: int
    first_row: int
    last_row: int


@dataclass(frozen=True)
class SheetMetadata:
    """A sheet's merged ranges and uncalculated formulas."""

    merged_ranges: list[MergedRange] = field(default_factory=list)
    uncalculated_rows: dict[int, list[int]] = field(default_factory=dict)
    """The one-based rows of the formulas without a result, by the sheet's column index."""


@contextmanager
def _open_archive(content: bytes) -> Iterator[ZipFile]:
    """Open `content`, raising `BadZipFile` for any part that is missing or corrupt."""
    try:
        with ZipFile(BytesIO(content)) as archive:
            yield archive
    except (
        zlib.error,
        EOFError,
        LookupError,
        OSError,
        ParseError,
        RuntimeError,
        ValueError,
    ) as error:
        raise BadZipFile(str(error)) from error


def read_sheet_metadata(content: bytes, sheet_name: str) -> SheetMetadata:
    """Return the metadata of `sheet_name`, or empty metadata if `content` is not an xlsx file."""
    with _open_archive(content) as archive:
        part_by_name = {name.lower(): name for name in archive.namelist()}
        if WORKBOOK_PART not in part_by_name:
            return SheetMetadata()
        workbook = fromstring(archive.read(part_by_name[WORKBOOK_PART]))
        relationships = fromstring(archive.read(part_by_name["xl/_rels/workbook.xml.rels"]))
        target_by_id = {link.get("Id"): link.get("Target", "") for link in relationships}
        (target,) = (
            target_by_id[value]
            for sheet in workbook.iterfind(".//{*}sheet")
            for key, value in sheet.items()
            if sheet.get("name") == sheet_name and key.endswith("}id")
        )
        xml = archive.read(part_by_name["xl/" + target.lower().lstrip("/").removeprefix("xl/")])
    needs_calculation = any(
        settings.get("fullCalcOnLoad") in ("1", "true")
        for settings in workbook.iterfind("{*}calcPr")
    )
    merged_ranges = []
    for match in _MERGE_PATTERN.finditer(xml):
        (first_row, column_index), (last_row, _) = (
            xl_cell_to_rowcol(cell.decode()) for cell in match.groups()
        )
        merged_ranges.append(MergedRange(column_index, first_row + 1, last_row + 1))
    return SheetMetadata(merged_ranges, _find_uncalculated_rows(xml, needs_calculation))


def _find_uncalculated_rows(xml: bytes, needs_calculation: bool) -> dict[int, list[int]]:
    """Return the rows of the formulas that have no stored result, by column index.

    Libraries that write formulas store no result or 0, and ask for a calculation on loading. In
    such a workbook, zeros count as results only if their column has another result too.
    """
    if not _FORMULA_TAG_PATTERN.search(xml):
        return {}
    empty_rows, zero_rows, calculated_columns = defaultdict(list), defaultdict(list), set()
    for cell in _FORMULA_CELL_PATTERN.finditer(xml):
        row_index, column_index = xl_cell_to_rowcol(cell["reference"].decode())
        value = (cell["value"] or b"").strip()
        if not value and b't="str"' not in cell["attributes"]:
            empty_rows[column_index].append(row_index + 1)
        elif value == b"0" and needs_calculation:
            zero_rows[column_index].append(row_index + 1)
        else:
            calculated_columns.add(column_index)
    for column_index in zero_rows.keys() - calculated_columns:
        empty_rows[column_index] += zero_rows[column_index]
    return dict(empty_rows)


def replace_error_values(content: bytes) -> bytes:
    """Return the workbook with `#N/A` in each error cell.

    fastexcel fails on a whole sheet if it has a newer error value, such as `#SPILL!` or `#CALC!`.
    """
    output = BytesIO()
    with (
        _open_archive(content) as archive,
        ZipFile(output, "w", ZIP_DEFLATED, compresslevel=1) as copy,
    ):
        for name in archive.namelist():
            copy.writestr(name, _ERROR_VALUE_PATTERN.sub(rb"\1#N/A", archive.read(name)))
    return output.getvalue()
