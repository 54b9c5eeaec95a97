"""Do one run of the user's command on this machine, in a sandbox, and end it once it has given what is needed."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import msgspec
from msgspec.structs import replace

from sidecar.capture.collect import bundle_index
from sidecar.capture.run import prepare
from sidecar.capture.trials import checking, neighbours, readings, recording, sandbox
from sidecar.capture.trials.orders import Order, Ran
from sidecar.capture.trials.sandbox.base import Additions, Sandbox
from sidecar.capture.trials.sandbox.premises import Premises, rented
from sidecar.core.bundle.masking import masked
from sidecar.core.console import progress
from sidecar.core.errors import SidecarError, Terminated
from sidecar.core.host.detached import command_of
from sidecar.core.host.exchange import Exchange
from sidecar.core.host.person import hand_over
from sidecar.core.kit.agent import PACKAGE
from sidecar.core.settings.profile import Profile
from sidecar.protocol import labels, trials

POLL_S = 0.05
KEPT_OUTPUT_BYTES = 1 << 14
READ_OUTPUT_BYTES = 1 << 20
GRACE_S = 15  # A profiled workload that we end has this long, so that the profiler can save what it has.
DELIVERY_S = 600
WORKERS_SHM = "8g"  # Docker's usual 64 MB cannot hold the batches that a loader's workers pass on.


def end_on_signals() -> None:
    """Have SIGTERM and a closed terminal end the trials as Ctrl-C does."""

    def terminate(*_: object) -> None:
        raise Terminated

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, terminate)


def perform(order: Order, profile: Profile, far: Exchange | None = None) -> Ran:
    """On a far side, `far` leads back to the sidecar that gave the order."""
    try:
        with rented() as premises:
            return _perform(order, profile, premises, far)
    except KeyboardInterrupt as interruption:
        if isinstance(interruption, Terminated) and not far:
            raise
        return Ran(ending="interrupted")


def _perform(order: Order, profile: Profile, premises: Premises, far: Exchange | None) -> Ran:
    box = sandbox.for_command(order.command, profile.service, order.permissions, premises)
    notes = neighbours.check(box.target, may_share=order.permissions.shared_gpu)
    shm = WORKERS_SHM if "workers" in order.switches and box.lacks_shm else None
    additions = Additions({"PYTHONHASHSEED": "0", "PYTHONUNBUFFERED": "1"} | order.variables, shm=shm)
    log = premises.folder / "output"
    started = time.monotonic()
    with progress(order.title):
        if order.is_traced:
            ran = _traced(order, profile, box.command(additions), premises, log, far)
        else:
            ran = _probed(order, box, additions, premises, log)

    with log.open("rb") as file:
        first_output = file.read(READ_OUTPUT_BYTES)
        file.seek(max(0, log.stat().st_size - KEPT_OUTPUT_BYTES))
        last_output = file.read(KEPT_OUTPUT_BYTES)
    return replace(
        ran,
        seconds=time.monotonic() - started,
        last_output=last_output.decode(errors="replace"),
        printed=checking.printed_in(first_output.decode(errors="replace")),
        shown_command=masked(order.command, os.environ, box.target.secrets()),
        added_shm=shm,
        notes=notes,
    )


def _probed(order: Order, box: Sandbox, additions: Additions, premises: Premises, log: Path) -> Ran:
    shared = _lay_out_probe(order, premises.folder / "probe")
    talk = shared / "talk"
    inside = box.place_of(shared)
    variables = box.target.environment() | box.prefix_variables | additions.variables
    own_path = variables.get("PYTHONPATH")
    loading = {
        labels.FOLDER_VARIABLE: f"{inside}/talk",
        "PYTHONPATH": ":".join(filter(None, (f"{inside}/code/probe/startup", own_path))),
    }
    if not own_path:
        loading["GPU_SIDECAR_NO_PYTHONPATH"] = "1"
    command = box.command(additions._replace(variables=additions.variables | loading, shared=shared))
    with log.open("wb") as output:
        process = premises.start(command, stdout=output, stderr=output)
    deadline = time.monotonic() + order.limit_s
    while process.poll() is None and not (talk / trials.ENOUGH).exists() and time.monotonic() < deadline:
        time.sleep(POLL_S)
    if (talk / trials.ENOUGH).exists():
        return Ran(ending="enough", reading=readings.read(talk))
    if process.returncode is None:
        return Ran(ending="cut")
    return Ran(ending="exited", exit_code=_as_a_shell_would(process.returncode), reading=readings.read(talk))


def _lay_out_probe(order: Order, shared: Path) -> Path:
    """The workload may be any user. It gets a copy of the probe, so nothing that it does can harm ours."""
    for package in ("probe", "protocol"):
        shutil.copytree(PACKAGE / package, shared / "code" / package, ignore=shutil.ignore_patterns("__pycache__"))
    talk = shared / "talk"
    talk.mkdir()
    request = {"switches": order.switches, "trains": order.trains, "reseeds": order.reseeds}
    (talk / trials.REQUEST).write_text(json.dumps(request))
    (talk / trials.WORKERS).touch()
    for path in (shared, *shared.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)
    (talk / trials.WORKERS).chmod(0o666)
    talk.chmod(0o777)
    (shared / "code/probe/startup/__pycache__").touch()  # Python then makes no such folder, which root would own.
    return shared


def _traced(
    order: Order, profile: Profile, command: list[str], premises: Premises, log: Path, far: Exchange | None
) -> Ran:
    own = Profile(out=str(premises.bundles), label=profile.label, nsys=profile.nsys, stop=True, stuck_after=0)
    request = recording.Request(command, own, (str(far.folder), far.terms) if far else None)
    path = premises.folder / "recording.json"
    path.write_text(json.dumps(msgspec.to_builtins(request)))
    with log.open("wb") as output:
        process = premises.start(command_of(recording.__name__, [str(path)]), is_ours=True, stdout=output)

    while not premises.workspaces() and process.poll() is None:  # The profiler may have to be fetched first.
        time.sleep(POLL_S)
    is_cut = not _ends_within(process, order.limit_s) and any(each.living_agents() for each in premises.workspaces())
    if is_cut:
        process.send_signal(signal.SIGTERM)
        if not _ends_within(process, GRACE_S):
            premises.remove_containers()
    if not _ends_within(process, DELIVERY_S):
        return Ran(ending="cut")
    if path.with_suffix(".error").exists():
        raise SidecarError(*json.loads(path.with_suffix(".error").read_text()))
    bundle = _take_bundle(premises, prepare.out_folder(profile))
    return Ran(ending="cut" if is_cut else "exited", exit_code=_as_a_shell_would(process.returncode), bundle=bundle)


def _take_bundle(premises: Premises, out: Path) -> str | None:
    """Only a whole run's bundle reaches the user's folder, where a killed one would arrive much later."""
    entries = [entry for entry in bundle_index.entries() if Path(entry.place).parent == premises.bundles]
    if not entries:
        return None
    entry = entries[0]
    out.mkdir(parents=True, exist_ok=True)
    draft = Path(shutil.move(entry.place, out / f".{entry.id}.part"))
    for path in (out, draft, *draft.iterdir()):
        hand_over(path)
    entry.place = str(draft.rename(out / entry.id))
    entry.note()
    return entry.place


def _ends_within(process: "subprocess.Popen[bytes]", seconds: float) -> bool:
    try:
        process.wait(seconds)
    except subprocess.TimeoutExpired:
        return False
    return True


def _as_a_shell_would(code: int) -> int:
    return code if code >= 0 else 128 - code
