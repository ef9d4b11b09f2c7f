"""`edgegait fleet push` and `rollback`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from edgegait.admin.fleet import Fleet
from edgegait.admin.push import Push
from edgegait.cli import options
from edgegait.cli.output import as_json, counted
from edgegait.cli.process import note, printable
from edgegait.config.load import as_tables, read_values
from edgegait.config.pushed import pushed_values
from edgegait.errors import ConfigError, FleetError
from edgegait.mqtt.protocol import Layer
from edgegait.types import Tables


def _layer_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option(
            "--timeout", type=click.FloatRange(min=0), metavar="S", help="Seconds to wait at each step."
        ),
        click.option("--dry-run", is_flag=True, help="Only show the difference."),
        click.option(
            "--canary", type=click.IntRange(min=0), default=0, metavar="K", help="Try K nodes first."
        ),
        click.option("--node", metavar="ID", help="This node's own layer."),
        click.option("--group", metavar="G", help="This group's layer."),
        options.broker,
    ):
        command = option(command)
    return command


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@_layer_options
def push(file: Path, group: str | None, node: str | None, **how: Any) -> None:
    """Make FILE, in TOML, the whole of one layer of config: by default, the one for all nodes.

    If a node rejects it or rolls it back, the old values are sent again.
    """
    tables = as_tables(pushed_values(as_tables(read_values(file))))
    with _pushing(group, node) as pushing:
        _send(pushing, tables, **how)


@click.command()
@_layer_options
def rollback(group: str | None, node: str | None, **how: Any) -> None:
    """Return a layer to the values that it had before its latest change."""
    with _pushing(group, node) as pushing:
        if pushing.previous is None:
            raise FleetError("neither the broker nor an online node knows earlier values of this layer")
        _send(pushing, pushing.previous, **how)


@contextmanager
def _pushing(group: str | None, node: str | None) -> Iterator[Push]:
    if group is not None and node is not None:
        raise click.UsageError("give --group or --node, not both")
    if group is not None:
        layer = Layer(f"group/{options.group_name(group)}")
    else:
        layer = Layer("all" if node is None else f"node/{options.node_id(node)}")
    settings = options.config().mqtt
    with Fleet(settings, [layer.topic(settings.prefix)]) as fleet:
        yield Push(fleet, layer, lambda text: print(printable(text)))


def _send(pushing: Push, tables: Tables, *, canary: int, dry_run: bool, timeout: float | None) -> None:
    new = pushed_values(tables)
    try:
        old = pushed_values(pushing.current)
    except ConfigError as error:
        note(f"the layer that this replaces is not valid: {error}")
        old = {}
    changed = [key for key in sorted(old | new) if key not in old or key not in new or old[key] != new[key]]
    for key in changed:
        for sign, values in (("-", old), ("+", new)):
            if key in values:
                print(printable(f"{sign} {key} = {as_json(values[key])}"))
    print(f"{counted(len(changed), 'change')}, for {counted(len(pushing.members), 'known node')}.")
    if not dry_run:
        pushing.run(tables, canary, timeout)
