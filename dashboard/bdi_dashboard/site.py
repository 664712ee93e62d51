"""What all pages share: the store, registry and library, the chosen scope, and templates."""

from functools import lru_cache, partial
from typing import Annotated, Any
from urllib.parse import parse_qsl, quote, urlencode

import jinja2
from fastapi import Depends, HTTPException, Request
from fastapi.responses import HTMLResponse
from pydantic import ValidationError

from bdi_adapters.registry import Registry
from bdi_dashboard import wording
from bdi_dashboard.figures.graph import layout
from bdi_plugin import Library, Limits, Store
from bdi_plugin.extend import (
    PERIODS,
    SUCCESS,
    BDIError,
    Period,
    Prices,
    RunScope,
    agents_in,
    as_text,
    author_of,
    format_time,
    handover_of,
    namespaces_in,
    went_through,
)

# Percent-encoding can make a plan three times as long.
_MOST_BYTES = 3 * Limits().plan_bytes + 100_000
_MOST_LIBRARIES = 8

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("bdi_dashboard"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "when": format_time,
    "text": as_text,
    "layout": layout,
    "segment": lambda text: quote(text, safe=""),
    **{f.__name__: f for f in (wording.share, wording.number, wording.duration)},
}
_TEMPLATES.globals |= {
    "SUCCESS": SUCCESS,
    "PERIODS": PERIODS,
    **{f.__name__: f for f in (author_of, handover_of, went_through, wording.explained)},
}


class Site:
    """What the pages read. `registry` is the default agent's, and `prices` are the user's own."""

    def __init__(self, store: Store, registry: Registry, prices: Prices | None) -> None:
        self.store, self.prices = store, prices
        self.registry = registry.of_agent
        self.library = lru_cache(_MOST_LIBRARIES)(lambda agent: Library(store, agent=agent))


def link(request: Request, path: str, **query: Any) -> str:
    """Return a page's address, with the agent, tenant and period that this request has."""
    kept = scope_of(request).model_dump(exclude_defaults=True) | query
    given = urlencode({name: value for name, value in kept.items() if value}, doseq=True)
    return f"{path}?{given}" if given else path


def scope_of(request: Request) -> RunScope:
    """Return the request's choice of agent, tenant and period, or the default if it is invalid."""
    try:
        return RunScope.model_validate(dict(request.query_params))
    except (ValidationError, BDIError):
        return RunScope()


def page(request: Request, template: str, *, status: int = 200, **values: Any) -> HTMLResponse:
    section = request.scope["path"].split("/")[1]
    choices: dict[str, list[str]] = {"agents": [], "namespaces": []}
    if template not in ("error.html", "verdict.html"):
        store = _site(request).store
        choices = {"agents": agents_in(store), "namespaces": namespaces_in(store)}
    html = _TEMPLATES.get_template(template).render(
        section=section,
        scope=scope_of(request),
        link=partial(link, request),
        **choices | values,
    )
    return HTMLResponse(html.encode(errors="replace"), status)


def _scope(agent: str = "", namespace: str = "", period: Period = "all") -> RunScope:
    return RunScope(agent=agent, namespace=namespace, period=period)


def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


async def _form(request: Request) -> dict[str, str]:
    body = b""
    async for part in request.stream():
        if len(body := body + part) > _MOST_BYTES:
            raise HTTPException(413, f"a form may have {_MOST_BYTES:,} bytes")
    fields = parse_qsl(body.decode(errors="replace"), keep_blank_values=True)
    return {name: value.replace("\r\n", "\n") for name, value in fields}


Data = Annotated[Site, Depends(_site)]
Form = Annotated[dict[str, str], Depends(_form)]
Scope = Annotated[RunScope, Depends(_scope)]
