"""Peak memory, each case in a process of its own. Run with -s for the figures."""

import json
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.large_files import black_png, large_jpeg

pytestmark = [pytest.mark.heavy, pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")]

# VmHWM, because `ru_maxrss` starts from the peak of the parent.
SCRIPT = """
import asyncio, json, re, sys
from pathlib import Path
from tests.support.loader import new_loader
from detector.messages import Post

async def main():
    loader = new_loader()
    posts = (loader.load(Post(id="p", images=[sys.argv[1]]), Path()) for _ in range(int(sys.argv[2])))
    return await asyncio.gather(*posts)

contents = asyncio.run(main())
print(json.dumps({
    "megabytes": int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) / 1000,
    "codes": sorted({problem.code for content in contents for problem in content.unseen}),
    "sizes": [picture.open().size for picture in contents[0].pictures],
}))
"""


@pytest.fixture
def measure(tmp_path):
    def measure(data, posts=1):
        (tmp_path / "image").write_bytes(data)
        command = [sys.executable, "-c", SCRIPT, tmp_path / "image", str(posts)]
        output = subprocess.check_output(command, cwd=Path(__file__).parents[3], text=True)
        print(output)
        return json.loads(output)

    return measure


def test_a_png_of_12000_by_12000_is_refused_before_it_is_decoded(measure):
    result = measure(black_png(12_000, channels=1), posts=64)
    assert result["codes"] == ["image_too_many_pixels"]
    assert result["megabytes"] < 150


def test_a_gif_frame_that_enlarges_the_canvas_is_refused_before_it_is_filled(measure):
    def frame(side):
        return b"!\xf9\4\x08\0\0\0\0," + struct.pack("<4H", 0, 0, side, side) + b"\0\2\2\x44\1\0"

    result = measure(b"GIF89a\1\0\1\0\x80\0\0\0\0\0\xff\xff\xff" + frame(1) + frame(9_000) + b";")
    assert result["codes"] == ["image_too_many_pixels"]
    assert result["megabytes"] < 150


def test_48_megapixel_photos_are_never_decoded_at_full_size(measure):
    result = measure(large_jpeg(), posts=4)
    assert (result["codes"], result["sizes"]) == ([], [[1536, 1152]])
    assert result["megabytes"] < 220


def test_the_largest_png_is_held_only_once(measure):
    result = measure(black_png(8_360, channels=4))
    assert (result["codes"], result["sizes"]) == ([], [[1536, 1536]])
    assert result["megabytes"] < 500
