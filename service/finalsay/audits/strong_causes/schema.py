"""Query and report models of the `strong-causes` audit."""

from typing import Literal

from pydantic import AliasChoices, ConfigDict, Field

from finalsay.schemas.audits.common import AuditFigures, AuditQuery, Report, ReportPart
from finalsay.schemas.estimates import Estimate, declare_optional_field

Target = Literal["final", "adjustment", "initial"]

# `lambda` is a keyword in Python.
_BY_ALIAS = ConfigDict(validate_by_name=True, serialize_by_alias=True)
_LAMBDA_ALIASES = AliasChoices("lambda", "penalty")


class LassoQuery(AuditQuery):
    model_config = _BY_ALIAS

    q: int = Field(7, ge=1, le=100, description="How many causes to take from the lasso's path.")
    penalty: float | None = Field(
        None,
        alias="lambda",
        ge=1e-6,
        le=10,
        description="Fix the penalty, and take every feature that it keeps instead of q.",
    )
    condition: bool = Field(
        True,
        description="Fit adjustments given the model's level. False is the paper's plain fit.",
    )


class CausesQuery(LassoQuery):
    target: Target = Field(
        "final",
        description="Fit the final level, the adjustment (down, none or up), or the initial "
        "judgement made before any advice.",
    )
    sparsity: bool = Field(
        False, description="Add the columns that ten-fold cross-validation keeps. Slow."
    )


class CauseColumn(ReportPart):
    column: str = Field(
        title="Column", description="The feature, or feature=value, or feature (missing)."
    )
    coefficients: dict[str, Estimate] = Field(
        title="Weight", description="Log-odds per unit of the column, by class; shrunk to zero."
    )
    reading: str = Field(title="What it goes with", description="The finding, in one sentence.")
    up: str | None = declare_optional_field("The side of the column on which counselors adjust up.")
    down: str | None = declare_optional_field(
        "The side of the column on which counselors adjust down."
    )
    either: str | None = declare_optional_field(
        "In place of up and down, the side on which they adjust more often in both directions."
    )


class Cause(CauseColumn):
    """A feature, described by its strongest column."""

    feature: str = Field(title="Feature")
    label: str = Field(title="Name")
    entered_at: float = Field(
        title="Strength", description="The largest penalty tried that kept the feature."
    )
    beyond_chance: bool = Field(
        title="More than chance",
        description="It entered before noise would be likely to, and it holds among cases with "
        "the same counselor and about the same advice.",
    )
    other_columns: list[CauseColumn] = Field(title="Its other columns")


class PooledFit(ReportPart):
    """How well one list of causes, pooled over all counselors, describes them."""

    explained: Estimate = Field(
        title="Share of the variation in judgements that the causes account for"
    )
    shared: Estimate = Field(
        title="Share of what each counselor weighs that the causes capture",
        description="Near 1 when counselors weigh these causes alike, and near 0 when each weighs "
        "other recorded features.",
    )


class Sparseness(ReportPart):
    model_config = _BY_ALIAS

    n: int = Field(title="Decisions")
    columns: int | None = Field(
        None, title="Columns needed", description="Kept at the least ten-fold deviance."
    )
    penalty: float | None = Field(
        None, title="Penalty", validation_alias=_LAMBDA_ALIASES, serialization_alias="lambda"
    )
    deviance: float | None = Field(None, title="Error on decisions held out")
    reason: str | None = declare_optional_field("Why there is no fit, or no exact one.")


class Sparsity(ReportPart):
    columns_offered: int = Field(title="Columns offered")
    model: Sparseness = Field(title="The model")
    all_counselors: Sparseness = Field(title="All counselors together")
    median_counselor: float | None = Field(title="Columns needed for a typical counselor")
    counselors: dict[str, Sparseness] = Field(title="Each counselor")
    note: str = "Fewer rows alone give a sparser fit, so compare fits of a similar size."


class CausesFigures(AuditFigures):
    model_config = _BY_ALIAS

    causes: list[Cause] = Field(
        title="Strong causes", description="In the order in which they enter the path."
    )
    fit: PooledFit | None = Field(None, title="How well the pooled causes fit")
    penalty: float | None = Field(
        title="Penalty", validation_alias=_LAMBDA_ALIASES, serialization_alias="lambda"
    )
    reason: str | None = declare_optional_field(
        "Why there are no causes, or why the fit is not exact."
    )
    sparsity: Sparsity | None = declare_optional_field("With sparsity=true, for all rows together.")


class CausesReport(Report[CausesFigures]):
    target: Target = Field(title="Judgements fitted")
