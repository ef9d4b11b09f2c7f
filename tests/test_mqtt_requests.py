"""Any payload is a request or a refusal."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgegait.mqtt.link import Message
from edgegait.mqtt.requests import MAX_REQUEST_BYTES, Enroll, People, parse


def parsed(command, payload, retained=False):
    return parse(Message(f"edgegait/node/gate/request/{command}", payload, retained))[1]


@given(st.text(min_size=1), st.integers(1, 20), st.text(max_size=20) | st.integers(0, 2**53))
def test_a_valid_request_arrives_as_sent(person, walks, transaction):
    sent = {"person": person, "walks": walks, "transaction": transaction}
    assert parsed("enroll", json.dumps(sent).encode()) == Enroll(**sent)


def test_the_published_schemas_are_current():
    tool = Path(__file__).parent.parent / "tools" / "document-protocol"
    assert subprocess.run([sys.executable, tool, "--check"], capture_output=True, text=True).stderr == ""


def test_an_empty_payload_is_an_empty_object():
    assert parsed("people", b"") == People()
    assert "person" in parsed("undo", b"").error


@pytest.mark.parametrize(
    ("command", "payload", "cause", "transaction"),
    [
        ("enroll", b"Ada", "malformed", None),
        ("enroll", b"[]", "object", None),
        ("enroll", b'{"person": "\xff"}', "not valid", None),
        ("enroll", b'{"x": ' + b"[" * 16000, "not valid", None),
        ("enroll", b" " * (MAX_REQUEST_BYTES + 1), "at most", None),
        ("enroll", b'{"person": "Ada", "walks": 0, "transaction": 7}', "walks", 7),
        ("enroll", b'{"person": "Ada", "walk": 3, "transaction": "t"}', "unknown field `walk`", "t"),
        ("enrol", b'{"person": "Ada", "transaction": "t"}', "use one of enroll", "t"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_names_its_cause(command, payload, cause, transaction):
    refusal = parsed(command, payload)
    assert cause in refusal.error and refusal.transaction == transaction


def test_a_request_from_notepad_or_a_template_is_taken():
    assert parsed("enroll", '\ufeff{"person": "Zoë", "walks": 4.0}\r\n'.encode()) == Enroll("Zoë", 4)
    assert "not UTF-8" in parsed("enroll", '{"person": "Zoë"}'.encode("utf-16")).error


def test_a_retained_request_is_refused():
    assert "retained" in parsed("forget", b'{"person": "Ada"}', retained=True).error
