"""A name in any script is text through every interface, and one person in any Unicode form."""

import csv
import json
import unicodedata

import jinja2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from node_rig import ADA, Site, cli, pictures, retained

from edgegait.clock import Moment
from edgegait.config.alerts import Rule
from edgegait.config.node import MqttSettings
from edgegait.errors import GalleryError
from edgegait.evaluate.layouts import read_entries
from edgegait.events import Report
from edgegait.fusion.pairing import Span, face_of, respelled
from edgegait.fusion.protocol import Face, Score
from edgegait.mqtt.homeassistant import discovery
from edgegait.mqtt.protocol import Topics
from edgegait.names import clean_name
from edgegait.pipeline.alerts import Cooldowns, rules_met

NAMES = [
    'Zoë "Z" O\'Neil/+#\\',
    "김민준",
    "ヤマダ 太郎",
    "محمد\u200cرضا",  # noqa: RUF001
    "น้ำ",
    "Mª José",
    "Nguyễn, Đ.; --%_",
    "{{ 7*7 }} <b>&amp;</b> $x$ [red]",
    "👩\u200d🔧",
]
ALL = " ".join(NAMES)


def retyped(name):
    """As a Mac spells it, pasted from a file."""
    return f"\ufeff {unicodedata.normalize('NFD', name).replace(' ', chr(0xA0))}\r\n"


@pytest.mark.parametrize("name", NAMES)
def test_a_name_is_kept_as_it_is_and_found_in_another_form(name, tmp_path):
    assert clean_name(name) == clean_name(retyped(name)) == name

    report = Report("id", "gate", Moment.now(), "0", 1, 2, "match", "a", 1.0, (), None)
    rules = [Rule("hers", people=(retyped(name),)), Rule("another's", people=(f"{name}x",))]
    assert rules_met(rules, report, name, (), Cooldowns()) == ("hers",)

    faces = [(0.0, Face((Score(each, 0.99),))) for each in (name, retyped(name))]
    assert respelled(face_of(Span(0, 1), "id", faces, 2, 0.9), [name, name.swapcase()]).named == name

    with (tmp_path / "walks.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("person", "path"), (name, "a"), (retyped(name), "b"), ("Bob", "c")])
    for each in "abc":
        (tmp_path / each).touch()
    first, second, other = (entry.person for entry in read_entries(tmp_path / "walks.csv"))
    assert first == second != other


def test_narrow_letters_and_ligatures_are_the_same_name():
    assert [clean_name(each) for each in ("ﾔﾏﾀﾞ\u3000太郎", "So\ufb01a")] == ["ヤマダ 太郎", "Sofia"]


@given(st.text())
def test_any_text_has_one_spelling_or_is_refused(text):
    def spelling(form):
        try:
            return clean_name(form)
        except GalleryError:
            return None

    name = spelling(text)
    assert name == spelling(f" {unicodedata.normalize('NFD', text)}\n") == spelling(name or "")


def test_through_a_node_home_assistant_and_the_commands(tmp_path, mosquitto):
    site, broker = Site(tmp_path / "gallery.db", mosquitto), ("--broker", mosquitto.url)
    site.enrol(retyped(ALL), ADA)
    assert cli("people", "--db", site.path) == f"{ALL}: 2 walks\n"
    entities = json.loads(discovery("ha", Topics("edgegait", "gate")).payload)["cmps"]

    def rendered(entity, template, **values):
        return jinja2.Template(entities[entity][template]).render(**values)

    rule = f"alerts.rules=[{{name = 'r', people = [{json.dumps(retyped(ALL).strip(), ensure_ascii=False)}]}}]"
    with site.online(rule) as (stage, operator):
        stage.show(pictures(ADA))
        alert = operator.next("alert")
        assert rendered("last_person", "value_template", value_json=alert) == ALL
        namesake = alert | {"namesake": "0123456789" * 3}
        assert rendered("last_person", "value_template", value_json=namesake) == f"{ALL} (01234567)"
        for counts, state in [
            ({}, "OFF"),
            ({"conflicts": 2}, "ON"),
            ({"held": 1}, "ON"),
            ({"stale_rules": [1]}, "ON"),
        ]:
            status = {"conflicts": 0, "held": 0, "stale_rules": []} | counts
            assert rendered("unsettled", "value_template", value_json=status) == state
        assert json.loads(rendered("alert", "value_template", value_json=alert))["person"] == ALL
        operator.send("enroll", rendered("enrol", "command_template", value=retyped(ALL)).encode())
        assert operator.next("response/enroll")["data"]["person"] == ALL
        operator.ask("cancel")
        cli("fleet", "label", retyped(ALL), "--tags", retyped("Küche"), *broker)
        assert cli("fleet", "people", *broker) == f"{ALL}: 2 walks; tagged küche\n"
        cli("fleet", "rename", retyped(ALL), retyped(NAMES[0]), *broker)
        assert f"Forgot {NAMES[0]} on 1 node" in cli("fleet", "forget", retyped(NAMES[0]), *broker)
    assert site.people() == {}


def test_a_passphrase_from_a_notepad_file_is_the_one_that_can_be_typed(tmp_path, monkeypatch):
    old, new = Site(tmp_path / "old.db", None), Site(tmp_path / "new.db", None)
    old.enrol(ALL, ADA)
    for site, command, passphrase in [(old, "export", "\ufeffopen sesame\r"), (new, "import", "open sesame")]:
        monkeypatch.setenv("EDGEGAIT_PASSPHRASE", passphrase)
        cli(command, tmp_path / "backup", "--db", site.path)
    assert new.people() == {ALL: 2}


def test_no_rule_leaves_a_name_on_the_broker_or_in_the_gallery(tmp_path, mosquitto):
    site = Site(tmp_path / "node" / "gallery.db", mosquitto, "fleet.trial_s=0.5")
    site.enrol("Lovelace", ADA)
    (file := tmp_path / "push.toml").write_text("[[alerts.rules]]\nname = 'r'\npeople = ['LOVELACE']")
    local = (
        "alerts.zones=[{name = 'door', polygon = [[0, 0], [1, 0], [1, 1]]}]",
        "alerts.rules=[{name = 'Lovelace is home', people = ['Lovelace'], zones = ['door']}]",
    )
    with site.online(*local, idle=pictures(ADA)[0]) as (stage, operator):
        operator.push("node/gate", 1, {"alerts": {"zones": []}})
        assert "alert rule 1 needs a zone" in operator.config("rejected")["error"]
        operator.push("node/gate", 2, {})
        cli("fleet", "push", file, "--broker", mosquitto.url)
        assert b"lovelace" not in b"".join(retained(MqttSettings(mosquitto.url), "#").values()).lower()
        stage.show(pictures(ADA))
        assert operator.next("alert")["rules"] == ["r"]

        operator.push("node/gate", 3, {"alerts": {"rules": [{"name": "by hand", "people": ["Lovelace"]}]}})
        operator.config("applied", node=3)
        stage.show(pictures(ADA))
        assert operator.next("alert")["rules"] == ["by hand"]
        operator.push("group/g", 1, {"alerts": {"rules": [{"name": "Lovelace is home"}]}})
        said = cli("fleet", "forget", "Lovelace", "--broker", mosquitto.url)
    assert "edgegait/config/group/g holds the name" in said
    assert b"lovelace" not in retained(MqttSettings(mosquitto.url), "#")["edgegait/config/node/gate"].lower()
    assert b"lovelace" not in site.on_disk().lower()
