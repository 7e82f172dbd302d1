"""The console's scripts fit `/openapi.json`. Only this check needs Node: the scripts are served as they are written."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.services import missing

ROOT = Path(__file__).parents[3]
BUILD = ROOT / "build" / "console"
TOOLS = ["typescript@5.9.3", "openapi-typescript@7.13.0"]


def run(*command):
    return subprocess.run(command, cwd=BUILD, capture_output=True, text=True)


def errors_against(document):
    (BUILD / "openapi.json").write_text(json.dumps(document))
    made = run(
        "npx", "--no", "--", "openapi-typescript", "openapi.json", "--default-non-nullable=false", "-o", "openapi.d.ts"
    )
    assert made.returncode == 0, made.stderr
    checked = run("npx", "--no", "--", "tsc", "--project", ROOT / "ops" / "http")
    assert bool(checked.returncode) == bool(checked.stdout), checked.stderr
    return checked.stdout


@pytest.mark.heavy
async def test_the_scripts_fit_the_api_and_a_changed_field_parameter_or_route_is_noticed(api):
    if not shutil.which("npm"):
        missing("Node isn't installed")
    BUILD.mkdir(parents=True, exist_ok=True)
    installed = run("npm", "install", "--prefix", ".", "--no-package-lock", "--ignore-scripts", "--no-audit", *TOOLS)
    assert installed.returncode == 0, installed.stderr

    changed = (await api.get("/openapi.json")).json()
    schemas, paths = changed["components"]["schemas"], changed["paths"]
    del schemas["ShownCard"]["properties"]["escalated"], paths["/v1/reviewers"]
    schemas["Watching"]["properties"]["term"]["type"] = "integer"
    paths["/v1/queue/skip"]["post"]["parameters"][0]["name"] = "renamed"
    errors = errors_against(changed)
    for file, cause in {"card": "escalated", "lookup": "/v1/reviewers", "watch": "term", "queue": "renamed"}.items():
        assert f"console/{file}.js" in errors and cause in errors

    assert errors_against((await api.get("/openapi.json")).json()) == ""
