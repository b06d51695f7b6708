"""ASGI middleware that checks each request's Host, Origin, credentials and size."""

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from partsight.files.input_file import MEGABYTE
from partsight.web.access import AccessPolicy
from partsight.web.responses import AsciiJsonResponse, make_error_response

SESSION_COOKIE = "partsight-session"
_PUBLIC_PATHS = {"/", "/api/health", "/api/session"}  # Like /static/, they expose no catalogue data.
_MAX_PUBLIC_BODY_BYTES = 4096  # Enough for the sign-in form, which unauthenticated clients can post.
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; base-uri 'none'; "
        "form-action 'self'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class SecurityMiddleware:
    """Rejects requests that violate `policy`, and adds security headers to every response."""

    def __init__(self, app: ASGIApp, policy: AccessPolicy) -> None:
        self._app, self._policy = app, policy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        request = HTTPConnection(scope)
        max_bytes = _MAX_PUBLIC_BODY_BYTES if _is_public(request) else self._policy.max_upload_mb * MEGABYTE
        app = self._check_request(request, max_bytes) or self._app
        await app(scope, _limit_body_size(receive, max_bytes), send_with_headers)

    def _check_request(self, request: HTTPConnection, max_bytes: int) -> AsciiJsonResponse | None:
        """Return an error response if `request` violates the policy or declares over `max_bytes`."""
        if not self._policy.allows_host(request.headers.get("host", "")):
            message = "The Host header is not a name of this station; use its address, or add --name."
            return make_error_response(403, message)
        if _is_cross_origin(request):
            return make_error_response(403, "Cross-origin requests are refused; open the station's own page.")
        if not _is_public(request) and not self._is_authenticated(request):
            message = "This station needs its token; send it as `Authorization: Bearer TOKEN`."
            return make_error_response(401, message, {"WWW-Authenticate": "Bearer"})
        if int(request.headers.get("content-length", 0)) > max_bytes:
            return make_error_response(413, _format_size_error(max_bytes))
        return None

    def _is_authenticated(self, request: HTTPConnection) -> bool:
        """Return whether `request` has a valid bearer token or session cookie."""
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        token = credentials.strip() if scheme.lower() == "bearer" else ""
        cookie_value = request.cookies.get(SESSION_COOKIE, "")
        return self._policy.accepts_token(token) or self._policy.accepts_session(cookie_value)


def _is_public(request: HTTPConnection) -> bool:
    """Return whether the path of `request` needs no token."""
    path: str = request.scope["path"]
    return path in _PUBLIC_PATHS or path.startswith("/static/")


def _is_cross_origin(request: HTTPConnection) -> bool:
    """Return whether another origin made `request`, other than by a link to the page.

    Browsers send no Origin for images and links, so Sec-Fetch-Site decides those.
    """
    headers = request.headers
    if "origin" in headers:
        own_origins = {f"{scheme}://{headers['host']}".lower() for scheme in ("http", "https")}
        return headers["origin"].lower() not in own_origins
    is_link_to_page = request.scope["path"] == "/" and headers.get("sec-fetch-dest") == "document"
    return headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not is_link_to_page


def _limit_body_size(receive: Receive, max_bytes: int) -> Receive:
    """Wrap `receive` to raise HTTP 413 after `max_bytes`, since a chunked body declares no length."""
    received_bytes = 0

    async def receive_within_limit() -> Message:
        nonlocal received_bytes
        message = await receive()
        received_bytes += len(message.get("body", b""))
        if received_bytes > max_bytes:
            raise HTTPException(413, _format_size_error(max_bytes))
        return message

    return receive_within_limit


def _format_size_error(max_bytes: int) -> str:
    return f"The upload exceeds the limit of {max_bytes / MEGABYTE:g} MB; reduce it, or raise --max-upload."
