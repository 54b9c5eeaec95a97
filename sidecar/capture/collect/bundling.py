"""Turn what an agent left into a bundle."""

import contextlib
import shutil
import tempfile
import time
from datetime import datetime, timezone
from pathlib import Path

from msgspec.structs import replace

from sidecar.capture import backends
from sidecar.capture.backends.leaks import withhold_if_leaking
from sidecar.capture.collect import capture_status, deliver, ending
from sidecar.capture.collect.deliver import Delivered, Delivery
from sidecar.capture.collect.workspace import Workspace
from sidecar.core import findings
from sidecar.core.bundle import counters, gpu_failure, network, sensors, spare_copy, stacks, standstill, workload
from sidecar.core.bundle import manifest as manifests
from sidecar.core.bundle.scratch import Capture, Window
from sidecar.core.findings import Finding
from sidecar.core.kit import cache
from sidecar.protocol import layout
from sidecar.protocol.messages import State
from sidecar.protocol.standstill import LATEST, Standstill


def collect(workspace: Workspace, capture: Capture, name: str, exit_code: int | None) -> Delivered:
    if workspace.import_limit is None:
        return _collect(workspace, capture, name, exit_code)
    # A try that outgrew the collector's memory would do so again, and its pod is not ready while it restarts.
    tried = cache.root() / f"tried-{name}"
    workspace = replace(workspace, import_limit=0) if tried.exists() else workspace
    tried.touch()
    delivered = _collect(workspace, capture, name, exit_code)
    tried.unlink()
    return delivered


def _collect(workspace: Workspace, capture: Capture, name: str, exit_code: int | None) -> Delivered:
    backend = backends.of(workspace.profile)
    state, log = capture.state(), backend.clean_log(capture.log())
    window = capture.number if isinstance(capture, Window) else None
    end = ending.of(workspace, capture)
    code = exit_code if end.exit_code is None else end.exit_code
    failure = ending.gpu_failure_of(workspace, capture)
    manifest = replace(workspace.manifest, id=name, window=window, exit_code=code)
    if state:
        manifest.container = state["container"]
        manifest.program = state["program"]
        manifest.started = iso(state["started"])
        manifest.ended = iso(state["ended"])
        manifest.coverage = state.get("coverage")
        if state["exit_code"] is not None:
            manifest.exit_code = state["exit_code"]
    if workspace.first_run:  # We cut this run short, so its exit code says nothing.
        manifest.exit_code = workspace.first_run.exit_code
    agent = Capture(capture.folder.parent) if window else capture
    saw_end = not window or not state or state["phase"] != "done" or state["exit_code"] is not None
    ended_in = agent.standstill(LATEST) if saw_end else None

    if not Path(workspace.out, name).exists():  # Otherwise an earlier try sealed it, and failed to pass it on.
        with deliver.sealing(workspace, manifest) as draft:
            (draft / layout.LOG).write_text(log, encoding="utf-8")
            sensors.write(draft, end.readings)
            if workspace.first_run:
                shutil.copyfile(workspace.first_run.trace, draft / f"{layout.REPORT}.nsys-rep")
                for sampled in sampled_beside(Path(workspace.first_run.trace)):
                    shutil.copyfile(sampled, draft / sampled.name)
            elif state:
                if "python" not in workspace.profile.no_sample:  # An agent that attaches has no plan, and samples.
                    logs = agent.sensor_logs((layout.THINNED_STACKS, *layout.STACK_LOGS))
                    stacks.write(draft, logs, state["started"], state["ended"])
                facts = agent.sensor_logs(layout.WORKLOAD_LOGS)
                workload.write(draft, facts, with_source=workspace.profile.keeps_source)
                gpu_failure.write(draft, failure)
                network.write(draft, agent.sensor_logs(layout.NETWORK_LOGS), state["started"], state["ended"])
                counters.write(draft, workspace.folder, state["started"], state["ended"])
            with tempfile.TemporaryDirectory(dir=workspace.folder) as work:
                report = capture.copy_report(Path(work))
                found = capture_status.judge(
                    state,
                    log,
                    has_report=bool(report),
                    profile=workspace.profile,
                    is_window=bool(window),
                    how_to_get_gpu=workspace.how_to_get_gpu,
                )
                if report:
                    program = Path(workspace.program) if workspace.program and not workspace.is_raw else None
                    found += withhold_if_leaking(report, workspace.folder, name) or backend.store_report(
                        report, draft, program, workspace.import_limit
                    )
                is_lost = not report or any(each.code == "import-failed" for each in found)
                if is_lost and (spare := _spare_copy_of(capture, state, Path(work))):
                    report = Path(shutil.move(spare, draft))
                    found = capture_status.with_a_spare_copy(found)
            if failure and not report:  # It came after the recording, whose bundle has the report.
                found = capture_status.without_a_missing_report(found)
            if ended_in:
                standstill.write(draft, ended_in, with_source=workspace.profile.keeps_source)
                found.append(standstill.finding(ended_in))
            manifest.findings = findings.worst_first([*manifest.findings, *end.findings, *found])
    return deliver.complete(
        Delivery.of(workspace), manifests.read(Path(workspace.out, name)), state and state["request"]
    )


def _spare_copy_of(capture: Capture, state: State | None, into: Path) -> Path | None:
    if not state or state["windows"] is not None:  # Each window has its own.
        return None
    return spare_copy.joined(capture, ending.nanoseconds(state["started"]), into)


def collect_standstill(
    workspace: Workspace, agent: Capture, found: Standstill, name: str, exit_code: int | None = None
) -> Delivered:
    """This bundle holds no recording, so it can be delivered at any time, and leaves an open recording alone."""
    manifest = replace(workspace.manifest, id=name, exit_code=exit_code)
    manifest.started = iso(found["since"])
    manifest.ended = iso(found["until"])
    manifest.findings = [standstill.finding(found)]
    if state := agent.state():
        manifest.container = state["container"]
        manifest.program = state["program"]
    if not Path(workspace.out, name).exists():
        with deliver.sealing(workspace, manifest) as draft:
            standstill.write(draft, found, with_source=workspace.profile.keeps_source)
            workload.write(draft, agent.sensor_logs(layout.WORKLOAD_LOGS), with_source=False)
    return deliver.complete(Delivery.of(workspace), manifests.read(Path(workspace.out, name)))


def sampled_beside(trace: Path) -> list[Path]:
    """List the samples that belong to a trace in a bundle, and go wherever it goes."""
    names = (stacks.STACKS, workload.WORKLOAD, network.NETWORK, gpu_failure.GPU_FAILURE)
    return [path for name in names if (path := trace.with_name(name)).is_file()]


def collect_nothing(workspace: Workspace, why: Finding, exit_code: int | None, name: str | None = None) -> Delivered:
    """A run that recorded nothing leaves a bundle that says so."""
    manifest = replace(workspace.manifest, exit_code=exit_code, findings=[why, *workspace.manifest.findings])
    manifest.id, manifest.started = name or manifest.id, iso(time.time())
    with deliver.sealing(workspace, manifest) as draft:
        (draft / layout.LOG).touch()
    return deliver.complete(Delivery.of(workspace), manifest)


def iso(seconds: float | None) -> str | None:
    with contextlib.suppress(OverflowError, ValueError, OSError):  # The workload can write any number there.
        if seconds is not None:
            return datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="milliseconds")
    return None
