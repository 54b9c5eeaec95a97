"""Be the far side. `perform` does the user's task, and the other operations serve a near side that comes over SSH."""

import contextlib
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from sidecar.capture.collect import bundle_index, recovery
from sidecar.capture.remote import parcels, tasks
from sidecar.capture.remote.messages import (
    DIAGNOSIS,
    ENDED,
    FILES,
    PID,
    RAN,
    REQUEST,
    Request,
    State,
    ToolCall,
    ToolResult,
    Waiting,
)
from sidecar.core import console
from sidecar.core.bundle import packing
from sidecar.core.bundle.manifest import MANIFEST
from sidecar.core.errors import SidecarError
from sidecar.core.host import exchange
from sidecar.core.host.exchange import Answer, Exchange
from sidecar.core.kit import cache, choose, fetch
from sidecar.core.kit.tools import Name
from sidecar.protocol.layout import AGENT_NAME

POLL_S = 0.2
HEARTBEAT_S = 1  # Writing is how `follow` learns that the connection has ended.
UNINDEXED_S = 60  # A bundle that a full disk kept out of the index is taken for whole after this long.
FORGET_AFTER_S = 24 * 3600


def perform(folder: str, *words: str) -> int:
    os.environ["SIDECAR_CACHE"] = str(Path(folder).parents[1])  # A container or a job may have another home.
    shared = Exchange(Path(folder))
    if not (request := shared.get(REQUEST, Request)):
        problem = f"{os.uname().nodename} cannot see {folder}, through which sidecar's parts talk."
        raise SidecarError(problem, "Set SIDECAR_CACHE to a folder on a filesystem that all nodes share.")
    if request.terms.host:
        console.host_options = f"--host {request.terms.host} "
        shared.put(PID, os.getpid())
        _forget_request(shared)
    try:
        return tasks.perform(request, list(words), shared.folder)
    finally:
        with contextlib.suppress(OSError):
            (shared.folder / PID).unlink()
            shared.put(ENDED, True)


def preview() -> int:
    """Do a dry run. Its request and files go to a temporary folder, and no other run is looked after."""
    request = parcels.message_in(sys.stdin.buffer.readline(), Request)
    with tempfile.TemporaryDirectory(prefix="sidecar-") as folder:
        shared = Exchange(Path(folder))
        (shared.folder / FILES).mkdir()
        parcels.read_files(sys.stdin.buffer, shared.folder / FILES)
        return tasks.perform(request, [], shared.folder)


def follow(folder: str) -> None:
    """Store the request, and then print the state whenever it changes."""
    shared = Exchange(Path(folder))
    request = parcels.message_in(sys.stdin.buffer.readline(), Request)
    with cache.writing():
        shared.folder.mkdir(0o700, parents=True)
        (shared.folder / FILES).mkdir()
        parcels.read_files(sys.stdin.buffer, shared.folder / FILES)
        shared.put(REQUEST, request)
    try:
        parcels.write_line(sys.stdout.buffer, last := State())
        recovery.adopt_abandoned()
        told = time.monotonic()
        while shared.folder.exists():
            is_due = time.monotonic() - told > HEARTBEAT_S
            early = [note for note in shared.notes() if note.is_early] if is_due else last.notes
            state = State(shared.wants(), _waiting() if is_due else last.waiting, early)
            if is_due or state != last:
                parcels.write_line(sys.stdout.buffer, last := state)
                told = time.monotonic()
            time.sleep(POLL_S)
    finally:
        with contextlib.suppress(OSError):
            _forget_request(shared)  # `perform` may never have started.
            (shared.folder / exchange.CLOSED).touch()


def _forget_request(shared: Exchange) -> None:
    """The request holds the command as it was typed, secrets included, and over SSH it is read only once."""
    (shared.folder / REQUEST).unlink(missing_ok=True)


def end(folder: str) -> None:
    shared = Exchange(Path(folder))
    recovery.adopt_abandoned()
    recovery.wait_for_ended()
    state = State({}, _waiting(), shared.notes(), bool(shared.get(ENDED, bool)), shared.get(DIAGNOSIS, dict))
    state.ran = shared.get(RAN, dict)
    parcels.write_line(sys.stdout.buffer, state)
    for each in shared.folder.parent.glob("*"):
        is_left = (each / exchange.CLOSED).exists() and (each / ENDED).exists()
        with contextlib.suppress(OSError):
            if (each == shared.folder and not (each / PID).exists()) or (is_left and _age(each) > UNINDEXED_S):
                shutil.rmtree(each)
    for entry in bundle_index.entries():
        if (
            not entry.volume
            and time.time() - entry.delivered_ns / 1e9 > FORGET_AFTER_S
            and not os.path.exists(entry.place)
        ):
            entry.forget()


def _age(path: Path) -> float:
    return time.time() - path.stat().st_mtime


def _waiting() -> list[Waiting]:
    found = []
    bundles = [path.parent for path in sorted(_outboxes().glob(f"*/[!.]*/{MANIFEST}"))]
    index = {entry.id: entry for entry in bundle_index.entries()} if bundles else {}
    for bundle in bundles:
        with contextlib.suppress(OSError):
            if entry := index.get(bundle.name):
                found.append(Waiting(bundle.parent.name, bundle.name, entry.run, entry.program, entry.keep))
            elif _age(bundle) > UNINDEXED_S:
                found.append(Waiting(bundle.parent.name, bundle.name))
    return found


def _outboxes() -> Path:
    return cache.root() / "outbox"


def send(outbox: str, name: str) -> None:
    sys.stdout.buffer.writelines(packing.Packed(_outboxes() / outbox / name))


def remove(outbox: str, name: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree((_outboxes() / outbox / name).rename(_outboxes() / outbox / f".{name}.old"))


def install(name: str) -> None:
    def build(folder: Path) -> None:
        parcels.read_files(sys.stdin.buffer, folder)
        if name == fetch.PYTHON_PART and not any(folder.rglob("*.pyc")):  # The near side could not run it.
            fetch.precompile(folder / "bin" / AGENT_NAME, folder / "lib")

    cache.part(name, build)


def answer(folder: str, name: str) -> None:
    Exchange(Path(folder)).answer(name, parcels.message_in(sys.stdin.buffer.readline(), Answer))


def convert() -> None:
    call = parcels.message_in(sys.stdin.buffer.readline(), ToolCall)
    name: Name = "ncu" if call.name == "ncu" else "nsys"
    is_recorder = call.program and os.path.basename(call.program) == name and os.path.exists(call.program)
    tool = choose.named(name, str(call.program)) if is_recorder else choose.best_at_hand(name, None)
    if not tool:
        raise SidecarError(f"There is no {name} to read the recording.", "Read the bundle on a Linux machine.")
    with tempfile.TemporaryDirectory(dir=cache.root()) as work:
        parcels.read_files(sys.stdin.buffer, Path(work))
        (out := Path(work, "out")).mkdir()
        links = {path.name: path for path in Path(work).iterdir()}
        done = tool.run(call.arguments, call.limit, links, importer=call.importer)
        parcels.write_line(sys.stdout.buffer, ToolResult(done.returncode, done.stdout, done.stderr))
        parcels.write_files(sys.stdout.buffer, {path.name: path for path in out.iterdir()})


OPERATIONS: dict[str, Callable[..., int | None]] = {
    each.__name__: each for each in (perform, preview, follow, end, send, remove, install, answer, convert)
}
