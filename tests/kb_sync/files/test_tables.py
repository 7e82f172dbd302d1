import csv
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from detector.errors import BadInput
from kb_sync.files.options import FileOptions, Reject
from kb_sync.files.posts import read_posts

CLEAN = 'id,text,label\n1,"Café, then ""tea""",0\n2,"two\nlines",1\n3, spaced ,0\n'
POSTS = [("1", 'Café, then "tea"', "benign"), ("2", "two\nlines", "harmful"), ("3", " spaced ", "benign")]
QUICK = settings(
    derandomize=True, max_examples=100, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


ROWS = list(csv.reader(io.StringIO(CLEAN)))
SPELLINGS = {
    "clean": CLEAN,
    "semicolons": table(ROWS, delimiter=";"),
    "tabs": table(ROWS, delimiter="\t"),
    "bars": table(ROWS, delimiter="|"),
    "all quoted": table(ROWS, quoting=csv.QUOTE_ALL),
    "old Mac": 'id,text,label\r1,"Café, then ""tea""",0\r2,"two\nlines",1\r3, spaced ,0',
    "sep line": "sep=;\r\n" + table(ROWS, delimiter=";"),
    "header case": CLEAN.replace("id,text,label", " ID ,Text,LABEL "),
    "title": "Posts, March\n\n" + CLEAN,
    "title that is a column's name": "Text,,\n" + CLEAN,
    "empty rows and columns": table([[], *[["", *row, ""] for row in ROWS], [""] * 5, ["  "]]),
    "padded": 'id, text, label\n1, "Café, then ""tea""", 0\n2, "two\nlines", 1\n3, " spaced ", 0\n',
    "floats": table([ROWS[0], *[[row[0] + ".0", row[1], row[2] + ".0"] for row in ROWS[1:]]]),
    "repeated header": table([*ROWS[:2], ROWS[0], *ROWS[2:]]),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")},
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_clean_result(brief, spelling):
    assert brief(SPELLINGS[spelling]) == POSTS


@QUICK
@given(st.lists(st.text('ab ,;"\t\n\ré\u2028', max_size=12), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_what_a_csv_writer_wrote_is_read_back(brief, texts, separator):
    rows = [[str(number), text, "1"] for number, text in enumerate(texts)]
    content = table([["id", "text", "label"], *rows], delimiter=separator)
    assert brief(content) == [(number, text, "harmful") for number, text, _ in rows]


@QUICK
@given(
    st.lists(st.text('ab "', max_size=6), min_size=2, max_size=6),
    st.sampled_from(",\t"),
    st.permutations(["id", "text", "label"]) | st.permutations(["text", "label"]),
    st.sampled_from(["0", "benign"]),
)
def test_no_row_vanishes_silently(read, texts, separator, header, label):
    rows = [{"id": f"p{number}", "text": text, "label": label} for number, text in enumerate(texts)]
    lines = [separator.join(header)] + [separator.join(row[name] for name in header) for row in rows]
    try:
        items = read("\n".join(lines))
    except BadInput as error:
        assert separator == "," and "opens with a quote" in str(error)
        return
    seen = []
    for item in items:
        is_text = isinstance(item, Reject) and isinstance(item.raw, str)
        seen += range(item.number, item.number + 1 + (item.raw.count("\n") if is_text else 0))
    assert seen == list(range(2, len(lines) + 1))


def test_an_unclosed_quote_stops_a_csv_at_its_line(read):
    with pytest.raises(BadInput, match=r'line 3: a cell opens with a quote.*write each quote inside it as ""'):
        read('id,text,label\n0,fine,1\n1,"oops,0\n2,fine,1\n3,"a, b",0\n')


def test_a_tsv_with_no_quoting_keeps_its_quotes(read):
    texts = ['"Hi" she said', '"never closed', "fine", 'a 5" nail', '"nor this', "last"]
    assert [row.post.text for row in read("text\tlabel\n" + "".join(f"{text}\t0\n" for text in texts))] == texts


def test_quotes_that_pair_up_across_rows_reject_those_lines(read):
    joined, last = read('id,text,label\n1,"oops,0\n2,fine,1\n3,a nail of 5",0\n4,a 5" nail,0\n')
    assert "lines 2 to 4" in joined.reason
    assert last.post.text == 'a 5" nail'


def test_a_damaged_header_is_named(read):
    with pytest.raises(BadInput, match=r"line 1.*quote"):
        read('"id,text,label\n1,a,0\n')


def test_two_lines_that_may_be_one_row_or_two_are_rejected(brief):
    assert brief('id,text\n1,"a\n2,b"\n3,c\n', labelled=False) == [2, ("3", "c", None)]


def test_prose_with_commas_in_a_multi_line_cell_is_one_cell(brief):
    text = "Dear all,\nwell, well\nbye,"
    assert brief(f'id,text\n1,"{text}"\n', labelled=False) == [("1", text, None)]


@pytest.mark.parametrize("text", ["Hi all,\nThanks, Bob", "well, no\nit cost 1,000 dollars", "\nNo, it is not, really"])
@pytest.mark.parametrize("header", [["label", "text"], ["text", "label"], ["id", "text", "label"]])
def test_prose_is_not_taken_for_rows(read, header, text):
    row = {"id": "p1", "text": text, "label": "not harmful"}
    assert read(table([header, [row[name] for name in header]]))[0].post.text == text


def test_rows_are_not_swallowed_where_the_text_comes_first(brief):
    assert brief('text,label\n"one,benign\ntwo,harmful\nthree",benign\n') == [2]
    assert brief('text,label\n"soup,bread\nsalt,pepper\nend",0\n')[0][1] == "soup,bread\nsalt,pepper\nend"


def test_a_row_with_too_many_cells_is_rejected_at_its_line(brief):
    assert brief('id,label,text\n1,0,"a\nb"\n2,0,one, two\nrest\n')[1:] == [4, 5]


def test_long_cells_and_odd_characters_are_kept(brief):
    text = "a\0b\u2028c\x0c" + "x" * 300_000
    assert brief(f"id,text,label\n1,{text},0\n") == [("1", text, "benign")]


def test_a_single_column_keeps_its_commas(read):
    assert [row.post.text for row in read("text\nyes, please\nno\n", labelled=False)] == ["yes, please", "no"]


def test_another_script_in_a_code_page(brief):
    text = "Сегодня хорошая погода и мы идём гулять в парк"
    assert brief(f"id;text;label\n1;{text};0\n".encode("cp1251")) == [("1", text, "benign")]


def test_a_given_encoding_overrides_the_guess(write):
    path = write("id,text,label\n1,café,0\n".encode("mac-roman"))
    file = read_posts(path, FileOptions(encoding="mac-roman"), labelled=True)
    assert (file.encoding, [row.post.text for row in file]) == ("mac-roman", ["café"])


def test_a_row_outside_the_given_encoding_is_rejected_alone(read):
    good, bad = read("id,text,label\n1,café,0\n".encode() + b"2,caf\xe9,0\n", encoding="utf-8")
    assert (good.post.text, bad.number, bad.raw) == ("café", 3, "2,caf\ufffd,0")
    assert "utf-8" in bad.reason
    assert "--encoding" in bad.reason


def test_an_id_that_may_have_lost_digits_is_rejected(brief):
    assert brief("id,text,label\n8.00000E+17,a,0\n12.0,b,0\n") == [2, ("12", "b", "benign")]


def test_dotted_ids_are_left_alone(read):
    assert [row.post.id for row in read("id,text,label\n1.1,a,0\n2.000,b,0\n")] == ["1.1", "2.000"]


def test_image_is_another_name_for_images_in_a_map(read):
    assert read("text,Pic,label\na,1.png,0\n", columns={"image": "Pic"})[0].post.images == ["1.png"]


def test_made_ids_do_not_depend_on_position(read):
    rows = "hello,a.png,0\nagain,a.png,0\nno picture,,1\n"
    ids = [row.post.id for row in read("text,image,label\n" + rows)]
    assert ids[0] == "a.png"
    assert len(set(ids)) == 3
    assert [row.post.id for row in read("Title\n\ntext,image,label\n,,\n" + rows)] == ids


@pytest.mark.parametrize(
    ("cell", "images"),
    [
        ("a.png; b c.jpg", ["a.png", "b c.jpg"]),
        ("['a.png', 'b.png']", ["a.png", "b.png"]),
        ("https://x.test/w_1,h_2/a.png|https://x.test/b", ["https://x.test/w_1,h_2/a.png", "https://x.test/b"]),
        ("data:image/png;base64,AAAA", ["data:image/png;base64,AAAA"]),
        ("", []),
    ],
)
def test_images_in_a_cell(read, cell, images):
    assert read(table([["text", "images", "label"], ["a", cell, "0"]]))[0].post.images == images


def test_only_a_native_table_sets_the_posts_other_fields(read):
    rest = ',version,policies,meta,remarks\n1,a,2,hateful;harmful,"{""k"": 1}",x\n'
    native, foreign = (read(f"id,{name}{rest}", labelled=False)[0].post for name in ("text", "body"))
    assert (native.version, native.policies, native.meta) == (2, ["hateful", "harmful"], {"k": 1})
    assert (foreign.version, native.unknown_fields, foreign.unknown_fields) == (None, [], [])


def test_map_settles_a_choice_between_columns(brief):
    content = "Ref,Body,Caption,Outcome\n7,a,b,removed\n"
    with pytest.raises(BadInput, match=r"'Body' or 'Caption'.*--map text=Body"):
        brief(content)
    columns = {"id": "ref", "text": "caption", "label": "Outcome"}
    assert brief(content, columns=columns, labels={"removed": "harmful"}) == [("7", "b\na", "harmful")]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        (" \n\n", {}, "is empty"),
        ("[]", {}, "is empty"),
        ("id,text,label\n", {}, "no rows"),
        (bytes(range(256)) * 4, {}, "binary"),
        (b"\x1f\x8b\x08\x00", {}, "binary"),
        ("id,text,label\n1,a,0\n", {"encoding": "utf-16"}, "line 1.*--encoding"),
        (b"PK\x03\x04 cut short", {}, "xlsx"),
        ("Report\nRef,Words\n1,a\n", {}, r"'Ref', 'Words'.*--map text=COLUMN"),
        ("Ref,Words\n1,a\n2,message\n", {}, "'Ref', 'Words'"),
        ("id,words,deleted\n1,a,0\n", {}, "no text or image column"),
        ("id,text\n1,a\n", {}, r"no label column.*'id', 'text'.*--map label=COLUMN"),
        ("text,text,label\na,b,0\n", {}, "--map text="),
        ("id,text,label\n1,a,0\n", {"columns": {"text": "Body"}}, "no column 'Body'"),
    ],
)
def test_a_fault_of_the_whole_file_names_its_cause(read, content, options, message):
    with pytest.raises(BadInput, match=message):
        read(content, **options)


def test_a_stray_quote_leaves_the_quoted_cells_after_it_whole(read):
    rows = read('text\n"hello there\nplain\n"nice day\nfor soup"\n"she said ""hi"""\n', labelled=False)
    assert [row.post.text for row in rows] == ['"hello there', "plain", "nice day\nfor soup", 'she said "hi"']
