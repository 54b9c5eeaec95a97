"""Collect, show the verdict and choose the exit code, once the launch command has returned."""

import shlex
import signal
from typing import NamedTuple

from msgspec.structs import replace

from sidecar.capture.collect import capture_status, containers, lifetime, recovery, supervisor
from sidecar.capture.collect.claim import Claim
from sidecar.capture.collect.sweep import Background, Progress, sweep
from sidecar.capture.collect.workspace import RECORD, Workspace
from sidecar.capture.run import stragglers
from sidecar.capture.run.counters import Hold
from sidecar.capture.run.outcome import Outcome
from sidecar.capture.run.showing import Audience, is_of_a_standstill
from sidecar.capture.targets.docker.connecting import connect
from sidecar.core.console import progress, say
from sidecar.core.errors import SidecarError, Terminated

NOT_STARTED = (125, 126, 127)  # The engines report a container that never ran with these.
APPTAINER_FAILED = 255


class Finish(NamedTuple):
    workspace: Workspace
    claim: Claim
    hold: Hold
    collector: Background
    audience: Audience

    def after(self, code: int) -> Outcome:
        """If our own work fails now, the workload's exit code is still printed, and kept for whoever delivers later."""
        signal.signal(signal.SIGTERM, _terminate)
        workspace = self.workspace
        ended = f"The command itself exited with code {code}."
        try:
            return self._collect_or_hand_over(code)
        except (SidecarError, OSError) as error:
            if not (workspace.folder / RECORD).exists():
                problem = f"{workspace.folder} was deleted while the workload ran, and the recording with it."
                raise SidecarError(problem, f"Leave the cache alone during a run. {ended}") from error
            workspace.record_exit_code(code)
            remedy = getattr(error, "remedy", f"Check free disk. The raw files are kept in {workspace.scratch}.")
            raise SidecarError(str(error), f"{remedy} {ended}") from error
        except KeyboardInterrupt:
            if (workspace.folder / RECORD).exists():
                workspace.record_exit_code(code)
                say(f"What was not yet delivered is kept in {workspace.scratch}.")
            say(f"Interrupted. {ended}")
            raise

    def _collect_or_hand_over(self, code: int) -> Outcome:
        workspace = self.workspace
        self.collector.stop_sampling()
        recovery.adopt_abandoned()
        if containers.of(workspace, running=True) or stragglers.remain(workspace):
            supervisor.detach(workspace, self.claim, self.hold.descriptors())
            self.hold.hand_over()
            say_that_it_goes_on(workspace)
            return Outcome(code)
        self.hold.release()  # The next in the queue need not wait for our import.
        try:
            if any(state and state.get("is_impatient") for state in (agent.state() for agent in workspace.agents())):
                raise KeyboardInterrupt
            if self.collector.is_sweeping():
                with progress("Importing and analysing the recording"):
                    self.collector.wait()
            outcome = _collect_all(workspace, code, self.audience, started=_has_started(workspace, code))
        except KeyboardInterrupt:
            self.collector.abandon()
            _deliver_raw(workspace, code)
            raise
        lifetime.close(workspace)
        if workspace.engine:
            lifetime.clear_dormant(workspace.engine)
        return outcome


def _terminate(*_: object) -> None:
    raise Terminated


def _deliver_raw(workspace: Workspace, code: int) -> None:
    own_code = None if workspace.manifest.service else code
    for entry, _ in sweep(replace(workspace, is_raw=True), own_code, last=True):
        say(f"The analysis was abandoned. To analyse the raw files later: sidecar report {shlex.quote(entry.place)}")
    lifetime.close(workspace)


def _has_started(workspace: Workspace, code: int) -> bool:
    if workspace.manifest.service and workspace.engine and workspace.label:  # Compose's exit code does not tell.
        removed = code == 0 and not containers.of(workspace, running=False)
        return removed or not connect(workspace.engine).never_started(workspace.label)
    return not workspace.manifest.image or code not in (NOT_STARTED if workspace.label else (APPTAINER_FAILED,))


def say_that_it_goes_on(workspace: Workspace) -> None:
    say(
        f"The workload goes on. Its bundles go to {workspace.destination}; `sidecar reports list` shows their verdicts."
    )


def _collect_all(workspace: Workspace, code: int, audience: Audience, *, started: bool) -> Outcome:
    # These are imported late, because `docker run -d` should not wait for them.
    from sidecar.capture.collect import bundle_index
    from sidecar.capture.collect.bundling import collect_nothing

    own_code = None if workspace.manifest.service else code
    earlier = bundle_index.entries(workspace.id)
    delivered = []
    audience.mention(earlier)
    for entry, summary in sweep(workspace, own_code, last=True):
        delivered.append(entry)
        audience.show(entry, summary)
    if earlier and not delivered:
        # A job that has ended well got over any standstill, so that is not the answer.
        answers = [entry for entry in earlier if code or not is_of_a_standstill(entry)]
        audience.show((answers or earlier)[-1])

    done = Progress.of(workspace)
    if not done.agents and not delivered and started:
        entry, summary = collect_nothing(workspace, capture_status.never_started(workspace.profile.match), own_code)
        audience.show(entry, summary)
        return Outcome(code, (entry,), failed=True)
    if not done.agents and not delivered:
        what = f"service {workspace.manifest.service}" if workspace.manifest.service else "container"
        say(f"The {what} did not start, so nothing was profiled. The engine's message above says why.")
    elif workspace.profile.takes_requests and not earlier and not delivered:
        trigger = "The trigger's condition never came about. " if workspace.profile.trigger else ""
        say(f"{trigger}No `sidecar capture` asked for a window, so nothing was recorded.")
    failed = done.failed or not (earlier or delivered) or any(each.outcome.startswith("FAILED") for each in delivered)
    return Outcome(code, (*earlier, *delivered), failed, done.refused)
