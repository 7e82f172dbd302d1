import io

import pytest
from openpyxl import Workbook

from detector.errors import BadInput

HEADER = ["ID", "Text", "Label"]


def workbook(hidden=(), **sheets):
    book = Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title in hidden else "visible"
        for row in rows:
            sheet.append(row)
    data = io.BytesIO()
    book.save(data)
    return data.getvalue()


def test_the_table_is_found_below_a_title_on_a_later_sheet(read):
    rows = [["Report"], [], [None, *HEADER], [None, 1.0, 404, True], [], [None, "b", "x_x000D_\ny", 0]]
    found = read(workbook(notes=[["Comments"], ["none"]], data=rows))
    assert [(row.number, row.post.id, row.post.text, row.label) for row in found] == [
        (4, "1", "404", "harmful"),
        (6, "b", "x\r\ny", "benign"),
    ]


def test_text_that_was_taken_for_a_formula_is_kept(brief):
    assert brief(workbook(data=[HEADER, [1, "=D nice", 0]])) == [("1", "=D nice", "benign")]


def test_an_id_longer_than_a_spreadsheet_keeps_is_rejected(read):
    rounded, whole = read(workbook(data=[HEADER, [800000000000000001, "a", 0], ["800000000000000001", "a", 0]]))
    assert "rounded" in rounded.reason
    assert whole.post.id == "800000000000000001"


def test_two_sheets_of_posts_stop_the_reading_unless_one_is_hidden(brief):
    sheets = {"train": [HEADER, [1, "a", 0]], "test": [HEADER, [2, "b", 1]]}
    with pytest.raises(BadInput, match="'train', 'test'"):
        brief(workbook(**sheets))
    assert brief(workbook(hidden=["train"], **sheets)) == [("2", "b", "harmful")]
