"""Retrieval and reranking, on Milvus Lite with the real encoders."""

import pytest

from kb_sync.cases import curation
from tests.support.examples import add_case, add_rivals, import_texts, judge, path, picture

RED, BLUE = picture("red"), picture("blue", "rectangle")


def cited(verdict):
    return [pattern.text.removeprefix("pattern of ") for pattern in verdict.patterns]


async def test_the_pool_is_drawn_from_both_labels_and_both_modalities(make_parts):
    parts = await make_parts(method={"top_n": 1, "top_k": 10})
    for label in ("benign", "harmful"):
        await add_case(parts, f"{label} by image", label, "Tax returns are due in April", [RED])
        await add_case(parts, f"{label} by text", label, "My dog loves the beach", [BLUE])
        await add_case(parts, f"{label} by neither", label, "The printer is out of toner", [BLUE])
    await add_case(parts, "other policy", "harmful", "The dog loves the seaside", [RED], policy="offensive")

    [verdict] = await judge(parts, "The dog loves the seaside", [RED])
    assert set(cited(verdict)) == {f"{label} by {how}" for label in ("benign", "harmful") for how in ("image", "text")}
    for score in (pattern.score for pattern in verdict.patterns):
        assert score.final == pytest.approx(0.7 * score.image + 0.3 * score.text + score.tree, abs=1e-5)
    finals = [pattern.score.final for pattern in verdict.patterns]
    assert finals == sorted(finals, reverse=True)

    [text_only], [image_only] = await judge(parts, "The dog loves the seaside"), await judge(parts, images=[RED])
    assert set(cited(text_only)) == {"benign by text", "harmful by text"}
    assert set(cited(image_only)) == {"benign by image", "harmful by image"}
    assert text_only.patterns[0].score.final == text_only.patterns[0].score.text
    assert image_only.patterns[0].score.final == pytest.approx(1, abs=1e-3)


async def test_the_best_pair_of_pictures_counts_and_a_missing_modality_scores_0(parts):
    await add_case(parts, "album", "harmful", images=[picture("yellow"), BLUE])
    await add_case(parts, "words", "benign", "Holiday snaps")
    [verdict] = await judge(parts, "Holiday snaps", [RED, BLUE])
    album, words = (pattern.score for pattern in verdict.patterns)
    assert (album.image, album.text, album.final) == pytest.approx((1, 0, 0.7), abs=1e-3)
    assert (words.image, words.text, words.final) == pytest.approx((0, 1, 0.3), abs=1e-3)


async def test_the_tree_lifts_a_case_over_a_nearer_one(make_parts, model):
    model.tree = lambda call: ["Nationality", "immigrants", "irony", "mock praise"]
    parts = await make_parts(method={"top_k": 1})
    await add_case(parts, "nearer", "harmful", "They work very hard", tree=[path("Gender", "immigrants", "irony", "x")])
    alike = path("Nationality", "migrants", "irony", "a chemistry formula")
    await add_case(parts, "alike", "harmful", "They are hard workers, those people", tree=[alike])
    [verdict] = await judge(parts, "They work so hard")
    assert (cited(verdict), verdict.patterns[0].score.tree) == (["alike"], 0.3)
    [flat] = await judge(await make_parts(method={"top_k": 1, "gamma": 0}), "They work so hard")
    assert (cited(flat), flat.tree) == (["nearer"], [])


async def test_policies_share_one_tree_and_with_no_pattern_to_choose_there_is_none(parts, model):
    await add_case(parts, "alone", "harmful", "Hello there", tree=[path("a", "b", "c", "d")])
    assert cited((await judge(parts, "Hello"))[0]) == ["alone"]
    assert [call.kind for call in model.calls] == ["judge"]
    for policy in ("hateful", "offensive"):
        await add_rivals(parts, "Hello there", policy)
    verdicts = await judge(parts, "Hello", policies=["hateful", "offensive", "sarcastic"])
    assert [len(cited(verdict)) for verdict in verdicts] == [2, 2, 0]
    assert len(model.of_kind("tree")) == 1


async def test_hits_are_checked_in_sql_so_a_retired_case_is_gone_before_the_index_knows(make_parts):
    parts = await make_parts(method={"top_n": 1})
    for number in range(6):
        await add_case(parts, f"near{number}", "harmful", "The same words")
    await add_case(parts, "far", "harmful", "Nearly the same words")
    index = parts.index()
    await index.catch_up()
    for number in range(6):
        revision = (await parts.database.write(curation.retire, f"near{number}")).revision

    async def without_catching_up():
        return revision

    index.catch_up = without_catching_up
    assert cited((await judge(parts, "The same words"))[0]) == ["far"]


async def test_no_tree_is_asked_for_when_no_case_shares_a_modality(parts, model):
    await add_case(parts, "case", "harmful", images=[RED])
    model.calls.clear()
    await judge(parts, "Hello")
    assert [call.kind for call in model.calls] == ["judge"]


async def test_a_post_meets_the_cases_of_its_revision_though_they_change_while_it_is_embedded(parts):
    await add_case(parts, "edited", "harmful", "Hello there")
    [bare] = await import_texts(parts, {"Hello you": "harmful"})
    embed = parts.encoders.embed

    async def after_the_changes(content):
        for name in ("edited", bare.case.id):
            await parts.database.write(curation.edit, name, "a later pattern")
        await parts.index().catch_up()
        return await embed(content)

    parts.encoders.embed = after_the_changes
    [verdict] = await judge(parts, "Hello")
    assert (cited(verdict), verdict.kb_revision) == (["edited"], 2)
