import re

import pytest

from finalsay.api import routing
from finalsay.app.protocol import MAX_HEADER_BYTES
from finalsay.auth.tokens import MAX_TOKEN_LENGTH
from finalsay.cases.idempotency import MAX_KEY_LENGTH
from finalsay.errors import InvalidInput
from finalsay.schemas import cases, fields, training
from finalsay.scoring.upload.model_file import MAX_MODEL_FILE_BYTES
from finalsay.settings import Settings, read_settings
from tests.support.manual import read_page
from tests.support.prerequisites import ROOT

PAGE = read_page("docs/settings.md")


def test_every_referenced_variable_is_documented():
    patterns = ("docs/*.md", "deploy/**/*", "service/**/*.py")
    files = [file for pattern in patterns for file in ROOT.glob(pattern) if file.is_file()]
    referenced = {name for file in files for name in re.findall(r"FINALSAY_\w+", file.read_text())}
    assert referenced <= set(re.findall(r"FINALSAY_\w+", PAGE))


def test_documented_limits_match_constants():
    rows = re.findall(r"^\| [^|]+ \| ([\d,]+) [^|]*\| 4\d\d", PAGE, re.MULTILINE)
    assert [int(limit.replace(",", "")) for limit in rows] == [
        *(
            routing.MAX_BODY_BYTES,
            routing.MAX_BATCH_BODY_BYTES,
            MAX_MODEL_FILE_BYTES,
            MAX_HEADER_BYTES,
            200,
        ),
        *(fields.MAX_BATCH_SIZE, cases.MAX_OUTCOME_BATCH_SIZE, fields.MAX_NAME_LENGTH),
        *(
            fields.MAX_NOTE_LENGTH,
            MAX_KEY_LENGTH,
            fields.MAX_PAGE_SIZE,
            training.MAX_TRAINING_PAGE_SIZE,
        ),
        *(MAX_TOKEN_LENGTH, Settings().requests_per_minute, Settings().failed_sign_ins_per_minute),
    ]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("FINALSAY_OIDC_ISSUER", "http://login.example", "https://"),
        ("FINALSAY_OIDC_ISSUER", "https://login.example", "FINALSAY_OIDC_AUDIENCE"),
        ("FINALSAY_REQUESTS_PER_MINUTE", "0", "greater than"),
        ("FINALSAY_LOG_LEVEL", "loud", "warning"),
        ("FINALSAY_TRUSTED_PROXIES", "10.0.0.0/8,proxy", "network"),
    ],
)
def test_invalid_setting_error_names_the_variable(monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    with pytest.raises(InvalidInput, match=f"{name}.*{message}"):
        read_settings()
