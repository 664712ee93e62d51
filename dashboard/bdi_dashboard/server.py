"""Builds the dashboard's FastAPI application, and serves it with uvicorn."""

import secrets
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from bdi_adapters.listening import is_loopback, listen
from bdi_adapters.registry import Registry
from bdi_dashboard.guard import AccessGuard
from bdi_dashboard.pages import adapters, library, overview, review, runs, threads, training
from bdi_dashboard.site import Site, page
from bdi_plugin import Store
from bdi_plugin.extend import BDIError, Prices, StoreError, print_text


def make_app(
    store: Store, registry: Registry, token: str | None = None, prices: Prices | None = None
) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.state.site = Site(store, registry, prices)
    app.middleware("http")(AccessGuard(token))
    for module in (overview, runs, threads, review, library, training, adapters):
        app.include_router(module.router)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for kind in (BDIError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _error_page)
    return app


def _error_page(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, cause = error.status_code, error.detail
    elif isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        status, cause = 400, f"{fault['loc'][-1]}: {fault['msg']}"
    else:
        status = (
            404 if isinstance(error, KeyError) else 503 if isinstance(error, StoreError) else 400
        )
        cause = str(error)
    return page(request, "error.html", status=status, cause=cause)


def serve(
    store: Store,
    registry: Registry,
    at: tuple[str, int],
    token: str | None,
    agent: str,
    prices: Prices | None,
) -> None:
    """Serve until interrupted. Beyond loopback, a token is generated if none is given."""
    listener, address = listen(*at)
    if not token and not is_loopback(address):
        token = secrets.token_urlsafe(24)
    query = urlencode({name: one for name, one in (("agent", agent), ("token", token)) if one})
    print_text(f"The dashboard is at http://{address}/{query and f'?{query}'}")
    sys.stdout.flush()
    config = uvicorn.Config(
        make_app(store, registry, token or None, prices), log_level="warning", ws="none"
    )
    with listener, suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
