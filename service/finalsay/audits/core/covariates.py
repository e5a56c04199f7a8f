"""Encode features and groups as numeric covariates, for regressions and balance checks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from finalsay.analytics.events import format_group_column
from finalsay.audits.core.labels import format_feature_label, format_value_label
from finalsay.audits.core.rows import Rows, encode_categories
from finalsay.program import Program
from finalsay.schemas.estimates import MIN_GROUP_SIZE, MISSING
from finalsay.stats.arrays import Floats

MAX_CATEGORY_COUNT = 20


@dataclass(frozen=True)
class Covariate:
    """One column of a design matrix: a standardized number, or a category's indicator."""

    feature: str
    column: Floats
    value: str | None = None
    """The category that the column marks with 1. None for a number."""
    reference: str | None = None
    """The reference category, which has no column."""
    scale: float = 1.0

    @property
    def name(self) -> str:
        return self.feature if self.value is None else f"{self.feature} = {self.value}"


def format_covariate_label(program: Program, covariate: Covariate) -> str:
    """Return a label such as "“age”" or "“housing” (Rents)"."""
    name = f"“{format_feature_label(program, covariate.feature)}”"
    return (
        f"{name} ({format_value_label(program, covariate.feature, covariate.value)})"
        if covariate.value
        else name
    )


def list_features_and_groups(program: Program) -> list[str]:
    """Return the names of the program's features and groups, without duplicates."""
    return list(dict.fromkeys([*program.features, *program.groups]))


def build_covariates(
    rows: Rows, names: Sequence[str], templates: Sequence[Covariate] = ()
) -> list[Covariate]:
    """Return the covariates of the named features and groups. A constant feature has none.

    A missing number is imputed at the mean and gets an indicator. `templates` are the covariates of
    other rows, whose scales and reference categories are reused where possible.
    """
    if not len(rows):
        return []
    features = [name for name in names if name in rows.program.features]
    table = rows.load_features(features) if features else pl.DataFrame()
    covariates: list[Covariate] = []
    for name in names:
        values = (
            table.get_column(name)
            if name in features
            else rows.get_series(format_group_column(name))
        )
        # An import may give a name that is both a feature and a group as the group alone.
        if name in rows.program.groups and values.null_count() == len(values):
            values = rows.get_series(format_group_column(name))
        template = next((covariate for covariate in templates if covariate.feature == name), None)
        covariates += (
            _build_numeric_covariates if values.dtype.is_float() else _build_indicator_covariates
        )(name, values, template)
    return covariates


def stack_covariates(covariates: Sequence[Covariate]) -> Floats:
    """Return the design matrix, with shape (row count, covariate count)."""
    return np.array([covariate.column for covariate in covariates]).T


def _build_numeric_covariates(
    name: str, values: pl.Series, template: Covariate | None
) -> Iterator[Covariate]:
    """Yield the standardized column, and a missing-value indicator if enough values are missing."""
    numbers = values.to_numpy()
    is_missing = np.isnan(numbers)
    present = numbers.compress(~is_missing)
    if not len(present):
        return
    if present.min() < present.max() and (scale := float(present.std())):
        scale = template.scale if template and template.value is None else scale
        column = (numbers - present.mean()) / scale
        column[is_missing] = 0
        yield Covariate(name, column, scale=scale)
    if len(numbers) - len(present) >= MIN_GROUP_SIZE:
        yield Covariate(name, is_missing.astype(np.float64), MISSING, "known")


def _build_indicator_covariates(
    name: str, values: pl.Series, template: Covariate | None
) -> Iterator[Covariate]:
    """Yield an indicator for each common category, and one for all the rare categories.

    The reference is false for a boolean, and otherwise the most frequent category.
    """
    if values.dtype == pl.Boolean:
        filled = values.cast(pl.Int64).fill_null(2) if values.has_nulls() else values
        codes, categories = (
            filled.to_numpy().astype(np.intp, copy=False),
            ["false", "true", MISSING],
        )
    else:
        codes, categories = encode_categories(values)
    sizes = np.bincount(codes)
    common = np.argsort(-sizes, kind="stable")[:MAX_CATEGORY_COUNT]
    common = common[sizes[common] >= MIN_GROUP_SIZE]
    if not len(common):
        return
    reference = common.min() if values.dtype == pl.Boolean else common[0]
    reference = next(
        (code for code in common if template and categories[code] == template.reference), reference
    )
    for code in sorted(set(common) - {reference}):
        yield Covariate(
            name, (codes == code).astype(np.float64), categories[code], categories[reference]
        )
    if len(codes) - sizes[common].sum() >= MIN_GROUP_SIZE:
        yield Covariate(
            name, np.where(np.isin(codes, common), 0.0, 1.0), "(other)", categories[reference]
        )
