"""A browserless console client, and simulated decision logs for the console tests."""

import html
import re

import numpy as np
import polars as pl
import pytest
from fastapi.testclient import TestClient

from finalsay.imports.decision_logs import import_log
from finalsay.program import Program
from finalsay.registry.programs import apply_program

MARKUP = '<img src=x onerror="window.ran=1">'
on_both_databases = pytest.mark.parametrize("settings", ["sqlite", "postgresql"], indirect=True)


class ConsoleClient:
    """A client with its own cookies. Paths are program-relative unless they start with /console."""

    def __init__(self, api, role=None, program=None, base_url="http://testserver"):
        self.client = TestClient(api.client.app, base_url)
        # Requests share the application's event loop, as they do under a server.
        self.client.portal = api.client.portal
        self.prefix = f"/console/programs/{program or api.program}"
        if role:
            self.key = get_api_key(api, role)
            assert self.sign_in(self.key).status_code == 303

    def sign_in(self, key, headers=None, **extra_fields):
        form = {"key": key, **extra_fields}
        return self.client.post(
            "/console/sign-in", data=form, headers=headers, follow_redirects=False
        )

    def build_url(self, path):
        return path if path.startswith("/console") else self.prefix + path

    def get(self, path, **params):
        return self.client.get(self.build_url(path), params=params or None)

    def submit_form(self, page, action, fields, index=0, **options):
        """Submit, with its hidden fields, the form number `index` whose path ends with `action`."""
        forms = re.findall(r'<form[^>]* action="([^"]*)"(.*?)</form>', page.text, re.DOTALL)
        target, body = [form for form in forms if form[0].split("?")[0].endswith(action)][index]
        hidden = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', body))
        return self.client.post(html.unescape(target), data=hidden | fields, **options)


def get_api_key(api, role):
    return api.get_headers(role)["Authorization"].removeprefix("Bearer ")


def extract_text(response):
    """Return the visible text of a response or HTML string, with whitespace collapsed."""
    page = response if isinstance(response, str) else response.text
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", page)).split())


def import_simulated_log(
    service, directory, name="past", rows=600, mark="", observed="always", counselors=8
):
    """Import a simulated log with every column. `mark` is appended to all user-supplied text."""
    rng = np.random.default_rng(0)
    levels, group = [f"low{mark}", "high"], f"sex{mark}"
    features = {
        f"f{index}": {"type": "number", "label": f"Feature {index}{mark}"} for index in range(3)
    }
    arms = {f"plain{mark}": {"explain": False}, "constructor": {}}
    program = {
        "name": name,
        "title": f"Simulated{mark}",
        "levels": levels,
        "grants": levels[:1],
        "groups": [group],
        "outcome": {"observed": observed},
        "features": features,
        "experiment": {"unit": "office", "arms": arms},
    }
    apply_program(service.registry, Program.model_validate(program), actor="test")
    values = rng.normal(size=(3, rows))
    model, initial = 1 / (1 + np.exp(-values[:2]))
    final = (model + initial) / 2
    office = np.arange(rows) % 4
    columns = {
        "case_id": [f"c{index}{mark}" for index in range(rows)],
        "counselor": [f"k{index % counselors}{mark}" for index in range(rows)],
        "office": [f"={index}+o{mark}" for index in office],
        "arm": np.array(list(arms))[office % 2],
        "confidence": rng.integers(1, 6, rows),
        "factors": rng.choice(["f0|f1", "f1", "f2", "f0|f1|f2"], rows),
        "seconds": rng.uniform(1, 90, rows),
        "decided_at": [f"2024-{index % 6 + 1:02}-15" for index in range(rows)],
        "outcome": rng.random(rows) < final,
        "reason": [f"other{mark}"] * rows,
        group: rng.choice([f"f{mark}", "__proto__"], rows),
        **dict(zip(features, values, strict=True)),
    }
    for stage, probability in (("model", model), ("initial", initial), ("final", final)):
        columns[f"{stage}_probability"] = probability
        columns[f"{stage}_level"] = np.array(levels)[(probability >= 0.5).astype(int)]
    pl.DataFrame(columns).write_csv(path := directory / f"{name}.csv")
    import_log(service.decisions, name, path, actor="test")
    return name
