"""What all pages share: the store, registry and library, the templates, and form parsing."""

from typing import Annotated, Any, NamedTuple
from urllib.parse import parse_qsl, quote

import jinja2
from fastapi import Depends, HTTPException, Request
from fastapi.responses import HTMLResponse

from bdi_adapters.registry import Registry
from bdi_dashboard import wording
from bdi_dashboard.figures.graph import layout
from bdi_plugin import Library, Limits, Store
from bdi_plugin.extend import SUCCESS, as_text, format_time

# Percent-encoding can make a plan three times as long.
_MOST_BYTES = 3 * Limits().plan_bytes + 100_000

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
_TEMPLATES.globals["SUCCESS"] = SUCCESS


class Site(NamedTuple):
    store: Store
    registry: Registry
    library: Library


def page(request: Request, template: str, *, status: int = 200, **values: Any) -> HTMLResponse:
    section = request.scope["path"].split("/")[1]
    html = _TEMPLATES.get_template(template).render(section=section, **values)
    return HTMLResponse(html.encode(errors="replace"), status)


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
