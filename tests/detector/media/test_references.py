import base64
import os
import textwrap
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detector.errors import Unjudgeable
from detector.media import files

quick = settings(derandomize=True, deadline=None, database=None)


@quick
@given(st.binary(max_size=200), st.booleans(), st.booleans(), st.booleans(), st.sampled_from(["", "\n", "\r\n", " "]))
def test_every_spelling_of_base64_is_read(data, url_safe, padded, escaped, line_break):
    letters = (base64.urlsafe_b64encode if url_safe else base64.b64encode)(data).decode()
    lines = line_break.join(textwrap.wrap(letters if padded else letters.rstrip("="), 19))
    uri = f" DATA:image/png;charset=x;Base64,{quote(lines) if escaped else lines}"
    assert files.read(uri, None, 200) == data


def test_a_long_percent_encoded_data_uri_is_read():
    data = bytes(range(256)) * 500
    assert files.read(f"data:image/png,{quote(data)}", None, len(data)) == data


@quick
@given(st.sampled_from(["", "data:", "data:;base64,", "http://", "http://[", "file:"]), st.text(st.characters()))
def test_any_reference_is_read_or_refused_and_has_a_printable_name(start, rest):
    try:
        assert len(files.read(start + rest, None, 10)) <= 10
    except Unjudgeable as error:
        assert error.code in ("image_bad_reference", "image_too_many_bytes")
    assert (files.describe(start + rest, None) or "").isprintable()


@pytest.mark.parametrize("uri", ["data:image/png;base64", "data:;base64,A", "data:;base64,AA!A", "data:;base64,\ud800"])
async def test_a_bad_data_uri_is_named_but_not_repeated(load, uri):
    (problem,) = (await load(uri)).unseen
    assert problem.code == "image_bad_reference"
    assert problem.message.startswith("image 1 (a data URI): ")


async def test_without_a_folder_no_file_is_read(load, png, tmp_path, monkeypatch):
    path = tmp_path / "a.png"
    path.write_bytes(png)
    monkeypatch.chdir(tmp_path)
    content = await load(str(path), "a.png", path.as_uri(), f"file:{path}")
    assert not content.pictures
    assert [problem.code for problem in content.unseen] == ["image_bad_reference"] * 4


async def test_with_a_folder_a_path_is_absolute_or_relative_to_it(load, png, tmp_path):
    (tmp_path / "a b.jpg").write_bytes(png)
    (tmp_path / "posts").mkdir()
    content = await load(str(tmp_path / "a b.jpg"), "../a b.jpg", folder=tmp_path / "posts")
    assert (len(content.pictures), content.unseen) == (2, ())


async def test_a_missing_file_is_named(load, tmp_path):
    (problem,) = (await load("gone.png", folder=tmp_path)).unseen
    assert problem.code == "image_file_unreadable"
    assert str(tmp_path / "gone.png") in problem.message
    assert "No such file" in problem.message


async def test_paths_that_are_no_files_are_refused(load, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    content = await load("pipe", ".", "x" * 5000, "a\0b", "\ud800", "", "s3://key:secret@bucket/a", folder=tmp_path)
    assert [problem.code for problem in content.unseen] == ["image_file_unreadable"] * 3 + ["image_bad_reference"] * 4
    assert all(len(problem.message) < 600 and "secret" not in problem.message for problem in content.unseen)


async def test_the_size_cap_is_exact(load, png, tmp_path):
    (tmp_path / "a.png").write_bytes(png)
    assert not (await load(png, "a.png", folder=tmp_path, max_bytes=len(png))).unseen
    content = await load(png, "a.png", folder=tmp_path, max_bytes=len(png) - 1)
    assert [problem.code for problem in content.unseen] == ["image_too_many_bytes"] * 2
