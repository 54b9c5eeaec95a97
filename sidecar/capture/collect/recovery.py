"""Take over the runs whose collector has died."""

import contextlib
import os
import subprocess
import time
from collections.abc import Iterator

from sidecar.capture.collect import containers, lifetime, records, supervisor
from sidecar.capture.collect.claim import Claim
from sidecar.capture.collect.workspace import Workspace, active, runs_folder
from sidecar.core.console import progress
from sidecar.core.host.detached import command_of

WAIT_LIMIT_S = 120
ADOPTED = "adopted"  # This file marks a run that has been taken over, so that every command can wait for it.


def adopt_abandoned() -> None:
    """Give each such run a supervisor, which delivers what there is and follows a workload that still runs."""
    with contextlib.suppress(OSError), records.in_turn(runs_folder().with_suffix(".lock")):
        lifetime.wake_restarted()
        # Another machine's lock may not show in a shared cache. A collector's container looks after its own.
        for workspace in active():
            if workspace.host != os.uname().nodename or workspace.scratch.is_symlink():
                continue
            with contextlib.suppress(OSError), Claim(workspace.folder) as claim:  # The run may be closing.
                if claim.is_ours and workspace.is_open():
                    (workspace.folder / ADOPTED).touch()
                    supervisor.detach(workspace, claim, [])


def wait_for_ended() -> list[Workspace]:
    """Wait for the adopted runs whose workloads have ended, and return those that could not be delivered."""
    ended = [each for each in active() if (each.folder / ADOPTED).exists() and not each.living_agents()]
    deadline, failed = time.monotonic() + WAIT_LIMIT_S, []
    for workspace in (each for each in ended if containers.of(each, running=True) == []):
        with progress(f"Waiting for the bundle of {workspace.id}"):
            failed += [workspace] if _is_left_undelivered(workspace, deadline) else []
    return failed


def _is_left_undelivered(workspace: Workspace, deadline: float) -> bool:
    """A workload that has been started again has nothing to wait for."""
    while workspace.is_open() and time.monotonic() < deadline and not workspace.living_agents():
        with contextlib.suppress(OSError), Claim(workspace.folder) as claim:
            if claim.is_ours:  # Its supervisor has ended.
                return workspace.is_open()
        time.sleep(0.1)
    return False


@contextlib.contextmanager
def if_we_are_killed() -> Iterator[None]:
    """Have a shell in a session of its own start the recovery, which also ends what is left of the profiler."""
    command = ["/bin/sh", "-c", 'read -r _ || exec "$@"', "sidecar-watchdog", *command_of(__name__, [])]
    quiet = subprocess.DEVNULL
    try:
        shell = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True)
    except OSError:  # An image may have no shell. The next command then recovers the run.
        shell = None
    try:
        yield
    finally:
        if shell:
            shell.communicate(b"\n")


def main() -> None:
    adopt_abandoned()
