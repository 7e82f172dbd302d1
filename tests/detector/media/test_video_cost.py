"""A video's memory, with the real Whisper, in a process of its own. Run with -s for the figures."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.large_files import minute_of_video

pytestmark = [pytest.mark.heavy, pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")]

SCRIPT = """
import asyncio, json, re, sys
from pathlib import Path
import psutil
from tests.support.loader import new_loader
from detector.messages import Post

def megabytes(name, pid="self"):
    found = re.search(name + r":\\s*(\\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1000 if found else 0

async def measure(loader, name):
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, decoder = megabytes("VmRSS"), 0
    loading = asyncio.create_task(loader.load(Post(id="p", videos=[name]), Path(sys.argv[1])))
    while not loading.done():
        try:
            decoder = max(decoder, *(megabytes("VmHWM", child.pid) for child in psutil.Process().children()), 0)
        except OSError:
            pass
        await asyncio.wait([loading], timeout=0.2)
    content = loading.result()
    return {
        "megabytes": megabytes("VmHWM") - before + decoder,
        "codes": [problem.code for problem in content.unseen],
        "pictures": len(content.pictures),
        "speech": content.speech,
    }

async def main():
    loader = new_loader()
    loader._viewer._transcriber._load()
    print(json.dumps(await measure(loader, sys.argv[2])))

asyncio.run(main())
"""


def test_a_minute_of_720p_with_speech_throughout(tmp_path):
    (tmp_path / "minute").write_bytes(minute_of_video())
    environment = os.environ | {"OMP_WAIT_POLICY": "PASSIVE"}  # As the command sets it.
    command = [sys.executable, "-c", SCRIPT, tmp_path, "minute"]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[3], env=environment, text=True)
    print(output)
    minute = json.loads(output.splitlines()[-1])
    assert minute["codes"] == [] and minute["pictures"] >= 3 and minute["speech"].count("river") >= 9
    assert minute["megabytes"] < 1000
