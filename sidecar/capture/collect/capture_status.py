"""Judge a capture from the agent's state and the profiler's log, before its report is read."""

import signal

from msgspec.structs import replace

from sidecar.capture import backends
from sidecar.core import findings
from sidecar.core.findings import Finding
from sidecar.core.findings.messages import recognise
from sidecar.core.findings.problems import causes
from sidecar.core.settings.profile import Profile
from sidecar.protocol import codes
from sidecar.protocol.messages import State

UNSTARTED = (codes.PROFILER_DID_NOT_START, codes.DISK_FULL, codes.LOW_MEMORY)
KILLED_FIRST = "killed-before-finalize"
MADE_GOOD = (KILLED_FIRST, "import-failed")
FROM_SPARE_COPY = (
    "nsys left no usable report, so this one is made from the spare copy that sidecar keeps of its records."
)
BETWEEN_WINDOWS = findings.error("target-failed", "The workload ended between windows, so there is no report.")


def judge(
    state: State | None,
    log: str,
    *,
    has_report: bool,
    profile: Profile,
    is_window: bool = False,
    how_to_get_gpu: str | None = None,
) -> list[Finding]:
    if state is None or state["phase"] not in ("done", "refused"):
        when = "while the report was being saved" if state and state["phase"] == "finishing" else "in mid-run"
        return [*recognise(log), findings.error(KILLED_FIRST, f"The workload's agent was killed {when}.")]

    ran, backend = state["phase"] == "done", backends.of(profile)
    fate = " The workload was not started." if not ran else "" if is_window else " The workload ran unprofiled."
    found = [
        replace(finding, message=finding.message + fate) if finding.code in UNSTARTED else finding
        for finding in causes(state["problems"], log)
    ]
    if (
        ran
        and not has_report
        and not findings.has_error(found)
        and state["windows"] is None
        and backend.saves_empty_report
    ):
        found.append(backend.why_no_report(log))  # Even with no GPU it would have saved a report.
    if not state["gpu_visible"]:
        fix = how_to_get_gpu or "Run it on a machine with an NVIDIA GPU and driver, and give a container `--gpus all`."
        message = "The workload could see no GPU, so it ran no kernels." if ran else "No GPU is visible there."
        vague = found and found[0].code == codes.PROFILER_DID_NOT_START  # What follows is then the likelier cause.
        found.insert(0 if vague else len(found), findings.error("no-cuda-data", message, fix))
    if state["windows"] is not None and not state["problems"]:
        found.insert(0, BETWEEN_WINDOWS)
    elif not has_report and not findings.has_error(found):
        found.append(backend.why_no_report(log))
    if not profile.mode_row.first and (ending := _how_it_ended(state)):  # Mode hot ends the workload itself.
        found.append(ending)
    return found


def without_a_missing_report(found: list[Finding]) -> list[Finding]:
    return [finding for finding in found if finding != BETWEEN_WINDOWS]


def with_a_spare_copy(found: list[Finding]) -> list[Finding]:
    """What kept nsys from saving its report has then cost no more than the last moments."""
    softened = [replace(each, severity="warning") if each.code in MADE_GOOD else each for each in found]
    return [*softened, findings.info(codes.SPARE_COPY, FROM_SPARE_COPY)]


def never_started(match: tuple[str, ...]) -> Finding:
    if match:
        wanted = " or ".join(map(repr, match))
        message = f"No process had {wanted} in its command line, so nothing was profiled."
        return findings.error("match-not-found", message)
    return findings.error("hook-not-run", "No process loaded sidecar's hook, so nothing was profiled.")


def _how_it_ended(state: State) -> Finding | None:
    if number := state["signal"]:
        name = signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"
        message = f"The workload was ended by {name}."
        if state["asked_to_stop"] and number != signal.SIGKILL:
            return findings.info("target-failed", message, "Nothing, if that is its way to end.")
        return findings.warning("target-failed", message)
    if state["exit_code"] and state["asked_to_stop"]:
        message = f"The workload was asked to stop, and exited with code {state['exit_code']}."
        return findings.info("target-failed", message, "Nothing, if that is its way to end.")
    if state["exit_code"]:
        return findings.warning("target-failed", f"The workload exited with code {state['exit_code']}.")
    return None
