"""Manage the symbolic link through which the workload loads nsys's libraries.

Those libraries fail in a process that loads them while nsys's daemon is out of reach, or while a recording has no free
space. The escort contains such a failure, but only after a wait, and not where they are preloaded. A library that is
missing is passed over at once. So the link exists only while nsys is healthy.
"""

import contextlib
import functools
import glob
import os

from sidecar.agent.capture import Capture
from sidecar.agent.files import text_of
from sidecar.protocol import codes

STUCK, FULL = "nsys stopped responding", "Scratch was all but full"


class LibraryLink:
    def __init__(self, folder: str, capture: Capture, session: str) -> None:
        self._folder, self._capture, self._session = folder, capture, session
        self.path = os.path.join(capture.temporary, os.path.basename(folder))
        self._is_open, self._has_told = True, False
        os.symlink(folder, self.path)

    @functools.cached_property
    def _daemon(self) -> str | None:
        """Find the daemon's folder in /proc. This comes after the workload's start, which should not wait for it."""
        commands = ((each, text_of(f"{each}/cmdline")) for each in glob.iglob("/proc/[0-9]*"))
        return next((each for each, line in commands if "\0--start-agent" in line and self._session in line), None)

    def follow(self, *, has_ended: bool, trouble: str | None) -> None:
        state = text_of(f"{self._daemon}/stat").rpartition(")")[2][1:2] if self._daemon else "S"
        has_ended, trouble = has_ended or state in ("", "Z"), STUCK if state == "T" else trouble
        if self._is_open == bool(has_ended or trouble):
            self._is_open = not self._is_open
            with contextlib.suppress(OSError):
                if self._is_open:
                    os.symlink(self._folder, self.path)
                else:
                    os.unlink(self.path)
        if trouble and not (has_ended or self._has_told) and self._capture.state["phase"] == "running":
            self._has_told = True
            self._capture.report(codes.PROFILER_FAILED, f"{trouble}. {codes.ONLY_NEW_PROCESSES}")
