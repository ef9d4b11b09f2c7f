"""`edgegait run`."""

import click

from edgegait import native
from edgegait.cli import memory, options, process
from edgegait.cli.wording import as_json
from edgegait.node.daemon import Node


@click.command("run")
@options.setting(
    "--source", "camera.source", metavar="SRC", help="A USB camera, a stream, a video or an image folder."
)
@options.db
@options.broker
@options.setting("--node", "node.id", metavar="ID", help="This node's name in topics and events.")
@options.setting("--loop", "camera.loop", is_flag=True, help="Play a video or folder again when it ends.")
@options.fps
def command() -> None:
    """Watch a camera and report each walk, until Ctrl-C, SIGTERM or the end of a file.

    Events go to the broker. With no broker they are printed, each as a line of JSON.
    """
    memory.share_one_heap()
    config = options.config()
    node = Node(config, on_event=lambda event: print(as_json(event)))
    options.gallery_to_read(config).close()
    native.load(allow_jit=False)  # here, while a signal can still cut a first build short
    process.on_stop(node.stop)
    node.run(on_loaded=memory.release_startup_code)
