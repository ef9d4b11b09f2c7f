"""`edgegait doctor`."""

import click
import msgspec

from edgegait.cli import options
from edgegait.cli.process import printable
from edgegait.device.board import Board
from edgegait.device.doctor import examine
from edgegait.errors import EdgegaitError


@click.command("doctor")
@options.setting("--source", "camera.source", metavar="SRC", help="The camera to try.")
@options.broker
@click.option("--json", "as_json", is_flag=True, help="Print each finding as a line of JSON.")
def command(as_json: bool) -> None:
    """Try the camera, the kernels and the broker, measure this board, and say how to mend what fails."""
    config, board = options.config(), Board.at()
    if not as_json:
        print(f"Node {config.node.id} on {board.model or 'this machine'}, {board.memory_mib} MiB")
    failed = []
    for finding in examine(config, board):
        if as_json:
            print(msgspec.json.encode(finding).decode())
        else:
            print(f"{finding.result:<9}{finding.check:<12}{printable(finding.detail)}")
            if finding.advice:
                print(f"{'':<21}{finding.advice}")
        if finding.result == "failed":
            failed.append(finding.check)
    if failed:
        raise EdgegaitError(f"these checks failed: {', '.join(failed)}")
