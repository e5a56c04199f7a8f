"""The schema of a program file, and the properties derived from it."""

import re
from bisect import bisect_right
from datetime import UTC, datetime
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import Field, model_validator

from finalsay.errors import format_suggestion
from finalsay.i18n import N_
from finalsay.i18n.localized_text import Language, Localized, LocalizedText
from finalsay.i18n.translation import SOURCE_LANGUAGE
from finalsay.program.display import Arm, Intervention
from finalsay.program.features import Feature, FeatureValidator
from finalsay.program.monitors import Monitor
from finalsay.program.rules import MAX_RULE_COUNT, Automation, Rule, RuleMatcher
from finalsay.program.section import Code, Label, Name, Section, require_distinct
from finalsay.program.timezones import TimezoneName
from finalsay.schemas.fields import normalize_name

Overrides = Literal["denials_only", "any", "none"]
CounselorPrivacy = Literal["named", "pseudonyms", "hidden"]

_PROGRAM_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
# Polars interprets these names as a wildcard or a regular expression.
_COLUMN_PATTERN = re.compile(r"\*|\^.*\$", re.DOTALL)

MAX_GROUP_COUNT = 50
LOG_COLUMNS = (
    "case_id",
    "counselor",
    "office",
    "arm",
    "model_level",
    "model_probability",
    "model_correct",
    "initial_level",
    "initial_probability",
    "final_level",
    "final_probability",
    "final_correct",
    "confidence",
    "factors",
    "seconds",
    "decided_at",
    "outcome",
    "observed_at",
    "reason",
    "automatic",
    "model",
)
AUDIT_SPLITS = ("arm", "office", "counselor", "model", "month", "advice", "experience")


class OutcomeSection(Section):
    """The [outcome] section: what the model predicts, and for which cases it is observed."""

    column: Name = "outcome"
    positive: Annotated[list[Code], Field(min_length=1, max_length=100)] | Code | None = None
    """The adverse value or values in files. The default is 1, true or yes."""
    observed: Literal["granted", "denied", "always"]
    horizon_days: int = Field(0, ge=0, le=36_500)
    cost_ratio: float | None = Field(None, gt=0)
    """The cost of a false negative, relative to that of a false positive."""
    affected_by_decision: bool = True
    """False states that the outcome would be the same whatever was decided."""

    @property
    def adverse_values(self) -> list[str]:
        return [self.positive] if isinstance(self.positive, str) else self.positive or []


class Policy(Section):
    """The [policy] section: the permitted overrides and the lottery rate."""

    overrides: Overrides = "denials_only"
    supervisor_exceptions: bool = False
    exploration_rate: float = Field(0.0, ge=0, lt=1)

    @model_validator(mode="before")
    @classmethod
    def _reject_free_rescoring(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        if fields.get("rescoring", "supervised") != "supervised":
            raise ValueError(
                "rescoring was removed in 0.3.0. Delete the line. A supervisor now confirms the "
                "denial of a case whose grant was shown."
            )
        return {key: value for key, value in fields.items() if key != "rescoring"}


class ModelSection(Section):
    """The [model] section: where the advice is computed."""

    source: Literal["hosted", "caller"] = "hosted"
    """With "caller", a frontend sends the advice with each assessment."""


class TrainingSection(Section):
    """The [training] section: the columns that describe how a training table was sampled."""

    person_column: Name | None = None
    weight_column: Name | None = None

    @property
    def names(self) -> list[str]:
        return [name for name in (self.person_column, self.weight_column) if name]


class Wording(Section):
    """The [wording] section: phrases interpolated into screens, notices and findings."""

    risk: Label = N_("the adverse outcome")
    benefit: Label = N_("the benefit")
    appeal: Localized[Annotated[str, Field(min_length=1, max_length=2000)]] | None = None
    """How to appeal, in whole sentences."""


class Privacy(Section):
    """The [privacy] section."""

    counselors: CounselorPrivacy = "named"
    """How counselors are identified to auditors."""


class Experiment(Section):
    """The [experiment] section: the arms and the unit of randomization."""

    unit: Literal["office", "counselor", "case"]
    arms: dict[Name, Arm] = Field(min_length=1, max_length=20)

    @model_validator(mode="after")
    def _validate_members(self) -> Self:
        members = [member for arm in self.arms.values() for member in arm.members]
        require_distinct("members", members)
        if members and self.unit == "case":
            raise ValueError("cases are assigned by a keyed hash, so their arms take no members.")
        for name, arm in self.arms.items():
            if arm.closed and not arm.members:
                raise ValueError(f"the arm '{name}' is closed, so it needs members.")
        if all(arm.closed for arm in self.arms.values()):
            raise ValueError(f"every arm is closed, so a new {self.unit} would have none.")
        return self


class Survey(Section):
    """The [survey] section, which enables the counselors' questionnaire."""

    every: int = Field(ge=1, le=100_000)
    """A counselor is offered the questionnaire after this many decisions."""


class ImportColumn(Section):
    """The header of a log column, and a multiplier for its numeric values."""

    column: Name
    scale: float = Field(1.0, gt=0)
    range: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None
    """For `confidence`, the lowest and highest rating on the file's scale."""


class ImportMap(Section):
    """The [import] section. In TOML, the entries of `columns` are keys of the section itself."""

    columns: dict[Name, ImportColumn] = Field({})
    levels: dict[Code, Code] = Field({})
    overrides: Overrides = "any"
    """The policy that the imported decisions were made under."""
    automatic_accounts: list[Name] = Field([], max_length=1000)
    """The values of `counselor` that stand for a system and not for a person."""

    @model_validator(mode="after")
    def _validate_ranges(self) -> Self:
        for name, column in self.columns.items():
            if column.range and (name != "confidence" or column.range[0] >= column.range[1]):
                raise ValueError(
                    f"{name} has the range {column.range}, but only confidence takes one, from "
                    "its lowest rating to its highest."
                )
        return self


class Program(Section):
    """A validated program file."""

    name: str
    title: Label | None = None
    description: Localized[Annotated[str, Field(max_length=2000)]] | None = None
    language: Language = SOURCE_LANGUAGE
    languages: list[Language] = Field([], max_length=50)
    """The languages that are offered besides `language`."""
    levels: list[Code] = Field(min_length=2, max_length=20)
    thresholds: list[Annotated[float, Field(gt=0, lt=1)]] = Field([])
    grants: list[Code] = Field(min_length=1)
    groups: list[Name] = Field([], max_length=MAX_GROUP_COUNT)
    reasons: list[Label] = Field([], max_length=100)
    level_labels: dict[Code, Label] = Field({})
    group_labels: dict[Name, Label] = Field({})
    offices: list[Code] = Field([], max_length=5000)
    retention_days: int | None = Field(None, ge=1, le=36_500)
    timezone: TimezoneName = "UTC"
    """The IANA time zone in which days, weeks and months begin."""
    outcome: OutcomeSection
    policy: Policy = Policy()
    model: ModelSection = ModelSection()
    training: TrainingSection | None = None
    """If None, training looks for such columns by name."""
    wording: Wording = Wording()
    privacy: Privacy = Privacy()
    features: dict[Name, Feature] = Field({}, max_length=2000)
    experiment: Experiment | None = None
    survey: Survey | None = None
    automation: Automation | None = None
    rules: list[Rule] = Field([], max_length=MAX_RULE_COUNT)
    monitors: list[Monitor] = Field([], max_length=50)
    interventions: list[Intervention] = Field([], max_length=100)
    import_map: ImportMap = Field(ImportMap(), alias="import")

    @model_validator(mode="after")
    def _validate_levels(self) -> Self:
        require_distinct("levels", self.levels)
        if self.thresholds and len(self.thresholds) != len(self.levels) - 1:
            raise ValueError(f"{len(self.levels)} levels need {len(self.levels) - 1} thresholds.")
        if any(lower >= upper for lower, upper in pairwise(self.thresholds)):
            raise ValueError(f"thresholds must rise, but are {self.thresholds}.")
        for level in (*self.grants, *self.level_labels, *self.import_map.levels.values()):
            if level not in self.levels:
                raise ValueError(
                    f"'{level}' is not a level.{format_suggestion(level, self.levels)}"
                )
        grant_count = len(self.grants)
        valid_grant_sets = (set(self.levels[:grant_count]), set(self.levels[-grant_count:]))
        if grant_count >= len(self.levels) or set(self.grants) not in valid_grant_sets:
            raise ValueError(
                "grants must be a run at one end of levels, and leave a denial, but is "
                f"{self.grants}."
            )
        return self

    @model_validator(mode="after")
    def _validate_names(self) -> Self:
        if not _PROGRAM_NAME_PATTERN.fullmatch(self.name):
            raise ValueError("name must be a letter or digit, then up to 63 of those, _ or -.")
        for feature in self.features:
            if _COLUMN_PATTERN.fullmatch(feature):
                raise ValueError(f"the feature '{feature}' would be read as a pattern; rename it.")
        require_distinct("groups", self.groups)
        for group in self.group_labels.keys() - self.groups:
            hint = format_suggestion(group, self.groups)
            raise ValueError(f"group_labels: '{group}' is not a group.{hint}")
        require_distinct("reasons", self.reasons)
        require_distinct("offices", (office.casefold() for office in self.offices))
        if self.outcome.column in self.features:
            raise ValueError(f"the outcome '{self.outcome.column}' cannot also be a feature.")
        for group in self.groups:
            if group in AUDIT_SPLITS:
                raise ValueError(f"audits already split by '{group}'; give the group another name.")
        require_distinct("monitors", (monitor.name for monitor in self.monitors))
        for monitor in self.monitors:
            monitor.validate_split(self.groups)
        valid_keys = (*LOG_COLUMNS, *self.features, *self.groups)
        for name in self.import_map.columns:
            if name not in valid_keys:
                raise ValueError(
                    f"import: unknown key '{name}'.{format_suggestion(name, valid_keys)}"
                )
        return self

    @model_validator(mode="after")
    def _validate_interventions(self) -> Self:
        require_distinct("interventions", (entry.name for entry in self.interventions))
        declared_offices = set(map(normalize_name, self.offices))
        for intervention in self.interventions if declared_offices else ():
            for office in intervention.offices:
                if normalize_name(office) not in declared_offices:
                    raise ValueError(
                        f"the intervention '{intervention.name}' names '{office}', which is not "
                        f"in offices.{format_suggestion(office, self.offices)}"
                    )
        return self

    @model_validator(mode="after")
    def _validate_counselor_privacy(self) -> Self:
        """Reject a feature or group that would expose counselor names that [privacy] conceals."""

        def get_source_column(name: str) -> str:
            mapped = self.import_map.columns.get(name)
            return mapped.column if mapped else name

        for name in (*self.features, *self.groups) if self.privacy.counselors != "named" else ():
            if name == "counselor" or get_source_column(name) == get_source_column("counselor"):
                raise ValueError(
                    f"'{name}' holds the counselor's name, and auditors see features and groups "
                    'as they are. Remove it, or set privacy.counselors to "named".'
                )
        return self

    @model_validator(mode="after")
    def _validate_training_columns(self) -> Self:
        names = self.training.names if self.training else []
        require_distinct("training", names)
        for name in names:
            if name == self.outcome.column or name in self.inputs:
                raise ValueError(f"training: '{name}' cannot also be the outcome or a model input.")
        return self

    @model_validator(mode="after")
    def _validate_automation(self) -> Self:
        require_distinct("rules", (rule.name for rule in self.rules))
        RuleMatcher(self.rules, self.features)
        if self.automation is None:
            return self
        require_distinct("automation.levels", self.automation.levels)
        for level in self.automation.levels:
            if level not in self.levels:
                hint = format_suggestion(level, self.levels)
                raise ValueError(f"automation.levels: '{level}' is not a level.{hint}")
            if not (self.is_grant(level) or self.wording.appeal):
                raise ValueError(
                    f"automation.levels: '{level}' is a denial, so wording.appeal must say how to "
                    "get a person to review it."
                )
        has_arm_without_advice = not all(arm.advice for arm in self.arms.values())
        if has_arm_without_advice and self.experiment and self.experiment.unit != "case":
            raise ValueError(
                'automation: an arm without advice needs experiment.unit = "case", because being '
                "referred would reveal the advice."
            )
        return self

    @cached_property
    def grants_low(self) -> bool:
        """Whether the benefit goes to the low-risk end."""
        return self.levels[0] in self.grants

    @cached_property
    def first_positive_index(self) -> int:
        """The index of the first level on the high-risk (positive) side of `grant_threshold`."""
        return len(self.grants) if self.grants_low else len(self.levels) - len(self.grants)

    @cached_property
    def grant_threshold(self) -> float:
        """The threshold between grants and denials, or 0.5 if the program has no thresholds."""
        return self.thresholds[self.first_positive_index - 1] if self.thresholds else 0.5

    @cached_property
    def arms(self) -> dict[str, Arm]:
        return self.experiment.arms if self.experiment else {"default": Arm()}

    @cached_property
    def open_arms(self) -> list[str]:
        """The names of the arms that units are drawn into."""
        return [name for name, arm in self.arms.items() if not arm.closed]

    @cached_property
    def uses_balanced_factors(self) -> bool:
        in_arm = any(arm.explain == "balanced" for arm in self.arms.values())
        return in_arm or any(entry.explain == "balanced" for entry in self.interventions)

    @cached_property
    def inputs(self) -> dict[str, Feature]:
        """The features that a new model is trained on."""
        return {name: feature for name, feature in self.features.items() if feature.input}

    @cached_property
    def offered_languages(self) -> list[str]:
        """The default language, followed by the others."""
        return list(dict.fromkeys([self.language, *self.languages]))

    @cached_property
    def localized_labels(self) -> dict[str, LocalizedText]:
        """The feature and category labels that are tables, by their text in each language."""
        return {
            text: label
            for feature in self.features.values()
            for label in (feature.label, *(feature.values or {}).values())
            if isinstance(label, LocalizedText)
            for text in label.translations.values()
        }

    @cached_property
    def check_features(self) -> FeatureValidator:
        return FeatureValidator(self.features)

    @cached_property
    def match_rules(self) -> RuleMatcher:
        return RuleMatcher(self.rules, self.features)

    @property
    def assigns_arms_by_office(self) -> bool:
        return self.experiment is not None and self.experiment.unit == "office"

    @property
    def automated_share(self) -> float:
        """The expected share of the cases at an automatic level that gets no counselor."""
        advised_share = sum(arm.advice for arm in self.arms.values()) / len(self.arms)
        return (1 - self.automation.review_rate) * advised_share if self.automation else 0.0

    @property
    def strongest_denial(self) -> str:
        """The denial level that is farthest from the grants."""
        return self.levels[-1 if self.grants_low else 0]

    @property
    def nearest_denial(self) -> str:
        """The denial level that is next to the grants."""
        return self.levels[self.first_positive_index - (not self.grants_low)]

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone)

    def convert_to_utc(self, time: datetime) -> datetime:
        """Convert `time` to UTC. A naive value is in the program's time zone."""
        return time.replace(tzinfo=time.tzinfo or self.zone).astimezone(UTC)

    def list_active_interventions(self, time: datetime) -> list[Intervention]:
        """Return the interventions in force at `time`, in the order of the file."""
        return [
            intervention
            for intervention in self.interventions
            if intervention.is_active_on(time.astimezone(self.zone).date())
        ]

    def classify_probability(self, probability: float) -> str:
        """Return the level of `probability`. A value at a threshold gets the higher level."""
        return self.levels[bisect_right(self.thresholds, probability)]

    def is_grant(self, level: str) -> bool:
        return level in self.grants

    def get_feature_label(self, feature: str) -> str:
        """Return the feature's label, or its name if it has no label or is not declared."""
        declaration = self.features.get(feature)
        return declaration.label if declaration and declaration.label else feature

    def to_stored_dict(self) -> dict[str, Any]:
        """Return the JSON form stored in the ledger, which `Program.model_validate` reads back."""
        return self.model_dump(mode="json")
