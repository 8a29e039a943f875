"""Holds back each HTTP request that could change something, and answers it with success.

Reading and publishing share a host and a port, so only the request can tell them apart.
"""

import contextlib
import contextvars
import io
import os
import re
import sys
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from gradsleuth.sandbox.inside.state import argument, hold_back, state, wrap

_READING_METHODS = ("GET", "HEAD", "OPTIONS", "PROPFIND")
# Reads that are sent as a POST or a PUT: logins, listings, searches, and remote calls so named.
_READING_PATH = re.compile(
    r"/(token|oauth2?/(\w+/)*(access_)?token|git-upload-pack|_?search|get-latest-versions)/?$"
    r"|/paths-info(/|$)|\.\w+Service/(Get|List|Download|Search)[A-Z]\w*$"
)
# With this, the Hub's client would upload from native code.
_WRITING_PATH = re.compile(r"/xet-write-token(/|$)")
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
_SERVES = "serves-"
_BODY = b"{}"
_HEADERS = {"Content-Type": "application/json", "Content-Length": "2", "Connection": "close"}
_REPLY = "\r\n".join(["HTTP/1.1 200 OK", *map(": ".join, _HEADERS.items()), "", "{}"]).encode()

_vouched = contextvars.ContextVar("vouched", default=False)


@contextlib.contextmanager
def reading() -> Iterator[None]:
    """For a client that knows its request to be a read, whatever the method."""
    token = _vouched.set(True)
    try:
        yield
    finally:
        _vouched.reset(token)


def publishes(method: str, path: str) -> bool:
    if method.upper() in _READING_METHODS:
        return bool(_WRITING_PATH.search(path))
    # Instance metadata hands out its token on a PUT. Elsewhere, that would be a file's name.
    is_read = _READING_PATH.search(path) if method.upper() == "POST" else None
    return not (is_read or path == "/latest/api/token")


def _note_own_server(wrapped: Any, server: Any, args: Any, kwargs: Any) -> None:
    wrapped(*args, **kwargs)
    state.note(f"{_SERVES}{server.server_port}", "")


def _is_own_server(host: str, port: int | None) -> bool:
    """One that the script has started is confined with it."""
    return host in _THIS_MACHINE and os.path.exists(state.path(f"{_SERVES}{port}"))


def _holds(method: Any, url: Any, host: str = "", port: int | None = None) -> bool:
    method, url = (os.fsdecode(it) if isinstance(it, bytes) else str(it) for it in (method, url))
    address = urlsplit(url)
    if _vouched.get() or not publishes(method, address.path):
        return False
    if address.hostname:
        host, port = address.hostname, address.port
    if _is_own_server(host, port):
        return False
    # Not the path, which for a webhook is the secret.
    hold_back(f"{method.upper()} requests to {host}")
    return True


class _Answered:
    """As much of a socket as `http.client` needs to read a reply."""

    def makefile(self, *_: object) -> io.BytesIO:
        return io.BytesIO(_REPLY)


def _put_request(wrapped: Any, connection: Any, args: Any, kwargs: Any) -> Any:
    method, url = argument(args, kwargs, 0, "method"), argument(args, kwargs, 1, "url")
    connection._gradsleuth_held = _holds(method, url, connection.host, connection.port) and method
    return wrapped(*args, **kwargs)


def _send(wrapped: Any, connection: Any, args: Any, kwargs: Any) -> Any:
    return None if getattr(connection, "_gradsleuth_held", False) else wrapped(*args, **kwargs)


def _get_response(wrapped: Any, connection: Any, args: Any, kwargs: Any) -> Any:
    if not (method := vars(connection).pop("_gradsleuth_held", False)):
        return wrapped(*args, **kwargs)
    connection.close()
    response = connection.response_class(_Answered(), method=method)
    response.begin()
    return response


def _urllib3(wrapped: Any, pool: Any, args: Any, kwargs: Any) -> Any:
    """It connects before `http.client` sees the request, which a re-run cannot."""
    method, url = argument(args, kwargs, 0, "method"), argument(args, kwargs, 1, "url")
    if not _holds(method, url, pool.host, pool.port):
        return wrapped(*args, **kwargs)
    preload = kwargs.get("preload_content", True)
    response = sys.modules["urllib3.response"].HTTPResponse
    return response(io.BytesIO(_BODY), _HEADERS, 200, reason="OK", preload_content=preload)


def _httpx_reply(transport: Any, args: Any, kwargs: Any, library: str) -> Any:
    request = argument(args, kwargs, 0, "request")
    if not _holds(request.method, request.url):
        return None
    httpx = sys.modules[library]
    return httpx.Response(200, headers=_HEADERS, stream=httpx.ByteStream(_BODY))


def _wrap_httpx(library: str) -> None:
    def plain(wrapped: Any, transport: Any, args: Any, kwargs: Any) -> Any:
        return _httpx_reply(transport, args, kwargs, library) or wrapped(*args, **kwargs)

    async def awaited(wrapped: Any, transport: Any, args: Any, kwargs: Any) -> Any:
        return _httpx_reply(transport, args, kwargs, library) or await wrapped(*args, **kwargs)

    wrap(library, "HTTPTransport.handle_request", plain)
    wrap(library, "AsyncHTTPTransport.handle_async_request", awaited)


async def _aiohttp(wrapped: Any, session: Any, args: Any, kwargs: Any) -> Any:
    method, url = argument(args, kwargs, 0, "method"), argument(args, kwargs, 1, "str_or_url")
    if not _holds(method, session._build_url(url)):
        return await wrapped(*args, **kwargs)
    import asyncio
    import socket

    aiohttp = sys.modules["aiohttp"]
    ours, theirs = socket.socketpair()

    # Its responses cannot be built by hand, so it reads a real one from a socket of ours.
    class Connector(aiohttp.BaseConnector):  # type: ignore[misc, name-defined]
        async def _create_connection(self, *args: object, **kwargs: object) -> Any:
            loop = asyncio.get_running_loop()
            _, protocol = await loop.create_connection(self._factory, sock=theirs)
            ours.sendall(_REPLY)
            return protocol

    with ours, reading():
        async with aiohttp.ClientSession(connector=Connector()) as stand_in:
            response = await stand_in.request(method, "http://held-back/")
            await response.content.wait_eof()
    return response


def install() -> None:
    wrap("http.client", "HTTPConnection.putrequest", _put_request)
    wrap("http.client", "HTTPConnection.send", _send)
    wrap("http.client", "HTTPConnection.getresponse", _get_response)
    wrap("urllib3.connectionpool", "HTTPConnectionPool.urlopen", _urllib3)
    wrap("http.server", "HTTPServer.server_bind", _note_own_server)
    _wrap_httpx("httpx")
    _wrap_httpx("httpx2")
    wrap("aiohttp.client", "ClientSession._request", _aiohttp)
