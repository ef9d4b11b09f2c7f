"""Hypothesis strategies made from the types themselves, which favour the ends of each range."""

import math
from datetime import timezone

import msgspec
from hypothesis import strategies as st
from msgspec import inspect

json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(-1e300, 1e300) | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)
_NAMES = st.sampled_from(["Ada", "Zoë O'Neil", '"+/#\\', "门"])
# Where a type's own check is stricter than its annotation says, chance alone would seldom pass it.
_BY_FIELD = {
    "name": _NAMES,
    "hours": st.sampled_from([None, "0:00-24:00", "23:59-00:00", "7:30-7:30"]),
    "people": st.lists(_NAMES, max_size=2).map(tuple),
    "tags": st.lists(_NAMES, max_size=2).map(tuple),
    "zones": st.just(()),
}
_TEXT = st.text(min_size=1, max_size=8)
_CONFIRM_FORMS = (
    {"event": _TEXT, "person": _TEXT, "anyway": st.booleans()},
    {"event": _TEXT, "wrong": st.just(True)},
    {"event": _TEXT, "undo": st.just(True), "by": _TEXT},
    {"within_s": st.floats(1, 3600), "person": _TEXT, "by": _TEXT},
)


def values_of(annotation):
    return _values(inspect.type_info(annotation))


def _values(kind):
    match kind:
        case inspect.Metadata():
            return _values(kind.type)
        case inspect.AnyType():
            return json_values
        case inspect.NoneType():
            return st.none()
        case inspect.BoolType():
            return st.booleans()
        case inspect.IntType():
            low, high = range_of(kind)
            return st.sampled_from([low, high]) | st.integers(low, high)
        case inspect.FloatType():
            low, high = range_of(kind)
            return st.sampled_from([low, high]) | st.floats(low, high)
        case inspect.StrType() if kind.pattern:
            return st.from_regex(kind.pattern).filter(lambda text: len(text) <= (kind.max_length or math.inf))
        case inspect.StrType():
            return st.text(min_size=kind.min_length or 0, max_size=(kind.min_length or 0) + 8)
        case inspect.BytesType():
            return st.binary(max_size=8)
        case inspect.DateTimeType():
            return st.datetimes(timezones=st.just(timezone.utc))
        case inspect.LiteralType():
            return st.sampled_from(kind.values)
        case inspect.EnumType():
            return st.sampled_from(kind.cls)
        case inspect.UnionType():
            return st.one_of(*map(_values, kind.types))
        case inspect.TupleType():
            return st.tuples(*map(_values, kind.item_types))
        case inspect.VarTupleType() | inspect.ListType():
            items = st.lists(
                _values(kind.item_type), min_size=(least := kind.min_length or 0), max_size=least + 2
            )
            return items if isinstance(kind, inspect.ListType) else items.map(tuple)
        case inspect.DictType():
            return st.dictionaries(_values(kind.key_type), _values(kind.value_type), max_size=2)
        case inspect.StructType() | inspect.DataclassType() | inspect.NamedTupleType():
            return _records(kind)
    raise NotImplementedError(f"add a strategy for {kind}")


def range_of(kind):
    """The least and the greatest number that it allows."""
    number, widest = (int, 2**63 - 1) if isinstance(kind, inspect.IntType) else (float, 1e308)
    low, high = -widest if kind.ge is None else kind.ge, widest if kind.le is None else kind.le
    if kind.gt is not None:
        low = kind.gt + 1 if number is int else math.nextafter(kind.gt, math.inf)
    if kind.lt is not None:
        high = kind.lt - 1 if number is int else math.nextafter(kind.lt, -math.inf)
    return number(low), number(high)


def _records(kind):
    def built(fields):
        try:
            return kind.cls(**fields)
        except ValueError:  # its own check of the fields together
            return None

    if kind.cls.__name__ == "Confirm":
        return st.sampled_from(_CONFIRM_FORMS).flatmap(st.fixed_dictionaries).map(built)
    special = _BY_FIELD if kind.cls.__name__ in ("Rule", "Label") else {}
    drawn = {True: {}, False: {}}
    for each in kind.fields:
        drawn[each.required][each.name] = special[each.name] if each.name in special else _values(each.type)
    records = st.fixed_dictionaries(drawn[True], optional=drawn[False]).map(built)
    return records.filter(lambda record: record is not None)


def structs_in(*modules):
    return [
        each
        for module in modules
        for each in vars(module).values()
        if isinstance(each, type) and issubclass(each, msgspec.Struct) and each.__module__ == module.__name__
    ]
