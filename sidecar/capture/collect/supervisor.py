"""Collect, in a detached process, for a workload that outlives its launch command."""

import os
import time
from pathlib import Path

from sidecar.capture.collect import capture_status, containers, lifetime
from sidecar.capture.collect.claim import Claim
from sidecar.capture.collect.sweep import Background, Progress, sweep
from sidecar.capture.collect.workspace import Workspace
from sidecar.core.console import say
from sidecar.core.errors import SidecarError
from sidecar.core.host.detached import start_detached
from sidecar.core.host.locks import close_all

POLL_S = 0.2
ASK_EVERY_S = 1.0
ENGINE_LIMIT_S = 120  # An engine that is restarting has this long to start the container again.
RESTART_S = 3  # `docker restart` leaves the container stopped for a moment.


def detach(workspace: Workspace, claim: Claim, counters: list[int]) -> None:
    """The supervisor takes over our claim, and the descriptors that hold the counters."""
    with workspace.log() as log:
        arguments = [os.fspath(workspace.folder), *map(str, counters)]
        start_detached(__name__, arguments, stdout=log, stderr=log, pass_fds=[*counters, *claim.descriptors])


def supervise(workspace: Workspace, counters: list[int]) -> None:
    collector, seen, asked = Background(workspace, lambda: close_all(counters)), time.monotonic(), 0.0
    answered = seen
    while True:
        time.sleep(POLL_S)
        collector.poll()
        # A live agent shows that the container runs, without a word to the engine. If the engine cannot be
        # asked for long (sudo wants a password), the last agent's end is taken for the container's.
        now = time.monotonic()
        if workspace.living_agents():
            seen = answered = now
        elif now - asked >= ASK_EVERY_S:
            asked = now
            if running := containers.of(workspace, running=True):
                seen = now
            elif running is None and now - answered < ENGINE_LIMIT_S:
                seen = now
                continue
            elif now - seen > RESTART_S or not containers.of(workspace, running=False):
                break
            answered = now
    close_all(counters)
    collector.stop_sampling()
    collector.wait()
    if not list(sweep(workspace, workspace.manifest.exit_code, last=True)) and not Progress.of(workspace).agents:
        from sidecar.capture.collect.bundling import collect_nothing

        collect_nothing(workspace, capture_status.never_started(workspace.profile.match), None)
    lifetime.close(workspace)


def main(folder: str, *counters: str) -> None:
    workspace = Workspace.load(Path(folder))
    try:
        supervise(workspace, list(map(int, counters)))
    except SidecarError as error:
        workspace.disarm()
        say(f"error: {error.problem} {error.remedy}")
