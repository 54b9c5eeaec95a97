"""Run sidecar as a user would, and read what it delivered."""

import contextlib
import fcntl
import json
import os
import pty
import select
import signal
import sqlite3
import struct
import subprocess
import sys
import termios
import time
from pathlib import Path

import pytest

from tests.support import forking

SIDECAR = [sys.executable, "-m", "sidecar"]
REPOSITORY = Path(__file__).parents[2]


def lacking(reason):
    """Skip, unless this machine promised to have everything, as CI does."""
    (pytest.fail if os.environ.get("TESTS_NEED_EVERYTHING") else pytest.skip)(reason)


def call(*command, env=None, timeout=240, **options):
    options.setdefault("input", "")
    environment = {**os.environ, **{name: str(value) for name, value in (env or {}).items()}}
    words = [str(word) for word in command]
    return subprocess.run(words, env=environment, capture_output=True, text=True, timeout=timeout, **options)


def sidecar(*arguments, **options):
    words = [str(word) for word in arguments]
    result = forking.run(words, **options) if forking.can_run(words, options) else call(*SIDECAR, *words, **options)
    assert "Traceback" not in result.stderr, result.stderr
    return result


def eventually(condition, limit=60):
    deadline = time.monotonic() + limit
    while True:
        began = time.monotonic()
        if value := condition():
            return value
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(min(1, max(0.05, 3 * (time.monotonic() - began))))  # A check that starts a program costs CPU time.


class Bundle:
    def __init__(self, path):
        self.path = path
        self.manifest = json.loads((path / "manifest.json").read_text())
        self.summary = json.loads((path / "summary.json").read_text())
        self.codes = {finding["code"] for finding in self.summary["findings"]}
        self.ranges = {"/".join(each["path"]): each for each in self.summary["ranges"]}

    @property
    def steps(self):
        return self.ranges["step"]["count"] if "step" in self.ranges else 0


def bundles(out="profiles"):
    return [Bundle(path.parent) for path in sorted(Path(out).glob("*/summary.json"))]


def only_bundle(out="profiles"):
    (bundle,) = bundles(out)
    return bundle


class Live:
    """This runs a command in a session of its own, on a terminal or on pipes. Its output gathers in `text`."""

    def __init__(self, *command, terminal=False):
        self.text = ""
        if terminal:
            self.descriptor, theirs = pty.openpty()
            self.resize(80, 24)
            streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
            streams["preexec_fn"] = lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        else:
            self.descriptor, theirs = os.pipe()
            streams = {"stdin": subprocess.DEVNULL, "stdout": theirs, "stderr": theirs}
        self.process = subprocess.Popen([str(word) for word in command], start_new_session=True, **streams)
        os.close(theirs)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        os.close(self.descriptor)

    def _read(self):
        with contextlib.suppress(OSError):
            until = time.monotonic() + 1  # A command may never stop printing.
            while time.monotonic() < until and select.select([self.descriptor], [], [], 0.05)[0]:
                if not (block := os.read(self.descriptor, 65536)):
                    break
                self.text += block.decode(errors="replace")

    def expect(self, text, times=1):
        try:
            eventually(lambda: self._read() or self.text.count(text) >= times)
        except AssertionError:
            pytest.fail(f"no {text!r} in:\n{self.text}")

    def type(self, text):
        os.write(self.descriptor, text.encode())

    def resize(self, columns, rows):
        fcntl.ioctl(self.descriptor, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def finish(self):
        eventually(lambda: self._read() or self.process.poll() is not None, 120)
        self._read()
        assert "Traceback" not in self.text, self.text
        return self.process.returncode


def descendants(pid):
    """List each process under this one, with its command line."""
    found = {}
    for task in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            for child in map(int, task.read_text().split()):
                found[child] = Path(f"/proc/{child}/cmdline").read_bytes().decode().replace("\0", " ")
                found |= descendants(child)
    return found


def exported(nsys, bundle):
    """Write nsys's own full export of a bundle's report to export.sqlite."""
    report = bundle.path / "report.nsys-rep"
    result = call(nsys.program, "export", "--type=sqlite", "--force-overwrite=true", "--output=export.sqlite", report)
    assert result.returncode == 0, result.stderr
    return contextlib.closing(sqlite3.connect("export.sqlite"))


def errors_of(prospect):
    """List the codes of what keeps one mode of `doctor --json` from working."""
    return [finding["code"] for finding in prospect["findings"] if finding["severity"] == "error"]
