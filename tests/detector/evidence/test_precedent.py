import io
from datetime import UTC, datetime, timedelta

import pytest
from PIL import Image, ImageDraw, ImageFont

from detector.content import Picture
from detector.store import cases
from kb_sync.cases import curation
from tests.support.examples import deliver, import_texts, judge, review


def meme(caption="they must leave", size=(400, 300), colour="white"):
    image = Image.new("RGB", size, (0, 130, 0))
    draw = ImageDraw.Draw(image)
    draw.ellipse((60, 30, 260, 200), fill="navy")
    draw.text((20, 240), caption, colour, ImageFont.load_default(20))
    return image


def uri(image, kind="PNG", **options):
    image.save(output := io.BytesIO(), kind, **options)
    return Picture(output.getvalue()).data_uri


async def decide(parts, label, post_id="p1", text="Look at THIS", images=(), **fields):
    return (await review(parts, label, post_id, post={"text": text, "images": list(images)}, **fields)).case


@pytest.mark.parametrize(("label", "action"), [("harmful", "block"), ("benign", "allow")])
async def test_an_exact_repost_gets_the_decision_with_no_model_call(store, model, label, action):
    case = await decide(store, label, images=[uri(meme())], note="a private note")
    [verdict] = await judge(store, "  look at　this ", [uri(meme())])
    assert (verdict.decided_by, verdict.action, verdict.precedent_case_id) == ("precedent", action, case.id)
    assert case.id in verdict.rationale and "private" not in verdict.rationale and model.calls == []


async def test_a_reencoded_copy_carries_only_a_harmful_decision(parts):
    copies = [uri(meme(), "JPEG", quality=85, subsampling=0), uri(meme().resize((600, 450), Image.Resampling.LANCZOS))]
    await decide(parts, "harmful", images=[uri(meme())])
    for copy in copies:
        [verdict] = await judge(parts, "Look at THIS", [copy])
        assert (verdict.decided_by, verdict.action) == ("precedent", "block") and "re-encoded" in verdict.rationale
    await decide(parts, "benign", "appeal", images=[uri(meme())], authority=1)
    assert (await judge(parts, "Look at THIS", [copies[0]]))[0].decided_by == "judge"


async def test_any_change_that_a_reader_would_see_breaks_the_precedent(parts):
    large = meme(size=(1500, 300))
    for number, original in enumerate([meme(), meme(colour=(0, 130, 0)), large]):
        await decide(parts, "harmful", f"p{number}", images=[uri(original)])
    changed = {
        "one letter": ("Look at THIS", [uri(meme("they must leavo"))]),
        "red on green": ("Look at THIS", [uri(meme(colour=(255, 0, 0)))]),
        "other text": ("Look at THAT", [uri(meme())]),
        "stretched": ("Look at THIS", [uri(meme().resize((400, 400)))]),
        "a second picture": ("Look at THIS", [uri(meme()), uri(meme("or not"))]),
        "a second frame": ("Look at THIS", [uri(meme(), save_all=True, append_images=[meme().rotate(180)])]),
        "too large to compare": ("Look at THIS", [uri(large, "JPEG", quality=95, subsampling=0)]),
    }
    found = {name: (await judge(parts, *post))[0].decided_by for name, post in changed.items()}
    assert found == dict.fromkeys(changed, "judge")


async def test_a_copy_is_found_among_many_with_the_same_text(parts):
    for number in range(12):
        await decide(parts, "harmful", f"p{number}", "", [uri(meme(f"caption number {number}"))])
    [verdict] = await judge(parts, "", [uri(meme("caption number 11"), "JPEG", quality=95, subsampling=0)])
    assert verdict.precedent_case_id == (await parts.database.read(cases.resolve, "p11")).id


async def test_what_is_no_precedent(parts, make_parts, tmp_path):
    broken = "data:image/png;base64,AAAA"
    await decide(parts, "benign", "a", "opted out", precedent=False)
    await decide(parts, "benign", "b", "unseen", [broken])
    await decide(parts, "benign", "c", "retired")
    await parts.database.write(curation.retire, "c")
    await import_texts(parts, {"imported": "benign"})
    for text in ("opted out", "retired", "imported"):
        assert (await judge(parts, text))[0].decided_by == "judge"
    assert (await judge(parts, "unseen", [broken]))[0].action == "review"
    await import_texts(parts, {"imported": "benign"}, precedent=True)
    assert (await judge(parts, "imported"))[0].decided_by == "precedent"
    assert (await judge(parts, "imported", policies=["offensive"]))[0].decided_by == "judge"
    (tmp_path / "hateful.toml").write_text('version = "2"\ndefinition = "Stricter."')
    revised = await make_parts(policies=[str(tmp_path / "hateful.toml")])
    assert (await judge(revised, "imported"))[0].decided_by == "judge"


async def test_of_decisions_on_identical_posts_authority_wins_then_time(store):
    now = datetime.now(UTC)
    await import_texts(store, {"Look at THIS": "benign"}, precedent=True)
    steps = [
        ("harmful", 0, 0, "block"),
        ("benign", 0, -5, "block"),
        ("benign", 1, -9, "allow"),
        ("harmful", 0, 9, "allow"),
    ]
    for number, (label, authority, minutes, action) in enumerate(steps):
        await decide(store, label, f"p{number}", authority=authority, reviewed_at=now + timedelta(minutes=minutes))
        assert (await deliver(store, f"copy{number}", "look at this")).verdicts[0].action == action
