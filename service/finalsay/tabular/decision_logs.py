"""Read decision logs and outcome files exported by other systems."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from finalsay.errors import InvalidTable, format_suggestion
from finalsay.program import Program
from finalsay.program.spec import LOG_COLUMNS
from finalsay.tabular import categories
from finalsay.tabular.attributes import read_attributes
from finalsay.tabular.duplicates import may_have_duplicates
from finalsay.tabular.factors import FACTORS_DTYPE, parse_factors
from finalsay.tabular.level_reversal import detect_level_reversal
from finalsay.tabular.numbers import parse_numbers
from finalsay.tabular.options import DEFAULT_READ_OPTIONS, ReadOptions
from finalsay.tabular.row_ids import GENERATED_IDS_NOTE, generate_case_ids
from finalsay.tabular.table import Table, TableColumn, open_table
from finalsay.tabular.timestamps import TIMESTAMP_DTYPE, parse_durations, parse_event_times
from finalsay.text import format_count

JUDGEMENT_STAGES = ("model", "initial", "final")
MAX_DURATION_SECONDS = 1e9
_MAPPING_HINT = "Name the file's own column under [import] in the program file."
_SCALE_HINT = "For other units, give the column a `scale` under [import], such as 0.01."
_RANGE_HINT = (
    "For another scale, state it under [import], as in "
    'confidence = {{ column = "{header}", range = [0, 100] }}.'
)


@dataclass(frozen=True)
class DecisionLog:
    """A parsed decision log. Its frames are aligned by row."""

    rows: pl.DataFrame
    """The `LOG_COLUMNS`, plus `level_derived` and `row`, the row number in the file."""
    features: pl.DataFrame
    groups: pl.DataFrame
    case_column: str
    """The file's header for `case_id`."""
    notes: list[str]
    has_generated_ids: bool = False


@dataclass(frozen=True)
class OutcomeFile:
    """A parsed file of outcomes."""

    rows: pl.DataFrame
    """One row per case, with the columns `row`, `case_id`, `outcome` and `observed_at`."""
    case_column: str
    notes: list[str]


class _LogReader:
    """Reads a table's columns by canonical name, through the program's [import] mapping."""

    def __init__(self, table: Table, program: Program, sources: dict[str, str]) -> None:
        self.table = table
        self.program = program
        self.sources = sources
        self.scales = {name: column.scale for name, column in program.import_map.columns.items()}
        outcome_headers = ["outcome", program.outcome.column]
        if program.outcome.positive:
            # `positive` describes the program's own column, so prefer that column. An export's
            # `outcome` is true when adverse, and `positive = 0` would invert it.
            outcome_headers.reverse()
        # An outcome file may come from another system than the log, so fall back to the default
        # headers.
        for canonical_name, default_headers in (
            ("case_id", ["case_id"]),
            ("outcome", outcome_headers),
        ):
            mapped = (
                [sources[canonical_name]] if canonical_name in program.import_map.columns else []
            )
            sources[canonical_name] = next(
                filter(table.has_column, [*mapped, *default_headers]), sources[canonical_name]
            )

    def has_column(self, name: str) -> bool:
        return self.table.has_column(self.sources[name])

    def get_header_name(self, name: str) -> str:
        return self.table.get_header_name(self.sources[name])

    def read_column(
        self, name: str, parse: Callable[[TableColumn], pl.Series], dtype: Any = pl.String
    ) -> pl.Series:
        """Parse the column mapped to `name`, or return nulls of `dtype` if the file lacks it."""
        if not self.has_column(name):
            return pl.Series(name, dtype=dtype).extend_constant(None, len(self.table.row_numbers))
        return parse(self.table.read_column(self.sources[name])).alias(name)

    def reject_cells(self, name: str, invalid: pl.Series, message: str) -> None:
        """Record `message` for each cell of column `name` where `invalid` is true."""
        if invalid.any():
            self.table.read_column(self.sources[name]).reject_cells(invalid, message)

    def read_numbers(
        self, name: str, minimum: float, maximum: float, fix_hint: str = ""
    ) -> pl.Series:
        """Read a numeric column, scaled as the [import] section specifies."""
        scale = self.scales.get(name, 1)
        parse = partial(
            parse_numbers, minimum=minimum, maximum=maximum, scale=scale, fix_hint=fix_hint
        )
        return self.read_column(name, parse, pl.Float64)

    def read_cases(self) -> pl.DataFrame:
        """Return the columns `row`, `case_id`, `outcome` and `observed_at`."""
        case_id = self.read_column("case_id", categories.parse_ids)
        if self.has_column("case_id"):
            self.reject_cells("case_id", case_id.is_null(), "is empty; every row needs a case id.")
        rounded = case_id.str.contains(r"^[0-9][.,][0-9]+[Ee]\+[0-9]+$")
        self.reject_cells(
            "case_id", rounded, "is an id that a spreadsheet rounded. Export it as text."
        )
        parse = partial(
            categories.parse_outcomes, adverse_values=self.program.outcome.adverse_values
        )
        self._reject_ambiguous_outcome()
        outcome = self.read_column("outcome", parse, pl.Boolean)
        observed_at = self.read_column("observed_at", parse_event_times, TIMESTAMP_DTYPE)
        return pl.DataFrame([self.table.row_numbers.alias("row"), case_id, outcome, observed_at])

    def _reject_ambiguous_outcome(self) -> None:
        """Raise `InvalidTable` if the polarity of an unmapped `outcome` column is ambiguous.

        An exported `outcome` is 1 when adverse, but the program's own column may be 0 when adverse.
        """
        program_column, adverse_values = (
            self.program.outcome.column,
            self.program.outcome.adverse_values,
        )
        positive = next(
            (value for value in adverse_values if value.casefold() in ("0", "false", "no")), None
        )
        uses_default_header = (
            self.sources["outcome"] != program_column and "outcome" not in self.scales
        )
        if uses_default_header and self.has_column("outcome") and positive:
            raise InvalidTable(
                f"{self.table.source}: in the column 'outcome', is 1 or {positive} adverse? If it "
                f"holds what '{program_column}' does, name it so; if 1 is adverse, reverse it "
                "first."
            )

    def reject_conflicting_outcomes(self, rows: pl.DataFrame, *extra_keys: str) -> None:
        """Reject outcomes that differ within one case id and value of `extra_keys`."""
        if not may_have_duplicates(rows["case_id"]):
            return
        first_outcome = pl.col("outcome").drop_nulls().first().over("case_id", *extra_keys)
        differs = rows.select(
            (pl.col("outcome") != first_outcome) & pl.col("case_id").is_not_null()
        )
        self.reject_cells(
            "outcome", differs.to_series(), "contradicts an earlier row of this case."
        )

    def read_judgement(
        self, stage: str, outcome: pl.Series
    ) -> tuple[pl.Series, pl.Series, pl.Series]:
        """Return the level, the probability and a mask of the levels derived from a probability.

        Args:
            stage: One of `JUDGEMENT_STAGES`.
        """
        program = self.program
        level_name, probability_name = f"{stage}_level", f"{stage}_probability"
        level_by_spelling = (
            categories.build_identity_map(program.levels) | program.import_map.levels
        )
        fix_hint = "Say which level it is under [import.levels]."
        previous_error_count = self.table.errors.count
        stated_level = self.read_column(
            level_name,
            partial(
                categories.parse_choices, value_by_spelling=level_by_spelling, fix_hint=fix_hint
            ),
        )
        probability = self.read_numbers(probability_name, 0, 1, _SCALE_HINT)
        level = stated_level
        if program.thresholds:
            level_index = sum(
                (probability >= threshold).cast(pl.UInt32) for threshold in program.thresholds
            )
            level = stated_level.fill_null(pl.Series(program.levels).gather(level_index))
        if self.uses_correctness(stage):
            level = stated_level = self._read_level_from_correctness(stage, outcome)
        elif stage != "initial" and self.table.errors.count == previous_error_count:
            source = level_name if self.has_column(level_name) else probability_name
            self.reject_cells(
                source, level.is_null(), f"is empty; every row needs a {stage} level."
            )
        return level, probability, stated_level.is_null() & level.is_not_null()

    def uses_correctness(self, stage: str) -> bool:
        """Return whether the file says only whether the judgement at `stage` was right."""
        return (
            stage != "initial"
            and self.has_column(f"{stage}_correct")
            and not (self.has_column(f"{stage}_level") or self.has_column(f"{stage}_probability"))
        )

    def _read_level_from_correctness(self, stage: str, outcome: pl.Series) -> pl.Series:
        """Return the level that matches `outcome` where the judgement was right, else the other."""
        name, levels = f"{stage}_correct", self.program.levels
        if len(levels) != 2:
            raise InvalidTable(
                f"{self.table.source}: '{self.get_header_name(name)}' gives a level only in a "
                f"program with two levels, and this one has {len(levels)}."
            )
        is_high = self.read_column(name, categories.parse_booleans, pl.Boolean) == outcome
        self.reject_cells(
            name, is_high.is_null(), "gives no level; it needs a value and an outcome."
        )
        return pl.Series(f"{stage}_level", levels).gather(is_high.cast(pl.UInt32))

    def require_case_id_if_named(self) -> None:
        """Raise `InvalidTable` if the case id is absent, but is mapped or seems to be misspelt."""
        if "case_id" in self.program.import_map.columns or format_suggestion(
            "case_id", self.table.list_unmatched_headers()
        ):
            self.table.require_columns([self.sources["case_id"]], _MAPPING_HINT)

    def require_levels(self) -> None:
        """Raise `InvalidTable` unless the model and final levels can be read or derived."""
        for stage in ("model", "final"):
            if self.uses_correctness(stage):
                continue
            if not self.has_column(f"{stage}_probability"):
                self.table.require_columns([self.sources[f"{stage}_level"]], _MAPPING_HINT)
            elif not self.program.thresholds and not self.has_column(f"{stage}_level"):
                raise InvalidTable(
                    f"{self.table.source} has no column '{stage}_level', and the program has no "
                    "thresholds to take it from the probability. Add `thresholds`. Or: "
                    f"{_MAPPING_HINT}"
                )

    def read_arms(self) -> pl.Series:
        """Read the arm column, restricted to the experiment's arms if the program has any."""
        experiment = self.program.experiment
        if experiment is None:
            return self.read_column("arm", categories.parse_free_categories)
        return self.read_column(
            "arm",
            partial(
                categories.parse_choices,
                value_by_spelling=categories.build_identity_map(experiment.arms),
            ),
        )

    def read_durations(self) -> pl.Series:
        parse = partial(
            parse_durations, max_seconds=MAX_DURATION_SECONDS, scale=self.scales.get("seconds", 1)
        )
        return self.read_column("seconds", parse, pl.Float64)

    def read_automatic_flags(self) -> pl.Series:
        """Read `automatic`, unless the program uses that name for a feature or a group."""
        if "automatic" in (*self.program.features, *self.program.groups):
            return pl.repeat(None, len(self.table.row_numbers), dtype=pl.Boolean, eager=True).alias(
                "automatic"
            )
        return self.read_column("automatic", categories.parse_booleans, pl.Boolean)

    def read_model_versions(self) -> pl.Series:
        """Read `model`, unless that name or column holds a feature, a group or another field."""
        other_sources = [source for name, source in self.sources.items() if name != "model"]
        is_taken = self.has_column("model") and self.get_header_name("model") in [
            self.table.get_header_name(source)
            for source in other_sources
            if self.table.has_column(source)
        ]
        if is_taken or "model" in (*self.program.features, *self.program.groups):
            return pl.Series("model", [None] * len(self.table.row_numbers), pl.String)
        return self.read_column("model", categories.parse_ids)

    def read_confidence(self) -> pl.Series:
        """Read ratings from 1 to 5. A stated `range` is divided into five equal bands."""
        mapped = self.program.import_map.columns.get("confidence")
        if mapped and mapped.range:
            lowest, highest = mapped.range
            rating = self.read_numbers("confidence", lowest, highest)
            band_index = (5 * (rating - lowest) / (highest - lowest)).round(9).floor()
            return (band_index + 1).clip(1, 5).cast(pl.Int8, strict=False)
        hint = _RANGE_HINT.format(header=self.sources["confidence"])
        confidence = self.read_numbers("confidence", 1, 5, hint)
        self.reject_cells(
            "confidence", confidence != confidence.round(), f"is not a whole number. {hint}"
        )
        return confidence.cast(pl.Int8, strict=False)


@contextmanager
def _open_log(
    path: Path, program: Program, options: ReadOptions, names: list[str]
) -> Iterator[_LogReader]:
    """Open `path` for reading the columns with the canonical `names`."""
    mapped = program.import_map.columns
    sources = {name: mapped[name].column if name in mapped else name for name in names}
    expected_columns = {*sources.values(), "case_id", "outcome", program.outcome.column}
    options = options.with_program_timezone(program.timezone)
    with open_table(path, expected_columns, options) as table:
        yield _LogReader(table, program, sources)


def read_decisions(
    path: Path, program: Program, options: ReadOptions = DEFAULT_READ_OPTIONS
) -> DecisionLog:
    """Parse a decision log.

    Raises:
        InvalidTable: If a required column is missing or any cell is invalid.
    """
    names = [*LOG_COLUMNS, *program.features, *program.groups]
    with _open_log(path, program, options, names) as log:
        mapped_names = [
            name for name in program.import_map.columns if name not in ("outcome", "observed_at")
        ]
        log.require_case_id_if_named()
        log.table.require_columns((log.sources[name] for name in mapped_names), _MAPPING_HINT)
        log.require_levels()
        log.table.prefetch_columns(log.sources[name] for name in LOG_COLUMNS)
        rows = log.read_cases()
        log.reject_conflicting_outcomes(rows)
        levels, probabilities, derived = zip(
            *(log.read_judgement(stage, rows["outcome"]) for stage in JUDGEMENT_STAGES), strict=True
        )
        rows = rows.with_columns(
            *levels,
            *probabilities,
            log.read_column("counselor", categories.parse_ids),
            log.read_column("office", categories.parse_ids),
            log.read_confidence(),
            log.read_model_versions(),
            log.read_automatic_flags(),
            log.read_column(
                "factors", partial(parse_factors, feature_names=program.features), FACTORS_DTYPE
            ),
            log.read_durations(),
            log.read_column("decided_at", parse_event_times, TIMESTAMP_DTYPE),
            log.read_column("reason", categories.parse_free_categories),
            level_derived=pl.any_horizontal(derived),
        )
        rows = rows.with_columns(log.read_arms())
        features, groups = read_attributes(log.table, program, log.sources, log.scales)
        notes = log.table.finish_reading()
        if not log.has_column("outcome"):
            notes.append(f"No column '{log.sources['outcome']}', so no outcomes were read.")
    if derived_count := int(rows["level_derived"].sum()):
        notes.append(f"Took a level from its probability on {format_count(derived_count, 'row')}.")
    notes += detect_level_reversal(rows, program)
    if log.has_column("case_id"):
        return DecisionLog(rows, features, groups, log.get_header_name("case_id"), notes)
    rows = rows.with_columns(generate_case_ids(rows, features, groups))
    notes.append(GENERATED_IDS_NOTE)
    return DecisionLog(rows, features, groups, "case_id", notes, has_generated_ids=True)


def read_outcomes(
    path: Path, program: Program, options: ReadOptions = DEFAULT_READ_OPTIONS
) -> OutcomeFile:
    """Parse a file of outcomes, keeping the latest outcome of each case.

    Raises:
        InvalidTable: If a cell is invalid, or a case has conflicting outcomes without distinct
            `observed_at` values.
    """
    with _open_log(path, program, options, ["case_id", "outcome", "observed_at"]) as log:
        log.table.require_columns([log.sources["case_id"], log.sources["outcome"]], _MAPPING_HINT)
        rows = log.read_cases()
        undated = pl.col("observed_at").filter(pl.col("outcome").is_not_null()).has_nulls()
        timestamp = pl.when(~undated.over("case_id")).then("observed_at")
        log.reject_conflicting_outcomes(rows.with_columns(timestamp=timestamp), "timestamp")
        notes = log.table.finish_reading()
    if null_count := rows["outcome"].null_count():
        notes.append(f"Left out {format_count(null_count, 'row')} without an outcome.")
    labelled_rows = rows.drop_nulls("outcome").sort("observed_at", "row")
    latest = labelled_rows.unique("case_id", keep="last").sort("row")
    return OutcomeFile(latest, log.get_header_name("case_id"), notes)
