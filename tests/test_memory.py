"""What `edgegait run` does to its own process."""

import subprocess
import sys

import pytest

CHECK = """
import re, ssl, sqlite3, cv2, onnxruntime, cryptography.hazmat.primitives.ciphers.aead
from pathlib import Path
from edgegait.cli.memory import release_startup_code

def libraries(field):
    pattern = rf"^\\S+ r-.p [^\\n]*\\.so.*?^{field}: +(\\d+)"
    return sum(map(int, re.findall(pattern, Path("/proc/self/smaps").read_text(), re.M | re.S)))

written, resident = libraries("Anonymous"), libraries("Rss")
release_startup_code()
assert libraries("Anonymous") == written
assert libraries("Rss") < resident / 2
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has /proc")
def test_the_libraries_shrink_and_lose_no_page_that_the_loader_wrote():
    subprocess.run([sys.executable, "-c", CHECK], check=True)
