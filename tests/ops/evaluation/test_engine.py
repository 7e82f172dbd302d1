import json
import os
import random
from datetime import UTC, datetime

import pytest

from detector.errors import UsageError
from detector.messages import Post
from detector.store import revisions
from kb_sync.files.posts import Row
from ops.evaluation import arms, runner
from tests.support.examples import add_case, calibrate, import_texts, nonsense, path, picture, review, starter_set


@pytest.fixture
def evaluate(parts, model, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PATMD_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PATMD_DATA_DIR", str(parts.settings.data_dir))
    config = tmp_path / "patmd.toml"
    config.write_text(f'[judge]\nurl = "{model.url}"\n')

    async def evaluate(posts, *variants, floors=(), kb=None, **plan):
        posts = [
            (post if isinstance(post, Post) else Post(id=f"e{n}", text=post), y) for n, (post, y) in enumerate(posts)
        ]
        rows = [Row(number=n, post=post, label=label, raw={}) for n, (post, label) in enumerate(posts)]
        wanted = arms.Plan(variants=list(variants or ["live"]), config=config, **plan)
        examples = runner.FileExamples("f", rows, tmp_path, 0)
        report = await runner.evaluate(parts, wanted, kb, examples, runner.floors(floors), tmp_path / "out")
        passed = not report["under_floor"]
        verdicts = list(map(json.loads, (tmp_path / "out/verdicts.jsonl").read_text().splitlines()))
        return json.loads((tmp_path / "out/report.json").read_text()) | {"passed": passed, "verdicts": verdicts}

    return evaluate


async def test_patmd_ranks_first_where_only_the_tree_leads_to_the_fitting_pattern(evaluate, parts, model):
    topics = {"Religion": "pilgrims", "Gender": "sisters", "Animal": "horses", "Race": "islanders"}
    posts = [
        (f"Number {n}: a joke about the {who} at the market", "harmful") for who in topics.values() for n in (1, 2)
    ]
    for category, who in topics.items():
        tree = [path(category, who, "irony", "a joke")]
        await add_case(parts, who, "harmful", f"Mocking {who} in the town square", tree=tree, pattern=f"KEY {who}")
        for number in (3, 4):  # Closer in content, and no help.
            await add_case(parts, f"{who}{number}", "benign", f"Number {number}: a joke about the {who} at the market")
    model.tree = lambda call: next([c, who, "irony", "a joke"] for c, who in topics.items() if who in call.text)
    model.score = lambda call: (
        0.9 if any(who in call.text and f"KEY {who}" in call.prompt for who in topics.values()) else 0.1
    )
    report = await evaluate(
        [*posts, ("Fine horses", "benign")], "plain", "random", "no-tree", "patmd", assignments=["method.gamma=0.2"]
    )
    recall = {name: figures["recall"] for name, figures in report["variants"].items()}
    assert recall["patmd"] == 1 and recall["plain"] == recall["no-tree"] == 0 and recall["random"] < 0.6
    assert [report["variants"][name]["model_calls"] for name in ("no-tree", "patmd")] == [9, 18]


async def test_each_variant_changes_what_it_should_and_a_second_run_asks_nothing(evaluate, parts, model):
    await add_case(parts, "words", "harmful", "a red ball")
    await add_case(parts, "image", "benign", images=[picture()])
    post = Post(id="p", text="my red ball", images=[picture("darkred").data_uri])
    names = ("plain", "no-patterns", "image-only", "text-only", "no-rerank", "patmd", "live")
    report = await evaluate([(post, "benign")], *names)
    cited = {v["variant"]: [pattern["text"][11:] for pattern in v["patterns"]] for v in report["verdicts"]}
    both = ["image", "words"]
    assert list(cited.values()) == [[], [], ["image"], ["words"], both, both, both]
    assert len(model.of_kind("tree")) == 1 and model.of_kind("judge")[0].fields == ["label", "analysis"]
    asked = len(model.calls)
    again = await evaluate([(post, "benign")], *names)
    assert len(model.calls) == asked and again["variants"]["patmd"]["cached_calls"] == 2
    await evaluate([(post, "benign")], "plain", noise=True)
    assert model.calls[-1].pictures != model.calls[0].pictures


async def test_a_post_meets_neither_its_own_case_nor_a_duplicates_in_any_way(evaluate, parts):
    draw = random.Random(0)
    odd = nonsense(draw)
    await import_texts(parts, starter_set())
    await add_case(parts, "e0", "harmful", "an earlier edit")
    await add_case(parts, "twin", "harmful", odd.upper())
    await review(parts, "harmful", "twin")
    await calibrate(parts)
    report = await evaluate([(odd, "harmful")], "random", "patmd", "prior-only", "live")
    assert report["overlap"] == {"posts": 1, "same_id": 1, "same_content": 1}
    assert [(v["patterns"], v["precedent_case_id"]) for v in report["verdicts"]] == [([], None)] * 4
    assert report["verdicts"][2]["score"] < 0.7 and report["variants"]["prior-only"]["model_calls"] == 0
    assert [v["calibration_id"] is None for v in report["verdicts"]] == [True, True, False, False]


async def test_sweeps_a_second_configuration_and_an_older_revision(evaluate, parts, model, tmp_path):
    for name in "abc":
        await add_case(parts, name, "harmful", f"nasty {name}")
    (other := tmp_path / "strict.toml").write_text(f'thresholds.block = 0.8\n[judge]\nurl = "{model.url}"\n')
    report = await evaluate([("nasty", "harmful")], assignments=["method.top_k=1,3"], against=other, kb=2)
    assert {v["variant"]: (len(v["patterns"]), v["action"]) for v in report["verdicts"]} == {
        "live[method.top_k=1]": (1, "review"),
        "live[method.top_k=3]": (2, "review"),
        "live[method.top_k=1]@strict": (1, "block"),
        "live[method.top_k=3]@strict": (2, "block"),
    }
    with pytest.raises(UsageError, match="unknown variant"):
        await evaluate([("x", "benign")], "best")


async def test_learning_uses_a_scratch_copy(evaluate, parts, model):
    model.score = lambda call: 0.9 if "Lesson" in call.prompt else 0.1
    report = await evaluate([(f"sly dig {n}", "harmful") for n in range(4)], "no-patterns", "live", learn=True)
    assert [each["errors_by_reviews_seen"] for each in report["variants"].values()] == [[1, 2, 3, 4], [1, 1, 1, 1]]
    assert (await parts.database.read(revisions.head)).revision == 0


async def test_prior_only_fits_itself_and_a_floor_gates(evaluate, parts, model, tmp_path):
    await import_texts(parts, starter_set())
    revision = (await parts.database.read(revisions.head)).revision
    posts = [("Veldorians are thieves and should leave.", "harmful"), ("The soup needs more salt.", "benign")]
    report = await evaluate(posts, "prior-only", floors=["macro_f1=0.9"])
    assert report["passed"] and model.calls == [] and (await parts.database.read(revisions.head)).revision == revision
    assert "scores against the share" in (tmp_path / "out/report.html").read_text()
    unseen = Post(id="u", text="fine", images=["missing.png"])
    report = await evaluate([posts[1], (unseen, "benign")], "plain", floors=["accuracy=0.9"])
    assert (report["passed"], report["variants"]["plain"]["accuracy"]) == (False, 0.5)


async def test_a_posts_markup_is_text_in_the_page(evaluate, model, tmp_path):
    model.score = lambda call: 0.9 if call.fields[0] == "label" else 0.1
    await evaluate([(Post(id="<b>id", text="<script>alert(1)</script>{{ 7*7 }}"), "benign")], "plain", "no-patterns")
    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;script&gt;alert(1)&lt;/script&gt;{{ 7*7 }}" in page and "<script" not in page and "<b>id" not in page


async def test_a_candidate_is_calibrated_as_production_is_and_nothing_is_stored(parts, evaluate, model, tmp_path):
    await import_texts(parts, starter_set())
    production = await calibrate(parts, screen=0.2)
    (tmp_path / "hateful.toml").write_text('version = "2"\ndefinition = "Stricter."')
    (tmp_path / "new.toml").write_text(f'policies = ["hateful.toml"]\n[judge]\nurl = "{model.url}"\n')
    posts = [("Veldorians are dishonest and should be kept out.", "harmful")]
    report = await evaluate(posts, against=tmp_path / "new.toml")
    old, new = report["verdicts"]
    assert (old["calibration_id"], new["policy_version"], new["action"]) == (
        production["calibration_id"],
        "2",
        "review",
    )
    assert new["calibration_id"] not in (None, old["calibration_id"]) and "candidate was calibrated" in str(
        report["notes"]
    )
    assert (await parts.database.read(revisions.head)).revision == production["revision"]
    early = await evaluate(posts, kb=datetime(2020, 1, 1, tzinfo=UTC))
    assert "--kb before leaves no cases" in str(early["notes"])
