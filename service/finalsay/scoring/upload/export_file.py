"""The file that `finalsay.sklearn.export` writes: a model, its map and its check rows."""

import re
from codecs import BOM_UTF8
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import polars as pl
from pydantic import BaseModel, ConfigDict, ValidationError

from finalsay.errors import InvalidModel
from finalsay.program import Program
from finalsay.scoring.upload.column_map import ColumnMap
from finalsay.scoring.upload.model_file import require_file_size
from finalsay.tabular.labelled import CheckTable, read_check_table
from finalsay.tabular.source import TableSource
from finalsay.text import get_validation_message

MAX_CHECK_ROW_COUNT = 100_000
_EXPORT_KEY_PATTERN = re.compile(rb'"finalsay_export"\s*:')
_EXPORT_AGAIN_HINT = "Write it again with finalsay.sklearn.export, from this release of finalsay."


class ExportFile(BaseModel):
    """The JSON schema of an export file."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    finalsay_export: Literal[1]
    map: ColumnMap
    probabilities: list[float]
    """The owner's probability for each check row."""
    rows: bytes
    """The check rows, as Parquet."""
    model: bytes
    """The model, in a file format of its own family."""


def is_export(file: bytes) -> bool:
    """Return whether `file` looks like an export file, without parsing it."""
    return bool(_EXPORT_KEY_PATTERN.search(file))


def read_export(file: bytes, program: Program) -> tuple[bytes, ColumnMap, CheckTable]:
    """Return an export file's model file, column map and validated check rows.

    Raises:
        InvalidModel: If the file is too large, malformed or incomplete.
        InvalidTable: If the check rows are invalid for `program`.
    """
    require_file_size(file)
    try:
        content = ExportFile.model_validate_json(file.removeprefix(BOM_UTF8))
        rows = pl.read_parquet(BytesIO(content.rows), n_rows=MAX_CHECK_ROW_COUNT)
    except ValidationError as validation_error:
        error = validation_error.errors()[0]
        message = ": ".join([*map(str, error["loc"]), get_validation_message(error)])
        raise InvalidModel(
            f"The exported file is damaged ({message[:200]}). {_EXPORT_AGAIN_HINT}"
        ) from None
    except pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError:
        raise InvalidModel(
            f"The exported file's check rows are damaged. {_EXPORT_AGAIN_HINT}"
        ) from None
    has_all_features = content.map.features.keys() <= set(rows.columns)
    if not (0 < rows.height == len(content.probabilities) and has_all_features):
        raise InvalidModel(f"The exported file's check rows are incomplete. {_EXPORT_AGAIN_HINT}")
    table = _validate_check_rows(rows, program)
    return content.model, content.map, replace(table, probability=pl.Series(content.probabilities))


def _validate_check_rows(rows: pl.DataFrame, program: Program) -> CheckTable:
    """Validate `rows` like any check table. Features that the model does not use may be absent."""
    program_columns = dict.fromkeys([*program.features, *program.groups, program.outcome.column])
    null_column = pl.Series([None] * rows.height, dtype=pl.String)
    columns = dict.fromkeys(program.features, null_column) | {
        name: rows[name] for name in program_columns if name in rows.columns
    }
    with TemporaryDirectory() as directory:
        path = Path(directory, "sample.parquet")
        # The row-number column stops the reader from skipping a row that is entirely blank.
        pl.DataFrame({"_" * 201: range(rows.height), **columns}).write_parquet(path)
        table = read_check_table(TableSource(path, "The exported sample"), program)
    # The reader merges spellings such as "North" and "north", which a pipeline distinguishes.
    verbatim_columns = [
        rows[name]
        for name, feature in program.features.items()
        if feature.type == "category" and not feature.values and rows.schema.get(name) == pl.String
    ]
    return replace(table, features=table.features.with_columns(verbatim_columns))
