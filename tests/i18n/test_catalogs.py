"""The bundled catalogs' completeness, an agency's overrides, and language negotiation."""

import re
from pathlib import Path

import pytest
from jinja2 import Environment, nodes

from finalsay import console
from finalsay.errors import InvalidInput
from finalsay.i18n.catalogs import (
    BUNDLED_DIRECTORY,
    load_translator,
    negotiate_language,
    require_catalogs,
    validate_catalogs,
)
from finalsay.i18n.extraction import extract_messages, list_problems

AUDIT_TEMPLATES = {"audit.html", "audits.html", "overview.html", "fragment.html"}


def test_every_message_is_translated_with_its_placeholders():
    template = extract_messages()
    paths = [BUNDLED_DIRECTORY / f"{language}.po" for language in ("pt", "es", "fr", "de")]
    assert len(template) > 500
    assert [problem for path in paths for problem in list_problems(path, template)] == []


def test_no_casework_template_has_unmarked_text():
    environment, unmarked = Environment(extensions=["jinja2.ext.do"]), []
    for path in (Path(console.__file__).parent / "templates").rglob("*.html"):
        if path.name in AUDIT_TEMPLATES:
            continue
        tree = environment.parse(path.read_text())
        markup = "".join(node.data for node in tree.find_all(nodes.TemplateData))
        text = re.sub(r'<code>.*?</code>|<[^>]*>|[\w-]+="[^"]*"|finalsay', " ", markup)
        messages = {
            id(argument)
            for call in tree.find_all(nodes.Call)
            if getattr(call.node, "name", None) in ("_", "ngettext")
            for argument in call.args
        }
        literals = [
            node.value
            for node in tree.find_all(nodes.Const)
            if isinstance(node.value, str) and id(node) not in messages
        ]
        unmarked += [(path.name, word) for word in re.findall("[A-Za-z]{2,}", text)]
        unmarked += [(path.name, item) for item in literals if re.match(" ?[A-Z][a-z ]", item)]
    assert unmarked == []


def test_an_override_replaces_only_its_own_messages(tmp_path):
    (tmp_path / "pt.po").write_text('msgid "Counselor"\nmsgstr "Gestão"\n', encoding="utf-8")
    messages = load_translator("pt-PT", tmp_path).messages
    assert (messages.gettext("Counselor"), messages.gettext("Yes")) == ("Gestão", "Sim")


@pytest.mark.parametrize("translation", ["Caso", "Caso {nome}", "{name.__class__}", "{name} {"])
def test_an_override_with_other_placeholders_is_refused(tmp_path, translation):
    (tmp_path / "pt.po").write_text(f'msgid "Case {{name}}"\nmsgstr "{translation}"\n')
    with pytest.raises(InvalidInput, match=r"pt\.po, line 1: .* same placeholders"):
        validate_catalogs(tmp_path)


def test_a_language_without_a_catalog_is_refused():
    with pytest.raises(InvalidInput, match="'it' has no catalog"):
        require_catalogs(["en-GB", "de-AT", "it"], None)


@pytest.mark.parametrize(
    ("header", "expected"),
    [("de-AT,en;q=0.9", "de"), ("en;q=0.5, pt;q=0.8", "pt-PT"), ("de;q=0,it", None), (";,*", None)],
)
def test_negotiation_follows_the_weights(header, expected):
    assert negotiate_language(header, ["en", "de", "pt-PT"]) == expected
