"""Options that stand for a setting, and the config that they add up to."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from edgegait.cli.process import note
from edgegait.gallery.store import Gallery
from edgegait.node.config import Config, load_config

F = TypeVar("F", bound=Callable[..., Any])

_GIVEN = "edgegait.settings"


def setting(option: str, key: str, *, help: str, **details: Any) -> Callable[[F], F]:
    """An option that is short for `--set KEY=VALUE`. It reaches the command through `config()`."""

    def remember(ctx: click.Context, _: click.Parameter, value: object) -> None:
        if value is not None and value is not False:
            ctx.meta.setdefault(_GIVEN, []).append(f"{key}={value}")

    return click.option(option, expose_value=False, callback=remember, help=f"{help} [{key}]", **details)


db = setting("--db", "gallery.path", metavar="DB", help="The gallery's file.")
fps = setting("--fps", "camera.fps", type=float, metavar="N", help="Frames a second of an image folder.")
broker = setting("--broker", "mqtt.broker", metavar="mqtt[s]://HOST:PORT", help="The MQTT broker.")
masks = click.option("--masks", is_flag=True, help="The pictures are silhouettes already.")
paths = click.argument("paths", metavar="PATH...", nargs=-1, required=True)


def config() -> Config:
    """The file, under each `--set`, under the running command's own options."""
    ctx = click.get_current_context()
    root = ctx.find_root().params
    return load_config(root["file"], [*root["overrides"], *ctx.meta.get(_GIVEN, [])])


def gallery_to_read(config: Config) -> Gallery:
    """The gallery, with a note if it is not there, since a mistyped path would look like an empty one."""
    gallery = Gallery(config.gallery.path)
    if not gallery.exists:
        note(f"there is no gallery at {gallery.database.path} yet, so nobody is enrolled")
    return gallery
