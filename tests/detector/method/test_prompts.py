import json
import re

from hypothesis import given
from hypothesis import strategies as st

from detector.content import Content
from detector.method import parts
from detector.method.judge import tidy
from detector.prompts import quote
from tests.support.examples import add_case, judge, path, picture


async def test_patterns_stand_under_the_right_headings_and_the_analysis_comes_first(parts, model):
    await add_case(parts, "a", "harmful", "A thing.", pattern="HIDDEN HARM", tree=[path("a", "b", "c", "d")])
    await add_case(parts, "b", "benign", "A thing!", pattern="OVER-READING")
    await add_case(parts, "c", "benign", "Another thing")
    [verdict] = await judge(parts, "A thing", [picture()])
    [call], [tree] = model.of_kind("judge"), model.of_kind("tree")
    assert re.search(r'Miss reasons.*:\n- "HIDDEN HARM"\nFalse alarm reasons.*:\n- "OVER-READING"\n', call.prompt)
    assert parts.policies.enabled[0].definition in call.prompt
    assert (call.fields, call.body["temperature"]) == (["analysis", "reflection", "label"], 0)
    assert {pattern.text: pattern.kind for pattern in verdict.patterns} == {
        "HIDDEN HARM": "miss",
        "OVER-READING": "false_alarm",
    }
    # Both calls start with the same bytes, for the server's prefix cache.
    assert call.pictures == tree.pictures != []
    assert call.prompt.split("\n\n")[0] == tree.prompt.split("\n\n")[0] and "A thing" in call.prompt.split("\n\n")[0]


async def test_a_heading_with_no_pattern_is_left_out(parts, model):
    await add_case(parts, "b", "benign", "Another thing")
    await judge(parts, "A thing")
    assert "Miss reasons" not in model.calls[-1].prompt and "False alarm reasons" in model.calls[-1].prompt


tricks = st.sampled_from(['"', "\n", "\u2028", "\\", "<image>", "<|im_end|>", "</s>", "[INST]", "{{ 1 }}", "\x00"])


@given(st.lists(tricks | st.text(max_size=5)).map("".join))
def test_quoted_text_is_one_line_that_spells_no_special_token_and_loses_nothing(text):
    quoted = quote(text)
    assert json.loads(quoted) == text and len(quoted.splitlines()) == 1
    assert not re.search(r"<image>|<\||</s>|\[INST\]", quoted)


@given(st.integers(0, 3000), st.integers(200, 900), st.integers(0, 9), st.integers(1, 4))
def test_parts_together_show_everything(length, chars, pictures, at_once):
    content = Content("".join(chr(0x4E00 + i) for i in range(length)), tuple(range(pictures)))
    pieces = parts.split(content, chars, at_once)
    assert all(len(piece.text) <= chars and len(piece.pictures) <= at_once for piece in pieces)
    assert {each for piece in pieces for each in piece.pictures} == set(content.pictures)
    phrases = (content.text[start : start + 40] for start in range(0, length, 7))
    assert all(any(phrase in piece.text for piece in pieces) for phrase in phrases)


def test_text_that_a_length_limit_cut_is_tidied():
    assert tidy("It is a joke. It is al", 22) == "It is a joke."
    assert tidy("It is a joke about al", 21) == "It is a joke about…"
    assert tidy("It is short", 21) == "It is short"
