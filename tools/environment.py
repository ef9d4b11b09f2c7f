"""The checkout's own virtual environment, made on first use. Needs nothing but Python.

python3 tools/environment.py dev    prepares it with that extra, and prints its interpreter
"""

import hashlib
import importlib.util
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / ".venv"
PYTHON = FOLDER / "bin" / "python"
OLDEST_PYTHON = (3, 10)


def prepare(extra=""):
    """Install the checkout with this extra, unless that was done for this very pyproject.toml."""
    stamp = FOLDER / f".installed-{extra or 'base'}"
    # The install points at the checkout, so moving it counts as a change too.
    wanted = hashlib.sha256(bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if not _has_pip():
        _create()
    elif stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing edgegait and its libraries into {FOLDER} ...", file=sys.stderr)
    target = f".[{extra}]" if extra else "."
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--editable", target]
    if subprocess.run(pip, cwd=ROOT, stdout=sys.stderr).returncode:
        sys.exit("The install failed, as pip says above. Run this again once that is mended.")
    stamp.write_text(wanted)


def become(module, *arguments, extra=""):
    """Replace this process with `python -m module` in the environment."""
    prepare(extra)
    os.environ["PATH"] = os.pathsep.join([str(PYTHON.parent), os.environ.get("PATH", os.defpath)])
    os.execv(PYTHON, [str(PYTHON), "-m", module, *arguments])


def _has_pip():
    """False also for an environment whose making was cut short, or whose Python has been removed."""
    probe = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('pip'))"
    return PYTHON.exists() and subprocess.run([PYTHON, "-c", probe]).returncode == 0


def _create():
    if sys.version_info < OLDEST_PYTHON:
        sys.exit(f"edgegait needs Python 3.10 or later, and {sys.executable} is {sys.version.split()[0]}.")
    if importlib.util.find_spec("ensurepip") is None:
        sys.exit(
            "This Python cannot make a virtual environment. On Debian, Ubuntu or Raspberry Pi OS, run:\n"
            "    sudo apt install python3-venv"
        )
    venv.create(FOLDER, clear=True, symlinks=True, with_pip=True)


if __name__ == "__main__":
    prepare(*sys.argv[1:2])
    print(PYTHON)
