"""What a reply's context and the words in pictures add. Usage: `python -m benchmarks.whole_post DATA SCENARIO…`."""

import asyncio
import json

from sklearn.metrics import roc_auc_score

from benchmarks.sets import DATA, KEPT, calibrate, macro_f1, main, post, rows, taught, verdicts
from ops.settings import Settings
from ops.wiring import open_parts


def figures(some, found):
    scored = [
        (row["label"] == "harmful", each.score) for row, each in zip(some, found, strict=True) if each.score is not None
    ]
    return {
        "rows": len(some),
        "AUROC": round(roc_auc_score(*zip(*scored, strict=True)), 3),
        "macro-F1": macro_f1(some, found),
    }


async def by_cases(name, train, val):
    async with taught(name, train, lambda call: 0.5) as parts:
        await calibrate(parts, limit=0)
        return figures(val, await verdicts(parts, val, cases_only=True))


async def context_for_cases(name):
    """patmd embeds the reply alone. The other way to do it is to embed its parent's words after it."""

    def joined(row):
        return row | {"text": "\n".join([row["text"], *(each["text"] for each in row["context"])]), "context": []}

    train, val = rows(name, "train"), rows(name, "val")
    return {
        "without": await by_cases(name, *([row | {"context": []} for row in some] for some in (train, val))),
        "with": await by_cases(name, train, val),
        "embedded together": await by_cases(name, *([*map(joined, some)] for some in (train, val))),
    }


async def context_for_judge(name):
    """The built-in judge, with no cases and no quick look."""
    val = rows(name, "val", 200)
    async with open_parts(Settings(data_dir=KEPT / "no-cases", policies=[str(DATA / name / "policy.toml")])) as parts:
        only = {"quick": None, "judge": parts.judge.for_scores()}
        alone = await verdicts(parts, [row | {"context": []} for row in val], **only)
        return {"without": figures(val, alone), "with": figures(val, await verdicts(parts, val, **only))}


async def lettering(name):
    """With no text, the words that were read are all that the encoder gets, so they can stand in the text's place."""
    train, val, file = rows(name, "train", 500), rows(name, "val"), KEPT / f"{name}-ocr.json"
    if not file.exists():
        async with open_parts(Settings(data_dir=KEPT / "no-cases", media={"ocr": True})) as parts:
            found = {row["id"]: (await parts.media.load(post(row), DATA)).lettering for row in [*train, *val]}
        file.write_text(json.dumps(found))
    read = json.loads(file.read_text())
    texts = {"no words": lambda row: "", "OCR": lambda row: read[row["id"]], "the set's text": lambda row: row["text"]}
    return {
        way: await by_cases(name, *([row | {"text": text(row)} for row in some] for some in (train, val)))
        for way, text in texts.items()
    }


if __name__ == "__main__":
    asyncio.run(main({context_for_cases: ["replies"], context_for_judge: ["replies"], lettering: ["harm-c"]}))
