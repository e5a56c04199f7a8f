"""Build audit datasets in memory, without a database."""

from datetime import UTC, datetime

import numpy as np
import polars as pl
from scipy.special import expit, logit

from finalsay.analytics.events import format_group_column
from finalsay.analytics.rows import FLAG_COLUMNS, ROW_SCHEMA
from finalsay.audits.catalog import AUDITS, run_audit
from finalsay.audits.core.dataset import AuditDataset
from finalsay.program import Program, read_program
from tests.support.prerequisites import get_shared_path

NOW = datetime(2026, 1, 1, tzinfo=UTC)
FEATURE_TYPES = {"number": pl.Float64, "boolean": pl.Boolean, "category": pl.String}


def make_program(observed="always", overrides="any", horizon_days=0, **keys):
    """Build a program with two levels that grants "low", unless `keys` override that."""
    return Program.model_validate(
        {
            "name": "test",
            "levels": ["low", "high"],
            "grants": ["low"],
            "outcome": {"observed": observed, "horizon_days": horizon_days},
            "policy": {"overrides": overrides},
            **keys,
        }
    )


def make_dataset(program=None, *, groups=None, features=None, now=NOW, **columns):
    """Build a dataset from columns of the row schema, with levels as indices.

    A scalar fills its column. `groups` and `features` map names to columns. Other columns take the
    program's defaults.
    """
    program = program or make_program()
    supplied = columns | {
        format_group_column(name): values for name, values in (groups or {}).items()
    }
    types = ROW_SCHEMA | {format_group_column(name): pl.String for name in program.groups}
    row_count = max((len(values) for values in supplied.values() if _is_column(values)), default=0)
    supplied = _build_default_columns(program, row_count) | supplied
    assert supplied.keys() <= types.keys(), supplied.keys() - types.keys()
    rows = pl.DataFrame(
        [_build_series(name, supplied.get(name), dtype, row_count) for name, dtype in types.items()]
    )
    arms = program.arms.items()
    implied = {
        "advice": ~pl.col("arm").is_in([name for name, arm in arms if not arm.advice]),
        "explains": pl.col("arm").is_in([name for name, arm in arms if arm.explains]),
        "blind": pl.when(pl.col("initial_level").is_not_null()).then(True),
    }
    rows = rows.with_columns(
        **{name: expression for name, expression in implied.items() if name not in supplied}
    )
    table = pl.DataFrame(
        _build_series(name, (features or {}).get(name), FEATURE_TYPES[feature.type], row_count)
        for name, feature in program.features.items()
    )

    def gather(positions, names):
        return table.select(names)[rows["position"].search_sorted(positions)]

    return AuditDataset(program, as_of=row_count, now=now, rows=rows, features=gather)


def compute_audit(name, dataset, **parameters):
    return run_audit(name, dataset, AUDITS[name].parse_query(parameters))


def load_shared_dataset(name, program=None, row_filter=None):
    """Load the rearrest, bail or pilot log. `row_filter` applies to the file's own columns."""
    program = program or read_program(get_shared_path(f"data/{name}.toml"))
    if name == "pilot":
        table = pl.read_parquet(get_shared_path("data/pilot.parquet"))
    else:
        table = pl.read_csv(
            get_shared_path(f"data/{name}.csv"), null_values="NA", infer_schema_length=None
        )
    table = table if row_filter is None else table.filter(row_filter)
    table = table.rename(
        {source.column: name for name, source in program.import_map.columns.items()}
    )
    levels = {level: index for index, level in enumerate(program.levels)}
    levels |= {file_level: levels[level] for file_level, level in program.import_map.levels.items()}
    columns = {column: table[column] for column in ROW_SCHEMA if column in table.columns}
    for column, values in columns.items():
        if column.endswith("_level"):
            columns[column] = values.cast(pl.String).replace_strict(levels, return_dtype=pl.Int8)
        elif column == "factors":
            columns[column] = values.str.split("|")
        elif column == "decided_at" and values.dtype == pl.String:
            columns[column] = values.str.to_datetime(time_zone="UTC")
    return make_dataset(
        program,
        groups={group: table[group] for group in program.groups},
        features={feature: table[feature] for feature in program.features},
        case=table["case_id"].rank("dense"),
        imported=True,
        **columns,
    )


def simulate_columns(program, seed=0, counselors=30, each=60, cases=None, follow=0.4, lottery=0.0):
    """Simulate columns for `make_dataset`, including the outcomes that the program would hide.

    Counselors differ in skill, bias, speed, workload and probability of following the model. `each`
    is the mean caseload. With `cases`, they share that many cases. `follow` may be a function of
    the counselor's index.
    """
    rng = np.random.default_rng(seed)
    counselor_ids = np.repeat(
        np.arange(counselors), rng.integers(each // 2, each * 3 // 2 + 1, counselors)
    )
    row_count = len(counselor_ids)
    case = rng.integers(cases, size=row_count) if cases else np.arange(row_count)
    observed_risk, private_risk, noise = rng.normal(size=(3, cases or row_count))[:, case]
    skill, bias, trust, speed = rng.normal(size=(4, counselors))[:, counselor_ids]
    model = expit(observed_risk - 0.2)
    initial = expit(
        (0.6 + 0.3 * skill) * (observed_risk + private_risk)
        + 0.5 * bias
        + rng.normal(size=row_count)
    )
    follows = rng.random(row_count) < expit(
        logit(follow(counselor_ids) if callable(follow) else follow) + trust
    )
    model_side, initial_side = model >= program.grant_threshold, initial >= program.grant_threshold
    forced = (program.policy.overrides == "denials_only") & (model_side != program.grants_low)
    final_side = np.where(follows | forced, model_side, initial_side)
    denied = final_side == program.grants_low
    return {
        "case": case,
        "counselor": pl.Series(counselor_ids).cast(pl.String),
        "model_level": model_side,
        "model_probability": model,
        "initial_level": initial_side,
        "initial_probability": initial,
        "final_level": final_side,
        "final_probability": np.where(follows, (3 * model + initial) / 4, initial),
        "confidence": np.clip(np.round(3 + 0.5 * bias + rng.normal(size=row_count)), 1, 5),
        "seconds": np.exp(2.5 + 0.5 * speed + rng.normal(size=row_count)),
        "outcome": observed_risk + 0.7 * private_risk + 1.5 * noise > 0.3,
        "lottery_rate": denied * lottery,
        "lottery_won": denied & (rng.random(cases or row_count)[case] < lottery),
    }


def _build_default_columns(program, row_count):
    return {name: False for name in FLAG_COLUMNS if name not in ("advice", "explains")} | {
        "unit": program.experiment and program.experiment.unit,
        "position": np.arange(1, row_count + 1),
        "case": np.arange(row_count),
        "arm": next(iter(program.arms)),
        "lottery_rate": 0.0,
        "overrides": program.policy.overrides,
        "cut": program.first_positive_index,
        "line": program.grant_threshold,
        "observed": program.outcome.observed,
        "horizon_days": program.outcome.horizon_days,
    }


def _is_column(values):
    return isinstance(values, list | np.ndarray | pl.Series)


def _build_series(name, values, dtype, row_count):
    if not _is_column(values):
        return pl.repeat(values, row_count, dtype=dtype, eager=True).alias(name)
    if isinstance(values, np.ndarray) and values.dtype == object:
        values = values.tolist()
    return pl.Series(name, values, strict=False, nan_to_null=True).cast(dtype)
