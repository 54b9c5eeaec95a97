"""Collect in a container next to the workloads. There is no engine to ask, so they are known by their scratch."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from sidecar.capture import backends
from sidecar.capture.collect import bundle_index, capture_status, lifetime
from sidecar.capture.collect.claim import Claim
from sidecar.capture.collect.sweep import Background, Progress
from sidecar.capture.collect.workspace import Workspace, active, new_id
from sidecar.capture.run import prepare, staging
from sidecar.capture.targets.injection import Expected
from sidecar.core import findings
from sidecar.core.bundle import names, scratch
from sidecar.core.bundle.manifest import Manifest
from sidecar.core.console import say
from sidecar.core.findings.problems import causes
from sidecar.core.settings.profile import Profile
from sidecar.protocol import layout

POLL_S = 0.2
LINGER_S = 2  # This allows for a replica or a dependent service that is about to start.
RESTART_LIMIT_S = 70  # Docker waits up to a minute before a restart.
UNSEEN_LIMIT_S = 300  # With nothing running, a service that has not started by now is not going to.
SAVING_LIMIT_S = 120


def manifest_of(service: str, profile: Profile) -> Manifest:
    return prepare.manifest(new_id(service), profile, service)


@contextlib.contextmanager
def workspaces(
    root: Path,
    profile: Profile,
    manifests: list[Manifest],
    *,
    out_as: str | None = None,
    is_raw: bool = False,
    import_limit: int | None = None,
) -> Iterator[list[Workspace]]:
    """Create a workspace for each service, and hold its claim. What an earlier collector left is still in scratch."""
    _discard_earlier()
    tool, lack = staging.profiler_or_lack(profile)
    with contextlib.ExitStack() as claims:
        made = []
        for manifest in manifests:
            assert manifest.service
            own = Workspace(
                manifest=replace(manifest, tool=tool.title if tool else None, findings=[*manifest.findings, *lack]),
                profile=profile,
                out=profile.out,
                out_as=out_as,
                engine=None,
                program=tool.reader if tool else None,
                is_raw=is_raw,
                import_limit=import_limit,
            )
            claims.enter_context(lifetime.create(own, scratch=root / layout.SCRATCH / manifest.service))
            made.append(own)
        yield made


def _discard_earlier() -> None:
    """Remove the workspaces that a collector had before this container restarted."""
    for earlier in active():
        if earlier.scratch.is_symlink():
            with Claim(earlier.folder) as claim:
                if claim.is_ours:
                    lifetime.discard(earlier, earlier.folder)


class Collector:
    def __init__(self, runs: list[Workspace], expected: list[Expected], *, stays: bool = False) -> None:
        self._stays, self._began = stays, time.monotonic()
        self._runs = list(zip(runs, expected, strict=True))
        self._sweepers = [Background(run, list) for run in runs]
        self._busy = time.monotonic()
        self._earlier = {each.folder.name for run in runs for each in run.agents() if not each.is_alive()}
        self._announced, self._told = set[str](), set[str]()
        self._logged = dict.fromkeys((run.id for run in runs), 0)

    def is_sweeping(self) -> bool:
        return any(sweeper.is_sweeping() for sweeper in self._sweepers)

    def abandon_sweeps(self) -> None:
        for sweeper in self._sweepers:
            sweeper.abandon()

    def run(self, stop: threading.Event, may_sweep: Callable[[], bool] = lambda: True, every: float = POLL_S) -> None:
        while not stop.wait(every) and not self._is_done():
            for sweeper in self._sweepers:
                # There is memory for one import at a time.
                if may_sweep() and (sweeper.is_sweeping() or not self.is_sweeping()):
                    sweeper.poll()
            self._tell_of_failed_starts()
            self._announce()
        self._wait_for_saving()
        for sweeper in self._sweepers:
            sweeper.stop_sampling()
            sweeper.drain()
        self._account_for_unseen()
        self._announce()

    def _living(self) -> list[scratch.Capture]:
        return [agent for run, _ in self._runs for agent in run.living_agents()]

    def _exit_codes(self, run: Workspace) -> list[int | None]:
        """List the exit codes of the agents that have started since we did, and ended."""
        agents = Progress.of(run).agents.items()
        return [done.exit_code for name, done in agents if done.ended and name not in self._earlier]

    def _is_done(self) -> bool:
        # Under --match an agent's end is not its container's.
        if self._stays or any(each.restarts == "always" or run.profile.match for run, each in self._runs):
            return False
        if self._living():
            self._busy = time.monotonic()
        # Our end would stop them all under --abort-on-container-exit, unless one of theirs has already.
        if not any(self._exit_codes(run) for run, _ in self._runs):
            if time.monotonic() - self._began > UNSEEN_LIMIT_S and len(self._unseen()) == len(self._runs):
                self._began = math.inf
                say("No workload has loaded the hook, so the collector cannot tell when they end. Stop it yourself.")
            return False
        if not all(sweeper.is_idle() for sweeper in self._sweepers):
            return False
        return time.monotonic() - self._busy > max(self._patience(run, each) for run, each in self._runs)

    def _patience(self, run: Workspace, expected: Expected) -> float:
        codes = self._exit_codes(run)
        if len(codes) < expected.copies:
            return UNSEEN_LIMIT_S
        return RESTART_LIMIT_S if expected.restarts == "on-failure" and codes.count(0) < expected.copies else LINGER_S

    def _wait_for_saving(self) -> None:
        """Wait for reports that are being saved. Workloads stop first, unless the whole engine is stopping."""

        def is_saving(since: float) -> bool:
            living = (agent.state() for agent in self._living())
            return any(since < LINGER_S or (state and state["phase"] == "finishing") for state in living)

        began = time.monotonic()
        while (since := time.monotonic() - began) < SAVING_LIMIT_S and is_saving(since):
            time.sleep(POLL_S)

    def _tell_of_failed_starts(self) -> None:
        """Report a profiler that failed to start now, or the user would hear of it only when the server ends."""
        for run, agent in [(each, found) for each, _ in self._runs for found in each.agents()]:
            state = agent.state() if agent.folder.name not in self._told else None
            if state and state["phase"] == "running" and state["spent"] and state["problems"]:
                self._told.add(agent.folder.name)
                why = findings.worst_first(causes(state["problems"], backends.of(run.profile).clean_log(agent.log())))[
                    0
                ]
                _collect_nothing(run, replace(why, message=f"{why.message} The workload runs on, unprofiled."))

    def _unseen(self) -> list[Workspace]:
        return [run for run, _ in self._runs if not (run.agents() or Progress.of(run).agents.keys() - self._earlier)]

    def _account_for_unseen(self) -> None:
        for run in (run for run, _ in self._runs if run.living_agents()):
            say(f"{run.manifest.service} still runs. What it records stays in its volume, for the next collector.")
        for run in (unseen := self._unseen()):
            why = capture_status.never_started(run.profile.match)
            why = findings.error(why.code, f"{why.message} Perhaps {run.manifest.service} did not start.")
            if len(unseen) < len(self._runs):  # The command may have named only the others.
                say(f"{why.message} [{why.code}]")
            else:
                _collect_nothing(run, why)

    def _announce(self) -> None:
        for run, _ in self._runs:
            said, self._logged[run.id] = run.log_since(self._logged[run.id])
            for line in said.splitlines():
                say(line.removeprefix("sidecar: "))
            for entry in bundle_index.entries(run.id, unless=self._announced):
                self._announced.add(entry.id)
                say(f"{run.manifest.service}: delivered {run.shown(entry.place)}: {entry.outcome}")
                for finding in (each for each in entry.findings if each.severity != "info"):
                    say(f"  {finding.severity} [{finding.code}] {finding.message} {finding.fix}")


def _collect_nothing(run: Workspace, why: findings.Finding) -> None:
    from sidecar.capture.collect.bundling import collect_nothing

    collect_nothing(run, why, None, new_id(names.for_id(run.manifest)))
