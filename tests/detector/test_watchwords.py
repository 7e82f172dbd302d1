"""Which texts have a watched term."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from detector.errors import BadInput
from detector.watchwords import LONGEST, Matcher, tidied

TERMS = ["teapot", "god", "blue kettle", "spam.example", "茶壶", "กาน้ำ", "чайник", "🫖"]
MATCHER = Matcher([*map(tidied, TERMS)])


@pytest.mark.parametrize(
    ("text", "term"),
    [
        ("A TEAPOT!", "teapot"),
        ("the teapot's lid", "teapot"),
        ("t3ap0t", "teapot"),
        ("te@pot", "teapot"),
        ("t e a p o t", "teapot"),
        ("you t.e.a.p.o.t you", "teapot"),
        ("tea-pot", "teapot"),
        ("teeeapooot", "teapot"),
        ("tea\N{ZERO WIDTH SPACE}pot", "teapot"),
        ("t\N{CYRILLIC SMALL LETTER IE}\N{CYRILLIC SMALL LETTER A}pot", "teapot"),
        ("téapöt", "teapot"),
        ("\N{FULLWIDTH LATIN SMALL LETTER T}eapot", "teapot"),
        ("这个teapot很好", "teapot"),
        ("that Blue,\n kettle", "blue kettle"),
        ("#BlueKettle", "blue kettle"),
        ("see https://shop.spam.example/x?y=1", "spam.example"),
        ("SPAM[.]example", "spam.example"),
        ("他们都是茶壶啊", "茶壶"),
        ("他们都是茶 壶啊", "茶壶"),
        ("นี่คือกาน้ำร้อน", "กาน้ำ"),
        ("Ну и ЧАЙНИК.", "чайник"),
        ("look🫖here", "🫖"),
    ],
)
def test_it_is_found_through_the_usual_dodges(text, term):
    assert MATCHER.find(text) == {tidied(term)}


@pytest.mark.parametrize(
    "text",
    [
        "",
        "teapottery",
        "steapot",
        "good",
        "goddess",
        "900",
        "a blue old kettle",
        "notspam.example",
        "spam example",
        "茶",
    ],
)
def test_other_words_are_not_it(text):
    assert MATCHER.find(text) == set()


@given(st.text(), st.sampled_from(TERMS), st.text())
def test_no_text_around_a_term_hides_it(before, term, after):
    assert tidied(term) in MATCHER.find(f"{before} so {term} so {after}")


@given(st.text(min_size=1, max_size=20))
def test_any_term_that_is_taken_finds_itself(typed):
    try:
        term = tidied(typed)
    except BadInput:
        return
    assert Matcher([term]).find(f"so {typed} so") == {term}


def test_a_link_is_watched_as_its_domain_and_a_term_that_cant_match_is_refused():
    assert tidied(" HTTPS://www.Spam.example/ ") == "spam.example"
    for term, cause in {"": "needs a letter", "?!": "needs a letter", "a" * (LONGEST + 1): "at most 200"}.items():
        with pytest.raises(BadInput, match=cause):
            tidied(term)
