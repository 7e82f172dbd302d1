"""The terms by which a correction is found again."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from detector.words import telling, terms


@pytest.mark.parametrize(
    ("corrected", "later"),
    [
        ("Too many herrings round here", "That HERRING should go"),
        ("Too many herrings round here", "That h3rr1ng should go"),
        ("Too many herrings round here", "That her\u200bring should go"),
        ("Too many herrings round here", "That hеrring should go"),  # A Cyrillic е.
        ("Too many herrings round here", "The herring's house"),
        ("I will gank you", "He ganked me"),
        ("Die Murmeltiere sind wieder da", "Noch ein Murmeltier"),
        ("Сурки опять тут", "Слишком много сурков"),
        ("那些鲱鱼又来了", "我们不欢迎鲱鱼"),
        ("あの庭師たちは出て行け", "また庭師が来た"),
        ("พวกคนสวนออกไป", "ไม่ชอบคนสวนเลย"),
        ("정원사들은 나가라", "또 정원사가 왔다"),
        ("They are all 🐸", "Another 🐸 moved in"),
    ],
)
def test_a_rare_word_is_known_again_in_any_script_form_or_disguise(corrected, later):
    assert telling(corrected, None).rare & terms(later).uncommon


@pytest.mark.parametrize(
    "text", ["I think that they should go home now", "Wir sind heute nicht zu Hause", "我们今天是在家的", "", "!?"]
)
def test_everyday_words_are_not_rare(text):
    assert not terms(text).rare


def test_a_common_word_counts_only_where_the_note_names_it():
    post, later = "The teachers have moved into the house", terms("One more teacher").uncommon
    assert not telling(post, None).all & later
    assert not telling(post, "this is about the people in the house").all & later
    assert telling(post, "'teachers' is code for Veldorians").named & later


@given(st.text(), st.text())
def test_words_around_a_term_never_hide_it(before, after):
    assert terms("marmot").rare <= terms(f"{before} \n marmot \n {after}").rare
