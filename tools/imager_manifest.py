"""Print the manifest that Raspberry Pi Imager 2 needs before it will customise a local image.

python3 tools/imager_manifest.py IMAGE INIT_FORMAT
"""

import hashlib
import json
import sys
from datetime import date
from pathlib import Path

BOARDS = {"Raspberry Pi 5": "pi5-64bit", "Raspberry Pi 4": "pi4-64bit", "Raspberry Pi Zero 2 W": "pi3-64bit"}
CHUNK_BYTES = 2**20


def manifest(image, init_format):
    digest = hashlib.sha256()
    with image.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            digest.update(chunk)
    size = image.stat().st_size
    devices = [
        {"name": name, "description": name, "tags": [tag], "matching_type": "exclusive"}
        for name, tag in BOARDS.items()
    ]
    entry = {
        "name": "edgegait",
        "description": "Raspberry Pi OS Lite with a camera node that knows people by their walk",
        "icon": "",
        "url": image.resolve().as_uri(),
        "extract_size": size,
        "extract_sha256": digest.hexdigest(),
        "image_download_size": size,
        "release_date": date.today().isoformat(),
        "devices": list(BOARDS.values()),
        "init_format": init_format,
    }
    return {"imager": {"devices": devices}, "os_list": [entry]}


if __name__ == "__main__":
    print(json.dumps(manifest(Path(sys.argv[1]), sys.argv[2]), indent=2))
