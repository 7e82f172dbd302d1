import pytest

from kb_sync.files.options import FileOptions
from kb_sync.files.posts import read_posts

# For each: the file, its content, the image, and the post's id and text. Every row is harmful.
BENCHMARKS = {
    "JSON Lines (GOAT-Bench)": (
        "sarcasm/test.jsonl",
        '{"id":"1","img":"1.png","label":"1","text":"nice soup"}\n',
        "sarcasm/images/1.png",
        ("1", "nice soup"),
    ),
    "JSON Lines (Hateful Memes)": (
        "train.jsonl",
        '{"id":"1","img":"img/1.png","label":1,"text":"nice soup"}\n',
        "img/1.png",
        ("1", "nice soup"),
    ),
    "JSON Lines (HarMeme)": (
        "annotations/train.jsonl",
        '{"id":"a","image":"a.png","labels":["somewhat harmful","individual"],"text":"nice soup"}\n',
        "images/a.png",
        ("a", "nice soup"),
    ),
    "CSV (MultiOFF)": (
        "Split Dataset/Training_meme_dataset.csv",
        "image_name,sentence,label\r\nab.png,nice soup,offensive\r\n",
        "Labelled Images/ab.png",
        ("ab.png", "nice soup"),
    ),
    "TSV (MAMI)": (
        "TRAINING/training.csv",
        'file_name\tmisogynous\tshaming\tText Transcription\n1.jpg\t1\t0\t"nice" soup, "she said\n',
        "TRAINING/1.jpg",
        ("1.jpg", '"nice" soup, "she said'),
    ),
    "JSON (MMSD2.0)": (
        "text_json_final/train.json",
        '[{"image_id":800000000000000001,"text":"nice soup","label":1}]',
        "dataset_image/800000000000000001.jpg",
        ("800000000000000001", "nice soup"),
    ),
}


@pytest.mark.parametrize("policy", [None, "hateful"])
@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_benchmark_is_read_unaided(write, name, policy):
    path, content, image, post = BENCHMARKS[name]
    image = write(b"", image)
    file = read_posts(write(content, path), FileOptions(policy=policy), labelled=True)
    [row] = file
    assert (file.format, (row.post.id, row.post.text), row.label) == (name, post, "harmful")
    assert [file.folder / path for path in row.post.images] == [image]
    assert row.post.unknown_fields == []


@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_benchmarks_label_stays_off_an_unlabelled_post(write, name):
    file = read_posts(write(BENCHMARKS[name][1]), FileOptions(), labelled=False)
    assert [(row.label, row.post.unknown_fields) for row in file] == [(None, [])]
    assert "label" not in file.columns


def test_stray_quotes_in_tab_separated_rows_do_not_pair_up(write):
    content = 'file_name\tmisogynous\tText Transcription\n1.jpg\t0\t"one\n2.jpg\t1\ttwo"\n'
    file = read_posts(write(content), FileOptions(), labelled=True)
    assert [row.post.text for row in file] == ['"one', 'two"']
    assert file.columns == {"text": "Text Transcription", "images": "file_name", "label": "misogynous"}


def test_the_images_flag(write):
    folder = write(b"", "elsewhere/1.png").parent
    write(b"", "elsewhere/sub/2.png")
    path = write("text,image\na,img/1.png\nb,sub\\2.png\nc,img/gone.png\nd,https://x.test/1.png\n")
    file = read_posts(path, FileOptions(images=folder), labelled=False)
    assert file.folder == folder
    assert [row.post.images[0] for row in file] == ["1.png", "sub/2.png", "img/gone.png", "https://x.test/1.png"]
