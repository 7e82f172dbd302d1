"""The project as it is installed and linted."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.platform import ROOT

pytestmark = pytest.mark.heavy

BIN = Path(sys.executable).parent
PACKAGES = ("patmd", "detector", "kb_sync", "stream", "ops")
PROGRAM = """
import asyncio, sys, patmd

async def main():
    async with patmd.open(judge={"url": sys.argv[1]}) as moderator:
        print(patmd.__file__, (await moderator.judge(patmd.Post(id=1, text="nasty")))[0].action)

asyncio.run(main())
"""


@pytest.fixture
def source(tmp_path):
    """A copy of the working tree."""
    folder = tmp_path / "source"
    for name in PACKAGES:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "requirements.txt", "README.md", "LICENSE", "Makefile", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


def run(*command, folder, **options):
    return subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True, **options)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_it_can_be_installed_and_imported(origin, source, tmp_path, model):
    if origin == "wheel":
        run(BIN / "uv", "build", "--system-certs", "--wheel", folder=source, check=True)
        [requirement] = source.glob("dist/*.whl")
    else:
        for step in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=t", "-c", "user.email=t@example.com", "commit", "-m", "t"],
        ):
            run("git", *step, folder=source, check=True)
        requirement = f"git+{source.as_uri()}"
    target = tmp_path / "site"
    install = ("pip", "install", "--system-certs", "--no-deps", "-p", sys.executable, "--target", target, requirement)
    run(BIN / "uv", *install, folder=tmp_path, check=True)
    assert all((target / name / "py.typed").exists() for name in PACKAGES)
    done = run(sys.executable, "-c", PROGRAM, model.url, folder=tmp_path, env=os.environ | {"PYTHONPATH": str(target)})
    assert done.stdout.split() == [str(target / "patmd/__init__.py"), "review"], done.stderr


@pytest.mark.parametrize(
    "code",
    [None, "import sqlalchemy", "from detector.store import tables", "def f(c):\n    c.exec_driver_sql('SELECT 1')"],
)
def test_lint_fails_on_a_query_outside_the_store(code, source):
    if code:
        (source / "kb_sync/stray.py").write_text(code)
    done = run("make", "lint-queries", f"VENV={BIN.parent}", "-o", BIN.parent / ".ready", folder=source)
    assert (done.returncode != 0, "stray" in done.stdout) == (bool(code), bool(code)), done.stdout + done.stderr
