"""Checks the Host, the Origin, and the token or owner of every request, WebSockets included."""

import secrets
import socket
from dataclasses import dataclass
from fnmatch import fnmatchcase
from ipaddress import ip_address
from urllib.parse import quote, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .socket_owner import is_own_connection

# Streamlit and Plotly need inline styles, and components are loaded from blobs. Nothing names another host.
CONTENT_POLICY = (
    "default-src 'self'; script-src 'self' 'unsafe-inline' 'unsafe-eval' blob:; "
    "style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; font-src 'self' data:; "
    "connect-src 'self' data: blob:; worker-src 'self' blob:; object-src 'none'; base-uri 'none'; "
    "form-action 'self'"
)
# Notebooks on this machine may frame the dashboard. Other sites may not, or they could trick a click.
LOCAL_FRAMES = "'self' localhost:* 127.0.0.1:* vscode-webview: vscode-file:"


@dataclass(frozen=True)
class Access:
    """Who may use the dashboard."""

    host: str  # the address that it listens on
    port: int
    token: str
    owner_needs_token: bool = True  # else the user who started it is let in without
    allowed_hosts: tuple[str, ...] = ()  # a proxy's names; `*` stands for any characters


def is_loopback(host: str) -> bool:
    """Whether `host` names this machine alone. No name is looked up."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def host_name(authority: str) -> str:
    """The host of `host:port` or of a URL, in lower case. Empty if there is none."""
    try:
        parts = urlsplit(authority if "//" in authority else f"//{authority}")
    except ValueError:
        return ""
    return (parts.hostname or "") if parts.username is None else ""


class Guard:
    """ASGI middleware that turns away foreign requests, and keeps the page from reaching other hosts."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access
        # Cookies are shared between the ports of a host, so two dashboards need two names.
        self._cookie = f"gradwatch-{access.port}"
        self._own_names = set() if is_loopback(access.host) else {access.host, socket.gethostname().lower()}
        frames = " ".join(f"{pattern}:*" for pattern in access.allowed_hosts if pattern != "*")
        self._policy = f"{CONTENT_POLICY}; frame-ancestors {LOCAL_FRAMES} {frames}".strip()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return

        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers["Content-Security-Policy"] = self._policy
                headers["X-Content-Type-Options"] = "nosniff"
                headers["Referrer-Policy"] = "same-origin"
                del headers["Access-Control-Allow-Origin"]
            await send(message)

        connection = HTTPConnection(scope)
        answer = self._check_origin(connection) or self._check_token(connection)
        if answer is None:
            await self._app(scope, receive, send_with_policy)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": 1008})
        else:
            await answer(scope, receive, send_with_policy)

    def _check_origin(self, connection: HTTPConnection) -> Response | None:
        authority = connection.headers.get("host", "").lower()
        host = host_name(authority)
        reached = (connection.scope.get("server") or [""])[0]
        own = is_loopback(host) or host == reached or host in self._own_names
        if not host or not (own or self._allows(host, wildcard=True)):
            return _refusal(
                f"The host {host!r} is not this dashboard's. For a proxy, pass --allow-host {host}"
            )
        # Another port of this machine is another site. A proxy may rewrite Host, so its name passes too.
        origin = connection.headers.get("origin", "").lower()
        if origin and origin.partition("://")[2] != authority and not self._allows(host_name(origin)):
            return _refusal("Requests from other sites are refused. For a proxy, pass --allow-host NAME")
        # Streamlit's upload routes take PUT and DELETE. Nothing here uses them.
        if connection.scope.get("method", "GET") not in {"GET", "HEAD", "POST"}:
            return PlainTextResponse("The dashboard takes no uploads.", 405)
        return None

    def _allows(self, host: str, *, wildcard: bool = False) -> bool:
        """A bare `*` accepts any Host, for a proxy whose name is unknown, but never any Origin."""
        patterns = (pattern for pattern in self._access.allowed_hosts if wildcard or pattern != "*")
        return any(fnmatchcase(host, pattern) for pattern in patterns)

    def _check_token(self, connection: HTTPConnection) -> Response | None:
        expected = self._access.token

        def right(given: str | None, wanted: str = expected) -> bool:
            return secrets.compare_digest((given or "").encode(), wanted.encode())

        cookie = quote(expected, safe="")
        if right(connection.query_params.get("token")):
            is_page = "text/html" in connection.headers.get("accept", "")
            return self._sign_in(connection, cookie) if is_page else None
        bearer = connection.headers.get("authorization", "").partition(" ")[2]
        if right(bearer) or right(connection.cookies.get(self._cookie), cookie):
            return None
        ends = connection.scope.get("client"), connection.scope.get("server")
        if not self._access.owner_needs_token and is_own_connection(*ends):
            return None
        return _refusal(
            "This dashboard needs its token. Open the address with it that was printed at the start."
        )

    def _sign_in(self, connection: HTTPConnection, cookie: str) -> Response:
        """Move the token into a cookie, so that a copied address does not give it away."""
        url = connection.url.remove_query_params("token")
        page = quote(url.path.rpartition("/")[2])
        response = RedirectResponse(f"./{page}?{url.query}".rstrip("?"), 303)
        # With no Path, the browser limits the cookie to the proxy's prefix, which we cannot see.
        secure = connection.headers.get("x-forwarded-proto") == "https"
        response.set_cookie(self._cookie, cookie, path=None, httponly=True, samesite="lax", secure=secure)
        return response


def _refusal(message: str) -> Response:
    return PlainTextResponse(f"{message}\n", 403)
