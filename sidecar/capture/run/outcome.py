"""Define the two things that every way of running gives: a run that is ready, and what came of it."""

from typing import TYPE_CHECKING, NamedTuple, Protocol

from sidecar.core.errors import CAPTURE_FAILED
from sidecar.protocol.messages import SIDECAR_FAILED

if TYPE_CHECKING:
    from sidecar.capture.collect.bundle_index import Entry


class Outcome(NamedTuple):
    code: int  # This is the launch command's exit code.
    delivered: tuple["Entry", ...] = ()
    failed: bool = False
    refused: bool = False

    @classmethod
    def joined(cls, parts: list["Outcome"]) -> "Outcome":
        return cls(
            code=parts[0].code,
            delivered=tuple(entry for part in parts for entry in part.delivered),
            failed=any(part.failed for part in parts),
            refused=any(part.refused for part in parts),
        )

    def exit_code(self, *, strict: bool) -> int:
        if self.refused:
            return SIDECAR_FAILED
        return CAPTURE_FAILED if strict and self.failed and self.code == 0 else self.code


class Prepared(Protocol):
    """All that can fail before the workload starts has been done. Until `run`, it may still start unprofiled."""

    def run(self) -> Outcome: ...
