"""Pure functions: nothing here opens a socket."""

from ipaddress import IPv6Address

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from detector.media.fetch import is_listed, is_public
from detector.media.settings import MediaSettings

NOT_PUBLIC = """
    0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.1 127.9.9.9 168.63.129.16 169.254.1.1 172.16.0.1 192.0.0.192 192.0.2.1
    192.88.99.1 192.168.1.1 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255
    :: ::1 ::127.0.0.1 ::ffff:127.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:7f00:1:: 2001::1
    2001:db8::1 3fff::1 fc00::1 fd00::1 fe80::1 fec0::1 ff0e::1 2606:4700::1%eth0 localhost 2130706433
"""


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
def test_not_public(address):
    assert not is_public(address)


@pytest.mark.parametrize("address", ["8.8.8.8", "172.32.0.1", "2606:4700::1", "::ffff:8.8.8.8", "64:ff9b::8.8.8.8"])
def test_public(address):
    assert is_public(address)


@settings(derandomize=True, deadline=None, database=None)
@given(st.ip_addresses(v=4))
def test_an_ipv6_form_is_never_more_public_than_its_ipv4_address(address):
    assert is_public(f"::ffff:{address}") == is_public(f"64:ff9b::{address}") == is_public(str(address))
    assert not is_public(str(IPv6Address(0x2002 << 112 | int(address) << 80)))


@pytest.mark.parametrize(
    ("host", "entry", "listed"),
    [
        ("minio", "MinIO", True),
        ("minio.", "minio", True),
        ("minio", "minio:9000", True),
        ("minio", "minio:9001", False),
        ("::1", "0:0::1", True),
        ("::1", "[::1]:9000", True),
        ("evil.minio", "minio", False),
        ("minio.evil", "minio", False),
    ],
)
def test_allow_hosts_match_exactly(host, entry, listed):
    assert is_listed(host, 9000, [entry]) == listed


@pytest.mark.parametrize("entry", ["", "http://minio", "*.test", "10.0.0.0/8", "minio:port", "a,b"])
def test_an_entry_that_could_never_match_is_refused(entry):
    with pytest.raises(ValidationError, match="entry 2 must be `host`"):
        MediaSettings(allow_hosts=["fine", entry])
