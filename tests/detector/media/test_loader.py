import asyncio
import subprocess
import sys
import threading
from pathlib import Path

from aiohttp import web

from detector.content import MAX_PICTURES, digest
from detector.media import failures
from detector.media.files import Seen
from detector.messages import Post

ROOT = Path(__file__).parents[3]


async def test_the_rest_is_loaded_around_what_cannot_be_seen(load, png):
    content = await load(b"<html>", png, "nowhere", text="hello")
    assert (content.text, len(content.pictures)) == ("hello", 1)
    assert content.sources == (digest(b"<html>"), digest(png), digest("nowhere"))
    assert [problem.code for problem in content.unseen] == ["image_unsupported", "image_bad_reference"]
    assert [problem.message[:7] for problem in content.unseen] == ["image 1", "image 3"]


async def test_text_is_cut_only_past_the_limit(load):
    text = "a\0\ud800😀ש"
    whole, cut = await load(text=text, max_text_chars=5), await load(text=text, max_text_chars=4)
    assert (whole.text, whole.unseen) == (text, ())
    assert (cut.text, cut.unseen[0].code) == (text[:4], "text_too_long")


async def test_text_is_never_taken_for_a_path_or_url(load, serve, png, tmp_path):
    server = await serve(lambda request: web.Response(body=png))
    (tmp_path / "a.png").write_bytes(png)
    for text in (f"{server.url}/a.png", str(tmp_path / "a.png")):
        content = await load(text=text, folder=tmp_path, allow_hosts=["cdn.test"])
        assert (content.text, content.pictures, server.requests) == (text, (), [])


async def test_images_past_the_limit_are_unseen_but_have_sources(load, png):
    content = await load(png, png, "third", max_images=2)
    assert (len(content.pictures), content.sources[2]) == (2, digest("third"))
    assert [problem.code for problem in content.unseen] == ["too_many_images"]


async def test_no_setting_gives_more_than_the_most_pictures(load, png):
    content = await load(*[png] * 70, max_images=100)
    assert (len(content.pictures), len(content.sources)) == (MAX_PICTURES, 70)
    assert [problem.code for problem in content.unseen] == ["too_many_images"]


async def test_files_share_the_pictures_by_need_and_what_has_no_room_is_unseen(load, sample, png):
    slides = sample("slides.gif")
    fitting, crowded = await load(*[png] * 24, *[slides] * 5), await load(png, *[slides] * 20)
    assert (len(fitting.pictures), fitting.unseen) == (MAX_PICTURES, ())
    assert (len(crowded.pictures), [problem.code for problem in crowded.unseen]) == (61, ["too_many_pictures"] * 20)


async def test_slow_decoding_holds_back_downloads_and_costs_no_deadline(make_loader, serve, png, monkeypatch):
    go, decoding = threading.Event(), []

    def slow_decode(*arguments):
        decoding.append(threading.get_ident())
        go.wait(120)
        return Seen()

    monkeypatch.setattr("detector.media.images.decode", slow_decode)
    server = await serve(lambda request: web.Response(body=png))
    loader = make_loader(allow_hosts=["cdn.test"], fetch_concurrency=5, decode_concurrency=2, fetch_deadline_s=1.5)
    loads = asyncio.gather(*(loader.load(Post(id="p", images=[f"{server.url}/{n}"])) for n in range(64)))
    while len(server.requests) < 5 or len(decoding) < 2:
        await asyncio.sleep(0.01)
    await asyncio.sleep(1.7)  # Past the deadline of those that wait.
    in_progress = len(server.requests), len(decoding)
    go.set()
    assert {(content.sources, content.unseen) for content in await loads} == {((digest(png),), ())}
    assert in_progress == (5, 2)


async def test_one_post_with_many_slow_images_does_not_hold_up_another(make_loader, serve, png):
    server = await serve(lambda request: asyncio.Event().wait() if request.path == "/slow" else web.Response(body=png))
    loader = make_loader(allow_hosts=["cdn.test"], fetch_deadline_s=300)
    slow = asyncio.create_task(loader.load(Post(id="slow", images=[f"{server.url}/slow?{n}" for n in range(32)])))
    await asyncio.sleep(0.1)
    assert (await loader.load(Post(id="fast", images=[server.url]))).pictures
    # One that had timed out would have let a fifth be asked for.
    assert sum(request.path == "/slow" for request in server.requests) <= 4
    slow.cancel()
    await asyncio.wait([slow])


def test_the_settings_import_nothing_heavy():
    script = "import sys, detector.media.settings; print({'PIL', 'numpy', 'httpx'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == "set()\n"


def test_the_manual_has_every_code():
    manual = (ROOT / "docs/media.md").read_text()
    rows = [f"| `{code}` |" for name, code in vars(failures).items() if name.isupper() and name != "TEMPORARY"]
    assert [row for row in rows if row not in manual] == []
