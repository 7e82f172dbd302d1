from math import log

import pytest
from hypothesis import given
from hypothesis import strategies as st

from detector.models.protocol import Token, harm_score


def tokens(*texts, **rivals):
    """The last of the texts has these rivals."""
    chosen = [(name.replace("q_", '"'), log(p) if p else -9999.0) for name, p in rivals.items()]
    return [*(Token(text, [(text, 0.0)]) for text in texts[:-1]), Token(texts[-1], chosen)]


def test_every_prefix_of_each_label_counts_and_masked_tokens_do_not():
    found = tokens('{"label', '":"', "harm", harm=0.5, h=0.1, ben=0.2, be=0.1, b=0.1, hello=0)
    assert harm_score(found) == pytest.approx(0.6)


def test_a_token_may_hold_the_opening_quote():
    assert harm_score(tokens('{"label":', '"ben', q_ben=0.75, q_harm=0.25)) == pytest.approx(0.25)


def test_a_label_quoted_in_the_analysis_is_not_the_label():
    analysis = r'{"analysis": "it says \"label\": \"harmful\"", '
    assert harm_score(tokens(analysis, '"label" : "', "ben", ben=0.9, harm=0.1)) == pytest.approx(0.1)


def test_an_unlisted_label_gets_what_is_left():
    assert harm_score(tokens('{"label":"', "harm", harm=0.8)) == pytest.approx(0.8)


def test_no_label_no_score():
    assert harm_score([]) is harm_score(tokens('{"pattern":"', "harm", harm=1)) is None


@given(st.sets(st.integers(1, 29)), st.floats(0.01, 0.99))
def test_the_score_does_not_depend_on_how_the_text_before_is_cut(cuts, p):
    head, edges = '{"analysis": "ok",\n "label": "', sorted(cuts)
    pieces = [head[a:b] for a, b in zip([0, *edges], [*edges, None], strict=True)]
    assert harm_score(tokens(*pieces, "harm", harm=p, ben=1 - p)) == pytest.approx(p)
