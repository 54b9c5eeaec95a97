"""Deliver whatever is ready in a workspace: finished windows, and what each ended agent left.

While the workload runs, a process of its own does each sweep. So a waiting collector stays small, and a Ctrl-C that
is meant for the workload interrupts no import.
"""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from sidecar.agent.process import leftovers
from sidecar.capture import samplers
from sidecar.capture.collect import lifetime, records
from sidecar.capture.collect.workspace import Workspace, new_id
from sidecar.core import findings
from sidecar.core.bundle import names, scratch
from sidecar.core.console import say
from sidecar.core.errors import SidecarError
from sidecar.core.host.detached import start_detached
from sidecar.core.kit import cache
from sidecar.protocol import standstill
from sidecar.protocol.messages import State

if TYPE_CHECKING:
    from sidecar.capture.collect.deliver import Delivered

PROGRESS = "progress.json"
RETRY_AFTER_S = 30


class _Done(Struct):
    number: int  # This is the agent's number within its run.
    window: int = 0  # This window was the last one delivered.
    saw_end: bool = False  # The workload ended during a window.
    standstills: int = 0  # This many have been delivered.
    stuck_since: float | None = None  # The last of those began then.
    ended: bool = False
    exit_code: int | None = None


class Progress(Struct):
    agents: dict[str, _Done] = {}
    failed: bool = False  # Some bundle has an error finding.
    refused: bool = False  # Some agent would not start its program.

    @classmethod
    def of(cls, workspace: Workspace) -> "Progress":
        with contextlib.suppress(FileNotFoundError):
            return records.read(workspace.folder / PROGRESS, cls)
        return cls()

    def about(self, capture: scratch.Capture) -> _Done:
        return self.agents.setdefault(capture.folder.name, _Done(len(self.agents) + 1))


def sweep(workspace: Workspace, exit_code: int | None = None, *, last: bool = False) -> Iterator["Delivered"]:
    """Deliver what is ready. `exit_code` is the launcher's, for an agent that did not live to record one."""
    # The wait ends, since each tool that a sweep runs has its own time limit.
    with records.in_turn((workspace.folder / PROGRESS).with_suffix(".lock")):
        yield from _sweep(workspace, exit_code, last=last)


def _sweep(workspace: Workspace, exit_code: int | None, *, last: bool) -> Iterator["Delivered"]:
    # These are imported late, because `docker run -d` has no use for them.
    from sidecar.capture.collect import ending
    from sidecar.capture.collect.bundling import collect, collect_standstill

    progress = Progress.of(workspace)

    def save(delivered: "Delivered | None") -> Iterator["Delivered"]:
        progress.failed |= bool(delivered and findings.has_error(delivered.summary.findings))
        with contextlib.suppress(OSError):  # What was delivered is also removed from scratch.
            records.write(workspace.folder / PROGRESS, progress)
        yield from filter(None, [delivered])

    found = workspace.agents()
    nameless = [capture for capture in found if capture.state() is None]  # The workload can make any number of these.
    for capture in sorted(set(found) - set(nameless[1:]), key=lambda each: each.folder):
        done, ended = progress.about(capture), _has_ended(capture, last=last)
        name, state = _name(workspace, capture, done), capture.state()
        if ended and not done.ended and not workspace.is_contained:
            leftovers.end(capture.folder.name)
        while stuck := _next_standstill(capture, done):
            delivered = collect_standstill(workspace, capture, stuck, _name_of_standstill(name, done))
            done.standstills += 1
            done.stuck_since = stuck["since"]
            yield from save(delivered)
        for window in capture.windows():
            if window.number > done.window and (ended or window.is_finished()):
                cut_off = not window.is_finished()
                delivered = collect(workspace, window, f"{name}-w{window.number:03}", exit_code if cut_off else None)
                done.window, done.saw_end = window.number, cut_off or delivered.entry.exit_code is not None
                lifetime.discard(workspace, window.folder)
                yield from save(delivered)
        if ended and not done.ended:
            progress.refused |= bool(state and state["phase"] == "refused" and state["problems"])
            left = (
                collect(workspace, capture, name, exit_code)
                if _has_more_to_tell(state) or (not done.saw_end and ending.is_news(workspace, capture))
                else None
            )
            done.exit_code = state["exit_code"] if state else None
            ended_in = None if left or done.saw_end else capture.standstill(standstill.LATEST)
            if ended_in and ended_in["since"] != done.stuck_since:
                left = collect_standstill(workspace, capture, ended_in, _name_of_standstill(name, done), done.exit_code)
            done.ended = True
            lifetime.discard(workspace, capture.folder)
            yield from save(left)


def _name(workspace: Workspace, capture: scratch.Capture, done: _Done) -> str:
    """Name a bundle. A service's collector may be a new one, so there the name must follow from scratch alone."""
    if service := workspace.manifest.service:
        pod = workspace.manifest.pod
        salt = cache.digest(capture.folder.name, pod, service)[: 10 if pod else 6]
        return new_id(names.for_id(workspace.manifest), capture.born, salt)
    return workspace.id + (f"-{done.number}" if done.number > 1 else "")


def _next_standstill(capture: scratch.Capture, done: _Done) -> standstill.Standstill | None:
    if done.standstills >= standstill.MOST_REPORTS:
        return None
    return capture.standstill(standstill.reported(done.standstills + 1))


def _name_of_standstill(name: str, done: _Done) -> str:
    return f"{name}-stuck{done.standstills + 1 if done.standstills else ''}"


def _has_ended(capture: scratch.Capture, *, last: bool) -> bool:
    started = last or capture.state() is not None  # An agent takes its lock before it writes its state.
    return started and not capture.is_alive()


def _has_more_to_tell(state: State | None) -> bool:
    if state is None or state["problems"]:
        return True
    if state["phase"] == "refused":
        say("A signal came before the workload had started, so nothing was profiled.")
        return False
    # A kill in a window is that window's finding.
    died_unasked = state["phase"] != "done" and not state["asked_to_stop"]
    return state["windows"] is None or (died_unasked and not state["windows"])


class Background:
    """This starts a sweep whenever there is something to deliver, and frees the counters once no window can follow."""

    def __init__(self, workspace: Workspace, release: Callable[[], object], *, takes_endings: bool = True) -> None:
        """Unless `takes_endings`, only a finished window starts a sweep, and an ended agent does not."""
        self._workspace, self._release, self._takes_endings = workspace, release, takes_endings
        self._child: subprocess.Popen[bytes] | None = None
        self._not_before, self._samplers = 0.0, samplers.ActiveSamplers(workspace.sampled_run)

    def poll(self, may_sweep: Callable[[], bool] = lambda: True) -> None:
        with contextlib.suppress(OSError, ValueError):  # The last sweep tries again, and says what is wrong.
            self._samplers.start()
            captures = self._workspace.agents()
            states = [capture.state() for capture in captures]
            more_may_start = self._workspace.profile.match
            if states and not more_may_start and all(s and s["spent"] and s["phase"] == "running" for s in states):
                self._release()
            if self._child and self._child.poll() is not None:
                self._not_before = time.monotonic() + (RETRY_AFTER_S if self._child.returncode else 0)
                self._child = None
            is_due = not self._child and time.monotonic() >= self._not_before
            if is_due and self._is_needed(captures) and may_sweep():
                with self._workspace.log() as log:
                    self._child = start_detached(__name__, [os.fspath(self._workspace.folder)], stdout=log, stderr=log)

    def stop_sampling(self) -> None:
        self._samplers.stop()

    def wait(self) -> None:
        if self._child:
            self._child.wait()

    def abandon(self) -> None:
        """End a sweep at once, with its importer. What it was delivering stays in scratch."""
        if self._child and self.is_sweeping():
            os.killpg(self._child.pid, signal.SIGKILL)
        self.wait()

    def is_sweeping(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def is_idle(self) -> bool:
        return not self._child and not self._is_needed(self._workspace.agents())

    def drain(self) -> None:
        """Try one last time to deliver all that is ready."""
        self.wait()
        self._child, self._not_before = None, 0
        self.poll()
        self.wait()

    def _is_needed(self, captures: list[scratch.Capture]) -> bool:
        progress = Progress.of(self._workspace)
        for capture in captures:
            done = progress.about(capture)
            if any(window.number > done.window and window.is_finished() for window in capture.windows()):
                return True
            if _next_standstill(capture, done):
                return True
            if self._takes_endings and not done.ended and _has_ended(capture, last=False):
                return True
        return False


def main(folder: str) -> None:
    try:
        workspace = Workspace.load(Path(folder))
        for _ in sweep(workspace, workspace.manifest.exit_code):
            pass
    except SidecarError as error:
        say(f"error: {error.problem} {error.remedy}")
        raise SystemExit(error.exit_code) from None
