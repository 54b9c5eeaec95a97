"""Ask an armed workload for a window, and wait for its bundle."""

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from sidecar.capture.collect import bundle_index, supervisor
from sidecar.capture.collect.claim import Claim
from sidecar.capture.collect.workspace import Workspace
from sidecar.capture.run.armed import Armed
from sidecar.capture.run.counters import Hold
from sidecar.core.bundle import scratch
from sidecar.core.console import progress, say
from sidecar.core.errors import SidecarError
from sidecar.core.host import gpus

T = TypeVar("T")
POLL_S = 0.05
AGENT_LIMIT_S = 10  # This allows for a container that was started a moment ago.
ANSWER_LIMIT_S = 180  # The profiler may be starting, or saving the window before.
DELIVERY_LIMIT_S = 1800


class Asked(NamedTuple):
    workspace: Workspace
    agent: scratch.Capture
    request: str


def capture(armed: Armed, seconds: float) -> Iterator[bundle_index.Entry]:
    """Get one bundle from each of the run's agents, which means each replica or each process that --match chose."""
    workspace, hold = armed.workspace, Hold()
    await_agents([armed])
    with Claim(workspace.folder) as claim:
        if claim.is_ours:  # Its collector was killed.
            supervisor.detach(workspace, claim, [])
    try:
        if workspace.profile.needs_counters and not any(map(_is_recording, armed.agents())):
            hold.take(list(filter(None, map(gpus.find, workspace.gpus))), workspace.profile)
        asked = record([armed], seconds)
    finally:
        hold.release()
    return delivered(asked)


def await_agents(armed: list[Armed]) -> None:
    if not wait_for(lambda: any(each.agents() for each in armed), AGENT_LIMIT_S):
        match = " or ".join(armed[0].workspace.profile.match)
        why = f"no process matches {match} now" if match else "it has ended, or its program cannot load a profiler"
        raise SidecarError(f"Nothing of that workload can be recorded: {why}.", "`sidecar reports list` may say more.")


def record(armed: list[Armed], seconds: float) -> list[Asked]:
    """Ask for the windows, and return once they have closed."""
    asked = [Asked(each.workspace, agent, os.urandom(6).hex()) for each in armed for agent in each.agents()]

    def phases() -> set[str | None]:
        return {_phase(each.agent, each.request) for each in asked} - {None}

    for each in asked:
        with contextlib.suppress(FileNotFoundError):
            each.agent.ask(each.request, seconds)
    for each in asked:
        _await_answer(each.agent, each.request)
    wait_for(lambda: "starting" not in phases(), ANSWER_LIMIT_S)
    if "running" in phases():
        say(f"Recording for {seconds:g} s.")
    with progress("Recording"):
        wait_for(lambda: not phases(), seconds + DELIVERY_LIMIT_S)
    return asked


def delivered(asked: list[Asked]) -> Iterator[bundle_index.Entry]:
    return (_delivered(each.workspace, each.request) for each in asked)


def _is_recording(agent: scratch.Capture) -> bool:
    return any(state["phase"] in ("starting", "running") for w in agent.windows() if (state := w.state()))


def _phase(agent: scratch.Capture, request: str) -> str | None:
    """Give the phase of the request's window, or None once it is out of the agent's hands."""
    states = (window.state() for window in agent.windows()) if agent.is_alive() else ()
    return next((s["phase"] for s in states if s and s["request"] == request and s["phase"] != "done"), None)


def _await_answer(agent: scratch.Capture, request: str) -> None:
    def settled() -> bool:
        state = agent.state()
        return not state or request in state["answers"] or state["spent"] or not agent.is_alive()

    wait_for(settled, ANSWER_LIMIT_S)
    state = agent.state()
    if state and request in state["answers"]:
        if (until := state["answers"][request]) is not None:
            left = math.ceil(min(max(1, until - time.time()), 1e9))
            raise SidecarError("Another window is open in that workload.", f"Ask again in about {left:,} s.")
    elif state and state["problems"]:
        problem = f"That workload can no longer be recorded: {state['problems'][-1]['message']}"
        raise SidecarError(problem, "Start it again under `sidecar run --on-demand`.")
    else:
        raise SidecarError("The workload ended, or is frozen, and opened no window.", "Check that it runs.")


def _delivered(workspace: Workspace, request: str) -> bundle_index.Entry:
    def find_entry() -> bundle_index.Entry | None:
        return next((entry for entry in bundle_index.entries(workspace.id) if entry.request == request), None)

    def complaint() -> str:
        return workspace.log_since(logged)[0].partition("sidecar: error: ")[2].strip()

    logged = workspace.log_since(0)[1]
    with progress("Waiting for the report"):
        wait_for(lambda: find_entry() or complaint() or not workspace.is_open(), DELIVERY_LIMIT_S, POLL_S * 4)
    if entry := find_entry():
        return entry
    remedy = complaint() or f"Look for it with `sidecar reports list`, and in {workspace.scratch}."
    raise SidecarError("The window was recorded, but its bundle has not been delivered.", remedy)


def wait_for(condition: Callable[[], T], limit: float, pause: float = POLL_S) -> T:
    deadline = time.monotonic() + limit
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(pause)
    return value
