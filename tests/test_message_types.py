"""Properties of every type that goes to or comes from the broker. They are found, not listed."""

import importlib
import json
import pkgutil
import random
import re
from pathlib import Path
from typing import Any

import msgspec
import pytest
from drawing import json_values, structs_in, values_of
from fuzzing.mutation import mutate
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from node_rig import ADA, BLANK, KEY, NAME, Site

from edgegait import events
from edgegait.admin.client import Client
from edgegait.admin.credentials import Credentials
from edgegait.config.node import MqttSettings
from edgegait.fusion import protocol as fusion
from edgegait.gallery import records
from edgegait.mqtt import protocol as messages
from edgegait.mqtt import requests
from edgegait.mqtt.sync_format import FleetKey, SyncFormat
from edgegait.payload import MessageError, decode
from edgegait.types import Section

SCHEMA = json.loads((Path(__file__).parents[1] / "docs/protocol.schema.json").read_bytes())
MODULES = [events] + [
    importlib.import_module(each.name)
    for package in ("edgegait.mqtt", "edgegait.fusion", "edgegait.admin")
    for each in pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}.")
]
# The credentials are a file and no message. They are a target of the fuzzer.
TYPES = [each for each in structs_in(*MODULES, records) if not issubclass(each, Section | Credentials)]
PUBLISHED = [
    each
    for each in structs_in(events, messages, requests, fusion)
    if each in TYPES
    and each not in (events.Report, requests.Request, fusion.FrigateUpdate)
    and each.__name__[0] != "_"
]
# What a JSON Schema cannot say, or says only as a hint.
BEYOND_SCHEMA = (
    "give `(tags|person|event)`|give one of|`within_s` goes|`undo` needs"
    "|datetime|timezone|base64|got `float`|out of range|Expected `bytes`"
)


def named(kind):
    return kind.__name__


@pytest.mark.parametrize("kind", TYPES, ids=named)
def test_a_value_comes_back_exactly_and_damage_is_refused_clearly(kind):
    sync_format = SyncFormat("edgegait", FleetKey(1, "k" * 32))

    @settings(max_examples=8)
    @given(values_of(kind), json_values, st.binary(max_size=8))
    def check(value, other, junk):
        payload = msgspec.json.encode(value)
        assert decode(payload, kind) == value
        assert sync_format.unpack(sync_format.pack("topic", value), kind) == value
        rng = random.Random(payload)
        for damaged in (
            junk,
            json.dumps(other).encode(),
            *(mutate(payload, msgspec.json, rng) for _ in range(9)),
        ):
            try:
                assert isinstance(decode(damaged, kind), kind)
            except MessageError as error:
                assert str(error)

    check()


@pytest.mark.parametrize("kind", PUBLISHED, ids=named)
def test_the_schema_and_the_decoder_agree(kind):
    assert kind.__name__ in SCHEMA["$defs"], "add it to tools/document-protocol"
    schema = Draft202012Validator(SCHEMA | {"$ref": f"#/$defs/{kind.__name__}"})
    read_as = fusion.Question | fusion.Answer if kind.__struct_config__.tag else kind

    @settings(max_examples=6)
    @given(values_of(kind))
    def check(value):
        payload = msgspec.json.encode(value)
        schema.validate(json.loads(payload))
        rng = random.Random(payload)
        for damaged in (mutate(payload, msgspec.json, rng) for _ in range(8)):
            try:
                plain = decode(damaged, object)
            except MessageError:
                continue
            try:
                decode(damaged, read_as)
            except MessageError as error:
                assert not schema.is_valid(plain) or re.search(BEYOND_SCHEMA, str(error))
            else:
                schema.validate(plain)

    check()


def test_no_message_on_any_of_its_topics_stops_a_node(tmp_path, mosquitto):
    site = Site(tmp_path / "gallery.db", mosquitto, KEY, f"fleet.node_key={'n' * 32}")
    site.enrol(NAME, ADA)
    kinds = {f"edgegait/node/gate/request/{command}": kind for command, kind in requests.COMMANDS.items()} | {
        "edgegait/config/all": messages.Desired,
        "edgegait/node/gate/face": fusion.Face,
        "edgegait/pair/gate/hall": fusion.Question | fusion.Answer,
        "frigate/tracked_object_update": fusion.FrigateUpdate,
        **dict.fromkeys(["edgegait/key/gate", "edgegait/gallery/@people/a", "edgegait/gallery/hall/a"], Any),
        **dict.fromkeys(["edgegait/node/gate/sync", "homeassistant/status"], Any),
    }
    words = "fusion.peer=hall", "fusion.faces=holistic", "fusion.frigate_camera=door", "vision.refiner=none"
    with (
        site.online(*words, idle=BLANK) as (_, operator),
        Client(MqttSettings(mosquitto.url), ["-"]) as client,
    ):

        @settings(max_examples=8)
        @given(st.tuples(*map(values_of, kinds.values())))
        def send(values):
            for topic, payload in zip(kinds, map(msgspec.json.encode, values), strict=True):
                client.publish(topic, payload)
                client.publish(topic, mutate(payload, msgspec.json, random.Random(payload)))
            client.publish("edgegait/node/gate/request/people", b'{"transaction": "still there"}')
            roll = operator.next("response/people", lambda reply: reply.get("transaction") == "still there")
            assert [each["name"] for each in roll["data"]["people"]] == [NAME]

        send()
