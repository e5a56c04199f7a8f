"""Input warnings are stored as data, and those that earlier releases stored as text convert."""

import pytest

from finalsay.cases.input_warnings import read_input_warnings
from tests.support.toy import make_features, make_toy_program

LEFT_OUT = "the score leaves it out: it neither raises nor lowers the risk."


def test_a_reply_has_one_detail_for_each_warning_also_when_read_again(api):
    assessment = api.assess(features=make_features(None, region="never_seen"))
    assert assessment["warning_details"] == [
        {"code": "unseen_blank", "feature": "risk", "value": None, "handling": "left_out"},
        {
            "code": "unseen_value",
            "feature": "region",
            "value": "never_seen",
            "handling": "left_out",
        },
    ]
    assert assessment["warnings"] == [
        f"Known risk (risk) is blank. The model has never seen it blank, so {LEFT_OUT}",
        f"The model does not know 'never_seen' as region, so {LEFT_OUT}",
    ]
    stored = api.get(f"/assessments/{assessment['id']}").json()
    assert stored["warning_details"] == assessment["warning_details"]
    assert api.assess()["warning_details"] == []


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        (
            "The model never saw region = '9', and scored it as missing.",
            ("unseen_value", "region", "9", "as_missing"),
        ),
        (
            f"Known risk (risk) is blank. The model has never seen it blank, so {LEFT_OUT}",
            ("unseen_blank", "risk", None, "left_out"),
        ),
        (
            f"region is blank. The model has seldom seen it blank, so {LEFT_OUT}",
            ("rare_blank", "region", None, "left_out"),
        ),
        (
            "region is blank, so the model used its owner's stand-in for a blank.",
            ("unseen_blank", "region", None, "owner_rule"),
        ),
        (
            f"The model does not know 'x' as risk is blank' as region, so {LEFT_OUT}",
            ("unseen_value", "region", "x' as risk is blank", "left_out"),
        ),
        (
            "The model does not know '-9' as Known risk (risk), so it used its owner's stand-in "
            "for an unknown value.",
            ("unseen_value", "risk", "-9", "owner_rule"),
        ),
    ],
    ids=range(6),
)
def test_a_stored_sentence_converts_and_formats_back_unchanged(sentence, expected):
    program = make_toy_program()
    [warning] = read_input_warnings({"warnings": [sentence]}, program)
    assert (warning.code, warning.feature, warning.value, warning.handling) == expected
    assert warning.format_message(program.get_feature_label(warning.feature)) == sentence
