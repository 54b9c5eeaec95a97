"""Manage an agent's folder in scratch, or one of its windows' folders, and publish its state there."""

import contextlib
import fcntl
import json
import os
import re
import time

from sidecar.agent.files import text_of
from sidecar.agent.probes.image_probe import gpu_visible
from sidecar.protocol import layout
from sidecar.protocol.messages import State


class Capture:
    """This is one capture's folder.

    Its files are open to all, because the collector and a workload that drops its rights are other users. The folder
    above scratch keeps everyone else out.
    """

    def __init__(self, folder: str, program: str) -> None:
        self.folder = folder
        self.temporary = os.path.join(folder, "tmp")
        self.output = os.path.join(folder, layout.REPORT)
        self.log = os.path.join(folder, layout.LOG)
        self.window: Capture | None = None  # This is the latest one.
        self._is_saved = True
        self._wake: list[int] = []
        self.state = State(
            phase="starting",
            program=program,
            container=_container_id(),
            gpu_visible=gpu_visible(),
            started=time.time(),
            ended=None,
            exit_code=None,
            signal=None,
            asked_to_stop=False,
            problems=[],
            windows=None,
            spent=False,
            request=None,
            answers={},
        )

    @classmethod
    def of_agent(cls, root: str, program: bytes) -> "Capture":
        name = f"{layout.CAPTURE_PREFIX}{time.time_ns()}-{os.getpid()}"
        return cls(os.path.join(root, layout.SCRATCH, name), os.path.basename(program).decode(errors="replace"))

    def create(self) -> None:
        os.makedirs(self.temporary)
        fcntl.flock(os.open(os.path.join(self.folder, layout.ALIVE), os.O_WRONLY | os.O_CREAT, 0o666), fcntl.LOCK_EX)
        with contextlib.suppress(OSError):  # Where there are no named pipes, a request waits for the next tick.
            os.mkfifo(wake := os.path.join(self.folder, layout.WAKE), 0o666)
            self._wake = [os.open(wake, os.O_RDWR | os.O_NONBLOCK)]
        self.save()

    def is_there(self) -> bool:
        return os.path.exists(os.path.join(self.folder, layout.ALIVE))

    def awaited(self) -> list[int]:
        return self._wake

    def clear_wake(self) -> None:
        for pipe in self._wake:
            with contextlib.suppress(OSError):
                os.read(pipe, 4096)

    def add_window(self, request: str | None) -> "Capture":
        number = (self.state["windows"] or 0) + 1
        window = self.window = Capture(
            os.path.join(self.folder, f"{layout.WINDOW_PREFIX}{number}"), self.state["program"]
        )
        os.mkdir(window.folder)
        window.state["request"], self.state["windows"] = request, number
        window.save()
        self.save()
        return window

    def hand_over_as_window(self, ended: float) -> None:
        """Make a window of what has been recorded in one piece, so that it is delivered while the workload goes on."""
        window = self.add_window(None)
        for name in (*self.names(layout.REPORT), *self.names(layout.SPARE_PREFIX), layout.LOG):
            os.rename(os.path.join(self.folder, name), os.path.join(window.folder, name))
        window.state["started"], window.state["ended"] = self.state["started"], ended
        window.state["problems"], self.state["problems"] = self.state["problems"], []
        if "coverage" in self.state:
            window.state["coverage"] = self.state.pop("coverage")
        self.state["spent"] = True
        self.save()
        window.conclude()

    def drop_window(self, window: "Capture") -> None:
        _remove(window.folder)
        self.window = None
        self.state["windows"] = (self.state["windows"] or 1) - 1
        self.save()

    def names(self, prefix: str) -> list[str]:
        return sorted(name for name in os.listdir(self.folder) if name.startswith(prefix))

    def report(self, code: str, message: str) -> None:
        self.state["problems"].append({"code": code, "message": message, "time": time.time()})
        self.save()

    def save(self) -> None:
        path = os.path.join(self.folder, layout.STATE)
        self._is_saved = False
        with contextlib.suppress(OSError):  # A full disk must not end the workload.
            with open(path + ".part", "w") as file:
                json.dump(self.state, file)
            os.rename(path + ".part", path)
            self._is_saved = True

    def catch_up(self) -> None:
        """Save what a full disk refused. An unfinished state would read as a kill."""
        if self.window:
            self.window.catch_up()
        if not self._is_saved:
            self.save()

    def share_session(self) -> None:
        """Open nsys's session files to all users, since an entrypoint may drop its rights and each traced process opens
        them.
        """
        for folder, _, names in os.walk(os.path.join(self.temporary, "nvidia")):
            for name in names:
                if name.startswith("NSys-"):
                    os.chmod(os.path.join(folder, name), 0o666)

    def conclude(self, *, refused: bool = False) -> None:
        """Publish the final state, which hands the capture to the collector."""
        _remove(self.temporary)
        for suffix in layout.REPORT_SUFFIXES:
            with contextlib.suppress(OSError):
                os.chmod(self.output + suffix, 0o644)
        self.state["phase"], self.state["spent"] = "refused" if refused else "done", True
        self.save()


def _container_id() -> str | None:
    """Find the container's id. Docker and Podman mount /etc/hostname from a folder of that name."""
    found = re.search(r"containers/([0-9a-f]{64})/\S*hostname /etc/hostname ", text_of("/proc/self/mountinfo"))
    return found[1] if found else None


def _remove(folder: str) -> None:
    import shutil

    shutil.rmtree(folder, ignore_errors=True)
