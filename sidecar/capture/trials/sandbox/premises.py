"""Keep track of all that one run has, and clear it away afterwards, even if sidecar is killed.

A watchdog does that for a sidecar that has gone. If it has gone too, the next `sidecar try` does.
"""

import contextlib
import fcntl
import json
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from sidecar.agent.process.facts import family_of, is_running, status_of
from sidecar.capture.collect import bundle_index, lifetime, workspace
from sidecar.capture.run.prepare import without_secrets
from sidecar.capture.targets.base import NotExecutable
from sidecar.capture.targets.engine import Engine
from sidecar.core.bundle.folder import write_whole
from sidecar.core.errors import SidecarError
from sidecar.core.host.detached import command_of
from sidecar.core.kit import cache

LABEL = "gpu-sidecar.trial"
RECORD = "record.json"
STARTED_FIELD = 19  # With its id, this tells a process from a later one.
ENDING_S = 20  # A recording has this long to end its profiler.
REMOVING_S = 30
POLL_S = 0.05
URGE_EVERY_S = 1


class _Record(Struct):
    host: str
    engine: Engine | None = None
    pid: int | None = None
    started: str = ""
    is_ours: bool = False  # The process is a recording, which clears up by itself if it is asked to end.


class Premises:
    def __init__(self, folder: Path, record: _Record) -> None:
        self.folder = folder
        self.name = f"gpu-sidecar-trial-{folder.name}"
        self.label = f"{LABEL}={folder.name}"
        self.bundles = folder / "bundles"
        self._record = record
        self._process: subprocess.Popen[bytes] | None = None

    def use(self, engine: Engine) -> None:
        """Call this before making anything in the engine."""
        self._record.engine = without_secrets(engine)
        self.save()

    def start(self, command: list[str], *, is_ours: bool = False, **streams: Any) -> "subprocess.Popen[bytes]":
        """In its own group it gets no Ctrl-C, on which a job may save a checkpoint. sudo keeps its terminal."""
        try:
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, preexec_fn=os.setpgrp, **streams)
        except (FileNotFoundError, PermissionError):
            raise NotExecutable(command[0]) from None
        self._record.pid = self._process.pid
        self._record.started = _started(self._process.pid)
        self._record.is_ours = is_ours
        self.save()
        return self._process

    def save(self) -> None:
        write_whole(self.folder / RECORD, json.dumps(msgspec.to_builtins(self._record)).encode())

    def workspaces(self) -> list[workspace.Workspace]:
        return [each for each in workspace.recorded() if each.out == str(self.bundles)]

    def remove_containers(self) -> None:
        self._remove(["ps", "--all"], ["rm", "--force", "--volumes"])

    def clear(self) -> None:
        with contextlib.suppress(SidecarError):  # The engine is out of reach, so the record stays for a later attempt.
            try:
                if self._record.is_ours:
                    self.remove_containers()
            finally:
                self._end_processes()
            self._clear_engine()
            for each in self.workspaces():
                lifetime.close(each, mounted=False)
            for entry in bundle_index.entries():
                if Path(entry.place).parent == self.bundles:
                    entry.forget()
            shutil.rmtree(self.folder, ignore_errors=True)

    def _end_processes(self) -> None:
        pid = self._record.pid
        if pid is None or _started(pid) not in (self._record.started, ""):
            return
        deadline = time.monotonic() + ENDING_S * self._record.is_ours
        while is_running(pid) and time.monotonic() < deadline:
            os.kill(pid, signal.SIGTERM)
            _wait_for_end([pid], URGE_EVERY_S)
        family = family_of(pid)  # torchrun gives each worker a session of its own.
        for each in (-pid, *family):
            with contextlib.suppress(OSError):
                os.kill(each, signal.SIGKILL)
        if not self._record.engine:
            _wait_for_end(family, ENDING_S)  # The next trial needs their GPU memory.
        if self._process:
            self._process.poll()

    def _clear_engine(self) -> None:
        """A container that the engine was still making, or is removing by itself, holds its volumes for a moment."""
        deadline = time.monotonic() + REMOVING_S
        while self._record.engine:
            had_containers = self._remove(["ps", "--all"], ["rm", "--force", "--volumes"])
            had_volumes = self._remove(["volume", "ls"], ["volume", "rm"])
            if not (had_containers or had_volumes):
                return
            if time.monotonic() > deadline:
                raise self._record.engine.failure("remove a trial's container", "it is still there")

    def _remove(self, listing: list[str], removing: list[str]) -> bool:
        engine = self._record.engine
        if not engine:
            return False
        found = engine.must("list", *listing, "--quiet", f"--filter=label={self.label}").split()
        if found:
            at_once = ["--time=0"] if engine.name == "podman" and removing[0] == "rm" else []
            engine.ask(*removing, *at_once, *found)
        return bool(found)


@contextlib.contextmanager
def rented() -> Iterator[Premises]:
    root = cache.root() / "trials"
    for folder in root.glob("*"):
        clear_if_abandoned(folder)
    premises = Premises(root / os.urandom(6).hex(), _Record(os.uname().nodename))
    with cache.writing():
        premises.folder.mkdir(0o700, parents=True)
    with _held(premises.folder, wait=True):
        premises.save()
        script = ["/bin/sh", "-c", 'read -r _ || exec "$@"', "sidecar-watchdog"]
        watchdog = subprocess.Popen(
            [*script, *command_of(__name__, [str(premises.folder)])],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            preexec_fn=os.setpgrp,
        )
        try:
            yield premises
        finally:
            premises.clear()  # If a second Ctrl-C cuts this short, the watchdog finishes it.
            watchdog.communicate(b"\n")


def clear_if_abandoned(folder: Path, *, wait: bool = False) -> None:
    with contextlib.suppress(OSError, ValueError), _held(folder, wait=wait):
        record = msgspec.convert(json.loads((folder / RECORD).read_bytes()), _Record)
        if record.host == os.uname().nodename:  # Another machine's lock may not show in a shared cache.
            Premises(folder, record).clear()


def main(folder: str) -> None:
    clear_if_abandoned(Path(folder), wait=True)


@contextlib.contextmanager
def _held(folder: Path, *, wait: bool) -> Iterator[None]:
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


def _started(pid: int) -> str:
    """Give what tells this process from a later one with its id, even after the machine has restarted."""
    status = status_of(pid)
    return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {status[STARTED_FIELD]}" if status else ""


def _wait_for_end(pids: list[int], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while any(map(is_running, pids)) and time.monotonic() < deadline:
        time.sleep(POLL_S)
