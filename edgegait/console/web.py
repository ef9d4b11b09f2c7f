"""What a page is made with: its routes, and the request that each of them gets."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, urlencode

import jinja2
import msgspec
from starlette import requests
from starlette.datastructures import QueryParams
from starlette.responses import HTMLResponse, RedirectResponse, Response, StreamingResponse

from edgegait.console.context import Console
from edgegait.errors import ConsoleError
from edgegait.payload import decode

__all__ = ["NotFound", "Page", "Request", "Response"]

T = TypeVar("T")
Handler = Callable[["Request"], Response]
Service = Callable[[Console], AbstractContextManager[object]]
S = TypeVar("S", bound=Service)


class NotFound(ConsoleError):
    """What a URL names does not exist."""


class Route(NamedTuple):
    method: str
    path: str
    handler: Handler
    public: bool  # it needs no login


@dataclass
class Page:
    """Its handlers are blocking functions, which run in worker threads."""

    name: str  # its tab leads to /NAME, and has the icon of that name
    title: str | None  # None for no tab
    templates: str | None = None  # another package, whose `templates` folder it needs
    routes: list[Route] = field(default_factory=list)
    services: list[Service] = field(default_factory=list)

    def get(self, path: str, *, public: bool = False) -> Callable[[Handler], Handler]:
        return self._route("GET", path, public)

    def post(self, path: str, *, public: bool = False) -> Callable[[Handler], Handler]:
        return self._route("POST", path, public)

    def service(self, service: S) -> S:
        """It is entered before the broker is reached, and `Console.service` finds what it gives."""
        self.services.append(service)
        return service

    def _route(self, method: str, path: str, public: bool) -> Callable[[Handler], Handler]:
        def add(handler: Handler) -> Handler:
            self.routes.append(Route(method, path, handler, public))
            return handler

        return add


class Fields(QueryParams):
    """Of a query or a form."""

    def __getitem__(self, key: str) -> str:
        if key not in self:
            raise ConsoleError(f"the request lacks {key!r}")
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401 (the inherited one expects a KeyError)

    def number(self, key: str, default: int) -> int:
        """A whole number of 0 or more."""
        text = self.get(key, "").strip()
        if text and not (text.isdecimal() and len(text) < 19):
            raise ConsoleError(f"{key} must be a whole number")
        return int(text) if text else default


@dataclass
class Request:
    """A request whose body has been read."""

    http: requests.Request
    console: Console
    page: Page
    templates: jinja2.Environment
    content: bytes
    session: str | None  # only one that is open
    since: int  # the number of the last update from before the handler read anything

    @property
    def path(self) -> dict[str, str]:
        return self.http.path_params

    @cached_property
    def query(self) -> Fields:
        return Fields(self.http.scope["query_string"])

    @cached_property
    def form(self) -> Fields:
        return Fields(self.content)

    def body(self, kind: type[T]) -> T:
        return decode(self.content, kind)

    def service(self, kind: type[T]) -> T:
        return self.console.service(kind)

    def render(self, template: str, /, *, status_code: int = 200, **values: Any) -> Response:
        frame = {"request": self, "live": self.console.live, "query": self._with_query}
        return HTMLResponse(self.templates.get_template(template).render(frame | values), status_code)

    def paged(self, items: Sequence[object], size: int) -> dict[str, Any]:
        """For a template: the part of a list that is `shown`, and the `page` and `pages` of `ui.pager`."""
        pages = max(math.ceil(len(items) / size), 1)
        page = min(max(self.query.number("page", 1), 1), pages)
        return {"shown": items[(page - 1) * size : page * size], "page": page, "pages": pages}

    def done(self, message: str | None = None, *, to: str | None = None) -> Response:
        """To a form: the page shows the message, and is rendered again or goes on `to` another."""
        return self.json({"message": message, "to": to})

    def dialog(self, template: str, /, **values: Any) -> Response:
        """To a form: the page shows this template, which is one `ui.dialog`, and the form stays as it is."""
        return self.json({"dialog": self.templates.get_template(template).render(values)})

    def json(self, value: object, status_code: int = 200) -> Response:
        return Response(msgspec.json.encode(value), status_code, media_type="application/json")

    def redirect(self, to: str) -> Response:
        return RedirectResponse(to, 303)

    def download(self, name: str, content: bytes | Iterable[bytes | str], media_type: str) -> Response:
        plain = quote(name) == name
        headers = {
            "content-disposition": "attachment; "
            + (f'filename="{name}"' if plain else f"filename*=utf-8''{quote(name, safe='')}")
        }
        if isinstance(content, bytes):
            return Response(content, headers=headers, media_type=media_type)
        return StreamingResponse(content, headers=headers, media_type=media_type)

    def _with_query(self, **changes: object) -> str:
        """This URL with other parameters. None takes one out."""
        kept = [(key, value) for key, value in self.query.multi_items() if key not in changes]
        pairs = urlencode([*kept, *((key, value) for key, value in changes.items() if value is not None)])
        return quote(self.http.scope["path"]) + (f"?{pairs}" if pairs else "")
