"""Do the user's task on a far side. Each imports only what it needs, since most machines get no analysis libraries."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

from msgspec.structs import replace

from sidecar.capture import targets
from sidecar.capture.collect.bundle_index import Entry
from sidecar.capture.remote.messages import DIAGNOSIS, FILES, RAN, Capture, Doctor, Request, Run
from sidecar.capture.remote.routes import FAR_FOLDER
from sidecar.capture.run import armed, command, injected
from sidecar.capture.run import request as requesting
from sidecar.capture.run.counters import Holds
from sidecar.capture.run.showing import Audience, NearSide
from sidecar.capture.trials.orders import Order
from sidecar.core.console import say
from sidecar.core.errors import SidecarError
from sidecar.core.host.exchange import Exchange
from sidecar.core.kit import asking, cache
from sidecar.core.settings.profile import Profile


def perform(request: Request, words: list[str], folder: Path) -> int:
    """`folder` is the exchange, through which the near side supplies the kit and hears of the results."""
    shared = Exchange(folder, request.terms)
    asking.get_parts_through(shared)
    audience = NearSide(shared)
    task = request.task
    profile = request.profile
    files = str(folder / FILES)
    if isinstance(task, Run | Doctor) and task.command is not None:
        words = [word.replace(FAR_FOLDER, files) for word in task.command]
    if request.launcher_path is not None:
        words = [_as_launcher_finds(words[0], request.launcher_path), *words[1:]]
    if isinstance(task, Run):
        with cache.for_run(dry_run=task.dry_run):
            if task.twice:
                return _one_of_two(task, profile, words, files, audience)
            return command.run(profile, words, dry_run=task.dry_run, audience=audience)
    if isinstance(task, Order):
        order = replace(task, command=[word.replace(FAR_FOLDER, files) for word in task.command])
        return _trial(order, profile, shared)
    if isinstance(task, Capture):
        return _capture(task, profile, audience)
    if isinstance(task, Doctor):
        from sidecar.capture.doctor.diagnosis import diagnose

        shared.put(DIAGNOSIS, diagnose(profile, words))
        return 0
    from sidecar.capture.run.watch_mode import until_stopped

    return until_stopped(profile, audience)


def _as_launcher_finds(program: str, first: list[str]) -> str:
    found = shutil.which(program, path=os.pathsep.join([*first, *os.get_exec_path(), "."]))
    return found if found and found != shutil.which(program) else program


def _one_of_two(task: Run, profile: Profile, words: list[str], files: str, audience: Audience) -> int:
    targets.refuse_unless_repeatable(words, profile.service)
    if task.dry_run:
        injected.preview(profile, words)
        return 0
    first_run = task.first_run and replace(task.first_run, trace=task.first_run.trace.replace(FAR_FOLDER, files))
    with Holds() as holds:
        prepared = injected.prepare(profile, words, holds, audience, first_run)
        return prepared.run().exit_code(strict=False)


def _trial(order: Order, profile: Profile, shared: Exchange) -> int:
    from sidecar.capture.trials import running

    running.end_on_signals()
    try:
        shared.put(RAN, running.perform(order, profile, shared))
    except SidecarError as error:
        shared.put(RAN, {"problem": error.problem, "remedy": error.remedy, "exit_code": error.exit_code})
    return 0


def _capture(task: Capture, profile: Profile, audience: Audience) -> int:
    if task.attach:
        from sidecar.capture.run import attaching

        own = Profile(mode="live", duration=task.seconds, out=profile.out, label=profile.label)
        audience.show(attaching.to_name(task.target, own, audience.terms).entry)
        return 0
    found = armed.find(task.target)
    if isinstance(found, armed.Elsewhere):
        say("That service has a collector of its own, so the bundle stays in its volume or folder there.")
        return subprocess.run([*found.command, f"--duration={task.seconds:f}"], check=False).returncode
    for entry in requesting.capture(found, task.seconds):
        _copy(entry, Path(profile.out))
        audience.show(entry)
    return 0


def _copy(entry: Entry, outbox: Path) -> None:
    """The run may deliver to another folder, or for another machine. Whoever asked for the window gets it too."""
    if Path(entry.place).parent != outbox:
        draft = outbox / f".{entry.id}.part"
        with contextlib.suppress(FileNotFoundError, shutil.Error), entry.opened() as bundle:  # It was just fetched.
            os.rename(shutil.copytree(bundle, draft, dirs_exist_ok=True), outbox / entry.id)
        shutil.rmtree(draft, ignore_errors=True)
