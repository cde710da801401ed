from hypothesis import given, settings
from hypothesis import strategies as st

from fedicd.corpus.language import _CONTINUATION, capitalised_places

PIECES = [*" \n\r.,!-_(3aAÉéⅧⒶ\u0301\ud800", "Dr", "srta", "dña", "Pérez", "ELA", ". ", "tos " * 11]


def test_a_capital_is_a_names_unless_a_sentence_starts_with_it():
    text = "Vive con Marta. Niega tos. La ve el Dr. Ávila"
    assert capitalised_places(text) == set(map(text.index, ["Marta", "Dr", "Ávila"]))
    assert not capitalised_places(text.upper())


@settings(max_examples=1000)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_looking_back_from_each_capital_finds_what_a_search_of_the_whole_text_does(text):
    everywhere = {own.end() for own in _CONTINUATION.finditer(text) if text[own.end()].isupper()}
    in_capitals = 2 * sum(map(str.isupper, text)) > sum(map(str.isalpha, text))
    assert capitalised_places(text) == (set() if in_capitals else everywhere)
