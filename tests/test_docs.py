"""The manual's examples are run, or read by the code that would get them. Its links lead somewhere."""

import contextlib
import io
import re
import shlex
from pathlib import Path

import click
import msgspec
import pytest

from edgegait import events
from edgegait.cli import edgegait
from edgegait.config.load import check_tables, load_config, override
from edgegait.fusion import protocol as fusion
from edgegait.mqtt import protocol as messages
from edgegait.mqtt.link import Message
from edgegait.mqtt.requests import Refusal, parse

ROOT = Path(__file__).parent.parent
PAGES = {
    str(page.relative_to(ROOT)): page.read_text(encoding="utf-8")
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
}
USAGE = re.compile(r"\[|\b[A-Z]{3,}\b|\|")  # a synopsis, not an example; test_cli.py checks those
MESSAGES = (
    events.Event,
    events.Occupancy,
    events.CameraAlert,
    messages.Response,
    fusion.Shortlist,
    fusion.Face,
)


def shell_lines(page):
    """Those of its `sh` blocks and its indented ones."""
    return "\n".join(map("".join, re.findall(r"^```sh\n(.*?)^```|^    ([^\n]*)", page, re.M | re.S)))


def found(pattern, flags=0, within=str):
    examples = [
        pytest.param(text, id=f"{page}-{number}")
        for page, content in PAGES.items()
        for number, text in enumerate(re.findall(pattern, within(content), re.MULTILINE | flags))
    ]
    assert examples
    return pytest.mark.parametrize("example", examples)


def blocks(language):
    return found(rf"^```{language}\n(.*?)^```", re.DOTALL)


@blocks("python")
def test_python_runs_and_prints_what_its_comments_say(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(example, {})
    if promised := re.findall(r"print\(.*\)  # (.*)", example):
        assert printed.getvalue().splitlines() == promised


@blocks("toml")
def test_toml_loads_as_a_config(example, tmp_path):
    (tmp_path / "example.toml").write_text(example, encoding="utf-8")
    assert load_config(tmp_path / "example.toml") != load_config()


@blocks("json")
def test_json_is_a_message_with_no_field_that_the_code_lacks(example):
    def as_read(kind):
        with contextlib.suppress(msgspec.ValidationError):
            return msgspec.json.decode(msgspec.json.encode(msgspec.json.decode(example, type=kind)))
        return {}

    assert any(msgspec.json.decode(example).items() <= as_read(kind).items() for kind in MESSAGES)


@found(rf"^ *(?:sudo )?edgegait (?!.*(?:{USAGE.pattern}))(.*)", within=shell_lines)
def test_commands_are_understood(example):
    command, context, words = edgegait, None, shlex.split(example, comments=True)
    while isinstance(command, click.Group):
        context = click.Context(command, context, allow_interspersed_args=False)
        given, words, _ = command.make_parser(context).parse_args(words)
        for setting in given.get("overrides", ()):
            override(setting)
        _, command, words = command.resolve_command(context, words)
    command.make_context(command.name, words, context)


@found(r"^ *mosquitto_pub (.*)", within=shell_lines)
def test_a_node_accepts_what_is_published(example):
    words = shlex.split(example, comments=True)
    topic, payload = words[words.index("-t") + 1], words[words.index("-m") + 1].encode()
    if "/request/" in topic:
        assert not isinstance(parse(Message(topic, payload, retained="-r" in words))[1], Refusal)
    else:
        assert topic.startswith("edgegait/config/")
        assert check_tables(msgspec.json.decode(payload, type=messages.Desired).config)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_and_named_files_exist(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    for path in re.findall(r"`([a-z_]+/[a-z_/]+\.py)`|\b(tools/[\w/-]+(?:\.\w+)?)", PAGES[page]):
        assert any((folder / "".join(path)).exists() for folder in (ROOT, ROOT / "edgegait")), path


def test_the_readme_leads_to_every_page():
    assert [
        page for page in PAGES if page.startswith("docs/") and f"({page})" not in PAGES["README.md"]
    ] == []
