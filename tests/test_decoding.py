import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedicd import InputError
from fedicd.decoding import Decoder, decode
from fedicd.files import read_text

MARKED = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"]
SHORT = [
    "años",
    "ñ",
    "Sí",
    "38º",
    "¿É?",
    "€",
    "Nº 1;±;µg",
    "«ÁÉÍÓÚ»",
    ";;;;;;;;ó",
    "charset=cp1252 ó",
]


def streamed(content, stated=None):
    decoder = Decoder("notes.csv", stated, remedy="Mend it.")
    return "".join(decoder.lines(io.BufferedReader(io.BytesIO(content)))), decoder.guessed


@pytest.fixture(params=[decode, streamed], scope="module")
def reader(request):
    return request.param


@pytest.mark.parametrize("text", SHORT)
def test_short_text_is_read_rightly_and_only_windows_1252_is_a_guess(reader, text):
    assert reader(text.encode()) == (text, False)
    assert reader(text.encode("cp1252")) == (text, True)
    assert reader(text.encode("cp1252"), "cp1252") == (text, False)


@given(text=st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")))
def test_any_text_comes_back_from_utf8_and_from_behind_a_mark(reader, text):
    for content in (text.encode(), *(f"\ufeff{text}".encode(name) for name in MARKED)):
        assert reader(content) == (text, False)


@pytest.mark.parametrize("encoding", MARKED)
@pytest.mark.parametrize("text", ["id", "Índice", "😊 id"])
def test_the_mark_of_a_file_outweighs_the_encoding_stated_for_both_files(text, encoding):
    assert streamed(f"\ufeff{text}".encode(encoding), "cp850") == (text, False)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_on_the_last_line_alone_is_read(reader, encoding):
    text = "1,plain\r\n" * 50_000 + "2,Varón"
    assert reader(text.encode(encoding))[0] == text


@pytest.mark.parametrize(
    "content",
    [
        b"\x81\x8d",
        b"\xef\xbb\xbfVar\xf3n",
        b"\xef\xbb\xbf\xd1u",
        "Varón".encode("utf-16")[:-1],
        "Varón".encode("utf-16-le"),
        "Fever".encode("utf-16-be"),
    ],
)
def test_what_would_be_garbled_is_refused(content):
    with pytest.raises(UnicodeError):
        decode(content)
    with pytest.raises(InputError, match=r"notes\.csv.*Mend it"):
        streamed(content)


def test_the_first_line_comes_before_the_rest_is_read():
    raw = io.BytesIO("Varón\n".encode("cp1252") * 1_000_000)
    lines = Decoder("notes.csv", remedy="").lines(io.BufferedReader(raw))
    assert next(lines) == "Varón\n"
    assert raw.tell() < 1_000_000


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_settings_are_read_as_notepad_saves_them(tmp_path, encoding):
    (tmp_path / "a.yaml").write_bytes("a: 1\r\ntext: Diagnóstico".encode(encoding))
    assert read_text(tmp_path / "a.yaml") == "a: 1\ntext: Diagnóstico\n"
