"""Where a secret may be sent."""

import ipaddress

import httpx


def is_private(url: httpx.URL) -> bool:
    return url.scheme == "https" or is_loopback(url.host)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
