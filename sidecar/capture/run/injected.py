"""Run a command with a profiler injected into each workload that it starts."""

import contextlib
import shlex
from typing import NamedTuple

from sidecar.capture import backends, targets
from sidecar.capture.backends import plan as planning
from sidecar.capture.collect import lifetime, recovery
from sidecar.capture.collect.claim import Claim
from sidecar.capture.collect.sweep import Background
from sidecar.capture.collect.workspace import FirstRun, Workspace, folder_of
from sidecar.capture.run import devices, fitting
from sidecar.capture.run import prepare as preparing
from sidecar.capture.run import preview as previewing
from sidecar.capture.run.counters import Hold, Holds
from sidecar.capture.run.meanwhile import Meanwhile
from sidecar.capture.run.outcome import Outcome
from sidecar.capture.run.showing import Audience
from sidecar.capture.targets.base import Target
from sidecar.capture.targets.injection import Injection
from sidecar.core.console import say
from sidecar.core.host import driver, jetson
from sidecar.core.host.exchange import Terms
from sidecar.core.host.gpus import Gpu
from sidecar.core.host.locks import HeldByOwnJob
from sidecar.core.settings.profile import Profile
from sidecar.protocol.messages import Plan


class Part(NamedTuple):
    """This is the plan for one of the workloads that a command starts. Only Compose starts more than one."""

    target: Target
    workspace: Workspace
    injection: Injection
    plan: Plan


class ArmedPart(NamedTuple):
    part: Part
    hold: Hold
    claim: Claim


class Injected(NamedTuple):
    armed: list[ArmedPart]
    audience: Audience

    def run(self) -> Outcome:
        for each in self.armed:
            _announce(each.part.workspace, each.part.target)
        followers = [Meanwhile(each.part.workspace, _collector_for(each), self.audience) for each in self.armed]
        code = _launch_and_wait(self.armed[0].part, followers)

        from sidecar.capture.run.finish import Finish  # The workload's start must not wait for this import.

        outcomes = []
        for each, follower in zip(self.armed, followers, strict=True):
            follower.close()
            finish = Finish(each.part.workspace, each.claim, each.hold, follower.collector, self.audience)
            outcomes.append(finish.after(code))
        return Outcome.joined(outcomes)


def prepare(
    profile: Profile, command: list[str], holds: Holds, audience: Audience, first_run: FirstRun | None = None
) -> Injected:
    found = _examined(profile, command, changing=True)
    profile = fitting.with_preset(fitting.with_best_mode(profile, found), command)
    planned = []
    for target, chosen in _equipped(found, profile):
        hold = holds.add()
        own = _take_turn(profile, chosen, hold) if _holds_counters(profile) else profile
        planned.append((_plan(own, command, target, chosen, audience.terms, first_run), hold))
    first, _ = planned[0]
    first.target.describe(first.injection)  # This may refuse the command.
    return Injected([_arm(part, hold) for part, hold in planned], audience)


def preview(profile: Profile, command: list[str]) -> None:
    found = _examined(profile, command, changing=False)
    profile = fitting.with_preset(fitting.with_best_mode(profile, found), command)
    users = _equipped(found, profile)
    if previewing.show_if_kit_is_lacking(profile, found):
        return
    parts = [_plan(profile, command, target, chosen, Terms(), None) for target, chosen in users]
    first = parts[0]
    first.target.describe(first.injection)  # This may refuse the command.
    for part in parts:
        previewing.show_plan(part.plan)
        part.target.stage(part.injection, dry_run=True)
    preparing.print_command(first.target.describe(first.injection))


def _examined(profile: Profile, command: list[str], *, changing: bool) -> list[Target]:
    found = targets.recognise(command, profile.service)
    for target in found:
        target.examine(needs_gpu=profile.needs_counters or bool(profile.gpu), changing=changing)
        previewing.mention_if_unseen(target)
    return found


def _holds_counters(profile: Profile) -> bool:
    """For a workload that records on demand, `sidecar capture` takes its own turn."""
    return profile.needs_counters and not profile.on_demand


def _equipped(found: list[Target], profile: Profile) -> list[tuple[Target, list[Gpu]]]:
    users = [(target, _equip(target, profile)) for target in found]
    if _holds_counters(profile):
        devices.refuse_if_shared(users)
    return users


def _equip(target: Target, profile: Profile) -> list[Gpu]:
    """Give it its GPUs, and the rights that the profiler needs."""
    for prospect in fitting.prospects(profile.mode_row, target):
        say(f"{prospect.message} {prospect.fix}")
    # This happens only on request, because a plain trace should not wait for NVML.
    is_needed = profile.gpu or profile.needs_counters or ("dram" in profile.samplers and driver.cuda_version())
    chosen = devices.settle(target, profile.gpu) if is_needed else []
    devices.mention_neighbours(chosen)
    if profile.needs_counters and driver.restricts_counters():
        for added in target.grant_counters():
            say(added)
    elif board := jetson.board():
        for added in target.grant_tracing(board):
            say(added)
    return chosen


def _take_turn(profile: Profile, chosen: list[Gpu], hold: Hold) -> Profile:
    try:
        hold.take(chosen, profile)
    except HeldByOwnJob:
        if not (without_counters := backends.of(profile).without_counters(profile)):
            raise
        say("Another rank of this job has the GPU's counters, so this one is only traced.")
        return without_counters
    return profile


def _plan(
    profile: Profile, command: list[str], target: Target, chosen: list[Gpu], terms: Terms, first_run: FirstRun | None
) -> Part:
    manifest = preparing.manifest_of_command(profile, command, target)
    tool, injection = planning.injection_for(profile, target, folder_of(manifest.id))
    manifest.tool = tool.title
    if first_run:
        manifest.launches_each = first_run.launches_each
        manifest.findings = first_run.findings
    workspace = preparing.workspace(manifest, profile, target, chosen, terms, program=tool.reader, first_run=first_run)
    plan = planning.make(profile, tool, contained=workspace.is_contained, privileged=target.is_privileged)
    return Part(target, workspace, injection, plan)


def _arm(part: Part, hold: Hold) -> ArmedPart:
    target = part.target
    if not target.loads_hook:
        say(f"{target.image} has no glibc, so no profiler can load into its programs. It runs unprofiled.")
    claim = lifetime.create(part.workspace)
    part.workspace.arm(part.plan, own_pids=target.own_pids, is_alone=target.is_alone)
    target.stage(part.injection, dry_run=False)
    return ArmedPart(part, hold, claim)


def _launch_and_wait(first: Part, followers: list[Meanwhile]) -> int:
    """The first part's command starts them all."""

    def poll() -> None:
        for follower in followers:
            follower.poll()

    # A container takes its profiler with it when it ends. On this machine, nsys's daemon would stay.
    with contextlib.nullcontext() if first.workspace.is_contained else recovery.if_we_are_killed():
        workload = first.target.start(first.target.apply(first.injection), first.workspace.label)
        return workload.wait(poll)


def _collector_for(armed: ArmedPart) -> Background:
    """A workload that is recorded in one piece usually ends with the command, which then collects it in plain view."""
    takes_endings = bool(armed.part.plan["schedule"] or armed.part.target.service)
    return Background(armed.part.workspace, armed.hold.release, takes_endings=takes_endings)


def _announce(workspace: Workspace, target: Target) -> None:
    if target.service:
        say(f"Profiling the service {target.service}.")
    if cost := backends.of(workspace.profile).cost(workspace.profile):
        say(cost)
    if trigger := workspace.profile.trigger:
        say(f"A window opens on --trigger {shlex.quote(trigger)}, and its bundle goes to {workspace.destination}.")
    if workspace.profile.takes_requests:
        say(f"Armed. To record: sidecar capture {shlex.quote(target.name or workspace.id)} --duration 10s")
    elif workspace.profile.has_windows:
        say(f"Each window's bundle goes to {workspace.destination} while the workload goes on.")
