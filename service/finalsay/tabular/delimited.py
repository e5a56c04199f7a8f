"""Read CSV and other delimited text."""

import csv
import re
from collections.abc import Collection, Iterator
from io import StringIO
from itertools import chain, islice, starmap
from typing import IO, Any

import charset_normalizer
import polars as pl

from finalsay.errors import InvalidTable
from finalsay.tabular.header import MAX_HEADER_ROW, Header, find_header
from finalsay.tabular.options import QuoteStyle, ReadOptions
from finalsay.tabular.sheet import END_OF_ROW, Sheet, check_column_count
from finalsay.tabular.source import TableSource

SEPARATORS = ",;\t|"
_BLOCK_SIZE = 2**20
_DIALECTS: dict[QuoteStyle, dict[str, Any]] = {
    "doubled": {},
    "backslash": {"escapechar": "\\"},
    "none": {"quoting": csv.QUOTE_NONE},
}
_QUOTING_HINT = (
    'If the file writes \\" inside quoted text, pass --quotes backslash. If its quotation marks '
    "are ordinary text, pass --quotes none."
)


def read_delimited(
    source: TableSource, expected_columns: Collection[str], options: ReadOptions, buffer: IO[bytes]
) -> Sheet:
    """Return a lazy sheet over a normalized copy of the file.

    Polars reads only strictly quoted UTF-8, so the rows are rewritten in that form to `buffer`,
    which must stay open while the sheet is used.
    """
    encoding = options.encoding or _detect_encoding(source)
    try:
        with source.path.open(encoding=encoding) as stream:
            first_block = _read_block(stream).removeprefix("\ufeff")
            separator, header = _detect_separator(
                source, first_block, expected_columns, options.quotes
            )
            check_column_count(source, header.names)
            column_names = [str(index) for index in range(len(header.names) + 1)]
            buffer.write(f"{separator.join(column_names)}\n".encode())
            normalizer = _RowNormalizer(source, stream, separator, header, options.quotes)
            block = _split_leading_rows(first_block, separator, options.quotes, header.row)[
                1
            ] or _read_block(stream)
            while block:
                buffer.write(normalizer.normalize_block(block).encode())
                block = _read_block(stream)
    except UnicodeError, LookupError:
        raise InvalidTable(
            f"{source} cannot be read as {encoding} text. Name its encoding with --encoding "
            "(cp1250, cp1251, shift_jis, …), or save it as CSV UTF-8, Parquet or xlsx."
        ) from None
    buffer.seek(0)
    cells = pl.scan_csv(buffer, separator=separator, infer_schema=False, truncate_ragged_lines=True)
    encoding_is_guessed = options.encoding is None and encoding == "cp1252"
    note = "Read the text as Windows-1252. If letters look wrong, name another with --encoding."
    return Sheet(header, cells, separator, [note] if encoding_is_guessed else [])


class _RowNormalizer:
    """Rewrites rows with strict quoting.

    Polars pairs quotation marks at any position, so one unbalanced mark would merge rows.
    """

    def __init__(
        self,
        source: TableSource,
        stream: IO[str],
        separator: str,
        header: Header,
        quotes: QuoteStyle,
    ) -> None:
        self._source, self._stream, self._separator, self._quotes = (
            source,
            stream,
            separator,
            quotes,
        )
        self._column_count, self._row_number = len(header.names), header.row
        boundary = f"{re.escape(separator)}\n"
        quoted_cell = rf'(?<![^{boundary}])(?:"[^"\n]*+")++(?![^{boundary}])'
        self._strict_quoting_pattern = re.compile(rf'[^"]*+(?:{quoted_cell}[^"]*+)*+')

    def normalize_block(self, block: str) -> str:
        """Return the rows that start in `block`, each with `END_OF_ROW` appended as a cell.

        `block` must consist of complete lines.
        """
        lines = block.removesuffix("\n") + "\n"
        if self._quotes == "doubled" and (
            '"' not in lines or self._strict_quoting_pattern.fullmatch(lines)
        ):
            self._row_number += lines.count("\n")
            return lines.replace("\n", f"{self._separator}{END_OF_ROW}\n")
        output = StringIO()
        csv.writer(output, delimiter=self._separator, lineterminator="\n").writerows(
            self._parse_rows(lines)
        )
        return output.getvalue()

    def _parse_rows(self, lines: str) -> Iterator[list[str]]:
        """Yield the rows that start in `lines`, raising `InvalidTable` on unbalanced quotes."""
        # A quoted cell may continue past the end of this block.
        reader = _create_csv_reader(
            chain(StringIO(lines), self._stream), self._separator, self._quotes, True
        )
        line_count = lines.count("\n")
        while reader.line_num < line_count:
            self._row_number += 1
            first_line = reader.line_num + 1
            try:
                row = next(reader)
            except csv.Error:
                raise self._build_quoting_error("is not closed at the end of its cell") from None
            if reader.line_num > first_line and any(
                starmap(self._contains_merged_rows, enumerate(row))
            ):
                raise self._build_quoting_error("is closed only in a later row")
            yield [*row, END_OF_ROW]

    def _contains_merged_rows(self, column_index: int, cell: str) -> bool:
        """Return whether each line of `cell` has exactly the separators that a row would have."""
        separator_counts = [line.count(self._separator) for line in cell.split("\n") if line]
        per_row = self._column_count - 1
        return per_row > 1 and separator_counts == [
            per_row - column_index,
            *[per_row] * (len(separator_counts) - 2),
            column_index,
        ]

    def _build_quoting_error(self, problem: str) -> InvalidTable:
        return InvalidTable(
            f"{self._source}, row {self._row_number}: a quotation mark {problem}. {_QUOTING_HINT}"
        )


def _read_block(stream: IO[str]) -> str:
    """Read about `_BLOCK_SIZE` characters, ending at a line boundary."""
    return stream.read(_BLOCK_SIZE) + stream.readline()


def _create_csv_reader(
    lines: Iterator[str], separator: str, quotes: QuoteStyle, strict: bool = False
) -> Any:
    dialect = _DIALECTS[quotes]
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict, **dialect)


def _detect_separator(
    source: TableSource, first_block: str, expected_columns: Collection[str], quotes: QuoteStyle
) -> tuple[str, Header]:
    """Return the separator whose header best matches `expected_columns`, and that header."""
    headers = {
        candidate: find_header(
            _split_leading_rows(first_block, candidate, quotes)[0], expected_columns
        )
        for candidate in SEPARATORS
    }
    separator = max(headers, key=lambda candidate: headers[candidate].score)
    header = headers[separator]
    if (
        len(header.names) == 1
        and find_header([header.names[0].split()], expected_columns).score > header.score
    ):
        raise InvalidTable(
            f"{source} has only spaces between its columns, and a space is not a separator. Save "
            "it with commas, semicolons, tabs or bars."
        )
    return separator, header


def _split_leading_rows(
    text: str, separator: str, quotes: QuoteStyle, row_count: int = MAX_HEADER_ROW
) -> tuple[list[list[str]], str]:
    """Parse up to `row_count` rows, and return them with the remaining text."""
    stream = StringIO(text)
    rows = []
    try:
        for row in islice(_create_csv_reader(stream, separator, quotes), row_count):
            rows.append(row)
    except csv.Error:
        pass  # With the wrong separator, a quoted cell can exceed the field size limit.
    return rows, stream.read()


def _detect_encoding(source: TableSource) -> str:
    """Detect the file's encoding from its first non-ASCII block, defaulting to cp1252.

    Only Unicode encodings are candidates. Unrestricted detection mistakes short UTF-8 text for a
    Windows code page, and one code page for another.
    """
    with source.path.open("rb") as stream:
        while block := stream.read(_BLOCK_SIZE):
            is_utf16 = block.count(0) > len(block) / 8
            if is_utf16 or not block.isascii():
                match = charset_normalizer.from_bytes(
                    block if is_utf16 else block + stream.readline(),
                    cp_isolation=["utf_16", "utf_16_le", "utf_16_be"] if is_utf16 else ["utf_8"],
                    threshold=float("inf"),
                ).best()
                return match.encoding if match else "cp1252"
    return "utf_8"
