import re
from collections import defaultdict

import pytest

from fedicd.reports.translation import LANGUAGES, SOURCE, preferred_language
from tests.reports import messages


@pytest.fixture(scope="module")
def sources():
    return messages.used()


@pytest.fixture(scope="module", params=sorted(set(LANGUAGES) - {SOURCE}))
def catalogues(request):
    return messages.catalogues(request.param)


def entries(catalogues):
    return [(domain, message) for domain, own in catalogues.items() for message in own]


def test_every_message_is_translated(sources, catalogues):
    assert messages.untranslated(sources, catalogues) == []


def test_no_catalogue_has_a_message_that_nothing_uses(sources, catalogues):
    used = {message for _, message in sources}
    assert [(domain, own.id) for domain, own in entries(catalogues) if own.id not in used] == []


def test_a_translation_has_the_placeholders_of_its_source(catalogues):
    def placeholders(words):
        # A stray % counts too: a template would fail on it.
        return [set(re.findall(r"%(?:%|\(\w+\)\w)?", form)) for form in messages.forms(words)]

    assert [
        (domain, own.id)
        for domain, own in entries(catalogues)
        if placeholders(own.id) != placeholders(own.string)
    ] == []


def test_catalogues_agree_where_they_share_a_message_since_a_template_gets_only_one(catalogues):
    found = defaultdict(set)
    for _, own in entries(catalogues):
        found[own.context, own.id].add(messages.forms(own.string))
    assert {source: own for source, own in found.items() if len(own) > 1} == {}


@pytest.mark.parametrize(
    ("accepted", "language"),
    [
        ("es-ES,es;q=0.9,en;q=0.8", "es"),
        ("ca, ES;q=0.9", "es"),
        ("en-GB,es;q=0.5", "en"),
        ("es;q=0,fr", "en"),
        ("", "en"),
    ],
)
def test_a_request_gets_the_first_of_its_languages_that_there_is(accepted, language):
    assert preferred_language(accepted) == language
