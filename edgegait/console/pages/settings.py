"""The Settings page: a layer of pushed config as a form, its difference, its push, and its versions."""

import hashlib
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

import msgspec
from msgspec import UNSET

from edgegait.admin import layers
from edgegait.admin.fleet import Fleet
from edgegait.admin.push import Change, Plan, Push, overridden, stale_warning, with_causes
from edgegait.config.load import SETTINGS, flatten
from edgegait.config.pushed import HIDDEN_NAME
from edgegait.console.context import Console
from edgegait.console.forms import CONTROLS, Control, Edit, as_text, read_edit
from edgegait.console.pushes import Pushes
from edgegait.console.rolls import Rolls
from edgegait.console.web import NotFound, Page, Request, Response
from edgegait.errors import ConfigError, ConsoleError, FleetError
from edgegait.mqtt.protocol import Layer
from edgegait.payload import decode

# By table: a title, and what is in it. A table that is not here goes under the last.
SECTIONS = {
    "alerts": ("Alerts", "Rules and zones: which walks you hear of"),
    "camera": ("Camera", "The picture's rotation, size and rate"),
    "vision": ("Vision", "How walkers are cut out, and where nothing is seen"),
    "gait": ("Walks", "What counts as a walk, and the lens"),
    "match": ("Recognition", "The method, and how sure a name must be"),
    "enroll": ("Enrolment", "How many walks it takes, and for how long"),
    "": ("Reporting", "Status messages and Home Assistant"),
}
VERSIONS_PER_PAGE = 20

page = Page("settings", "Settings")


@dataclass(frozen=True, slots=True)
class Field:
    """A setting in one layer."""

    key: str
    control: Control
    value: object  # UNSET if the layer does not set it
    inherited: object  # what its nodes then run, or UNSET if that differs or is not known


@page.service
def _pushes(console: Console) -> Pushes:
    return Pushes(console.config.mqtt, console.updates)


@page.get("/settings")
def settings(request: Request) -> Response:
    layer = _layer(request.query.get("layer", "all"))
    with request.console.fleet() as fleet:
        push = Push(fleet, layer, request.service(Rolls).rolls)
        values = push.pull()
        stale = [stale_warning(layer, rule) for rule in push.directory.stale_rules(push.state.config)]
        frame, stronger = _frame(request, fleet, push), layers.overriding(fleet, layer)
    sections: dict[str, list[Field]] = {table: [] for table in SECTIONS}
    for key, control in CONTROLS.items():
        inherited = UNSET if key in values else _inherited(push, key)
        table = SETTINGS[key].table
        sections[table if table in sections else ""].append(
            Field(key, control, values.get(key, UNSET), inherited)
        )
    return request.render(
        "settings.html",
        sections=[(*SECTIONS[table], fields) for table, fields in sections.items()],
        shown=msgspec.json.encode(values).decode(),
        stale=stale,
        overridden={key: overridden(paths) for key, paths in stronger.items()},
        unset=UNSET,
        as_text=as_text,
        **frame,
    )


@page.get("/settings/versions")
def versions(request: Request) -> Response:
    with request.console.fleet() as fleet:
        push = Push(fleet, _layer(request.query.get("layer", "all")), request.service(Rolls).rolls)
        history, frame = push.history()[::-1], _frame(request, fleet, push)
    return request.render(
        "versions.html",
        lines=_lines,
        in_force=next((entry.version for entry, _ in history if entry.state != "failed"), 0),
        **request.paged(history, VERSIONS_PER_PAGE),
        **frame,
    )


@page.post("/settings/review")
def review(request: Request) -> Response:
    """The difference that a form, or going back, would make. With `check`, the nodes try the values too."""
    form, layer, checked = request.form, _layer(request.form["layer"]), None
    if "back_to" in form:
        edit = Edit(back_to=form.number("back_to", 0))
    else:
        edit = decode(form["edit"].encode(errors="replace"), Edit) if "edit" in form else read_edit(form)
    if edit == Edit():
        return request.done("Nothing is changed yet.")
    with request.console.fleet() as fleet:
        plan = _plan(push := Push(fleet, layer), edit)
        if not plan.changes:
            return request.done("The layer has these values already.")
        online = [node for node in push.members if fleet.nodes[node].online]
        if "check" in form:
            try:
                unasked = push.check(plan)
                checked = "ok", "every online node would take it" if online else "it is valid"
                if unasked:
                    checked = "warn", f"{checked[1]}. It was not checked at {with_causes(unasked)}"
            except FleetError as error:
                checked = "bad", str(error)
        warnings = list(push.warnings(plan))
    return request.dialog(
        "difference.html",
        layer=layer,
        edit=edit,
        encoded=msgspec.json.encode(edit).decode(),
        seen=_digest(plan),
        changes=_lines(plan.changes),
        warnings=warnings,
        checked=checked,
        members=len(push.members),
        online=len(online),
    )


@page.post("/settings/push")
def push_(request: Request) -> Response:
    form, layer = request.form, _layer(request.form["layer"])
    edit = decode(form["edit"].encode(errors="replace"), Edit)

    def as_reviewed(push: Push) -> Plan:
        if _digest(plan := _plan(push, edit)) != form["seen"]:
            raise ConsoleError("the layer has changed since this difference was made: review it again")
        return plan

    request.service(Pushes).start(layer, as_reviewed, form.number("canaries", 0))
    path = "/settings" if edit.back_to is None else "/settings/versions"
    return request.done(to=f"{path}?{urlencode({'layer': layer.path})}")


@page.post("/settings/dismiss")
def dismiss(request: Request) -> Response:
    request.service(Pushes).dismiss(_layer(request.form["layer"]))
    return request.done()


def _layer(path: str) -> Layer:
    kind, _, name = path.partition("/")
    try:
        if path == "all" or (kind in ("group", "node") and SETTINGS["node.id"].check(name) == name):
            return Layer(path)
    except ConfigError:
        pass
    raise NotFound("a layer is all, group/NAME or node/ID")


def _frame(request: Request, fleet: Fleet, push: Push) -> dict[str, Any]:
    """What the form and the versions both show."""
    layer, known = push.state.layer, {each.path for each in layers.on_broker(fleet)}
    for view in fleet.nodes.values():
        known.update(
            each.path for each in Layer.of_node(view.node, view.config.groups if view.config else ())
        )
    run = request.service(Pushes).latest(layer)
    if run and run.state == "applied" and run.steps[-1].version < push.state.version:
        run = None
    return {
        "layer": layer,
        "paths": sorted(known | {layer.path}, key=str.casefold),
        "members": push.members,
        "offline": [node for node in push.members if not fleet.nodes[node].online],
        "push": run,
        "pushing": _lines(run.changes) if run else {},
    }


def _inherited(push: Push, key: str) -> object:
    """A node reports what it runs, which is all that is known of its local config."""
    setting, reports = SETTINGS[key], push.state.reports.values()
    running = [each.config.get(setting.table, {}).get(setting.name, UNSET) for each in reports]
    if not running:
        return CONTROLS[key].default
    try:
        setting.check(running[0])  # it is a node's word, and may stand for a local file or a person
    except ConfigError:
        return UNSET
    agreed = running.count(running[0]) == len(running) and HIDDEN_NAME not in repr(running[0])
    return running[0] if agreed else UNSET


def _plan(push: Push, edit: Edit) -> Plan:
    if edit.back_to is not None:
        return push.plan_rollback(edit.back_to)
    if unknown := edit.values.keys() - CONTROLS.keys():
        raise ConsoleError(f"{min(unknown)} cannot be pushed")
    return push.plan_set(edit.values, dict(flatten(push.state.config)).keys() & set(edit.unset))


def _digest(plan: Plan) -> str:
    return hashlib.sha256(repr(plan.changes).encode(errors="replace")).hexdigest()


def _lines(changes: list[Change]) -> dict[str, list[tuple[str, str]]]:
    return {each.key: _lines_of(each) for each in changes}


def _lines_of(change: Change) -> list[tuple[str, str]]:
    """The texts that go (-) and come (+). Of a list of tables, only those that differ."""
    control = CONTROLS[change.key]

    def texts(value: object) -> list[str]:
        if value is UNSET:
            return []
        return list(map(as_text, control.tidied(value) if value and control.widget == "rows" else [value]))

    old, new = texts(change.old), texts(change.new)
    lines = [("-", each) for each in old if each not in new] + [
        ("+", each) for each in new if each not in old
    ]
    return lines or [("+", "the same, in another order or spelling")]
