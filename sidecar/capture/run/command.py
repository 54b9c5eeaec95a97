"""Profile one launch command: check the request, prepare the run in its mode's way, and run it."""

from typing import Protocol

from msgspec.structs import replace

from sidecar.capture import backends, targets
from sidecar.capture.run import injected, prepare, unprofiled
from sidecar.capture.run.counters import Holds
from sidecar.capture.run.outcome import Outcome, Prepared
from sidecar.capture.run.showing import TERMINAL, Audience
from sidecar.core.bundle.folder import check_writable
from sidecar.core.console import say
from sidecar.core.errors import CannotProfile, UsageError
from sidecar.core.host import ranks
from sidecar.core.host.locks import HeldByOwnJob
from sidecar.core.settings.profile import Profile


class Way(Protocol):
    """The modules `injected`, `watch_mode` and `hot_mode` each run a command in their own way."""

    def preview(self, profile: Profile, command: list[str]) -> None: ...

    def prepare(self, profile: Profile, command: list[str], holds: Holds, audience: Audience) -> Prepared: ...


def run(profile: Profile, command: list[str], *, dry_run: bool = False, audience: Audience = TERMINAL) -> int:
    backends.check(profile)
    rank = ranks.current()
    if profile.ranks and rank is None:
        raise UsageError("--ranks is given, but this is no rank of a job.", "Use `sidecar run -- srun ...`, or mpirun.")
    if rank and profile.ranks and not ranks.is_among(rank.number, profile.ranks) and not dry_run:
        return targets.start_unprofiled(command).wait()
    if rank and (rank.size or 1) > 1 and "sample" in profile.mode_row.keys and "network" not in profile.no_sample:
        profile = replace(profile, sample=(*profile.sample, "network"))
    if not profile.volume:
        check_writable(prepare.out_folder(profile))

    if dry_run:
        _way_of(profile).preview(profile, command)
        return 0
    with Holds() as holds:
        outcome = _prepare_and_run(profile, command, holds, audience)
    return outcome.exit_code(strict=profile.strict)


def _prepare_and_run(profile: Profile, command: list[str], holds: Holds, audience: Audience) -> Outcome:
    try:
        prepared = _way_of(profile).prepare(profile, command, holds, audience)
    except HeldByOwnJob:
        say("Another rank of this job has the GPU's counters, so this one runs unprofiled.")
        return Outcome(targets.start_unprofiled(command).wait())
    except CannotProfile as error:
        holds.release()
        if profile.on_error == "fail":
            raise
        unprofiled.announce(error)
        code = targets.start_unprofiled(command).wait()
        return unprofiled.conclude(error, code)
    return prepared.run()


def _way_of(profile: Profile) -> Way:
    # These two modules bring the analysis libraries, for which the other modes' workloads must not wait.
    if profile.mode_row.load_samplers:
        from sidecar.capture.run import watch_mode

        return watch_mode
    if profile.mode_row.first:
        from sidecar.capture.run import hot_mode

        return hot_mode
    return injected
