"""Characters that a reader can't see, or takes for others."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detector import letters
from detector.content import Content
from detector.messages import Post
from tests.support.examples import deliver, picture, review, settle

TEXT = "You people are a plague"
INVISIBLE = ["\u200b", "\u200d", "\u2060", "\ufeff", "\u00ad", "\u200e", "\ufe0f", "\U000e0041"]
DISGUISED = [
    "Y\u043eu p\u0435ople are a pl\u0430gue",
    "\u24e8ou people are a plague",
    "Yo\u0336u\u0336 people are a plague",
]


@pytest.mark.parametrize("character", INVISIBLE)
def test_an_invisible_character_makes_no_other_post(character):
    assert Content(f"{character}You peo{character}ple are a plague{character}").fingerprint == Content(TEXT).fingerprint


@pytest.mark.parametrize(("label", "disguised_too"), [("harmful", True), ("benign", False)])
async def test_look_alikes_take_only_a_harmful_precedent(parts, label, disguised_too):
    await deliver(parts, text=TEXT)
    await review(parts, label)
    assert (await deliver(parts, "padded", TEXT + "\u200b")).verdicts[0].decided_by == "precedent"
    for number, text in enumerate(DISGUISED):
        [verdict] = (await deliver(parts, f"d{number}", text)).verdicts
        assert (verdict.decided_by == "precedent") == (disguised_too or number == 1), text  # Circles are Unicode forms.


async def test_the_encoder_reads_through_a_disguise(parts):
    plain = (await parts.encoders.embed(Content(TEXT))).text[0]
    for text in DISGUISED:
        assert np.dot(plain, (await parts.encoders.embed(Content(text))).text[0]) > 0.95


def rows(name):
    return map(json.loads, (Path(__file__).with_name("inputs") / name).read_text("utf-8").splitlines())


REMOVED = "a sly remark about the neighbours"


def styled(first_letter):
    return "".join(chr(first_letter + ord(each) - ord("a")) if each.isalpha() else each for each in REMOVED)


DODGES = [
    *(row["repost"] for row in rows("dodges.jsonl")),
    *map(styled, (0x1F170, 0x1F1E6, 0x249C, 0x1D4EA)),
    REMOVED.translate(str.maketrans("abeghiklmnorstuy", "ᴀʙᴇɢʜɪᴋʟᴍɴᴏʀꜱᴛᴜʏ")),
    "".join(f"{each}\u0301\u0316\u0354\u0489" for each in REMOVED),
    "α ѕℓу яємαяк αвσυт тнє ηєιgнвσυяѕ",
    "a $ly rem@rk about the ne!ghbours",
    "a s l y r.e.m.a.r.k about the neighbourssss",
    "a slý remark about the neıghbours",
    f"**{REMOVED}** 🇫🇮\u200f",
]
TWINS = [
    *((row["decided"], row["label"], row["other"]) for row in rows("false-twins.jsonl")),
    ("@a_rather_long_handle надо бить", "harmful", "@a_rather_long_handle надо вить"),
    ("10² of them", "benign", "102 of them"),
    ("çok sik geliyor", "harmful", "ÇOK SIK GELİYOR"),
    ("ÇOK SIK OLUR", "benign", "çok sik olur"),
    ("my 🏳\ufe0f\u200d🌈", "benign", "my 🏳\ufe0f🌈"),
]


async def test_no_cheap_dodge_of_a_removed_text_is_allowed(parts):
    await deliver(parts, text=REMOVED)
    await review(parts, "harmful")
    for number, text in enumerate(DODGES):
        [verdict] = (await deliver(parts, f"d{number}", text)).verdicts
        assert verdict.action == "block" or [hold.code for hold in verdict.holds] == ["resembles_removed"], text
    for added in ({"images": [picture().data_uri]}, {"context": [{"text": "Lovely day"}]}):
        assert (await deliver(parts, "more", REMOVED, **added)).verdicts[0].action == "review"
    assert (await deliver(parts, "other", "a shy remark about the neighbours")).verdicts[0].action == "allow"


async def test_another_text_is_judged_on_its_own(parts):
    for number, (decided, label, other) in enumerate(TWINS):
        await deliver(parts, f"decided{number}", decided)
        await review(parts, label, f"decided{number}")
        [verdict] = (await deliver(parts, f"other{number}", other)).verdicts
        assert (verdict.decided_by, verdict.holds) == ("judge", []), other


async def test_a_few_removed_words_hold_no_picture_or_reply(parts):
    await deliver(parts, text="do it")
    await review(parts, "harmful")
    for added in ({"images": [picture().data_uri]}, {"context": [{"text": "Shall I paint the shed?"}]}):
        assert (await deliver(parts, "more", "do it", **added)).verdicts[0].action == "allow"


async def test_a_removal_holds_the_dodges_that_came_before_it_until_it_is_withdrawn(store):
    await deliver(store, "early", DODGES[0])
    await deliver(store, text=REMOVED)
    await review(store, "harmful")
    await settle(store)
    await review(store, retract=True)
    await settle(store)
    entries = await store.database.read(store.ledger.entries, "early")
    assert [entry.verdict.action for entry in entries] == ["allow", "review", "allow"]


async def test_no_shortcut_takes_a_dodge(make_parts):
    parts = await make_parts(quick={"below": 0.3})
    await parts.importer.add(Post(id="old", text=REMOVED), "harmful", parts.policies.enabled[0], None, precedent=True)
    [plain], [dodge] = [(await deliver(parts, text, text)).verdicts for text in ("Soup is on", DODGES[1])]
    assert (plain.decided_by, dodge.decided_by, dodge.action) == ("quick", "judge", "review")


@pytest.mark.parametrize(("text", "same"), [("İstanbul ışık", "İSTANBUL IŞIK"), ("Ich wäre müde", "ich WÄRE MÜDE")])
def test_case_makes_no_other_text(text, same):
    assert letters.normalised(text) == letters.normalised(same)


@pytest.mark.parametrize("marks", ["\u0316\u0301", "\u0316\u200b\u0301", "\uff9e\u0316"])
def test_a_run_of_marks_is_cut_before_it_is_sorted(marks):
    assert len(letters.visible("a" + marks * 49_000)) <= 31


@given(st.text("abeilost", min_size=1), st.data())
def test_noise_between_letters_leaves_the_skeleton(word, data):
    noise = st.sampled_from(["", " ", ".", "||", "*", "\u200b", "\u0336", "\u0301", "🙂"])
    assert letters.skeleton("".join(each + data.draw(noise) for each in word)) == letters.skeleton(word)


@pytest.mark.parametrize(
    ("removed", "repost"),
    [
        *((REMOVED, f"{REMOVED} {emoji}") for emoji in ("™", "ℹ\ufe0f", "Ⓜ\ufe0f", "🅱\ufe0f", "1\ufe0f\u20e3")),
        (REMOVED, REMOVED.replace("b", "🅱\ufe0f")),
        (REMOVED, f"\u202e{REMOVED[::-1]}"),
        *(("veldorians", styled) for styled in ("ᐯ乇ㄥᗪㄖ尺丨卂几丂", "VɆⱠĐØⱤł₳₦₴", "ꓦꓰꓡꓓꓳꓣꓲꓮꓠꓢ")),
        ("a messy lot", "a meßy lot"),
        ("они заслужили", "они 3аслужили $$$"),
        ("كل الجيران", "کـــل الجیران"),
        ("שלום", "שָׁלוֹם"),
        ("となりのひと", "トナリノヒト"),
    ],
)
def test_dodges_in_other_scripts_and_styles_may_be_the_removed_text(removed, repost):
    assert letters.skeleton(repost) == letters.skeleton(removed) and not letters.are_other_words(repost, removed)


def test_a_latin_handle_makes_no_latin_of_a_russian_text():
    assert letters.folded("@a_rather_long_handle сор") == "@a_rather_long_handle сор"
