import json

import pytest

from detector.errors import BadInput, UsageError
from kb_sync.files.labels import read_labels
from kb_sync.files.options import FileOptions, Reject


def labelled(value):
    return json.dumps({"id": 1, "text": "a", "label": value})


@pytest.mark.parametrize("value", [1, 1.0, "1", True, "TRUE", " Yes. ", "very harmful", "Misogynous", ["harmful"]])
def test_harmful(read, value):
    assert read(labelled(value))[0].label == "harmful"


@pytest.mark.parametrize("value", [0, "0.0", False, "no", "Benign", "Non-offensiv", "not_hateful", ["not harmful"]])
def test_benign(read, value):
    assert read(labelled(value))[0].label == "benign"


@pytest.mark.parametrize("value", ["removed", -1, 2, 0.5, "harmful?", "", None, [], [0, 1], ["harmful", "maybe"], {}])
def test_never_guessed(read, value):
    assert "--label" in read(labelled(value))[0].reason


def test_the_reason_names_the_value_and_the_flag_reads_it(read):
    assert "--label Removed=harmful" in read(labelled("Removed"))[0].reason
    labels = FileOptions.from_flags([], ["removed=harmful", "1=Benign", "=benign"]).labels
    found = [read(labelled(value), labels=labels)[0].label for value in ("Removed", 1, "")]
    assert found == ["harmful", "benign", "benign"]


def test_a_policys_word_counts_only_under_that_policy(read):
    assert read(labelled("offensive"), policy="offensive")[0].label == "harmful"
    assert read(labelled("not spam"), policy="spam")[0].label == "benign"
    assert isinstance(read(labelled("offensive"), policy="hateful")[0], Reject)


def test_the_policy_picks_its_column(read):
    content = "id,text,hateful,is_sarcastic\n1,a,0,1\n"
    assert [read(content, policy=policy)[0].label for policy in ("hateful", "sarcastic")] == ["benign", "harmful"]


def test_labels_by_id(write):
    path = write("id,Post ID,Policy,label\nr1,7.0,hateful,1\nr2,8,offensive,eh\nr3,9,,0\nr4,,hateful,0\n")
    *found, reject = read_labels(path, FileOptions(policy="hateful"))
    assert (found, reject.number) == ([("7", "harmful"), ("9", "benign")], 5)


def test_labels_need_an_id_column(write):
    with pytest.raises(BadInput, match="--map id=COLUMN"):
        read_labels(write("text,label\na,0\n"), FileOptions())


def test_flags():
    assert FileOptions.from_flags(["Image = A=B"], []).columns == {"images": "A=B"}


@pytest.mark.parametrize(
    ("maps", "labels"),
    [
        (["text"], []),
        (["Body=text"], []),
        (["text=a", "text=b"], []),
        ([], ["harmful"]),
        ([], ["removed=bad"]),
        ([], ["a=harmful", "A=benign"]),
    ],
)
def test_a_wrong_flag_is_named(maps, labels):
    with pytest.raises(UsageError, match="--map" if maps else "--label"):
        FileOptions.from_flags(maps, labels)


def test_the_images_folder_must_exist(tmp_path):
    with pytest.raises(UsageError, match="--images"):
        FileOptions.from_flags([], [], tmp_path / "none")


def test_a_number_in_a_spreadsheets_scientific_format(brief):
    assert brief("id,text,label\n1,a,0E+00\n2,b,1.00E+00\n") == [("1", "a", "benign"), ("2", "b", "harmful")]
