"""The tutorial's commands run as written, and do what its prose says. A scripted server stands in for the judge."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.support.platform import ROOT, Installation
from tests.support.services import missing

PAGE = ROOT / "docs/tutorial.md"


def sections():
    """The page's text by step number. What comes before the first step is number 0."""
    opening, *steps = re.split(r"^## \d+\. ", PAGE.read_text(), flags=re.MULTILINE)
    return [opening, *steps]


def fenced(section, language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", section, re.DOTALL | re.MULTILINE))


def objects(output):
    """The JSON objects that jq printed, on one line each or on several."""
    return [json.loads(text) for text in re.findall(r"^\{(?:[^\n]+|\n.*?^)\}$", output, re.DOTALL | re.MULTILINE)]


@pytest.fixture
def outputs(tmp_path, model, patmd):
    """Runs the steps in one shell, as a reader would, and gives what each printed."""
    if not shutil.which("jq"):
        missing("the tutorial's commands need jq")
    model.score = lambda call: 0.9 if "is a slur" in call.prompt and "gran" not in call.text else 0.1
    shutil.copytree(ROOT / "docs/examples", tmp_path / "docs/examples")
    script = ["set -euo pipefail", f'patmd() {{ {shlex.quote(sys.executable)} -m ops "$@"; }}']
    files = []
    for number, section in enumerate(sections()):
        files.append(tmp_path / f"step-{number}.out")
        script.append(f"{{\n{fenced(section, 'sh')}}} > {shlex.quote(str(files[-1]))}")
    done = subprocess.run(
        ["bash", "-c", "\n".join(script)], cwd=tmp_path, env=patmd.environment(), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return [file.read_text() for file in files]


def test_the_tutorial_does_what_it_says(outputs, model, tmp_path):
    _, judged, corrected, later, calibrated, erased = outputs
    page = sections()

    assert [each["action"] for each in objects(judged)] == ["allow", "allow"]

    [case] = objects(corrected)
    [writing] = model.of_kind("pattern")
    assert "is a slur here" in writing.prompt
    assert (case["label"], case["pattern"]) == ("harmful", model.pattern(writing))

    def outline(verdicts):
        return [[each[name] for name in ("post_id", "action", "decided_by", "shown")] for each in verdicts]

    assert outline(objects(later)) == outline(objects(fenced(page[3], "json")))
    assert objects(later)[0] == objects(fenced(page[3], "json"))[0]
    assert not any("TEAPOTS" in call.text for call in model.calls)
    assert any(call.text.startswith("This street") and case["pattern"] in call.prompt for call in model.calls)

    assert re.search(r"^added +48$", calibrated, re.MULTILINE)
    assert "the 10 judged" in calibrated
    assert "Leave thresholds.block unset" in calibrated

    assert erased == fenced(page[5], "text")
    kept = Installation(tmp_path / "build/tutorial").run("kb", "export").stdout
    assert "Veldorian pottery" in kept
    assert "on the council" not in kept
    assert "is a slur" not in kept
