"""Language selection, and a pseudo-locale that exposes untranslated text."""

import html
import re

import pytest
from babel.messages.catalog import Catalog
from babel.messages.pofile import write_po

from finalsay.i18n.catalogs import BUNDLED_DIRECTORY, list_forms, read_catalog
from finalsay.settings import Settings
from tests.console.helpers import MARKUP, ConsoleClient, extract_text
from tests.support.toy import FEATURES, LOW, NOISE, make_features

# Greek dates have no Latin letters, so any Latin word is untranslated text or test data.
PSEUDO_LANGUAGE = "el"
DATA_WORDS = {"finalsay", "toy", "UTC", "English", "region", "employed", "never", "seen", "Sex"}
DATA_WORDS |= {"Known", "risk", "Low", "Medium", "High", "frontend"}


def pseudo_translate(text):
    """Replace the Latin letters outside placeholders with their full-width forms."""
    return re.sub(
        r"(\{\w+\})|[A-Za-z]", lambda match: match[1] or chr(ord(match[0]) + 0xFEE0), text
    )


@pytest.fixture(scope="module")
def catalog_directory(tmp_path_factory):
    directory, catalog = tmp_path_factory.mktemp("catalogs"), Catalog(PSEUDO_LANGUAGE)
    for message in read_catalog(BUNDLED_DIRECTORY / "pt.po"):
        if message.id:
            forms = tuple(map(pseudo_translate, list_forms(message.id)))
            catalog.add(message.id, forms if message.pluralizable else forms[0])
    with (directory / f"{PSEUDO_LANGUAGE}.po").open("wb") as file:
        write_po(file, catalog)
    (directory / "es.po").write_text('msgid "Open cases"\nmsgstr "<i>100%</i>"\n')
    return directory


@pytest.fixture
def settings(sqlite_settings, catalog_directory):
    return Settings(**{**sqlite_settings.model_dump(), "catalog_directory": catalog_directory})


def get_page_language(page):
    return re.search(r'<html lang="(.*?)"', page.text)[1]


def list_untranslated_words(page):
    attributes = re.findall(r'(?:aria|data)-label="(.*?)"', page.text)
    text = html.unescape(" ".join([re.sub(r"<[^>]*>", " ", page.text), *attributes]))
    return set(re.findall(r"\b[A-Za-z]{2,}\b", text)) - DATA_WORDS


def test_pages_form_errors_and_notices_have_no_untranslated_text(api):
    api.install(
        language=PSEUDO_LANGUAGE, survey={"every": 1}, policy={"supervisor_exceptions": True}
    )
    features = make_features(x0=None, region="never_seen")
    cases = [api.assess(case_id="0", features=features), api.assess(LOW, case_id="1")]
    cases += [api.assess(case_id=str(index)) for index in range(2, 8)]
    cases.append(api.assess(case_id="8", counselor=None))
    api.decide(cases[1], "high")
    for index, level in enumerate(["low", "high", "high", "high", "high"], 2):
        api.decide(cases[index], level)
    for case_id, level in (("4", None), ("5", "low"), ("6", "high")):
        api.post(f"/cases/{case_id}/appeal", {"grounds": "1"})
        if level:
            ruling = {"level": level, "note": "1"}
            api.post(f"/cases/{case_id}/appeal/ruling", ruling, "supervisor:s2")
    api.post(f"/assessments/{cases[7]['id']}/withdrawal", {"note": "1"})
    counselor, supervisor = ConsoleClient(api, "counselor:k1"), ConsoleClient(api, "supervisor:s1")
    paths = ["/open", "/decided", "/unassigned", "/new", "/feedback", "/survey", "/dissents"]
    paths += ["/appeals", "/case", "/case?case_id=99", "/missing", "/assessments/1"]
    paths += ["/model-guide", f"/assessments/{cases[3]['id']}/correct"]
    for case in cases:
        paths += [f"/assessments/{case['id']}", f"/notice?case_id={case['case_id']}"]
    pages = [client.get(path) for client in (counselor, supervisor) for path in paths]
    pages += [supervisor.get("/case", case_id=case["case_id"]) for case in cases]
    open_path = f"/assessments/{cases[0]['id']}"
    invalid_case = {"features.risk": "7", "features.x0": "1.2", "features.region": "9"}
    rejected = [
        client.submit_form(client.get(path), action, fields)
        for client, path, action, fields in [
            (counselor, "/new", "/new", invalid_case),
            (counselor, "/new", "/new", {"case_id": "3"}),
            (counselor, "/new", "/new", {"case_id": "9" * 300}),
            (counselor, open_path, "/decision", {"probability": "200", "confidence": "9"}),
            (counselor, open_path, "/decision", {"level": "9", "confidence": "1"}),
            (counselor, open_path, "/decision", {"token": "0"}),
            (counselor, open_path, "/withdrawal", {}),
            (counselor, "/survey", "/survey", {"changed": "200"}),
            (supervisor, open_path, "/assignment", {"other.counselor": "k9"}),
            (supervisor, "/case?case_id=3", "/appeal", {}),
            (supervisor, "/case?case_id=4", "/ruling", {"level": "high"}),
        ]
    ]
    rejected += [ConsoleClient(api).sign_in(key) for key in ("", "1")]
    assert all(page.status_code >= 400 for page in rejected)
    assert {get_page_language(page) for page in pages + rejected} == {PSEUDO_LANGUAGE}
    untranslated = {str(page.url): list_untranslated_words(page) for page in pages}
    untranslated |= dict(enumerate(map(list_untranslated_words, rejected)))
    assert {key: words for key, words in untranslated.items() if words} == {}


@pytest.mark.parametrize(
    "changes",
    [
        {"automation": {"levels": ["high"], "review_rate": 0}, "wording": {"appeal": "1"}},
        *(
            {"rules": [{"name": "1", "when": {"x0": {"gt": 0}}, "action": action, "reason": "1"}]}
            for action in ("deny", "require_approval")
        ),
        {"policy": {"exploration_rate": 0.999999}},
        {"experiment": {"unit": "case", "arms": {"1": {"blind_first": True}}}},
        {"experiment": {"unit": "case", "arms": {"1": {"advice": False}}}},
        {"experiment": {"unit": "case", "arms": {"1": {"explain": False}}}},
    ],
)
def test_every_way_of_deciding_has_no_untranslated_text(api, changes):
    api.install(language=PSEUDO_LANGUAGE, **changes)
    assessment = api.assess(case_id="1")
    api.decide(assessment, "low" if "rules" in changes else "high")
    paths = [f"/assessments/{assessment['id']}", "/notice?case_id=1", "/case?case_id=1"]
    for role in ("counselor:k1", "supervisor:s1"):
        client = ConsoleClient(api, role)
        for path in (*paths, "/dissents"):
            page = client.get(path)
            assert page.status_code == 200 or role == "counselor:k1"
            assert list_untranslated_words(page) == set(), (role, path)


def test_a_program_without_languages_stays_in_english(api):
    api.install()
    counselor = ConsoleClient(api, "counselor:k1")
    counselor.client.headers["Accept-Language"] = "de"
    for page in (counselor.get("/open"), counselor.get("/console/sign-in")):
        assert get_page_language(page) == "en" and 'class="languages"' not in page.text


def test_the_choice_precedes_the_browser_which_precedes_the_default(api):
    api.install(language="pt", languages=["de", "fr"])
    counselor = ConsoleClient(api, "counselor:k1")
    assert get_page_language(counselor.get("/open")) == "pt"
    counselor.client.headers["Accept-Language"] = "en, de-AT;q=0.8"
    assert get_page_language(counselor.get("/open")) == "de"
    page = counselor.get("/console/language/fr", then="/programs/toy/decided")
    assert (get_page_language(page), page.url.path) == ("fr", "/console/programs/toy/decided")
    auditor = ConsoleClient(api, "auditor")
    for path in ("/audits/timing", "/audits/missing"):
        assert get_page_language(auditor.get(path)) == "en"


def test_an_earlier_decision_gets_its_notice_in_a_language_added_later(api):
    api.install()
    api.decide(api.assess(case_id="c"), "high")
    risk = FEATURES["risk"] | {"label": {"en": "Known risk", "pt": "Risco conhecido"}}
    api.install(
        languages=["pt"],
        features=FEATURES | {"risk": risk},
        level_labels={"high": {"en": "High", "pt": "Alto"}},
    )
    notice = api.get("/cases/c/notice", language="pt").json()
    assert (notice["language"], notice["level"]) == ("pt", "high")
    assert notice["reasons"][0] == {"label": "Risco conhecido", "value": "0,97"}
    assert "Decisão: Não concedido\nNível de risco: Alto" in notice["text"]
    assert api.get("/cases/c/notice").json()["language"] == "en"
    assert api.get("/cases/c/notice", language="de").status_code == 422
    assert api.get("").json()["features"]["risk"]["label"] == "Known risk"
    page = ConsoleClient(api, "counselor:k1").get("/notice", case_id="c", language="pt")
    assert get_page_language(page) == "en" and '<article class="notice" lang="pt">' in page.text


def test_catalogs_and_labels_are_escaped(api):
    label = {"es": MARKUP + "{link}"}
    features = FEATURES | {NOISE[0]: {"type": "number", "label": label}}
    api.install(language="es", features=features, wording={"risk": label})
    page = ConsoleClient(api, "counselor:k1").get(f"/assessments/{api.assess()['id']}")
    assert "<img src=x" not in page.text and "<i>" not in page.text
    assert "<i>100%</i>" in extract_text(page) and label["es"] in extract_text(page)
