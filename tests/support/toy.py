"""A small simulated program whose model follows the feature `risk`, served in process."""

import functools
import itertools

import numpy as np
import polars as pl
from fastapi.testclient import TestClient
from typer.testing import CliRunner

from finalsay.app.web import create_app
from finalsay.auth.roles import Role
from finalsay.cli import app
from finalsay.program import Program
from finalsay.registry.models import register_model
from finalsay.registry.programs import apply_program
from finalsay.scoring.training.train import train_model

NOISE = [f"x{index}" for index in range(7)]
FEATURES = {
    "risk": {"type": "number", "label": "Known risk", "min": 0, "max": 1},
    "region": {"type": "category", "values": ["1", "2", "3", "never_seen"]},
    "employed": {"type": "boolean"},
    **{name: {"type": "number"} for name in NOISE},
}
LOW, MEDIUM, HIGH = 0.03, 0.5, 0.97
"""Values of `risk` that give each of the default program's levels."""


def make_toy_program(**changes):
    return Program.model_validate(
        {
            "name": "toy",
            "levels": ["low", "medium", "high"],
            "thresholds": [0.25, 0.75],
            "grants": ["low"],
            "groups": ["region", "sex"],
            "outcome": {"observed": "always"},
            "features": FEATURES,
            **changes,
        }
    )


def make_toy_table(rows=4000, seed=0):
    rng = np.random.default_rng(seed)
    table = pl.DataFrame(
        {
            "risk": rng.random(rows),
            "region": rng.choice(["1", "2", "3"], rows),
            "employed": rng.random(rows) < 0.5,
            **{name: rng.normal(size=rows) for name in NOISE},
        }
    )
    shift = 0.02 * table.select(pl.sum_horizontal(NOISE)).to_series().to_numpy()
    return table, rng.random(rows) < table["risk"].to_numpy() + shift


@functools.cache
def train_toy_model(seed=0):
    table, outcome = make_toy_table(seed=seed)
    return train_model(make_toy_program(groups=[]), table, outcome, pl.DataFrame())


def make_features(risk=HIGH, **changes):
    return {"risk": risk, "region": "1", "employed": True, **dict.fromkeys(NOISE, 0.1), **changes}


def install_toy_program(service, **changes):
    """Apply the toy program, register its model, and return the program's name."""
    program = make_toy_program(**changes)
    apply_program(service.registry, program, actor="test")
    if service.registry.load_state(program.name).active is None:
        register_model(service.registry, program.name, train_toy_model(), actor="test")
    return program.name


class Api:
    """Calls one program's routes. `role` is a role, "role:name" or "role:name:office"."""

    def __init__(self, service, client, program="toy"):
        self.service, self.client, self.program = service, client, program
        self._keys = {}
        self._case_numbers = itertools.count()

    def get_headers(self, role):
        if role not in self._keys:
            role_name, name, office = [*role.split(":"), None, None][:3]
            self._keys[role] = self.service.keys.create_key(
                name or role_name, Role(role_name), actor="test", office=office
            )
        return {"Authorization": f"Bearer {self._keys[role]}"}

    def call(self, method, path, role="frontend", idempotency_key=None, **options):
        headers = self.get_headers(role) | (
            {"Idempotency-Key": idempotency_key} if idempotency_key else {}
        )
        url = f"/v1/programs/{self.program}{path}"
        return self.client.request(method, url, headers=headers, **options)

    def get(self, path, role="frontend", **params):
        return self.call("GET", path, role, params=params)

    def post(self, path, body, role="frontend", idempotency_key=None):
        return self.call("POST", path, role, idempotency_key, json=body)

    def make_case(self, risk=HIGH, **changes):
        case_id = f"case-{next(self._case_numbers)}"
        return {"case_id": case_id, "counselor": "k1", "features": make_features(risk), **changes}

    def assess(self, risk=HIGH, role="frontend", **changes):
        reply = self.post("/assessments", self.make_case(risk, **changes), role)
        assert reply.status_code == 201, reply.text
        return reply.json()

    def decide(self, assessment, level, role="frontend", idempotency_key=None, **fields):
        body = {"level": level, "confidence": 4, **fields}
        return self.post(f"/assessments/{assessment['id']}/decision", body, role, idempotency_key)

    def invoke(self, *arguments):
        """Run a command in this process on the service's SQLite home."""
        environment = {"FINALSAY_HOME": str(self.service.settings.home)}
        return CliRunner().invoke(app, list(map(str, arguments)), env=environment)

    def install(self, **changes):
        self.program = install_toy_program(self.service, **changes)
        return self

    @property
    def position(self):
        return self.service.ledger.read_head(self.program)[0]


def create_test_client(service):
    """Return a test client for `service`. Use it as a context manager."""
    return TestClient(create_app(service))
