"""Tell the user before and after a workload runs with no profiler, as --on-error continue asks."""

from sidecar.capture.run.outcome import Outcome
from sidecar.core.console import say
from sidecar.core.errors import SidecarError
from sidecar.protocol import codes


def announce(error: SidecarError) -> None:
    say(f"{error.problem} Running unprofiled, as --on-error continue asks.")


def conclude(error: SidecarError, code: int) -> Outcome:
    say(f"error: nothing was profiled [{codes.PROFILER_DID_NOT_START}]. {error.remedy}")
    return Outcome(code, failed=True)
