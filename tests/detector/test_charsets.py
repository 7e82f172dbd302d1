import pytest

from detector.bytetext import decode, guess_encoding
from detector.errors import BadInput, UsageError
from detector.settings import read_toml

TOML = 'definition = "Un café très naïf, à côté de la forêt"\r\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_toml_is_read_with_or_without_a_byte_order_mark(tmp_path, encoding):
    (path := tmp_path / "policy.toml").write_bytes(TOML.encode(encoding))
    assert read_toml(path) == {"definition": "Un café très naïf, à côté de la forêt"}


@pytest.mark.parametrize("data", [bytes(range(256)), *map(TOML.encode, ["utf-16", "utf-16-le", "cp1252"])])
def test_toml_that_is_not_utf_8_names_the_cause(tmp_path, data):
    (path := tmp_path / "policy.toml").write_bytes(data)
    with pytest.raises(ValueError, match="save it as UTF-8"):
        read_toml(path)


def test_ascii_may_be_the_start_of_utf_8():
    assert guess_encoding(b"plain") == guess_encoding(b"") == "utf-8"


def test_a_given_encoding_is_used_and_its_bom_dropped():
    assert decode("café".encode("mac-roman"), "mac-roman") == "café"
    assert decode("café".encode("utf-8-sig"), "utf-8") == "café"


def test_bytes_outside_the_encoding_name_the_line():
    with pytest.raises(BadInput, match=r"line 2 .* utf-8"):
        decode(b"tea\ncaf\xe9\n", "utf-8")


@pytest.mark.parametrize("name", ["klingon", "hex", ""])
def test_a_name_that_is_no_text_encoding(name):
    with pytest.raises(UsageError, match="--encoding"):
        decode(b"tea", name)
