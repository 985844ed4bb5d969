"""The address rule, as a pure function. Nothing here opens a socket."""

from ipaddress import IPv6Address, ip_address, ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from axlr.tools.web.addresses import is_reachable

NOT_PUBLIC = """
    0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24
    192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/4 240.0.0.0/4 168.63.129.16/32
    ::/96 64:ff9b:1::/48 100::/64 2001::/32 2001:db8::/32 2002::/16 fc00::/7 fe80::/10 fec0::/10 ff00::/8
"""


@pytest.mark.parametrize("network", [ip_network(text) for text in NOT_PUBLIC.split()], ids=str)
def test_an_address_that_is_not_public_needs_its_network_allowed(network):
    for address in (network[0], network[network.num_addresses // 2], network[-1]):
        assert not is_reachable(address, [])
        assert is_reachable(address, [network])


@pytest.mark.parametrize("address", ["1.1.1.1", "172.32.0.1", "100.128.0.1", "2606:4700::1111", "64:ff9b::101:101"])
def test_a_public_address_needs_no_allowance(address):
    assert is_reachable(ip_address(address), [])


def test_an_allowance_covers_its_own_network_alone():
    allowed = [ip_network("10.1.0.0/16")]
    assert [is_reachable(ip_address(text), allowed) for text in ("10.1.2.3", "10.2.0.0", "::1")] == [True, False, False]


@given(st.ip_addresses(v=4), st.sampled_from(["::ffff:", "64:ff9b::"]))
def test_an_ipv4_address_wrapped_in_ipv6_is_judged_as_itself(address, prefix):
    assert is_reachable(IPv6Address(f"{prefix}{address}"), []) == is_reachable(address, [])
