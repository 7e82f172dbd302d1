"""The commands of "Handling a raid" run as written, against a running worker. A scripted server is the judge."""

import asyncio
import re
import shlex
import shutil
import subprocess
import sys

from tests.support.platform import ROOT
from tests.support.team import actions, becomes, send
from tests.test_tutorial import fenced


async def test_the_page_does_what_it_says(api, patmd, model, tmp_path):
    model.score = lambda call: 0.9 if "is a slur" in call.prompt and "gran" not in call.text else 0.1
    shutil.copytree(ROOT / "docs/examples", tmp_path / "docs/examples")
    steps = re.split(r"^## \d+\. ", (ROOT / "docs/raid.md").read_text(), flags=re.MULTILINE)

    async def run(number):
        commands = fenced(steps[number], "sh").replace("localhost:8080", api.base_url.netloc.decode())
        script = f'set -e\npatmd() {{ {shlex.quote(sys.executable)} -m ops "$@"; }}\n{commands}'
        where = {"cwd": tmp_path, "env": patmd.environment() | {"no_proxy": "*"}, "text": True}
        return await asyncio.to_thread(subprocess.check_output, ["bash", "-c", script], **where)

    await run(0)
    assert await actions(api, "r1", "r2", "r3", "ok") == ["allow"] * 4
    assert (await run(1)).startswith(fenced(steps[1], "text"))
    await run(2)
    await becomes(api, r1="block", r2="review", r3="review", ok="allow")
    [verdict] = (await send(api, "new", "Kettles and teapots for my gran", author="u1"))["verdicts"]
    assert ([hold["code"] for hold in verdict["holds"]], verdict["author_removals"]) == (["watched"], 1)

    found = await run(4)
    assert "My gran collects teapots" in found and "children" not in found
    assert sorted(card["copies"] for card in (await api.get("/v1/queue")).json()["items"]) == [1, 1, 2]
    assert re.search(r"teapots +hateful +1 +0 +0 .*no longer watched", await run(5), re.DOTALL)
