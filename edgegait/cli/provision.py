"""`edgegait provision`."""

from pathlib import Path

import click

from edgegait.cli import options
from edgegait.cli.fleet.setup import folder_option
from edgegait.cli.process import note, printable
from edgegait.config.load import override
from edgegait.device.provision import provision


@click.command("provision")
@click.argument("boot", metavar="BOOT_FOLDER", type=click.Path(path_type=Path))
@click.option("--node", metavar="ID", required=True, help="A node that `fleet init` has added.")
@click.option("--group", "groups", metavar="G", multiple=True, help="A group that it is in; may be repeated.")
@folder_option
@click.pass_context
def command(ctx: click.Context, boot: Path, node: str, groups: tuple[str, ...], folder: Path) -> None:
    """Write a node's name, login and keys, and each --set, to the card whose boot partition is BOOT_FOLDER.

    The card's other settings stay.
    """
    more = dict(map(override, ctx.find_root().params["overrides"]))
    if groups:
        more["node.groups"] = [options.group_name(each) for each in groups]
    file = provision(boot, folder, options.node_id(node), more)
    print(f"Wrote {printable(str(file))}. Anyone can read its secrets until the node first starts.")
    if not (boot / "config.txt").exists():
        note("this is no Raspberry Pi's boot partition: move the file to /boot/firmware on the node")
