"""Proxy selection. No test here opens a connection."""

import pytest

from finalsay.http_proxies import create_http_client, find_proxy

PROXY = "http://127.0.0.1:3128"


@pytest.mark.parametrize(
    ("no_proxy", "host", "expected"),
    [
        ("fd00::/8", "login.example", PROXY),
        ("fd00::/8", "[fd00::5]", None),
        ("fd00::/8", "[2001:db8::5]", PROXY),
        ("2001:db8::5", "[2001:db8::5]:8443", None),
        ("[2001:db8::5]:8443", "[2001:db8::5]:8443", None),
        ("fd00::/8, 192.0.2.0/24", "192.0.2.7", None),
        ("192.0.2.0/24", "198.51.100.7", PROXY),
        (".Agency.example", "login.agency.example", None),
        ("agency.example", "otheragency.example", PROXY),
        ("https://login.example", "login.example", None),
        ("login.example:443", "login.example", None),
        ("login.example:8443", "login.example", PROXY),
        ("other.example,*", "login.example", None),
        ("other.example", "localhost", None),
        ("other.example", "[::1]", None),
    ],
)
def test_no_proxy_matches_networks_domains_and_ports(monkeypatch, no_proxy, host, expected):
    monkeypatch.setenv("https_proxy", PROXY.removeprefix("http://"))
    monkeypatch.setenv("no_proxy", no_proxy)
    assert find_proxy(f"https://{host}/path") == expected
    create_http_client(f"https://{host}", 1).close()
