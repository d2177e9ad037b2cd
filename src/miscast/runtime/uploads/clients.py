"""Puts each request of Python's HTTP clients to the policy, before it is sent and outside the client's retries."""

from collections.abc import Awaitable, Iterable
from functools import partial
from typing import Any

from miscast.frameworks.common.patches import Patches
from miscast.runtime.interpreter.hooks import Around, wrap_on_import
from miscast.runtime.uploads import curl
from miscast.runtime.uploads.policy import sending
from miscast.runtime.uploads.refusal import withhold
from miscast.runtime.uploads.sockets import judged


def install() -> None:
    wrap = wrap_on_import
    wrap("http.client", "HTTPConnection.putrequest", _request_line)
    wrap("http.client", "HTTPConnection.request", _connection_request)
    wrap("http.client", "HTTPConnection.connect", judged)
    wrap("urllib3.connection", "HTTPConnection._new_conn", judged)
    wrap("urllib3.contrib.socks", "SOCKSConnection._new_conn", judged)
    wrap("urllib3.connectionpool", "HTTPConnectionPool.urlopen", _connection_request)
    wrap("botocore.endpoint", "Endpoint.make_request", _botocore_request)
    for httpcore in ("httpcore", "httpcore2"):
        wrap(httpcore, "ConnectionPool.handle_request AsyncConnectionPool.handle_async_request", _httpcore_request)
    wrap("aiohttp.connector", "BaseConnector.connect", _aiohttp_connect)
    wrap("tornado.httpclient", "AsyncHTTPClient.fetch", _tornado_fetch)
    wrap("curl_cffi.requests", "Session.request AsyncSession.request", _curl_cffi_request)
    Patches().when_imported("pycurl", curl.guard)


def _request_line(put: Around, connection: Any, /, method: str, url: str, *args: Any, **kwargs: Any) -> Any:
    with sending(method, url, _host_of(connection)):
        return put(connection, method, url, *args, **kwargs)


def _connection_request(
    send: Around, connection: Any, /, method: str, url: str, body: object = None, *args: Any, **kwargs: Any
) -> Any:
    with sending(method, url, _host_of(connection), body):
        return send(connection, method, url, body, *args, **kwargs)


def _host_of(connection: Any) -> str:
    """Through a proxy's tunnel, `host` is the proxy."""
    return str(getattr(connection, "_tunnel_host", None) or connection.host)


def _botocore_request(send: Around, endpoint: Any, /, operation_model: Any, request_dict: dict[str, Any]) -> Any:
    """Most of AWS takes everything as a POST, so the operation's name decides."""
    allowed = partial(sending, request_dict["method"], request_dict["url"], aws_operation=operation_model.name)
    with allowed():
        response = send(endpoint, operation_model, request_dict)
    if not isinstance(response, Awaitable):
        return response

    async def in_aiobotocore() -> Any:
        with allowed():
            return await response

    return in_aiobotocore()


def _httpcore_request(send: Around, pool: Any, /, request: Any) -> Any:
    url, stream = request.url, request.stream
    body = b"".join(stream) if type(stream).__name__ == "ByteStream" else None  # any other can be read only once
    with sending(request.method.decode(), url.target.decode("latin-1"), url.host.decode(), body):
        return _unless_upgraded([name.decode("latin-1") for name, _ in request.headers], send, pool, request)


def _aiohttp_connect(connect: Around, connector: Any, /, req: Any, *args: Any, **kwargs: Any) -> Any:
    with sending(req.method, req.url.raw_path, req.url.host, getattr(req.body, "_value", None)):
        return _unless_upgraded(req.headers, connect, connector, req, *args, **kwargs)


def _unless_upgraded(headers: Iterable[str], send: Around, /, *args: Any, **kwargs: Any) -> Any:
    """A WebSocket begins as a GET, and then carries anything."""
    if any(name.lower() == "upgrade" for name in headers):
        raise withhold("a request for a WebSocket")
    return judged(send, *args, **kwargs)


def _tornado_fetch(fetch: Around, client: Any, /, request: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(request, str):
        method, url, body = kwargs.get("method", "GET"), request, kwargs.get("body")
    else:
        method, url, body = request.method, request.url, request.body
    with sending(method, url, body=body):
        return judged(fetch, client, request, *args, **kwargs)


def _curl_cffi_request(send: Around, session: Any, /, method: str, url: str, *args: Any, **kwargs: Any) -> Any:
    with sending(method, url, body=kwargs.get("data")):
        return send(session, method, url, *args, **kwargs)
