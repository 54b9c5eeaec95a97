"""Run `sidecar watch`, and `--mode watch`, in which a detached process watches the GPUs of an untouched workload."""

import os
import select
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

from sidecar.agent.process.launch import Launch
from sidecar.capture import reporting, targets
from sidecar.capture.collect import bundle_index, containers, lifetime
from sidecar.capture.collect.supervisor import ENGINE_LIMIT_S
from sidecar.capture.collect.workspace import Workspace
from sidecar.capture.run import devices, watching
from sidecar.capture.run.counters import Hold, Holds
from sidecar.capture.run.finish import say_that_it_goes_on
from sidecar.capture.run.outcome import Outcome
from sidecar.capture.run.prepare import print_command
from sidecar.capture.run.showing import TERMINAL, Audience
from sidecar.capture.targets.base import Target
from sidecar.core.console import say, write
from sidecar.core.errors import CAPTURE_FAILED, CannotProfile, SidecarError
from sidecar.core.findings import Finding, has_error, warning
from sidecar.core.host.detached import start_detached
from sidecar.core.host.locks import close_all
from sidecar.core.settings.profile import Profile
from sidecar.report.model.load import Update

REFRESH_S = 60.0  # Nobody is looking, and long chunks have few gaps.
SEEN_REFRESH_S = 5.0
LINES = "watch.log"
MOST_LINE_BYTES = 1_000_000
READY = b"\0"
ASK_EVERY_S = 2
HELD = "held"  # This tells the watcher that another sidecar has the counters.


class Watched(NamedTuple):
    target: Target
    launch: Launch
    workspace: Workspace
    watcher: "subprocess.Popen[bytes]"
    audience: Audience

    def run(self) -> Outcome:
        workspace = self.workspace
        say(f"Watching from outside. For the figures as they come: tail -F {workspace.folder / LINES}")
        workload = self.target.start(self.launch, workspace.label)
        code = workload.wait()
        if workload.is_alive():
            say_that_it_goes_on(workspace)
            return Outcome(code)
        _, said = self.watcher.communicate(b"%d" % code)
        write(said.replace(READY, b"").decode(errors="replace"))
        delivered = bundle_index.entries(workspace.id)
        for entry in delivered:
            self.audience.show(entry)
        if not delivered:
            raise SidecarError("The watch delivered no bundle.", f"The workload itself exited with code {code}.")
        return Outcome(code, tuple(delivered), failed=has_error(delivered[0].findings))


def preview(profile: Profile, command: list[str]) -> None:
    target = _examined(profile, command, changing=False)[0]
    devices.settle(target, profile.gpu)
    say("sidecar would sample the GPU from this machine, outside the workload.")
    print_command([os.fsdecode(word) for word in target.untouched("ID").argv])


def prepare(profile: Profile, command: list[str], holds: Holds, audience: Audience) -> Watched:
    found = _examined(profile, command, changing=True)
    hold = holds.add()
    planned = watching.prepare(profile, found, command, hold, REFRESH_S, audience.terms)
    launch = found[0].untouched(planned.workspace.id)
    return Watched(found[0], launch, planned.workspace, _start_watcher(planned, hold), audience)


def _examined(profile: Profile, command: list[str], *, changing: bool) -> list[Target]:
    found = targets.recognise(command, profile.service, injecting=False)
    for target in found:
        target.examine(needs_gpu=True, changing=changing, injecting=False)
    return found


def _start_watcher(planned: watching.Planned, hold: Hold) -> "subprocess.Popen[bytes]":
    """Start `main`, which takes over our claim and the counters, and wait until it samples."""
    counters = hold.descriptors()
    arguments = [os.fspath(planned.workspace.folder), HELD if planned.counters_are_held else "", *map(str, counters)]
    inherited = [*counters, *planned.claim.descriptors]
    watcher = start_detached(__name__, arguments, stdin=subprocess.PIPE, stderr=subprocess.PIPE, pass_fds=inherited)
    hold.hand_over()
    assert watcher.stderr
    said = b""
    while not said.endswith(READY) and (byte := os.read(watcher.stderr.fileno(), 1)):
        said += byte
    write(said.removesuffix(READY).decode(errors="replace"))
    if not said.endswith(READY):
        lifetime.close(planned.workspace, mounted=False)
        raise CannotProfile("The watch did not start.", "`sidecar doctor` may say why.")
    return watcher


class _Workload:
    """Our starter sends the workload's exit code. If it leaves without one, a container may be running on."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._asked, self._answered = workspace, 0.0, 0.0
        self.doubts: list[Finding] = []
        self.exit_code: int | None = None

    def has_ended(self) -> bool:
        if not select.select([0], [], [], 0)[0]:
            return False
        if code := os.read(0, 16):
            self.exit_code = int(code)
        if self.exit_code is None and time.monotonic() - self._asked < ASK_EVERY_S:
            return False
        now = self._asked = time.monotonic()
        if self.exit_code is not None:
            return True
        running = containers.of(self._workspace, running=True)
        self._answered = now if running is not None or not self._answered else self._answered
        if running is None and now - self._answered >= ENGINE_LIMIT_S:
            message = f"The engine did not answer for {ENGINE_LIMIT_S} s, so the watch ended. The workload may run on."
            self.doubts.append(warning("trace-ended-early", message, "Check the engine, and use `sidecar watch`."))
        return running == [] or bool(self.doubts)


def until_stopped(profile: Profile, audience: Audience = TERMINAL) -> int:
    """Watch whatever runs already, in this process and on its terminal."""
    hold = Hold()
    stop = threading.Event()
    try:
        planned = watching.prepare(profile, [], [], hold, SEEN_REFRESH_S, audience.terms)
        watch = watching.Watch(planned.workspace, hold.release, counters_are_held=planned.counters_are_held)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGINT:  # This respects nohup.
                signal.signal(number, lambda *_: stop.set())
        with reporting.load_view(sys.stdout, stop.set) as show:
            watch.run(stop.is_set, show)
        entry, summary = watch.deliver(None)
    finally:
        hold.release()
    audience.show(entry, summary)
    return CAPTURE_FAILED if profile.strict and has_error(summary.findings) else 0


def main(folder: str, others_hold: str, *counters: str) -> None:
    workspace = Workspace.load(Path(folder))
    held = list(map(int, counters))
    for descriptor in held:
        os.set_inheritable(descriptor, False)

    workload = _Workload(workspace)
    watch = watching.Watch(workspace, lambda: close_all(held), counters_are_held=others_hold == HELD)
    try:
        with (workspace.folder / LINES).open("w") as lines, reporting.load_view(lines, list) as show:

            def note(update: Update) -> None:
                if lines.tell() > MOST_LINE_BYTES:
                    lines.seek(0)
                    lines.truncate()
                show(update)

            watch.run(workload.has_ended, note, lambda: write(READY.decode()))
        watch.deliver(workload.exit_code, workload.doubts)
    except SidecarError as error:
        say(f"error: {error.problem}\n{error.remedy}")
