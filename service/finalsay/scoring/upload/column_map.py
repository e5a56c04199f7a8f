"""The `--map` file, which supplies what a model file omits about its columns."""

import json
import math
import tomllib
from codecs import BOM_UTF8
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, ValidationError, model_validator

from finalsay.errors import InvalidInput
from finalsay.program.section import Code, Name, Section, require_distinct
from finalsay.scoring.calibration import Calibration
from finalsay.scoring.layout import Conversion, Scale
from finalsay.text import get_validation_message

MAX_MAP_FILE_BYTES = 5_000_000


class FeatureMap(Section):
    """How one feature was encoded for the model."""

    column: Name | None = None
    """The model's name for the feature."""
    categories: list[Code] | None = None
    """In the model's order: the first was 0 in training."""
    codes: dict[Code, float] | None = None
    """Category to the number that stood for it in training."""
    numeric: bool = False
    """The categories are numerals, and the model was trained on those numbers."""
    one_hot: dict[Name, Code] | None = None
    """Column to category."""
    reference: Code | None = None
    """The category that has no one-hot column."""
    missing_column: Name | None = None
    missing: Literal["zeros", "missing"] = "zeros"
    scale: Scale | None = None
    fill: float | None = None
    """The number that stood for a blank in training, before any scaling."""
    missing_code: float | None = None
    """A value that means the same as a blank."""
    missing_in_training: bool | None = None
    """If omitted, it is inferred from the check rows and the model."""
    conversions: dict[Name, Conversion] | None = None
    """The conversion for each column: the general form, which `finalsay.sklearn.export` writes."""
    handles: list[Literal["blank", "unseen"]] = Field([])
    """With `conversions`: where their `if_blank` and `if_unseen` are the owner's own rule."""

    @model_validator(mode="after")
    def _validate_encoding(self) -> Self:
        """Reject combinations of keys that describe conflicting encodings."""
        if sum(map(bool, (self.categories, self.codes, self.numeric, self.one_hot))) > 1:
            raise ValueError("give only one of categories, codes, numeric and one_hot.")
        if self.one_hot and self.column:
            raise ValueError("one_hot names its own columns, so leave column out.")
        if not self.one_hot and (self.reference or self.missing_column or self.missing != "zeros"):
            raise ValueError("reference, missing and missing_column go with one_hot.")
        if self.one_hot and (self.scale or self.fill is not None):
            raise ValueError("scale and fill do not go with one_hot.")
        if self.conversions and (
            self.column or self.one_hot or self.scale or self.fill is not None
        ):
            raise ValueError("conversions leave no room for column, one_hot, scale or fill.")
        if self.handles and not self.conversions:
            raise ValueError("handles goes with conversions.")
        converted_categories = {
            name
            for conversion in (self.conversions or {}).values()
            for name in conversion.values or {}
        }
        if not converted_categories <= set(self.categories or []):
            raise ValueError("conversions have values for categories that are not listed.")
        require_distinct("the feature", self.ordered_categories)
        return self

    @property
    def ordered_categories(self) -> list[str]:
        if self.one_hot:
            return [*self.one_hot.values(), *filter(None, [self.reference])]
        return list(self.categories or self.codes or [])


class PointsScale(Section):
    """How a scorecard's total relates to the odds of a good outcome against an adverse one."""

    points: float
    odds: float = Field(gt=0)
    """The odds at a total of `points`."""
    points_to_double: float
    """The points that double the odds. It is negative if more points mean more risk."""

    @model_validator(mode="after")
    def _validate_slope(self) -> Self:
        if not self.points_to_double:
            raise ValueError("points_to_double must not be zero.")
        return self

    @property
    def log_odds_per_point(self) -> float:
        """The change that one point makes to the log-odds of the adverse outcome."""
        return -math.log(2) / self.points_to_double


class ColumnMap(Section):
    """The contents of a map file."""

    columns: list[Name] | None = None
    """Names for the columns, in order, of a model that has none."""
    features: dict[Name, FeatureMap] = Field({}, max_length=2000)
    missing_code: float | None = None
    """XGBoost's `missing`: the same as giving each feature this `missing_code`."""
    sparse: bool = False
    """The model was trained on a sparse matrix, whose zeros XGBoost takes as missing."""
    calibration: Calibration | None = None
    scorecard: PointsScale | None = None


def read_column_map(path: Path) -> ColumnMap:
    """Read a TOML or JSON map file, choosing the format by suffix."""
    suffix = path.suffix.lower()
    if suffix not in (".toml", ".json"):
        raise InvalidInput(f"{path}: a map's name must end in .toml or .json.")
    with path.open("rb") as file:
        return _parse_column_map(
            file.read(MAX_MAP_FILE_BYTES + 1), str(path), is_json=suffix == ".json"
        )


def parse_uploaded_column_map(content: bytes) -> ColumnMap:
    """Parse an uploaded map, detecting JSON or TOML from its first character."""
    return _parse_column_map(
        content, "map", is_json=content.removeprefix(BOM_UTF8).lstrip().startswith(b"{")
    )


def _parse_column_map(content: bytes, source: str, *, is_json: bool) -> ColumnMap:
    """Parse and validate a map. Errors are raised as `InvalidInput`, prefixed with `source`."""
    if len(content) > MAX_MAP_FILE_BYTES:
        raise InvalidInput(f"{source}: a map has at most {MAX_MAP_FILE_BYTES:,} bytes.", "map")
    try:
        text = content.decode("utf-8-sig")
        return ColumnMap.model_validate(json.loads(text) if is_json else tomllib.loads(text))
    except ValidationError as validation_error:
        error = validation_error.errors()[0]
        message = ": ".join([*map(str, error["loc"]), get_validation_message(error)])
    except (ValueError, RecursionError) as error:
        message = f"not valid {'JSON' if is_json else 'TOML'}: {error}"
    raise InvalidInput(f"{source}: {message}", "map")
