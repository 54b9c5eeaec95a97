"""Run, watch, capture and diagnose on another machine, and tell the user as a command on this one would."""

import contextlib
import os
import shlex
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from sidecar.capture import backends
from sidecar.capture.collect import bundle_index
from sidecar.capture.collect.bundle_index import Entry
from sidecar.capture.collect.bundling import sampled_beside
from sidecar.capture.collect.workspace import FirstRun
from sidecar.capture.doctor.diagnosis import Diagnosis, refused
from sidecar.capture.remote.arrivals import EitherSide
from sidecar.capture.remote.call import Call
from sidecar.capture.remote.link import HostError, Link, linked
from sidecar.capture.remote.machine import Machine
from sidecar.capture.remote.messages import Doctor, Run, Task
from sidecar.capture.remote.routes import FAR_FOLDER, Route
from sidecar.capture.run import hot_mode, prepare, unprofiled
from sidecar.capture.run.outcome import Outcome
from sidecar.capture.run.showing import TERMINAL
from sidecar.capture.trials.orders import Order, Ran, Runner
from sidecar.core import findings
from sidecar.core.bundle.folder import check_writable
from sidecar.core.console import say
from sidecar.core.errors import CannotProfile, SidecarError, UsageError
from sidecar.core.kit import cache
from sidecar.core.settings.profile import Profile
from sidecar.core.units import size_text
from sidecar.protocol import codes
from sidecar.protocol.messages import SIDECAR_FAILED


def run(route: Route, profile: Profile, *, dry_run: bool) -> int:
    backends.check(profile)
    out = _out(profile)
    with linked(route) as link, _uploads(route) as files:
        try:
            machine = _ready(link, analyses=bool(profile.mode_row.load_samplers))
        except cache.NotFetched:
            say(f"A real run first sends sidecar to {link.host}. Until then, a dry run cannot show what it adds there.")
            prepare.print_command([word.replace(FAR_FOLDER, "FILES") for word in route.command])
            return 0
        except (HostError, CannotProfile) as error:
            is_unreachable = getattr(error, "code", None) == codes.HOST_UNREACHABLE
            if profile.on_error == "fail" or dry_run or is_unreachable or files:
                raise
            return _run_unprofiled(link, profile, error)
        command = route.command if dry_run or not route.line else None
        if not profile.mode_row.first:
            return _perform(machine, Run(command, dry_run), profile, out, files).exit_code(strict=profile.strict)
        runner = _OnFarMachine(machine, command, out, files)
        if dry_run:
            hot_mode.preview_with(profile, runner, EitherSide(machine))
            return 0
        prepared = hot_mode.prepare_with(profile, runner, EitherSide(machine))
        return prepared.run().exit_code(strict=profile.strict)


class _FarRun(NamedTuple):
    machine: Machine
    task: Run
    profile: Profile
    out: Path
    files: Mapping[str, Path]

    def run(self) -> Outcome:
        return _perform(self.machine, self.task, self.profile, self.out, self.files)


class _OnFarMachine(NamedTuple):
    """This does each of the two runs of mode hot there. The kernels are chosen here, where the trace is analysed."""

    machine: Machine
    command: list[str] | None
    out: Path
    files: Mapping[str, Path]

    def preview(self, profile: Profile, first_run: FirstRun | None) -> None:
        self._one_of_two(profile, first_run, dry_run=True).run()

    def prepare(self, profile: Profile, first_run: FirstRun | None) -> _FarRun:
        return self._one_of_two(replace(profile, strict=False), first_run, dry_run=False)

    def _one_of_two(self, profile: Profile, first_run: FirstRun | None, *, dry_run: bool) -> _FarRun:
        files = dict(self.files)
        if first_run:
            trace = Path(first_run.trace)
            files |= {"trace": trace} | {path.name: path for path in sampled_beside(trace)}
            first_run = replace(first_run, trace=f"{FAR_FOLDER}/trace")
        task = Run(self.command, dry_run, twice=True, first_run=first_run)
        return _FarRun(self.machine, task, profile, self.out, files)


def perform(route: Route, task: Task, profile: Profile) -> tuple[int, list[Entry]]:
    """Do a watch or a capture. Give its exit code and its bundles."""
    out = _out(profile)
    with linked(route) as link:
        outcome = _perform(_ready(link, analyses=bool(profile.mode_row.load_samplers)), task, profile, out, {})
    return outcome.exit_code(strict=profile.strict), list(outcome.delivered)


def diagnose(route: Route, profile: Profile) -> Diagnosis:
    try:
        with linked(route) as link, _uploads(route) as files:
            call = Call(machine := _ready(link, analyses=True))
            call.perform(Doctor(route.command), profile, prepare.out_folder(profile), files)
    except HostError as error:
        return refused(findings.error(error.code, error.problem, error.remedy), {"host": route.host})
    TERMINAL.mention(call.arrived)
    if call.state.diagnosis is None:
        raise SidecarError(f"{route.host} gave no diagnosis.", "Its message above says why.")
    found = msgspec.convert(call.state.diagnosis, Diagnosis)
    found.facts = {"host": f"{route.host}, with {size_text(machine.free_bytes)} free in {machine.cache}"} | found.facts
    return found


@contextlib.contextmanager
def trial_runner(route: Route) -> Iterator[Runner]:
    """Do each run of `sidecar try` there. What to try next is decided here, where the profile is analysed."""
    with linked(route) as link, _uploads(route) as files:
        machine = _ready(link, analyses=False)

        def runner(order: Order, profile: Profile) -> Ran:
            call = Call(machine)
            out = _out(profile)
            call.perform(order, profile, out, files)
            answer = call.state.ran
            if answer is None:
                raise SidecarError(f"{link.host} gave no result of its run.", "Its message above says why.")
            if "problem" in answer:
                kind = UsageError if answer["exit_code"] == UsageError.exit_code else SidecarError
                raise kind(answer["problem"], answer["remedy"])
            ran = msgspec.convert(answer, Ran)
            arrived = {entry.id: entry.place for entry in call.arrived}
            return replace(ran, bundle=arrived.get(os.path.basename(ran.bundle or "")))

        yield runner


def fetch_waiting(route: Route) -> None:
    with linked(route) as link:
        (machine := Machine(link)).install(analyses=False, records=False)
        Call(machine).collect()


def _ready(link: Link, *, analyses: bool) -> Machine:
    (machine := Machine(link)).install(analyses=analyses, records=True)
    return machine


def _out(profile: Profile) -> Path:
    if profile.volume:
        raise UsageError("Bundles from another machine arrive in a folder here, and not a volume.", "Give --out DIR.")
    check_writable(out := prepare.out_folder(profile))
    return out


@contextlib.contextmanager
def _uploads(route: Route) -> Iterator[dict[str, Path]]:
    """Read each file once, since it may be a pipe."""
    with tempfile.TemporaryDirectory(prefix="sidecar-") as folder:
        copies = {str(number): Path(folder, str(number)) for number in range(len(route.files))}
        for path, copy in zip(route.files, copies.values(), strict=True):
            try:
                copy.write_bytes(path.read_bytes())
            except OSError as error:
                raise UsageError(f"Cannot read {path}: {error.strerror}.", "Correct the command.") from error
        yield copies


def _perform(machine: Machine, task: Task, profile: Profile, out: Path, files: Mapping[str, Path]) -> Outcome:
    call = Call(machine)
    if isinstance(task, Run) and task.dry_run:
        return Outcome(call.preview(task, profile, out, files))
    code = call.perform(task, profile, out, files)
    named = [os.path.basename(note.place) for note in call.state.notes]
    shown = [os.path.basename(note.place) for note in call.state.notes if note.is_shown]
    known = {entry.id: entry for entry in call.arrived}
    if not known.keys() >= set(named):  # Another sidecar here may have fetched it.
        known = {entry.id: entry for entry in bundle_index.entries()} | known
    TERMINAL.mention([entry for entry in call.arrived if entry.id not in shown and os.path.exists(entry.place)])
    for name in filter(known.__contains__, shown):
        TERMINAL.show(known[name])
    own = tuple(known[name] for name in dict.fromkeys(named) if name in known)
    failed = any(findings.has_error(entry.findings) for entry in own)
    return Outcome(code, own, failed or (isinstance(task, Run) and task.twice and not own), code == SIDECAR_FAILED)


def _run_unprofiled(link: Link, profile: Profile, error: SidecarError) -> int:
    route, is_interactive = link.route, all(map(os.isatty, (0, 1, 2)))
    text = "".join(route.line) if route.line else shlex.join(route.command)
    ssh = link.visible_command(text, terminal=is_interactive)
    unprofiled.announce(error)
    code = subprocess.run(ssh, check=False).returncode
    return unprofiled.conclude(error, code).exit_code(strict=profile.strict)
