"""Simulated years of an agency's decisions.

`python -m tests.monitoring.simulated_logs` prints the tables in the manual.
"""

import sys
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
from scipy.special import expit, logit

from finalsay.imports.decision_logs import import_log
from finalsay.monitoring.figures import FIGURES
from finalsay.monitoring.monitors import replay_monitors
from finalsay.monitoring.series import MonitoredRows, to_week_index
from finalsay.program.monitors import DEFAULT_MONITORS
from finalsay.registry.programs import apply_program
from tests.support.datasets import make_dataset, make_program

START = datetime(2025, 1, 6, tzinfo=UTC)
CHANGE_WEEK = 26
BLANK_RATES = {"income": 0.0, "debt": 0.02, "rent": 0.1}
"""The share of cases in which each input is blank."""
PROGRAM_KEYS = {
    "thresholds": [0.5],
    "groups": ["sex"],
    "features": {name: {"type": "number"} for name in BLANK_RATES},
}


def make_step_change(factor, start_week=CHANGE_WEEK, end_week=10_000):
    """Return a multiplier by week: `factor` from `start_week` until `end_week`, otherwise 1."""
    return lambda week: np.where((week >= start_week) & (week < end_week), factor, 1.0)


def make_linear_change(factor, start_week=CHANGE_WEEK, duration=26):
    """Return a multiplier by week that moves linearly from 1 to `factor` over `duration` weeks."""
    return lambda week: 1 + (factor - 1) * ((week - start_week + 1) / duration).clip(0, 1)


def keep_constant(week):
    return np.ones(len(week))


@dataclass(frozen=True)
class Agency:
    """A simulated agency.

    Spreads are standard deviations in log-odds; changes are multipliers by week.
    """

    weeks: int = 52
    weekly: int = 300
    counselors: int = 24
    offices: int = 4
    rate: float = 0.24
    people: float = 0.6
    week_effect: float = 0.15
    carried_over: float = 0.0
    turnover: float = 0.4
    named: bool = True
    overrides: object = keep_constant
    seconds: object = keep_constant
    blanks: object = keep_constant
    risks: object = keep_constant
    outcomes: object = keep_constant
    women: object = keep_constant
    only_office: int | None = None

    def simulate_columns(self, seed):
        """Return the columns of one simulated log."""
        rng = np.random.default_rng(seed)
        # Workloads differ, two weeks are thin, and one is empty.
        load = self.weekly * rng.lognormal(0, 0.15, self.weeks)
        load[rng.choice(self.weeks, 3, replace=False)] *= [0, 0.1, 0.3]
        shares = rng.gamma(4, size=self.counselors) * (
            rng.random((self.weeks, self.counselors)) > 0.12
        )
        sizes = rng.poisson(load[:, None] * shares / shares.sum(1, keepdims=True))
        week, seat = np.divmod(np.repeat(np.arange(sizes.size), sizes.ravel()), self.counselors)
        departures = (rng.random(sizes.shape) < self.turnover / 52).cumsum(0)
        counselor, office, row_count = (
            departures[week, seat] * self.counselors + seat,
            seat % self.offices,
            len(week),
        )
        override_effect, speed_effect, case_mix_effect = rng.normal(size=(3, counselor.max() + 1))[
            :, counselor
        ]
        effects = rng.normal(size=(self.weeks, 6))
        for week_index in range(1, self.weeks):
            autocorrelation = self.carried_over
            effects[week_index] = (
                autocorrelation * effects[week_index - 1]
                + np.sqrt(1 - autocorrelation**2) * effects[week_index]
            )
        override_noise, speed_noise, risk_noise, outcome_noise, blank_noise, gap_noise = (
            self.week_effect * effects[week].T
        )
        local = self.week_effect / 2 * rng.normal(size=(self.weeks, self.offices))[week, office]

        def apply_change(factor):
            return np.where(is_affected, factor(week), 1)

        is_affected = (
            np.ones(row_count, bool) if self.only_office is None else office == self.only_office
        )
        woman = rng.random(row_count) < 0.45
        margin = (
            rng.normal(size=row_count)
            + 0.15 * case_mix_effect
            + risk_noise / 2
            + woman * (0.2 + gap_noise / 2)
        )
        risk = expit(
            margin + np.log(apply_change(self.risks)) + woman * np.log(apply_change(self.women))
        )
        override_shift = (
            self.people * override_effect
            + 0.2 * rng.normal(size=self.offices)[office]
            + override_noise
            + local
        )
        override_probability = expit(logit(self.rate) + override_shift) * apply_change(
            self.overrides
        )
        seconds = np.exp(
            4.5 + 0.4 * speed_effect + speed_noise / 2 + 0.8 * rng.normal(size=row_count)
        )
        adverse = expit(logit(risk) + outcome_noise / 2 + np.log(apply_change(self.outcomes)))
        features = {}
        for name, blank in BLANK_RATES.items():
            blank_probability = (
                blank * np.exp(blank_noise) * (apply_change(self.blanks) if name == "debt" else 1)
            )
            features[name] = np.where(rng.random(row_count) < blank_probability, np.nan, margin)
        micros = (START.timestamp() + (week * 7 + 5 * rng.random(row_count)) * 86_400) * 1e6
        return {
            "counselor": "worker-" + pl.Series(counselor).cast(pl.String) if self.named else None,
            "office": "o" + pl.Series(office).cast(pl.String),
            "decided_at": pl.Series(micros.astype(np.int64)).cast(pl.Datetime("us", "UTC")),
            "model_probability": risk,
            "model_level": risk >= 0.5,
            "final_level": (risk >= 0.5) & (rng.random(row_count) >= override_probability),
            "seconds": seconds * apply_change(self.seconds),
            "outcome": rng.random(row_count) < adverse,
            "groups": {"sex": pl.Series(["male", "female"]).gather(woman.astype(int))},
            "features": features,
        }

    @property
    def end(self):
        return START + timedelta(weeks=self.weeks)

    def build_program(self, **keys):
        return make_program(overrides="denials_only", **PROGRAM_KEYS | keys)

    def build_dataset(self, seed=0, **keys):
        return make_dataset(self.build_program(**keys), now=self.end, **self.simulate_columns(seed))

    def replay_signals(self, seed=0, **keys):
        return replay_monitors(self.build_dataset(seed, **keys), self.end)

    def import_weeks(self, service, directory, weeks=(0, 10_000), **keys):
        """Apply the program "test", and import the half-open range `weeks` of its log."""
        apply_program(service.registry, self.build_program(**keys), actor="test")
        columns = self.simulate_columns(0)
        columns |= columns.pop("groups") | columns.pop("features")
        first, last = (START + timedelta(weeks=week) for week in weeks)
        table = (
            pl.DataFrame(columns, nan_to_null=True)
            .with_row_index("case_id")
            .filter(pl.col("decided_at").is_between(first, last, "left"))
            .with_columns(pl.col("^.*_level$").replace_strict({False: "low", True: "high"}))
        )
        table.write_parquet(path := directory / f"log-{weeks[0]}.parquet")
        import_log(service.decisions, "test", path, actor="test")


def detect_with_monitors(log):
    """Return each signal's monitor and the number of weeks from `START` until it was raised."""
    return [
        (signal.monitor, (signal.raised_at - START).days // 7)
        for signal in replay_monitors(log, log.now)
    ]


def detect_with_control_chart(log):
    """Like `detect_with_monitors`, but with a Shewhart chart of each default figure.

    A week alerts if it is three standard errors from the mean of all earlier weeks.
    """
    alerts, complete = [], MonitoredRows.from_dataset(log, log.now)
    for name in DEFAULT_MONITORS:
        for series in FIGURES[name].build_series(complete):
            if series.part != "spread":
                weekly = series.aggregate_weekly()
                n, total, squares = (
                    sums.cumsum()[3:-1]
                    for sums in (weekly.row_counts, weekly.sums, weekly.sums_of_squares)
                )
                standard_error = np.sqrt((squares / n - (total / n) ** 2) / weekly.row_counts[4:])
                is_outlier = (
                    np.abs((weekly.sums / weekly.row_counts)[4:] - total / n) > 3 * standard_error
                )
                alerts += [
                    (name, week - to_week_index(START) + 1) for week in weekly.weeks[4:][is_outlier]
                ]
    return alerts


def measure_false_alert_rates(
    agency, run_count, detectors=(detect_with_monitors, detect_with_control_chart)
):
    """Return, for each detector, the share of simulated years with any alert."""
    logs = map(agency.build_dataset, range(run_count))
    return np.mean([[bool(detector(log)) for detector in detectors] for log in logs], axis=0)


def measure_detection_delays(
    agency, monitor, run_count, detectors=(detect_with_monitors, detect_with_control_chart)
):
    """Return, for each run and detector, the weeks from the start of the change to its alert."""

    def compute_delay(alerts):
        after = [
            week - CHANGE_WEEK for name, week in alerts if name == monitor and week > CHANGE_WEEK
        ]
        return min(after, default=np.inf)

    return np.array(
        [
            [compute_delay(detector(log)) for detector in detectors]
            for log in map(agency.build_dataset, range(run_count))
        ]
    )


DEFAULT_AGENCY = Agency()
STABLE_AGENCIES = {
    "As described": DEFAULT_AGENCY,
    "Weeks differ twice as much": replace(DEFAULT_AGENCY, week_effect=0.3),
    "Half of a week's effect carries over to the next": replace(DEFAULT_AGENCY, carried_over=0.5),
    "8 counselors who differ more, and all leave in a year": replace(
        DEFAULT_AGENCY, counselors=8, people=0.9, turnover=1
    ),
    "The log names no counselor": replace(DEFAULT_AGENCY, named=False),
    "30 decisions a week": replace(DEFAULT_AGENCY, weekly=30, counselors=6, offices=2),
}
OVERRIDE_MONITOR = "denial_override_rate"
PLANTED_CHANGES = {
    "Overrides halve, from 24%": (
        replace(DEFAULT_AGENCY, overrides=make_step_change(0.5)),
        OVERRIDE_MONITOR,
    ),
    "Overrides halve, from 10%": (
        replace(DEFAULT_AGENCY, rate=0.1, overrides=make_step_change(0.5)),
        OVERRIDE_MONITOR,
    ),
    "Overrides slide from 24% to 5% over 26 weeks": (
        replace(DEFAULT_AGENCY, overrides=make_linear_change(0.2)),
        OVERRIDE_MONITOR,
    ),
    "Overrides slide to half over 26 weeks": (
        replace(DEFAULT_AGENCY, overrides=make_linear_change(0.5)),
        OVERRIDE_MONITOR,
    ),
    "They slide from 24% to 5% in one office of four": (
        replace(DEFAULT_AGENCY, overrides=make_linear_change(0.2), only_office=0),
        OVERRIDE_MONITOR,
    ),
    "Decision time halves": (
        replace(DEFAULT_AGENCY, seconds=make_step_change(0.5)),
        "median_seconds",
    ),
    "An input's blanks go from 2% to 20%": (
        replace(DEFAULT_AGENCY, blanks=make_step_change(10)),
        "blank_inputs",
    ),
    "The odds that the model gives double": (
        replace(DEFAULT_AGENCY, risks=make_step_change(2)),
        "score_drift",
    ),
    "The true odds double, and scores stay": (
        replace(DEFAULT_AGENCY, outcomes=make_step_change(2)),
        "calibration",
    ),
    "The odds given to one sex double": (
        replace(DEFAULT_AGENCY, women=make_step_change(2)),
        "grant_gap",
    ),
}

if __name__ == "__main__":
    max_run_count = int(sys.argv[1]) if sys.argv[1:] else 500
    for title, agency in STABLE_AGENCIES.items():
        run_count = max_run_count if agency is DEFAULT_AGENCY else max_run_count * 2 // 5
        monitor_rate, control_chart_rate = measure_false_alert_rates(agency, run_count)
        print(
            f"| {title} | {run_count} | {monitor_rate:.1%} | {control_chart_rate:.1%} |", flush=True
        )
    for title, (agency, monitor) in PLANTED_CHANGES.items():
        weeks = measure_detection_delays(agency, monitor, max_run_count // 5)
        cells = [
            f"{np.median(detector_delays):g} | {np.isfinite(detector_delays).mean():.0%}"
            for detector_delays in weeks.T
        ]
        print(f"| {title} | {' | '.join(cells)} |", flush=True)
