"""Logging in and out, the password, and the stream of updates that a login may read."""

import re
from dataclasses import dataclass

from starlette.responses import StreamingResponse

from edgegait.console.address import Address
from edgegait.console.logins import MIN_PASSWORD, SESSION_S, LoginError, Logins
from edgegait.console.web import Page, Request, Response

HOME = "/nodes"
# A path of this site. Browsers read `//host` and `/\host` as another, and drop tabs before they do.
_OWN_PATH = re.compile(r"/[a-z][!-~]*")

page = Page("account", None)


@dataclass(frozen=True, slots=True)
class Welcome:
    """What follows a link."""

    ask_password: bool


@page.get("/")
def home(request: Request) -> Response:
    return request.redirect(HOME)


@page.get("/login", public=True)
def login_page(request: Request) -> Response:
    logins, problem = request.service(Logins), None
    if "token" in request.query and request.http.method == "GET":  # a HEAD must not use the link up
        try:
            asks = request.service(Welcome).ask_password and not logins.has_password
            session = logins.by_link(request.query["token"])
            return _with_cookie(request, request.redirect("/account" if asks else HOME), session)
        except LoginError as error:
            problem = str(error)
    if request.session:
        return request.redirect(_onward(request.query.get("to", "")))
    return request.render(
        "login.html", status_code=401 if problem else 200, problem=problem, has_password=logins.has_password
    )


@page.post("/login", public=True)
def log_in(request: Request) -> Response:
    session = request.service(Logins).by_password(request.form["password"])
    return _with_cookie(request, request.done(to=_onward(request.form.get("to", ""))), session)


@page.post("/logout")
def log_out(request: Request) -> Response:
    request.service(Logins).close(cookie_of(request))
    return _with_cookie(request, request.done(to="/login"), "")


@page.get("/account")
def account(request: Request) -> Response:
    logins = request.service(Logins)
    return request.render(
        "account.html",
        has_password=logins.has_password,
        needs_old=logins.needs_old_password(cookie_of(request)),
        least=MIN_PASSWORD,
    )


@page.post("/account/password")
def set_password(request: Request) -> Response:
    logins, form = request.service(Logins), request.form
    if form["new"] != form["again"]:
        raise LoginError("the two passwords differ")
    first = not logins.has_password
    logins.set_password(cookie_of(request), form.get("old", ""), form["new"])
    if first:
        return request.done("The password is set.", to=HOME)
    return request.done("The password is changed, and other devices are logged out.")


@page.post("/account/others")
def log_out_others(request: Request) -> Response:
    request.service(Logins).close_others(cookie_of(request))
    return request.done("Other devices are logged out.")


@page.get("/updates")
def updates(request: Request) -> Response:
    logins, session = request.service(Logins), cookie_of(request)
    stream = request.console.updates.stream(
        request.query.getlist("channel"), request.query.number("since", 0), lambda: logins.is_open(session)
    )
    return StreamingResponse(stream, media_type="text/event-stream", headers={"x-accel-buffering": "no"})


def cookie_of(request: Request) -> str:
    return request.http.cookies.get(_cookie_name(request.service(Address)), "")


def _with_cookie(request: Request, response: Response, session: str) -> Response:
    address = request.service(Address)
    lasts_s = SESSION_S if session else 0
    response.set_cookie(_cookie_name(address), session, lasts_s, httponly=True, secure=_is_secure(address))
    return response


def _cookie_name(address: Address) -> str:
    """With the port, since all ports of a host share their cookies. The prefix shuts out sibling domains."""
    return f"{'__Host-' if _is_secure(address) else ''}edgegait-{address.port}"


def _is_secure(address: Address) -> bool:
    return address.tls or address.public is not None


def _onward(path: str) -> str:
    return path if _OWN_PATH.fullmatch(path) else HOME
