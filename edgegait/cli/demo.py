"""`edgegait demo`."""

import logging

import click

from edgegait.cli import options
from edgegait.demo.script import perform


@click.command("demo")
def command() -> None:
    """Start a broker and a node, enrol three rendered people over MQTT, and recognise them.

    It needs no camera or network, and uses a gallery of its own that it removes afterwards. Of the config,
    it takes only the vision, gait and match tables.
    """
    logging.getLogger("edgegait").setLevel(logging.WARNING)  # the node's log would interrupt the story
    perform(options.config(), print)
