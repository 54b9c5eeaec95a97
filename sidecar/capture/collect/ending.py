"""Say when a workload, its agent or its profiler was killed, and whether memory ran out."""

import signal
import time
from typing import NamedTuple

from sidecar.capture.collect.workspace import Workspace
from sidecar.capture.targets.docker.connecting import connect
from sidecar.capture.targets.docker.connection import Death
from sidecar.core import findings
from sidecar.core.bundle import full_gpu, gpu_failure, out_of_memory, sensors
from sidecar.core.bundle.scratch import Capture, Window
from sidecar.core.findings import Finding
from sidecar.core.units import time_text
from sidecar.protocol import codes, layout
from sidecar.protocol.messages import Problem, Reading, State

KILLED = 128 + signal.SIGKILL  # A script whose last program was killed also exits with this.


class Ending(NamedTuple):
    readings: list[Reading]
    exit_code: int | None  # This is the container's code, for an agent that did not live to record one.
    findings: list[Finding]


def of(workspace: Workspace, capture: Capture) -> Ending:
    is_window = isinstance(capture, Window)
    agent = Capture(capture.folder.parent) if is_window else capture
    state, whole = capture.state(), agent.state()
    if state is None or whole is None or workspace.first_run:  # We end the second run of mode hot ourselves.
        return Ending([], None, [])
    was_killed = state["phase"] not in ("done", "refused")
    logs = agent.sensor_logs()
    own = sensors.decoded(logs, state["started"], state["ended"])
    last_ns = own[-1]["t"] if own else nanoseconds(state["started"])
    logs += Capture(workspace.folder).sensor_logs()
    readings = sensors.decoded(logs, state["started"], state["ended"] or last_ns / 1e9)
    killed = out_of_memory.kills(own, since_start=not is_window)
    death = _death(workspace, whole) if was_killed and whole["exit_code"] is None else None

    def explain(what: str, moment_ns: int, otherwise: str) -> list[Finding]:
        clock = time.strftime("%H:%M:%S UTC", time.gmtime(moment_ns // 10**9))
        event = f"{what} at {clock}, {time_text(max(0, moment_ns - nanoseconds(whole['started'])))} after its start."
        return [out_of_memory.at(own, moment_ns, killed, by_engine=bool(death and death.oom)).finding(event, otherwise)]

    lost = next(filter(_ended_the_trace, state["problems"]), None)
    if was_killed and state["exit_code"] is None:
        killed = killed if killed or death else None  # The agent could not count its own end.
        found = explain(
            "The workload was killed with its agent", death.time_ns if death else last_ns, "workload-killed"
        )
    elif state["exit_code"] == KILLED:
        found = explain("The workload was killed", nanoseconds(state["ended"] or 0), "workload-killed")
    elif lost and state["exit_code"] is not None and lost["time"] < (state["ended"] or 0):
        found = explain("The workload went on, but its trace ended", nanoseconds(lost["time"]), "trace-ended-early")
    elif killed and workspace.is_contained:  # Elsewhere the cgroup holds other people's processes too.
        rise = next(each["t"] for each in own if each.get("oom_kills") == own[-1].get("oom_kills"))
        (cause,) = explain("The kernel killed a process of the workload's container", rise, "workload-killed")
        found = [findings.warning(cause.code, cause.message)]
    else:
        found = []
    if was_killed and whole["asked_to_stop"] and not findings.has_error(found):
        what = "its report had been saved" if whole["exit_code"] is not None else "it had ended"
        found.append(
            findings.warning("grace-period-overrun", f"The workload was asked to stop, and killed before {what}.")
        )
    return Ending(readings, death and death.exit_code, found)


def _ended_the_trace(problem: Problem) -> bool:
    return problem["code"] == codes.PROFILER_FAILED and not problem["message"].endswith(codes.ONLY_NEW_PROCESSES)


def gpu_failure_of(workspace: Workspace, capture: Capture) -> gpu_failure.GpuFailure | None:
    agent = Capture(capture.folder.parent) if isinstance(capture, Window) else capture
    state = capture.state()
    whole = agent.state()
    if not state or not whole:
        return None
    logs = agent.sensor_logs(layout.WORKLOAD_LOGS)
    noted = gpu_failure.first_in(logs, state["started"], state["ended"], exit_code=whole["exit_code"])
    if noted or not gpu_failure.has_failed(state["exit_code"]):
        return noted
    if workspace.profile.has_probe and any(agent.sensor_logs(layout.STACK_LOGS)):  # It would have seen Python's error.
        return None
    readings = sensors.decoded(Capture(workspace.folder).sensor_logs(), state["started"], state["ended"])
    return full_gpu.failure_in(readings, nanoseconds(state["ended"] or 0))


def is_news(workspace: Workspace, agent: Capture) -> bool:
    """Say whether an end between windows deserves a bundle. A plain `docker kill` or `rm -f` does not."""
    if gpu_failure_of(workspace, agent):
        return True
    state = agent.state()
    if state and state["exit_code"] is not None and not state["asked_to_stop"]:
        return state["exit_code"] == KILLED
    return any(finding.code == "out-of-memory" for finding in of(workspace, agent).findings)


def _death(workspace: Workspace, state: State) -> Death | None:
    if workspace.engine and state["container"] and not workspace.profile.match:
        return connect(workspace.engine).death(state["container"], nanoseconds(state["started"]))
    return None


def nanoseconds(seconds: float) -> int:
    return round(min(max(seconds, 0), 2**32) * 1e9)  # The workload can write any number there.
