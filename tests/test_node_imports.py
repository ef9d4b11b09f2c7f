"""What a node's process loads, since each module stays in its memory."""

import subprocess
import sys

SCRIPT = """
import sys
from edgegait.cli import process
with process.prepared():
    import edgegait.cli.run, edgegait.node.station, edgegait.mqtt.sync
    print(*sys.modules)
    import urllib.request
    from sqlite_utils.recipes import jsonsplit
    assert urllib.request.Request("http://host/").host == "host" and jsonsplit("a") == '["a"]'
"""


def test_a_node_leaves_out_what_it_never_uses_and_others_still_get_it():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert not {"dateutil", "http.client", "edgegait.fusion.service", "cryptography.x509"} & {
        *done.stdout.split()
    }
