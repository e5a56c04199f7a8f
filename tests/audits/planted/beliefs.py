"""A simulated agency whose counselors have their own beliefs and may see a model's factors."""

from datetime import timedelta

import numpy as np
import polars as pl
from scipy.special import expit, logit

from tests.support.datasets import NOW, make_dataset, make_program

FEATURES = [f"x{index}" for index in range(20)]
BELIEVED = FEATURES[:7]
# The model leans on the next seven, and uses the believed features only a little.
WEIGHTS = np.repeat([0.25, 0.4, 0.15], [7, 7, 6])
THRESHOLDS = [0.35, 0.6]
ARMS = {"control": {"explain": False}, "explained": {}}


class Agency:
    """Random cases and staff. Change any attribute, then call `build_log`.

    Counselors take the model's level, except on a share of cases where they use their own.
    """

    def __init__(self, seed, cases=4000, offices=8, sizes=None, unit="office", staff=4):
        self.rng = rng = np.random.default_rng(seed)
        self.case_count, self.unit = cases, unit
        shares = None if sizes is None else np.divide(sizes, sum(sizes))
        self.office = rng.choice(offices, cases, p=shares)
        self.counselor = self.office * staff + rng.integers(staff, size=cases)
        units = {"office": self.office, "counselor": self.counselor, "case": np.arange(cases)}[unit]
        self.shown = (rng.permutation(units.max() + 1) % 2 == 0)[units]
        self.time = np.linspace(0, 1, cases)
        self.late = self.time > 0.5
        self.values = rng.normal(size=(cases, len(FEATURES)))
        self.weights = np.tile(WEIGHTS, (cases, 1))
        self.beliefs = np.tile(np.isin(FEATURES, BELIEVED) * 0.5, (cases, 1))
        self.thresholds = np.tile(THRESHOLDS, (cases, 1))
        self.bias = self.sample_counselor_effects(0.2)
        self.base_confidence = (
            3.1 + self.sample_office_effects(0.15) + self.sample_counselor_effects(0.2)
        )
        self.own_judgement_rate = 0.14
        """The share of cases decided by the counselor's own level, which differs in about 60%."""

    def sample_office_effects(self, spread):
        return self.rng.normal(0, spread, self.office.max() + 1)[self.office]

    def sample_counselor_effects(self, spread):
        return self.rng.normal(0, spread, self.counselor.max() + 1)[self.counselor]

    def apply_turnover(self):
        """Half of the staff leave in mid-year, and those who follow are less sure and stricter."""
        new = self.late & (self.counselor % 2 == 0)
        self.counselor = self.counselor + new * (self.counselor.max() + 1)
        self.base_confidence, self.bias = self.base_confidence - 0.6 * new, self.bias + 0.7 * new
        return self

    @property
    def score(self):
        return expit((self.values * self.weights).sum(axis=1) - 0.2)

    @property
    def own_score(self):
        noise = self.rng.normal(0, 0.5, self.case_count)
        return expit((self.values * self.beliefs).sum(axis=1) + self.bias + noise - 0.2)

    @property
    def factors(self):
        return np.argsort(-np.abs(self.values * self.weights), axis=1)[:, :6]

    @property
    def overlap(self):
        return np.take_along_axis(self.beliefs != 0, self.factors, axis=1).sum(axis=1)

    def to_level(self, score):
        return (score[:, None] >= self.thresholds).sum(axis=1)

    def build_log(self, gain=0.0, with_initial=False, program=None, keep=None, **columns):
        """Return the audit dataset. `gain` is the confidence that seeing the factors adds."""
        rng, score, own, overlap = self.rng, self.score, self.own_score, self.overlap
        program = make_program(
            **{
                "levels": ["low", "medium", "high"],
                "thresholds": THRESHOLDS,
                "grants": ["high"],
                "features": {name: {"type": "number"} for name in FEATURES},
                "experiment": {"unit": self.unit, "arms": ARMS},
            }
            | (program or {})
        )
        model = self.to_level(score)
        final = np.where(
            rng.random(self.case_count) < self.own_judgement_rate, self.to_level(own), model
        )
        if program.policy.overrides == "denials_only":
            granted = (model >= program.first_positive_index) != program.grants_low
            final = np.where(granted, model, final)
        # Familiar cases are easier whatever is shown, and more so in some offices.
        familiarity_effect = (0.05 + self.sample_office_effects(0.03)) * (overlap - 2)
        confidence = rng.normal(self.base_confidence + familiarity_effect + gain * self.shown, 0.7)
        days = pl.Series(self.time * 365 * 86_400e6).cast(pl.Int64).cast(pl.Duration("us"))
        default_columns = {
            "office": self.office,
            "counselor": self.counselor,
            "arm": np.where(self.shown, "explained", "control"),
            "decided_at": days + (NOW - timedelta(days=365)),
            "model_probability": score,
            "model_level": model,
            "line": self.thresholds[:, program.first_positive_index - 1],
            "factors": pl.Series(np.array(FEATURES)[self.factors]),
            "final_level": final,
            "confidence": confidence.round().clip(1, 5),
            "outcome": rng.random(self.case_count) < expit(logit(score)),
        } | ({"initial_level": self.to_level(own)} if with_initial else {})
        indices = np.arange(self.case_count) if keep is None else np.flatnonzero(keep)
        return make_dataset(
            program,
            features=dict(zip(FEATURES, self.values[indices].T, strict=True)),
            **{
                name: values[indices] if hasattr(values, "shape") else values
                for name, values in (default_columns | columns).items()
            },
        )
