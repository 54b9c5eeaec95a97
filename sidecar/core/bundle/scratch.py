"""Read what agents left in scratch. The workload can write there, so nothing in it is trusted."""

import contextlib
import fcntl
import json
import os
import re
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec

from sidecar.core.bundle import standstill
from sidecar.protocol import layout
from sidecar.protocol.messages import Plan, State
from sidecar.protocol.standstill import Standstill

STATE_LIMIT = 1 << 20
LOG_LIMIT = 4 << 20  # Of a longer log, only the end is kept.
FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Capture:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @property
    def born(self) -> float:
        found = re.match(rf"{layout.CAPTURE_PREFIX}([0-9]{{1,19}})-", self.folder.name)
        return int(found[1]) / 1e9 if found else 0

    def _open_folder(self) -> int:
        return os.open(self.folder, FOLDER)

    @contextlib.contextmanager
    def _open(self, name: str) -> Iterator[BinaryIO | None]:
        """Open a plain file in this very folder. No link is followed, and no pipe can block us."""
        with contextlib.ExitStack() as opened:
            file = None
            with contextlib.suppress(OSError):
                folder = self._open_folder()
                opened.callback(os.close, folder)
                if stat.S_ISREG(os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode):
                    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
                    file = opened.enter_context(open(descriptor, "rb"))
            yield file if file and stat.S_ISREG(os.fstat(file.fileno()).st_mode) else None

    def is_alive(self) -> bool:
        with self._open(layout.ALIVE) as file:
            try:
                if file:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def state(self) -> State | None:
        with self._open(layout.STATE) as file, contextlib.suppress(ValueError, RecursionError):
            if file:
                return msgspec.json.decode(file.read(STATE_LIMIT), type=State)
        return None

    def log(self) -> str:
        return self._end_of(layout.LOG, LOG_LIMIT)

    def sensor_logs(self, names: tuple[str, ...] = layout.SENSOR_LOGS) -> list[str]:
        return [self._end_of(name, 2 * layout.SENSOR_LOG_BYTES) for name in names]

    def standstill(self, name: str) -> Standstill | None:
        return standstill.decoded(self._end_of(name, LOG_LIMIT))

    def _end_of(self, name: str, limit: int) -> str:
        with self._open(name) as file:
            if not file:
                return ""
            file.seek(max(0, os.fstat(file.fileno()).st_size - limit))
            return file.read(limit).decode(errors="replace")

    def windows(self) -> list["Window"]:
        """List the windows that have not been delivered, oldest first."""
        found = (
            re.fullmatch(rf"{layout.WINDOW_PREFIX}([1-9][0-9]{{0,8}})", each.name) for each in _folders(self.folder)
        )
        return [Window(self.folder / f"{layout.WINDOW_PREFIX}{n}", n) for n in sorted(int(m[1]) for m in found if m)]

    def ask(self, request: str, seconds: float) -> None:
        folder = self._open_folder()
        try:
            name = f"{layout.REQUEST_PREFIX}{request}-{seconds:.3f}"
            os.close(os.open(name, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o644, dir_fd=folder))
            with contextlib.suppress(OSError):
                if stat.S_ISFIFO(os.stat(layout.WAKE, dir_fd=folder, follow_symlinks=False).st_mode):
                    flags = os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK
                    with open(os.open(layout.WAKE, flags, dir_fd=folder), "wb", buffering=0) as pipe:
                        pipe.write(b"!")
        finally:
            os.close(folder)

    def copy_report(self, into: Path) -> Path | None:
        """Copy the most finished form of the report that is there."""
        for suffix in layout.REPORT_SUFFIXES:
            with self._open(layout.REPORT + suffix) as file:
                if file and _is_solid(file):
                    with (into / (layout.REPORT + suffix)).open("wb") as copy:
                        shutil.copyfileobj(file, copy, 1 << 20)
                    return Path(copy.name)
        return None

    def spare_files(self) -> Iterator[BinaryIO]:
        """Open each process's spare copy in turn."""
        names: list[str] = []
        with contextlib.suppress(OSError):
            names = sorted(name for name in os.listdir(self.folder) if name.startswith(layout.SPARE_PREFIX))
        for name in names:
            with self._open(name) as file:
                if file and _is_solid(file):
                    yield file


class Window(Capture):
    def __init__(self, folder: Path, number: int) -> None:
        super().__init__(folder)
        self.number = number

    def _open_folder(self) -> int:
        above = os.open(self.folder.parent, FOLDER)
        try:
            return os.open(self.folder.name, FOLDER, dir_fd=above)
        finally:
            os.close(above)

    def is_finished(self) -> bool:
        return (state := self.state()) is not None and state["phase"] == "done"


def captures(scratch: Path) -> list[Capture]:
    """List the captures, oldest first."""
    return [Capture(folder) for folder in _folders(scratch) if folder.name.startswith(layout.CAPTURE_PREFIX)]


def _is_solid(file: BinaryIO) -> bool:
    """Say whether a file has no holes. No report has any, and a copy of a sparse file could fill the disk."""
    size = os.fstat(file.fileno()).st_size
    is_solid = size > 0 and (size < LOG_LIMIT or os.lseek(file.fileno(), 0, os.SEEK_HOLE) >= size // 2)
    os.lseek(file.fileno(), 0, os.SEEK_SET)
    return is_solid


def _folders(parent: Path) -> list[Path]:
    with contextlib.suppress(OSError), os.scandir(parent) as entries:
        return sorted(parent / entry.name for entry in entries if entry.is_dir(follow_symlinks=False))
    return []


def arm(scratch: Path, plan: Plan, settings: bytes) -> None:
    """Write the plan and the hook's settings by renames, since a workload may have left a link under either name."""
    for name, content in ((layout.PLAN, json.dumps(plan).encode()), (layout.HOOK_SETTINGS, settings)):
        with (draft := scratch / f".{os.urandom(6).hex()}").open("xb") as file:
            file.write(content)
            os.fchmod(file.fileno(), 0o644)
        draft.rename(scratch / name)
