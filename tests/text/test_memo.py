from fedicd.text.memo import Memo


def test_it_works_each_out_once_stays_within_its_limit_and_shows_no_word():
    asked = []
    memo = Memo(lambda word: asked.append(word) or word.upper(), limit=2)
    assert memo.of_all(["uno", "dos", "uno", "tres", "uno"]) == ["UNO", "DOS", "UNO", "TRES", "UNO"]
    assert (asked, len(memo)) == (["uno", "dos", "tres", "uno"], 2)
    assert "uno" not in repr(memo)
