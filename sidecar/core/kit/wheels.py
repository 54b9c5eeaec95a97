"""Fetch Python packages that only some commands need, each into a folder of its own.

sidecar carries a zipped pip for this. An environment that uv made has none, and the user's own pip stays as it is.
"""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from sidecar.core.console import progress
from sidecar.core.errors import CannotProfile

CARRIED_PIP = Path(__file__).parents[2] / "pip.zip"
PLAIN_INSTALL = ("--quiet", "--no-input", "--no-user", "--no-compile", "--disable-pip-version-check")
RETRIES = 2  # pip's own five take eight seconds to find that there is no network.


def install(requirements: Sequence[str], folder: Path, *, remedy: str, options: Sequence[str] = ()) -> None:
    """The user's settings for pip apply, such as a mirror. Without `options`, the packages suit this interpreter."""
    names = ", ".join(requirements)
    if not CARRIED_PIP.exists():
        raise CannotProfile(f"This installation cannot fetch {names}.", "In a checkout, run `scripts/setup`.")
    pip = (sys.executable, "-I", str(CARRIED_PIP / "pip"))
    command = [*pip, "install", *PLAIN_INSTALL, f"--retries={RETRIES}", "--only-binary=:all:", f"--target={folder}"]
    with progress(f"Fetching {names}"):
        done = subprocess.run(
            [*command, *options, *requirements], stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
        )
    if done.returncode:
        raise CannotProfile(f"pip could not fetch {names}: {_cause(done.stderr)}", remedy)


def _cause(complaint: str) -> str:
    """With no network, pip's last line says that the package does not exist, and only a warning tells the truth."""
    lines = complaint.strip().splitlines() or ["It gave no reason."]
    if any("connection broken" in line for line in lines):
        return "its index of packages cannot be reached."
    return lines[-1]
