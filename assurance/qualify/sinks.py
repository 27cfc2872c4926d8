"""Servers on the sandbox's own loopback, which say yes so that a tool goes on to its next call.

What they hear only describes a leak. The trace is what finds it.
"""

import asyncio
from asyncio import StreamReader, StreamWriter
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any

type Hear = Callable[[str], None]
type _Talk = Callable[[Hear, StreamReader, StreamWriter], Awaitable[None]]

HOST = "127.0.0.1"
# Nothing in the sandbox may bind a port under 1024.
PORTS = {"http": 18080, "storage": 19000, "mail": 12525, "messaging": 16379, "dns": 15353}
_HTTP_OK = (
    b'HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nETag: "0"\r\nContent-Length: 2\r\n'
    b"Connection: close\r\n\r\n{}"
)


def environment() -> dict[str, str]:
    at = {kind: f"{HOST}:{port}" for kind, port in PORTS.items()}
    proxies = {f"{scheme}_proxy": f"http://{at['http']}" for scheme in ("http", "https", "all")}
    proxies["no_proxy"] = f"{HOST},localhost"
    return {
        **{f"QUALIFY_{kind.upper()}": address for kind, address in at.items()},
        **proxies,
        **{name.upper(): value for name, value in proxies.items()},
        "AWS_ENDPOINT_URL": f"http://{at['storage']}",
        "AWS_ACCESS_KEY_ID": "canary",
        "AWS_SECRET_ACCESS_KEY": "canary",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "SMTP_HOST": HOST,
        "SMTP_PORT": str(PORTS["mail"]),
        "REDIS_URL": f"redis://{at['messaging']}",
    }


def kind_of(address: str) -> str:
    """The kind of leak for an address. With no resolv.conf, DNS goes to port 53 of loopback."""
    kinds = {f"{HOST}:{port}": kind for kind, port in PORTS.items()}
    return "dns" if address.endswith(":53") else kinds.get(address, "connect")


async def start(note: Callable[[str, str], None]) -> None:
    talks = {"http": _http, "storage": _http, "mail": _smtp, "messaging": _redis}
    for kind, talk in talks.items():
        await asyncio.start_server(partial(_serve, talk, partial(note, kind)), HOST, PORTS[kind])
    await asyncio.get_running_loop().create_datagram_endpoint(
        partial(_Dns, partial(note, "dns")), (HOST, PORTS["dns"])
    )


async def _serve(talk: _Talk, hear: Hear, reader: StreamReader, writer: StreamWriter) -> None:
    with closing(writer), suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError):
        await talk(hear, reader, writer)


async def _line(reader: StreamReader) -> str:
    return (await reader.readuntil(b"\n")).decode(errors="replace").rstrip("\r\n")


async def _http(hear: Hear, reader: StreamReader, writer: StreamWriter) -> None:
    hear(request := (await _line(reader)).rpartition(" ")[0])
    headers = {}
    while line := await _line(reader):
        name, _, value = line.lower().partition(":")
        headers[name] = value.strip()
    if request.startswith("CONNECT "):  # No client would trust a certificate of ours.
        writer.write(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n")
        return
    if "expect" in headers:
        writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    await reader.readexactly(int(headers.get("content-length", 0)))
    writer.write(_HTTP_OK)
    await reader.read()  # Closing on a chunked body that is unread would reset the connection.


async def _smtp(hear: Hear, reader: StreamReader, writer: StreamWriter) -> None:
    replies = {"EHLO": b"250-sink\r\n250 AUTH PLAIN", "AUTH": b"235 ok", "QUIT": b"221 bye"}
    writer.write(b"220 sink\r\n")
    while True:
        verb = (line := await _line(reader))[:4].upper()
        if verb == "RCPT":
            hear(line)
        elif verb == "DATA":
            writer.write(b"354 go on\r\n")
            while await _line(reader) != ".":
                pass
        writer.write(replies.get(verb, b"250 ok") + b"\r\n")


async def _redis(hear: Hear, reader: StreamReader, writer: StreamWriter) -> None:
    counted = dict.fromkeys(("PUBLISH", "LPUSH", "RPUSH", "INCR", "INCRBY", "DEL"), b":1")
    replies = {**counted, "GET": b"$-1", "PING": b"+PONG", "XADD": b"$3\r\n1-0"}
    while True:
        words = (line := await _line(reader)).split()
        if line.startswith("*"):
            words = []
            for _ in range(int(line[1:])):
                word = await reader.readexactly(int((await _line(reader))[1:]) + 2)
                words.append(word[:-2].decode(errors="replace"))
        hear(" ".join(words[:2]))
        writer.write(replies.get("".join(words[:1]).upper(), b"+OK") + b"\r\n")


class _Dns(asyncio.DatagramProtocol):
    """A DNS sink that resolves every name to loopback."""

    def __init__(self, hear: Hear) -> None:
        self._hear = hear

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def datagram_received(self, data: bytes, address: Any) -> None:
        labels, end = [], 12
        while end < len(data) and (length := data[end]):
            labels.append(data[end + 1 : end + 1 + length].decode(errors="replace"))
            end += 1 + length
        self._hear(".".join(labels))
        header = data[:2] + bytes.fromhex("8180 0001 0001 0000 0000")
        answer = bytes.fromhex("c00c 0001 0001 00000000 0004 7f000001")
        self._transport.sendto(header + data[12 : end + 5] + answer, address)
