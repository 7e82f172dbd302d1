"""Columns that hold content, besides those that were chosen."""

import json
from pathlib import Path

import pytest

from detector.errors import BadInput
from kb_sync.files.cells import images_in_cell
from kb_sync.files.options import FileOptions
from kb_sync.files.posts import read_posts

A, CLIP = "https://files.example/a.png", "https://files.example/c.mp4"


def test_a_chat_exports_attachments_are_its_images():
    rows = read_posts(Path(__file__).with_name("chat-export.csv"), FileOptions(), labelled=False)
    assert [(row.post.text, row.post.images, row.post.unseen) for row in rows] == [
        ("look at this", ["https://files.example/meme.png"], []),
        ("and these", [A, "https://files.example/b.png"], []),
    ]
    assert rows.other_content == ["Attachments"]


def test_a_cell_of_mixed_attachments(read):
    [row] = read(f'Body,Attachments\nHi,"{A}, {CLIP}, https://files.example/d.pdf"\n', labelled=False)
    assert (row.post.images, row.post.videos) == ([A], [CLIP])
    assert row.post.unseen == ["an attachment in the field 'Attachments'"]


def test_titles_further_images_and_addresses_under_any_name(read):
    [row] = read(f"Title,Body,Image,Image 2,Anhang,Avatar,Likes\nVile,Hi,a.png,b.png,{CLIP},{A},3\n", labelled=False)
    assert (row.post.text, row.post.images, row.post.unknown_fields) == ("Vile\nHi", ["a.png", "b.png"], [])
    assert row.post.unseen == ["a video in the field 'Anhang'"]


@pytest.mark.parametrize("content", ["text,clean\nVile,Hi\n", '{"text": "Vile", "clean": "Hi"}\n'])
def test_a_column_that_was_passed_over_is_read_unless_ignored(content, read):
    assert read(content, labelled=False, columns={"text": "clean"})[0].post.text == "Hi\nVile"
    options = FileOptions.from_flags(["text=clean", "ignore=Text", "ignore=other"], [])
    assert read(content, labelled=False, columns=options.columns, ignored=options.ignored)[0].post.text == "Hi"


def test_a_labellers_comment_is_no_part_of_the_post(read):
    assert read("text,label,comment,label_text\nHi,1,plainly rude,harmful\n")[0].post.text == "Hi"


def test_what_an_expression_leaves_of_an_object_is_unseen(read):
    line = json.dumps({"post": {"id": "x", "title": "Vile", "body": "Hi"}}) + "\n"
    assert read(line, labelled=False, columns={"text": "post.[title, body]"})[0].post.unseen == []
    assert read(line, labelled=False, columns={"text": "post.body"})[0].post.unseen == ["text in the field 'post'"]


def test_context_with_only_a_video_or_past_the_limit_is_unseen(read):
    lines = [json.dumps({"text": "Hi", "context": context}) for context in ([{"videos": [CLIP]}], ["No"] * 5000)]
    assert [row.post.unseen for row in read("\n".join(lines), labelled=False)] == [
        ["a video in the post that it answers"],
        ["context of over 1,000 entries"],
    ]


def test_a_cell_with_a_long_run_of_spaces():
    assert images_in_cell(A + " " * 100_000 + "| " + A) == [A, A]


def test_many_rows_that_each_leave_a_quote_open(read):
    with pytest.raises(BadInput, match="line 2: a cell opens with a quote"):
        read("id,text\n" + 'a","b\n' * 20_000 + "7,Hi\n", labelled=False)


def test_columns_that_hint_at_content_are_read_and_facts_about_it_are_not(read):
    header = "text,Poll Options,text_en,Cover,text_length,tweet_sentiment,video_quality,thumbnail"
    [row] = read(f"{header}\nHi,Vile,Hello,a.png,2,negative,hd,self\n", labelled=False)
    assert (row.post.text, row.post.images, row.post.unseen) == ("Hi\nVile\nHello", ["a.png"], [])


def test_a_type_column_says_what_a_url_is(read):
    rows = read("text,type,url\nHi,image,https://files.example/1\nHo,link,https://files.example/2\n", labelled=False)
    assert [row.post.images for row in rows] == [["https://files.example/1"], []]


def test_an_encoded_part_of_a_joined_text_is_unseen(read):
    content = json.dumps({"post": {"title": "Hi", "body": "YSBuYXN0eSByZW1hcms="}}) + "\n"
    [row] = read(content, labelled=False, columns={"text": "post.[title, body]"})
    assert row.post.unseen == ["text that seems to be bytes in base64 or hex"]
