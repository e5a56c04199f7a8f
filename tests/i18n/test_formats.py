"""Parsing and formatting of numbers and dates by language."""

from datetime import date

import pytest

from finalsay.i18n.formats import format_date, format_number, format_percent, parse_number
from finalsay.i18n.translation import Translator, use_translator


@pytest.mark.parametrize("language", ["pt", "pt-PT", "es", "fr", "de"])
def test_a_decimal_comma_is_parsed_and_an_ambiguous_point_is_refused(language):
    expected = {"1.200,50": 1200.5, "1 200,50": 1200.5, "820,50": 820.5, "-1.200.000": -1.2e6}
    expected |= dict.fromkeys(["1.200", "2.5", "1,200.50", "12.00,5", "0.200,1", "1,2,3", "nan"])
    with use_translator(Translator(language)):
        assert {text: parse_number(text) for text in expected} == expected
        for value in (1.234, 1200, -0.5, 1.5e-7, 1.25e20):
            assert parse_number(format_number(value)) == value


def test_english_accepts_no_commas():
    assert [parse_number(text) for text in ("1.200", "1,200", "820,50")] == [1.2, None, None]


@pytest.mark.parametrize(
    ("language", "percent", "day"),
    [
        ("en", "12.5%", "1 September 2026"),
        ("pt", "12,5%", "1 de setembro de 2026"),
        ("de", "12,5\xa0%", "1. September 2026"),
    ],
)
def test_percentages_and_dates_follow_the_language(language, percent, day):
    with use_translator(Translator(language)):
        assert (format_percent(0.125), format_date(date(2026, 9, 1), "long")) == (percent, day)
