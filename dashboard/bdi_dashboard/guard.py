"""Access control, which keeps other web sites and other machines out of the dashboard."""

import hashlib
import secrets
from collections.abc import Awaitable, Callable

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse

from bdi_adapters.listening import is_loopback

_COOKIE = "bdi_token"
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class AccessGuard:
    """HTTP middleware that checks a request's host, origin and token, and adds security headers.

    With no token set, it answers only loopback host names, which defeats DNS rebinding.
    """

    def __init__(self, token: str | None) -> None:
        self.secret = token and _sha256(token)

    async def __call__(
        self, request: Request, proceed: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        response = self._refusal(request) or await proceed(request)
        response.headers.update(_HEADERS)
        return response

    def _refusal(self, request: Request) -> Response | None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if not self.secret and not is_loopback(host):
            return PlainTextResponse("Open the dashboard at localhost, or give it a --token.", 403)
        elsewhere = request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
        foreign = origin is not None and origin not in (f"http://{host}", f"https://{host}")
        if foreign or (elsewhere and request.method != "GET"):
            return PlainTextResponse("Another site may not use the dashboard.", 403)
        if not self.secret:
            return None
        if self._matches(_sha256(request.query_params.get("token", ""))):
            # The redirect keeps the token out of the address bar and the browser's history.
            rest = request.url.remove_query_params("token").query
            path = "/" + request.scope["path"].lstrip("/\\")
            response = RedirectResponse(f"{path}?{rest}" if rest else path, 303)
            response.set_cookie(_COOKIE, self.secret, httponly=True, samesite="lax")
            return response
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        if self._matches(request.cookies.get(_COOKIE, "")) or self._matches(_sha256(bearer)):
            return None
        return PlainTextResponse("Open the address that `bdi ui` printed, with its token.", 401)

    def _matches(self, given: str) -> bool:
        return secrets.compare_digest(given.encode(errors="replace"), (self.secret or "").encode())


def _sha256(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
