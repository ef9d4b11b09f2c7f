"""The blueprints against our side of the protocol. tools/prove-blueprints runs them in Home Assistant."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import jinja2
import pytest
import yaml

from edgegait.admin import access
from edgegait.events import Event
from edgegait.mqtt.link import Message
from edgegait.mqtt.protocol import Confirmed, Response
from edgegait.mqtt.requests import Confirm, parse

FOLDER = Path(__file__).parent.parent / "blueprints"
FILES = "ask-who.yaml", "confirm-on-arrival.yaml"
NAME, EVENT = 'Zoë "Ada" O\'Neil {{ 1 }}', "5f" * 16
CONTEXT = {"prefix": "edgegait", "this": {"entity_id": "automation.a"}, "context": {"id": "run"}}


class Loader(yaml.SafeLoader):
    pass


Loader.add_constructor("!input", lambda _, node: {"!input": node.value})


def values(file, key):
    """Every value of that key, at any depth."""

    def search(part):
        if isinstance(part, dict) and key in part:
            yield part[key]
        for each in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
            yield from search(each)

    return list(search(yaml.load((FOLDER / file).read_bytes(), Loader)))


def render(template, **variables):
    environment = jinja2.Environment(undefined=jinja2.StrictUndefined)
    environment.filters["to_json"] = json.dumps
    return environment.from_string(template).render(CONTEXT | variables).strip()


def request(file, **variables):
    (data,) = [each for each in values(file, "data") if "payload" in each]
    topic = render(data["topic"], **variables)
    assert topic == "edgegait/node/gate/request/confirm"
    return parse(Message(topic, render(data["payload"], **variables).encode()))[1]


@pytest.mark.parametrize("file", FILES)
def test_each_input_is_declared_and_used(file):
    assert set(values(file, "!input")) == set(values(file, "input")[0])


@pytest.mark.parametrize(
    ("verb", "fields"), [("person", {"person": NAME}), ("wrong", {"wrong": True}), ("undo", {"undo": True})]
)
def test_each_button_makes_a_request_that_a_node_takes(verb, fields):
    action = " ".join(["automation.a", verb, "gate", EVENT, *([NAME] if verb == "person" else [])])
    trigger = SimpleNamespace(event=SimpleNamespace(data={"action": action}))
    wanted = Confirm(EVENT, **fields, by="homeassistant", transaction=f"automation.a {verb} run")
    assert request(FILES[0], trigger=trigger) == wanted


def test_an_arrival_makes_a_request_that_a_node_takes():
    made = request(FILES[1], node="gate", resident=NAME, before=300, after=300)
    assert (made.person, made.within_s, made.by) == (NAME, 600, "homeassistant")


def test_the_fields_that_are_read_are_sent():
    text = (FOLDER / FILES[0]).read_text(encoding="utf-8")
    outer = set(re.findall(r"(?:payload_json|reply)\.(?:get\(')?(\w+)", text))
    inner = set(re.findall(r"payload_json\.data\.(\w+)", text))
    assert (
        {"worth_asking", "visit", "error"} <= outer <= {*Event.__struct_fields__, *Response.__struct_fields__}
    )
    assert {"event", "visit"} <= inner <= set(Confirmed.__struct_fields__)


def test_home_assistants_login_may_hear_what_it_listens_to():
    rules = access.rules("edgegait", "homeassistant", [], addon=False, others=False)
    (own,) = [each for each in rules.split("\n\n") if each.startswith(f"user {access.HOME_ASSISTANT}\n")]
    topics = [render(each["topic"], node="+") for each in values(FILES[0], "triggers")[0] if "topic" in each]
    assert topics and all(f"topic read {topic}\n" in own for topic in topics)
