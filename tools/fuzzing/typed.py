"""What people type: configs, words of the command line, and lists of recordings. No address is contacted."""

import unicodedata
from contextlib import suppress
from pathlib import Path

import click
import msgspec

from edgegait.capture.gstreamer import own_pipeline
from edgegait.cli import options
from edgegait.clock import Moment
from edgegait.config import address
from edgegait.config.load import Config, from_tables, load_config
from edgegait.config.pushed import reportable
from edgegait.device import card
from edgegait.device.board import Board
from edgegait.device.boot import CONFIG, install_config
from edgegait.errors import ConfigError, EdgegaitError
from edgegait.evaluate.layouts import read_entries
from edgegait.events import Report
from edgegait.gallery.store import Gallery
from edgegait.mqtt.broker import broker_from
from edgegait.mqtt.requests import Relabel, when_of
from edgegait.names import clean_name, clean_tags, folded
from edgegait.pipeline.alerts import Cooldowns, rules_met
from fuzzing.target import Target, argument, texts

PROFILES = Path(__file__).parents[2] / "firmware_config" / "profiles"
BOARD = Board("Raspberry Pi 5 Model B Rev 1.0", "d83add0011223344", 4045, 3700)
SECRET = "hunter2"
TOML = f"""\
camera.fps = 12.5
gait.homography = [[[0.1, 0.1], [0, 0]], [[0.9, 0.2], [1, 0]], [[0.9, 0.8], [1, 1]], [[0.1, 0.9], [0, 1]]]
gallery = {{ path = "/var/lib/edgegait/g.db" }}
match = {{ threshold = 0.95, fuse = ["width"], parameters = "rendered" }}
[Node]
id = "gate"  # at the front
groups = ["doors"]
[mqtt]
broker = "mqtt://localhost:1883"
username = "gate"
password = '{SECRET}'
[[alerts.zones]]
name = "porch"
polygon = [[0, 0], [1, 0], [1, 1]]
[[alerts.rules]]
name = "home"
people = ["Zoë"]
zones = ["porch"]
hours = "22:00-06:00"
"""
CSV = 'Walks\r\nPerson,path,condition,passes,probe\r\n"O\'Neil, A",a,x,0-74 151-224,1\r\nZoë,b,y,,no\r\n'


def _use(config):
    msgspec.json.encode(reportable(config))
    assert from_tables(msgspec.json.decode(msgspec.json.encode(config))) == config
    Path(config.gallery.path).expanduser()


def config_file(data, folder):
    (folder / CONFIG).write_bytes(data)
    _use(load_config(folder / CONFIG))


def boot_file(data, folder):
    """Whatever the card holds, the node is left with a config, and a second start leaves it the same."""
    (boot := folder / "boot").mkdir()
    (boot / card.NAME).write_bytes(data)
    try:
        install_config(boot, folder, PROFILES, BOARD)
    except EdgegaitError:
        assert (boot / card.ERROR_NAME).exists() and (folder / CONFIG).exists()
        raise
    try:
        first = load_config(folder / CONFIG)
        install_config(boot, folder, PROFILES, BOARD)
        assert load_config(folder / CONFIG) == first
    except EdgegaitError as error:
        raise AssertionError("what was accepted is refused") from error


def set_word(data, _folder):
    _use(load_config(None, [argument(data)]))


def source(data, _folder):
    text = argument(data)
    address.is_camera(text)
    address.without_password(text)
    assert SECRET in text or SECRET not in address.without_password(f"rtsp://ada:{text}{SECRET}@localhost/a")
    if (description := address.pipeline(text)) is not None:
        own_pipeline(Config().camera, description)


def broker(data, _folder):
    def read(text):
        return broker_from(load_config(None, [f"mqtt.broker={text}", "mqtt.allow_unencrypted=true"]).mqtt)

    first = read(argument(data))
    try:
        assert str(read(str(first))) == str(first)
    except EdgegaitError as error:
        raise AssertionError("`fleet init` would write an address that nodes refuse") from error


def hours(data, _folder):
    rules = from_tables({"alerts": {"rules": [{"name": "r", "hours": data.decode(errors="replace")}]}})
    report = Report("id", "gate", Moment.now(), "0", 1, 2, "match", "a", 1.0, (), None)
    rules_met(rules.alerts.rules, report, "Ada", (), Cooldowns())


def label(data, folder):
    """`--expires` and `--tags`, either side of a line end."""
    command = options.tags(options.expires(click.command()(lambda **given: given)))
    expires, _, tags = argument(data).partition("\n")
    try:
        given = command.main([f"--expires={expires}", f"--tags={tags}"], standalone_mode=False)
    except click.UsageError as error:
        raise ConfigError(error.message) from None
    msgspec.json.encode(Relabel("Ada", given["tags"], when_of(given["expires"])))
    with Gallery(folder / "gallery.db") as gallery:
        gallery.check_enrolment("Ada", **given)


def name(data, _folder):
    text = argument(data)
    clean, tags = clean_name(text), clean_tags([text])
    assert clean_tags(tags) == tags and folded(clean) == folded(text)
    assert {clean_name(each) for each in (clean, f" {text}\r\n", unicodedata.normalize("NFD", text))} == {
        clean
    }


def listing(data, folder):
    for each in "ab":
        (folder / each).touch()
    (folder / "walks.csv").write_bytes(data)
    entries = read_entries(folder / "walks.csv")
    assert all(each.person and each.condition and each.path.exists() for each in entries)


def layout(data, folder):
    """Each line is a folder to make."""
    for line in argument(data).replace(".", "_").split("\n")[:20]:
        with suppress(OSError):
            folder.joinpath(*line.split("/")[:8]).mkdir(parents=True)
    msgspec.json.encode([each.person for each in read_entries(folder)])


TARGETS = {
    "config": Target(config_file, texts(TOML), msgspec.toml),
    "boot": Target(boot_file, texts(TOML), msgspec.toml),
    "set": Target(
        set_word,
        texts(
            *("match.threshold=.5", 'node.id="gate"', "gallery.path=~/g.db", "camera.rotation=90"),
            'alerts.rules=[{name = "r", when = ["unknown"], cooldown_s = 5}]',
        ),
    ),
    "source": Target(
        source, texts("rtsp://a:b@localhost/c?pwd=d", "jetson:1", "/dev/video0", "gstreamer:a b='c d' ! e")
    ),
    "broker": Target(broker, texts("mqtt://a:b%40@localhost:1883/", "mqtt://[::1]")),
    "hours": Target(hours, texts("22:00-06:00", "6:30 - 24:00")),
    "label": Target(label, texts("2999-12-31\na,B", "2999-12-31T17:00:00.500+05:30\n", "never\nà")),
    "name": Target(name, texts("Zoë O'Neil/+#", "ｱﾀﾞ\u3000한글", "ᾼΐ ﬁ ﷲ น้ำ İß")),
    "listing": Target(listing, texts(CSV, "\ufeffpath;person\na;Ada\nb;Ada\n")),
    "layout": Target(layout, texts("ada/00_1\nada/45_3", "w/001/nm-01/090\nw/001/bg-02/000", "001/fn00")),
}
