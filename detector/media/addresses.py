"""Which addresses an image may be fetched from."""

from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from detector.media.settings import split_host

_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# `is_global` passes these, in all or in some releases of Python.
_NOT_PUBLIC = [
    ip_network("168.63.129.16/32"),  # Azure's host agent
    ip_network("192.0.0.0/24"),  # protocol assignments
    ip_network("192.88.99.0/24"),  # 6to4 relays
    ip_network("224.0.0.0/4"),  # multicast
    ip_network("2001::/23"),  # protocol assignments, with Teredo, which tunnels to any IPv4 address
    ip_network("2002::/16"),  # 6to4, which does too
    ip_network("3fff::/20"),  # documentation
]


def is_public(spelling: str) -> bool:
    """Whether this is an address on the open internet. An IPv6 form of an IPv4 address counts as that address."""
    try:
        address = ip_address(spelling)
    except ValueError:
        return False
    if isinstance(address, IPv6Address):
        if address.ipv4_mapped is not None or address in _NAT64:
            address = IPv4Address(address.packed[-4:])
        elif address.scope_id or address not in _GLOBAL_UNICAST:
            return False
    return address.is_global and not any(address in network for network in _NOT_PUBLIC)


def is_listed(host: str, port: int, allow_hosts: Iterable[str]) -> bool:
    try:
        name, _ = split_host(host)
    except ValueError:
        return False
    return any(split_host(entry) in ((name, None), (name, port)) for entry in allow_hosts)
