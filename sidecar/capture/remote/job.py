"""Start a job with sidecar in front of each rank, and end with one report for all of them."""

import contextlib
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from sidecar.capture import backends, reporting
from sidecar.capture.collect import bundle_index
from sidecar.capture.doctor.diagnosis import Diagnosis, refused
from sidecar.capture.remote import pyxis, supply
from sidecar.capture.remote.job_lines import JobLine, Part
from sidecar.capture.remote.messages import DIAGNOSIS, REQUEST, Doctor, Request, Run, Task
from sidecar.capture.run import prepare, showing, unprofiled
from sidecar.capture.run.outcome import Outcome
from sidecar.capture.targets.base import plain_launch
from sidecar.capture.targets.running import RunningWorkload
from sidecar.core import findings
from sidecar.core.bundle import manifest as manifests
from sidecar.core.bundle import standstill
from sidecar.core.bundle.folder import check_writable
from sidecar.core.console import say
from sidecar.core.errors import CannotProfile, SidecarError, UsageError
from sidecar.core.host.exchange import POLL_S, Answer, Exchange, Terms
from sidecar.core.kit import cache, portable
from sidecar.core.settings.profile import Profile
from sidecar.protocol import codes

RANKS_APART_S = 2  # The ranks of one job deliver their bundles within about this time of each other.


def run(line: JobLine, profile: Profile, *, dry_run: bool) -> int:
    backends.check(profile)
    if profile.volume:
        raise UsageError("A job's bundles go to a folder that all nodes share, and not a volume.", "Give --out DIR.")
    check_writable(out := prepare.out_folder(profile))
    if dry_run:
        prepare.print_command(_with_sidecar(line, Exchange(cache.root() / "calls/ID"), out))
        return 0
    with contextlib.ExitStack() as resources:
        try:
            # A rank that exits 124 would make its launcher end the others, so --strict is judged here.
            shared = resources.enter_context(_exchange(line, Run(), replace(profile, out=str(out), strict=False)))
            command = _with_sidecar(line, shared, out)
        except CannotProfile as error:
            if profile.on_error == "fail":
                raise
            unprofiled.announce(error)
            code = RunningWorkload(plain_launch(line.words(line.parts))).wait()
            return unprofiled.conclude(error, code).exit_code(strict=profile.strict)
        job = RunningWorkload(plain_launch(command))
        with _supplying(shared), _answering_early(shared, out):
            code = job.wait()
        places = dict.fromkeys(Path(note.place) for note in shared.notes() if note.is_shown)
    failed = _report([place for place in places if place.exists()], out)
    return Outcome(code, failed=failed).exit_code(strict=profile.strict)


def diagnose(line: JobLine, profile: Profile) -> Diagnosis:
    name = os.path.basename(line.launcher[-1])
    say(f"Starting {name} with these options, to check the ranks' machines. The program itself does not run.")
    try:
        with _exchange(line, Doctor(), profile) as shared:
            command = _with_sidecar(line, shared, None)
            plain_launch(command)  # This refuses a launcher that is not there.
            with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=2) as job, _supplying(shared):
                code = job.wait()
            found = shared.get(DIAGNOSIS, Diagnosis)
        if found is None:
            raise SidecarError(f"{name} exited with code {code}, and no rank answered.", "Its message above says why.")
    except SidecarError as error:
        return refused(findings.error(codes.PROFILER_DID_NOT_START, error.problem, error.remedy), {"job": name})
    found.facts = {"job": f"{name} works, and these are the facts of one rank"} | found.facts
    return found


@contextlib.contextmanager
def _exchange(line: JobLine, task: Task, profile: Profile) -> Iterator[Exchange]:
    shared = Exchange(cache.root() / "calls" / os.urandom(6).hex())
    try:
        with cache.writing():
            shared.folder.mkdir(0o700, parents=True)
            shared.put(REQUEST, Request(task, profile, Terms(), line.search_path))
        yield shared
    finally:
        shutil.rmtree(shared.folder, ignore_errors=True)


def _with_sidecar(line: JobLine, shared: Exchange, out: Path | None) -> list[str]:
    sidecar = [sys.executable, "-Ic", f"import sys; sys.path[:] = {sys.path!r}; import sidecar.__main__"]
    line = line.keeping_its_name()
    if pyxis.is_used(line):  # It starts the container itself, so all of sidecar runs inside that, from the cache.
        line = pyxis.with_mounts(line, list(filter(None, (cache.root(), cache.kit_folder(), out))))
        sidecar = _from_cache()
        if out and not cache.is_dry_run():
            out.mkdir(parents=True, exist_ok=True)
    ours = [*sidecar, "far", "perform", str(shared.folder)]
    return line.words([Part(part.options, [*ours, *part.command]) if part.command else part for part in line.parts])


def _from_cache() -> list[str]:
    try:
        return portable.for_arch(cache.ARCH, analyses=True).command(str(cache.parts_folder()))
    except cache.NotFetched as lack:
        say(f"{lack.problem} SIDECAR stands for the copy of sidecar that would run in the container.")
        return ["SIDECAR"]


@contextlib.contextmanager
def _supplying(shared: Exchange) -> Iterator[None]:
    """Compute nodes often have no network, so their downloads happen here."""
    is_over = threading.Event()

    def serve() -> None:
        while not is_over.wait(5 * POLL_S):
            for name, want in shared.wants().items():
                try:
                    shared.answer(name, Answer(part.name if (part := supply.part_for(want)) else None))
                except (SidecarError, OSError) as error:
                    shared.answer(name, Answer.of(error))

    threading.Thread(target=serve, daemon=True).start()
    try:
        yield
    finally:
        is_over.set()


@contextlib.contextmanager
def _answering_early(shared: Exchange, out: Path) -> Iterator[None]:
    """Each rank ends its own recording. Report on the job while it goes on, once no more of them arrive.

    If the job gets stuck later, its ranks deliver again.
    """
    is_over = threading.Event()

    def answer() -> None:
        known: list[Path] = []
        shown: set[Path] = set()
        while not is_over.wait(RANKS_APART_S):
            places = [Path(note.place) for note in shared.notes() if note.is_early]
            places = [place for place in places if place not in shown]
            if places and places == known and all(map(Path.exists, places)):
                stuck = [place for place in places if (place / standstill.STANDSTILL).exists()]
                if stuck or not shown:
                    _report(stuck or places, out)
                    say(showing.STILL_RUNS if stuck else showing.GOES_ON)
                shown.update(places)
            known = places

    (thread := threading.Thread(target=answer, daemon=True)).start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


def _report(bundles: list[Path], out: Path) -> bool:
    """Say whether the capture failed."""
    found = {bundle: manifests.read(bundle) for bundle in bundles}
    if not found:
        say(f"No rank delivered a bundle to {out}. The messages above say why, or else this node cannot see it.")
        return True
    summaries = {bundle: bundle_index.summary_in(bundle, manifest) for bundle, manifest in found.items()}
    if any(manifest.rank is None or manifest.ranks == 1 for manifest in found.values()):
        for bundle, manifest in found.items():
            showing.TERMINAL.show(bundle_index.Entry.of(str(bundle), manifest, summaries[bundle]), summaries[bundle])
    else:
        reporting.show_job(found, summaries, out)
    return any(findings.has_error(summary.findings) for summary in summaries.values())
