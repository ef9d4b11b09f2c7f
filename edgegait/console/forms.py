"""Form controls made from the config's types, and the values that a filled form stands for.

A value is plain JSON data here. A control's fields are named `KEY`, and in a list of tables `KEY/ROW/FIELD`.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec
from msgspec import UNSET, inspect

from edgegait.config.load import SETTINGS, Setting, bare_type, description_of, in_words
from edgegait.config.pushed import BUILT_IN_MODELS, is_pushable
from edgegait.console.web import Fields
from edgegait.errors import ConfigError
from edgegait.names import trimmed
from edgegait.payload import MessageError, decode

UNITS = {"s": "seconds", "deg": "degrees"}  # by the last word of a key
Widget = Literal["number", "text", "choice", "choices", "lines", "json", "rows"]


@dataclass(frozen=True, slots=True)
class Control:
    """For one setting, or for one field of a table in a list."""

    name: str
    description: str
    widget: Widget
    kind: inspect.Type
    default: object = UNSET
    options: tuple[object, ...] = ()
    parts: list["Control"] = field(default_factory=list)  # of each row

    @property
    def label(self) -> str:
        *words, last = self.name.split("_")
        return " ".join(words if last in UNITS else [*words, last]).capitalize()

    @property
    def unit(self) -> str | None:
        return UNITS.get(self.name.rpartition("_")[2])

    @property
    def allowed(self) -> str:
        return in_words(self.kind)

    @property
    def is_list(self) -> bool:
        """Such a control cannot tell an empty list from none, so a setting has a switch beside it."""
        return self.widget in ("choices", "rows")

    def text(self, value: Any) -> str:
        """What its input holds for this value."""
        if value is UNSET or value is None:
            return ""
        if self.widget == "lines":
            return "\n".join(value)
        return msgspec.json.encode(value).decode() if self.widget == "json" else as_text(value)

    def tidied(self, value: Any) -> Any:
        """In one spelling, since a form loses the order of ticks, and whether a default was written out."""
        if self.widget == "choices":
            return sorted(value)
        if self.widget != "rows":
            return value
        return [
            {
                part.name: part.tidied(row[part.name])
                for part in self.parts
                if row.get(part.name, part.default) != part.default
            }
            for row in value
        ]

    def conditions(self, row: dict[str, object]) -> str:
        """A row in few words, but for its name."""
        return as_text({name: each for name, each in self.tidied([row])[0].items() if name != "name"})

    def read(self, form: Fields, name: str) -> object:
        """UNSET if it was left empty. Numbers are still text, which `Setting.check` converts."""
        if self.widget == "rows":
            return [
                self._row(form, f"{name}/{row}", at) for at, row in enumerate(form.getlist(f"{name}/"), 1)
            ]
        if self.widget == "choices":
            return form.getlist(name)
        if not (text := trimmed(form.get(name, ""))):
            return UNSET
        if self.widget == "lines":
            return list(filter(None, map(trimmed, text.splitlines())))
        try:
            return decode(text.encode(errors="replace"), object) if self.widget == "json" else text
        except MessageError as error:
            raise ConfigError(f"{name.rpartition('/')[2]} must be {self.allowed}: {error}") from None

    def _row(self, form: Fields, name: str, number: int) -> object:
        assert isinstance(self.kind, inspect.CollectionType)
        table = bare_type(self.kind.item_type)
        assert isinstance(table, inspect.StructType)
        row = {}
        try:
            for part in self.parts:
                if (value := part.read(form, f"{name}/{part.name}")) is not UNSET:
                    row[part.name] = value
            return msgspec.to_builtins(msgspec.convert(row, table.cls, strict=False))
        except (msgspec.ValidationError, ConfigError) as error:
            problem = str(error)
            for part in self.parts:
                if f"`$.{part.name}" in problem or f"field `{part.name}`" in problem:
                    problem = f"{part.label.lower()} must be {part.allowed}"
                    problem = f"tick one under {part.label}" if part.widget == "choices" else problem
            raise ConfigError(f"{self.name.removesuffix('s')} {number}: {problem}") from None


def _control(name: str, declared: inspect.Type, default: object = UNSET) -> Control:
    kind, description = bare_type(declared), description_of(declared)
    item = bare_type(kind.item_type) if isinstance(kind, inspect.CollectionType) else None
    match kind, item:
        case inspect.BoolType(), _:
            return Control(name, description, "choice", kind, default, (True, False))
        case inspect.LiteralType(values=values), _:
            return Control(name, description, "choice", kind, default, values)
        case _, inspect.LiteralType(values=values):
            return Control(name, description, "choices", kind, default, values)
        case _, inspect.StructType(fields=fields):
            parts = [
                _control(each.name, each.type, UNSET if each.required else _as_json(each.default))
                for each in fields
            ]
            return Control(name, description, "rows", kind, default, parts=parts)
        case inspect.IntType() | inspect.FloatType(), _:
            return Control(name, description, "number", kind, default)
        case inspect.StrType(), _:
            return Control(name, description, "text", kind, default)
    return Control(name, description, "lines" if isinstance(item, inspect.StrType) else "json", kind, default)


def _of_setting(setting: Setting) -> Control:
    declared, default = inspect.type_info(setting.annotation), _as_json(setting.default)
    if names := BUILT_IN_MODELS.get(setting.key):  # a file cannot be pushed
        return Control(setting.name, setting.description, "choice", bare_type(declared), default, names)
    return _control(setting.name, declared, default)


def _as_json(value: object) -> object:
    return msgspec.json.decode(msgspec.json.encode(value))


CONTROLS = {key: _of_setting(setting) for key, setting in SETTINGS.items() if is_pushable(key)}


class Edit(msgspec.Struct, frozen=True):
    """What `Push.plan_set` takes, or else the version to go back to."""

    values: dict[str, Any] = {}
    unset: list[str] = []
    back_to: int | None = None


def read_edit(form: Fields) -> Edit:
    """Only what was changed in the form, so that it undoes nothing that someone else has pushed meanwhile.

    The field `shown` has the values with which the form began.
    """
    shown, edit = decode(form["shown"].encode(errors="replace"), dict[str, object]), Edit()
    for key, control in CONTROLS.items():
        value = UNSET if control.is_list and f"{key}?" not in form else control.read(form, key)
        if value is UNSET:
            if shown.get(key) is not None:
                edit.unset.append(key)
        elif key not in shown or _checked(key, value) != _checked(key, shown[key]):
            edit.values[key] = _checked(key, value)
    return edit


def _checked(key: str, value: object) -> object:
    return CONTROLS[key].tidied(_as_json(SETTINGS[key].check(value)))


def as_text(value: object) -> str:
    """A value in few words. A single one is also as its control takes it."""
    match value:
        case bool():
            return str(value).lower()
        case float():
            return repr(value).removesuffix(".0")
        case dict():
            return " · ".join(
                it if name == "name" else f"{name}: {as_text(it)}" for name, it in value.items()
            )
        case [list() | tuple(), *_]:
            return msgspec.json.encode(value).decode().replace(",", ", ")
        case list() | tuple():
            return ", ".join(map(as_text, value)) or "none"
    return "unset" if value is None else str(value)
