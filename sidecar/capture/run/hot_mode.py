"""Run `--mode hot`, which traces once and then runs again under ncu for a few launches of the costliest kernels."""

import contextlib
import shlex
from pathlib import Path
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from sidecar.capture import backends, reporting, targets
from sidecar.capture.backends import plan
from sidecar.capture.collect import latest
from sidecar.capture.collect.bundle_index import Entry
from sidecar.capture.collect.workspace import FirstRun
from sidecar.capture.run import injected
from sidecar.capture.run.counters import Holds
from sidecar.capture.run.outcome import Outcome, Prepared
from sidecar.capture.run.replay import Streams
from sidecar.capture.run.showing import TERMINAL, Audience
from sidecar.core import findings
from sidecar.core.bundle import manifest as manifests
from sidecar.core.bundle.manifest import Manifest
from sidecar.core.console import say
from sidecar.core.errors import SidecarError, UsageError
from sidecar.core.host.locks import HeldByOwnJob
from sidecar.core.kit.nsight_export import NsightExport
from sidecar.core.settings import modes
from sidecar.core.settings.presets import GRAPH_NODES
from sidecar.core.settings.profile import Profile
from sidecar.protocol import layout

CUT_SHORT = "under ncu, which ends it as soon as it has its launches, so it may leave its own files half written"
RUNS_TWICE = f"The command runs twice: first traced, to its end, and then {CUT_SHORT}."
ENDED_BY_US = (0, 137, 143)  # A workload that we cut short exits with one of these.


class Runner(Protocol):
    """This does one of the two runs, here or on another machine."""

    def preview(self, profile: Profile, first_run: FirstRun | None) -> None: ...

    def prepare(self, profile: Profile, first_run: FirstRun | None) -> Prepared: ...


class OnThisMachine(NamedTuple):
    command: list[str]
    holds: Holds
    audience: Audience

    def preview(self, profile: Profile, first_run: FirstRun | None) -> None:
        injected.preview(profile, self.command)

    def prepare(self, profile: Profile, first_run: FirstRun | None) -> Prepared:
        return injected.prepare(profile, self.command, self.holds, self.audience, first_run)


class Aim(NamedTuple):
    """This is the second run, as it follows from a trace."""

    profile: Profile
    first_run: FirstRun


def preview(profile: Profile, command: list[str]) -> None:
    targets.refuse_unless_repeatable(command, profile.service)
    runner = OnThisMachine(command, Holds(), TERMINAL)
    preview_with(profile, runner, NsightExport(plan.tools_of_first_run(profile)))


def prepare(profile: Profile, command: list[str], holds: Holds, audience: Audience) -> Prepared:
    targets.refuse_unless_repeatable(command, profile.service)
    runner = OnThisMachine(command, holds, audience)
    return prepare_with(profile, runner, NsightExport(plan.tools_of_first_run(profile)))


def preview_with(profile: Profile, runner: Runner, nsight: NsightExport) -> None:
    if profile.from_:
        aim = _aim_at_given_trace(profile, profile.from_, nsight)
        runner.preview(aim.profile, aim.first_run)
    else:
        say(RUNS_TWICE)
        runner.preview(_for_tracing(profile), None)


def prepare_with(profile: Profile, runner: Runner, nsight: NsightExport) -> Prepared:
    if profile.from_:
        aim = _aim_at_given_trace(profile, profile.from_, nsight)
        return SecondRun(runner.prepare(aim.profile, aim.first_run))
    say(RUNS_TWICE)
    return BothRuns(profile, runner, nsight, tracing=runner.prepare(_for_tracing(profile), None))


class SecondRun(NamedTuple):
    measuring: Prepared

    def run(self) -> Outcome:
        """We cut this run short, so its exit code says nothing, unless it failed by itself and yielded nothing."""
        outcome = self.measuring.run()
        return outcome if outcome.failed and outcome.code not in ENDED_BY_US else outcome._replace(code=0)


class BothRuns(NamedTuple):
    profile: Profile
    runner: Runner
    nsight: NsightExport
    tracing: Prepared

    def run(self) -> Outcome:
        streams = Streams()
        with streams.lent():
            first = self.tracing.run()
        if first.failed or not first.delivered:
            say("The trace has no kernels to choose from, so the command does not run again.")
            return first
        entry = max(first.delivered, key=lambda each: each.summary().gpu.kernel_ns or 0)
        by_hand = f"To measure its kernels: sidecar run --mode hot --from {shlex.quote(entry.place)} -- COMMAND"
        if first.code:  # The first run failed, or was interrupted.
            say(f"The command exited with code {first.code}, so it does not run again. {by_hand}")
            return Outcome(first.code)

        second = self._measure(entry, streams)
        if second.failed:
            say(f"The trace is whole. {by_hand}")
        else:
            with contextlib.suppress(OSError, SidecarError):
                entry.remove()  # The joined bundle holds it.
        if second.refused and self.profile.on_error == "continue":
            return Outcome(first.code, failed=True)
        return second

    def _measure(self, trace: Entry, streams: Streams) -> Outcome:
        try:
            with trace.opened() as bundle:
                aim = _aim_at(replace(self.profile, on_error="fail"), bundle, self.nsight)
                second = SecondRun(self.runner.prepare(aim.profile, aim.first_run))
                with streams.lent():
                    return second.run()
        except HeldByOwnJob:
            problem = "Another rank of this job has the GPU's counters."
            raise SidecarError(problem, "Choose one with --ranks.") from None
        except SidecarError as error:
            say(f"error: {error.problem}\n{error.remedy}")
            return Outcome(0, failed=True, refused=True)


def _for_tracing(profile: Profile) -> Profile:
    own = () if any(word.startswith("--cuda-graph-trace") for word in profile.nsys_arg) else (GRAPH_NODES,)
    return replace(profile, mode=profile.mode_row.first or modes.DEFAULT, nsys_arg=(*own, *profile.nsys_arg))


def _aim_at_given_trace(profile: Profile, given: str, nsight: NsightExport) -> Aim:
    source = latest.resolved(Path(given), profile.out)
    say(f"The command runs once, {CUT_SHORT}.")
    return _aim_at(profile, source, nsight)


def _aim_at(profile: Profile, source: Path, nsight: NsightExport) -> Aim:
    report, earlier = _trace_in(source)
    summary, symbols = reporting.kernels_of(report, nsight)
    second = backends.of(profile).second_run(profile, summary, symbols)
    if not second:
        remedy = "It holds no kernels, or only collectives or whole graphs. Record it with `--mode hot` and no --from."
        raise SidecarError(f"{source} has no kernel that ncu could measure.", remedy)
    say(second.announcement)
    kept = [finding for finding in earlier.findings if not findings.has_error([finding])]
    return Aim(second.profile, FirstRun(str(report.absolute()), second.launches_each, earlier.exit_code, kept))


def _trace_in(source: Path) -> tuple[Path, Manifest]:
    if source.is_file() and source.suffix == ".nsys-rep":
        return source, Manifest()
    if not (source / f"{layout.REPORT}.nsys-rep").is_file():
        remedy = (
            "Name a bundle of mode trace or memory, or an .nsys-rep. `sidecar reports get` copies one from a volume."
        )
        raise UsageError(f"--from {source} holds no trace.", remedy)
    manifest = manifests.read(source)
    manifests.verify(source, manifest)
    return source / f"{layout.REPORT}.nsys-rep", manifest
