"""The config, as people write it and miswrite it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from edgegait.config.load import EXAMPLES, SETTINGS, Config, load_config
from edgegait.errors import ConfigError
from edgegait.gait.camera.lens import homography_of

ROOT = Path(__file__).parent.parent
CLEAN = """\
[node]
id = "gate"

[camera]
source = "Küche.mp4"
loop = true
timeout_s = 2

[match]
method = "default"
threshold = 0.95
"""


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides, encoding="utf-8"):
        (tmp_path / "edgegait.toml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "edgegait.toml", overrides)

    return load


def refusal(load, *arguments, **options):
    with pytest.raises(ConfigError) as caught:
        load(*arguments, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_nothing_given_means_the_defaults(load):
    assert load_config() == load("") == Config()


def test_later_values_win_and_leave_the_rest(load):
    config = load(CLEAN, "match.threshold=0.5", "camera.loop=false", "match.threshold=.75")
    assert (config.match.threshold, config.camera.loop) == (0.75, False)
    assert (config.node.id, config.camera.source, config.camera.timeout_s) == ("gate", "Küche.mp4", 2.0)
    assert config.gallery == Config().gallery


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("[node]", "  [ Node ]  ").replace("id =", "\tID="),
        CLEAN.replace('"gate"', '" gate "').replace('"default"', '"Default "'),
        CLEAN.replace("0.95", '"0.95"').replace("true", '"True"'),
        CLEAN.replace("timeout_s", "timeout-s"),
        CLEAN.replace("[node]\nid", "node.id"),
    ],
    ids=["bom", "crlf", "cr", "keys", "values", "quoted", "hyphen", "dotted"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, text):
    assert load(text) == load(CLEAN)


@pytest.mark.parametrize(
    ("word", "value"),
    [
        ("node.id=007", "007"),
        ("node.id=true", "true"),
        ('node.id="gate"', "gate"),
        (" Node.ID = Gate ", "Gate"),
        ("camera.source=http://cam/?a=1&b=2", "http://cam/?a=1&b=2"),
        ("mqtt.password= two words ", " two words "),
        ("mqtt.broker=", None),
        ("camera.width=320", 320),
        ("mqtt.password=\ufeff from a file\r", " from a file"),
    ],
)
def test_an_override_is_read_by_its_setting_s_type(word, value):
    table, name = word.partition("=")[0].strip().lower().split(".")
    assert getattr(getattr(load_config(None, [word]), table), name) == value


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("[match]\ntreshold = 0.9", "'match.treshold'; the nearest is match.threshold"),
        ("[mach]\nthreshold = 0.9", "'mach.threshold'; the nearest is match.threshold"),
        ("[node]\nsource = '0'", "'node.source'; the nearest is camera.source"),
        ("threshold = 0.9", "'threshold'; the nearest is match.threshold"),
        ("[enrol]\ntimeout_s = 9", "the nearest is enroll.timeout_s"),
        ("[mqtt]\nuser = 'ada'", "the nearest is mqtt.username"),
        ("[mqtt]\nhost = 'pi'", "'mqtt.host'; [mqtt] has broker, "),
        ("camera = 0", "[camera] has source, "),
        ("[zzz]\nqqq = 1", "the tables are node, camera, "),
        ("[match]\nmethod = 'defualt'", "the nearest is default"),
        ("[match]\nthreshold = 95", "match.threshold must be a number above 0 and below 1"),
        ("[match]\nthreshold = nan", "match.threshold must be a number"),
        ("[camera]\nwidth = 320.5", "camera.width must be a whole number from 64 to 4096"),
        ("[camera]\nloop = 'sometimes'", "camera.loop must be true or false"),
        ("[camera]\nsource = 0", "camera.source must be non-empty text, in quotes"),
        ("[node]\nid = 'a/b'", "node.id must be text that matches"),
        ("[node]\nid = 'a'\nID = 'b'", "node.id is set twice"),
        ("[node]\nid = gate", "line 2"),
        ('[camera]\nsource = "clips\\test.mp4"', "backslash in single quotes"),
        ('[camera]\nsource = "C:\\Users"', "backslash in single quotes"),
        ("[gallery]\npath = '~no such user/a.db'", "write ~/"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_its_cure(load, text, advice):
    said = refusal(load, text + "\n")
    assert advice in said
    assert "edgegait.toml" in said


@pytest.mark.parametrize(
    ("text", "overrides"),
    [
        ("[mqtt]\npassword = hunter2", []),
        ("[mqtt]\npassword = 'hunter2", []),
        ("[mqtt]\npasword = 'hunter2'", []),
        ("[mqtt]\npassword = ['hunter2']", []),
        ("[mqtt]\nkeepalive_s = 'hunter2'", []),
        ("[match]\nmethod = 'hunter2'", []),
        ("", ["mqtt.password:hunter2"]),
        ("", ["mqtt.password:hunter2=="]),
        ("", ["mqtt.pasword=hunter2"]),
        ("", ["match.threshold=hunter2"]),
    ],
)
def test_no_error_repeats_a_secret(load, text, overrides):
    assert "hunter2" not in refusal(load, text, *overrides)


def test_a_file_that_cannot_be_read_is_named(load, tmp_path):
    assert "not UTF-8" in refusal(load, CLEAN, encoding="utf-16")
    assert "absent.toml: No such file" in refusal(load_config, tmp_path / "absent.toml")


@pytest.mark.parametrize("setting", SETTINGS.values(), ids=SETTINGS)
def test_every_setting_is_described_and_allows_its_own_default(setting):
    assert setting.description.endswith(".")
    assert setting.default is None or setting.check(setting.default) == setting.default


def test_the_reference_is_current():
    check = [sys.executable, ROOT / "tools" / "document-config", "--check"]
    assert subprocess.run(check, capture_output=True, text=True).stderr == ""


def test_the_example_in_the_docs_loads(load):
    page = (ROOT / "docs" / "configuration.md").read_text(encoding="utf-8")
    assert load(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1]).node.id == "gate"


def test_a_wrong_list_gets_an_example_that_is_right():
    assert EXAMPLES.keys() == {key for key, each in SETTINGS.items() if each.allowed.startswith("a list")}
    for key, example in EXAMPLES.items():
        homography_of(load_config(None, [f"{key}={example}"]).gait.homography)
        for wrong in (7, [7], [[0, 0], [640, 0], [640, 360]]):
            with pytest.raises(ConfigError, match=re.escape(example)):
                SETTINGS[key].check(wrong)
