import pytest

from kb_sync.files.options import FileOptions
from kb_sync.files.posts import Row, read_posts


@pytest.fixture
def write(tmp_path):
    def write(content, name="posts"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read(write):
    def read(content, *, labelled=True, **options):
        return list(read_posts(write(content), FileOptions(**options), labelled=labelled))

    return read


@pytest.fixture
def brief(read):
    """Each post as (id, text, label), and each reject as its row number."""

    def brief(content, **options):
        items = read(content, **options)
        return [(item.post.id, item.post.text, item.label) if isinstance(item, Row) else item.number for item in items]

    return brief
