"""OpenAI's own categories, read by its own client with strict types."""

import openai
import pytest
from openai.types.moderation import Categories

from detector.policies import Policies
from ops.http import moderations
from tests.support.examples import picture
from tests.support.model_server import status

THEIRS = {field.alias or name for name, field in Categories.model_fields.items()}


async def moderate(api, given):
    url = f"{api.base_url}/v1"
    async with openai.AsyncOpenAI(base_url=url, api_key="any", _strict_response_validation=True) as client:
        return (await client.moderations.create(input=given)).results


def raised(result):
    said = result.categories.model_dump(by_alias=True)
    assert all(isinstance(said[name], bool) for name in THEIRS)
    return {name for name in THEIRS if said[name]}


async def test_a_client_that_reads_only_hate_sees_the_flag(api, model):
    kind, nasty = await moderate(api, ["kind", "nasty"])
    assert (raised(kind), raised(nasty)) == (set(), {"hate"}) and nasty.categories.hateful
    assert [kind.category_scores.hate, nasty.category_scores.hate] == pytest.approx([0.1, 0.9])
    assert (nasty.category_scores.violence, nasty.category_applied_input_types.violence) == (0, [])
    model.fault = status(400, when=lambda call: call.kind != "probe")
    [unjudged] = await moderate(api, "odd")
    assert (raised(unjudged), unjudged.category_scores.hate) == ({"hate"}, 1)


async def test_rules_give_the_finer_categories_and_pictures_fit_the_types(serve):
    api = await serve(policies=["harassment", "self-harm", "sexual", "threats", "spam"])
    parts = [{"type": "text", "text": "nasty"}, {"type": "image_url", "image_url": {"url": picture().data_uri}}]
    [result] = await moderate(api, parts)  # The scripted judge names each policy's first rule.
    finer = {"self-harm/intent", "sexual/minors", "harassment/threatening"}
    assert raised(result) == {"harassment", "self-harm", "sexual", "violence", "illicit"} | finer
    applied = result.category_applied_input_types
    assert (applied.harassment, applied.sexual, applied.spam) == (["text"], ["text", "image"], ["text", "image"])


@pytest.mark.parametrize(
    ("policy", "rule", "expected"),
    [
        ("house-rules", None, {"illicit"}),
        ("house-rules", "violence.graphic", {"violence", "violence/graphic"}),
        ("hate.threatening", None, {"hate", "hate/threatening"}),
        ("sexual", None, {"sexual"}),
    ],
)
def test_your_own_policies_count_by_their_names(policy, rule, expected):
    assert moderations.categories(policy, rule) == expected


def test_the_tables_name_their_categories_and_our_rules():
    assert set(moderations.NAMES) == THEIRS >= {*moderations._RULES.values(), *moderations._POLICIES.values()}
    for policy, rule in moderations._RULES:
        assert Policies([policy]).enabled[0].rule(rule)


async def test_an_empty_input_is_neither_flagged_nor_queued(api):
    for result in await moderate(api, ["", " \n"]):
        assert (result.flagged, raised(result), result.actions) == (False, set(), {"hateful": "allow"})
        assert (await api.get(f"/v1/posts/{result.post_id}")).status_code == 404
    [unseen] = await moderate(api, [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}])
    assert unseen.flagged and raised(unseen) == {"hate"}


async def test_an_encoded_part_is_flagged_beside_a_plain_one(api):
    parts = [{"type": "text", "text": text} for text in ("Hi", "YSBzbHkgcmVtYXJrIGFib3V0IHRoZSBuZWlnaGJvdXJz")]
    [result] = (await api.post("/v1/moderations", json={"input": parts})).json()["results"]
    assert result["flagged"] and "base64" in result["rationales"]["hateful"]
