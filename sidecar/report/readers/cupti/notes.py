"""Read the agent's notes in a recording, and say what each process did not record, and why."""

import contextlib
from collections import defaultdict
from itertools import filterfalse

import msgspec

from sidecar.core import findings
from sidecar.core.findings import Finding, cupti_errors
from sidecar.core.kit.versions import dotted
from sidecar.protocol import codes, cupti_results, cupti_versions
from sidecar.protocol.messages import Coverage
from sidecar.protocol.records import ClosingNote, Kind, Outcome, ProcessNote, SpareNote
from sidecar.report.readers.cupti.record_table import RecordTable

MOST_NAMED = 8
ENDED_EARLY: dict[int, tuple[str, str, str | None]] = {
    Outcome.GAVE_WAY: (
        codes.OTHER_PROFILER,
        "started another profiler, such as torch.profiler, so our recording of it ended there",
        "Record while that profiler is off.",
    ),
    Outcome.ABANDONED: (
        codes.INCOMPLETE,
        "heard nothing from sidecar for 10 s, and stopped recording",
        "Check that the machine is not paused or badly overloaded.",
    ),
    Outcome.OVERFLOWED: (
        codes.INCOMPLETE,
        "had over 128 MB of records waiting for its GPU work to end, so our recording of it ended there",
        "Record for less time.",
    ),
    Outcome.DIED: (
        codes.INCOMPLETE,
        "ended abruptly (by a signal, a crash or _exit), so the GPU work of its last second or two is missing",
        "Let it work for a few seconds before it ends.",
    ),
    Outcome.SILENT: (
        codes.INCOMPLETE,
        "did not answer in time, so some or all of its GPU work is missing",
        "Check that it is not stopped, as by Ctrl-Z or a debugger.",
    ),
}


class Notes:
    def __init__(self, table: RecordTable) -> None:
        self.processes: list[ProcessNote] = []
        self.closing: ClosingNote | None = None
        self.is_spare = False
        rows = table.rows(Kind.DELIVERED)
        # Each process has all its records up to its time here. A later row replaces an earlier one.
        self._delivered = dict(
            zip(table.column("pid", rows).tolist(), table.column("start", rows).tolist(), strict=True)
        )
        for identity in table.column("name", table.rows(Kind.NOTE)).tolist():
            with contextlib.suppress(ValueError, RecursionError):
                self.processes.append(msgspec.json.decode(table.text(identity), type=ProcessNote))
            with contextlib.suppress(ValueError, RecursionError):
                self.closing = msgspec.json.decode(table.text(identity), type=ClosingNote)
            with contextlib.suppress(ValueError, RecursionError):
                self.is_spare = msgspec.json.decode(table.text(identity), type=SpareNote)["is_spare"]

    @property
    def uses_cuda(self) -> bool:
        return bool(self._delivered) or any(note["uses_cuda"] for note in self.processes)

    def coverage(self) -> Coverage:
        unfinished = [note["pid"] for note in self.processes if note["outcome"] in (Outcome.DIED, Outcome.SILENT)]
        cut_off = unfinished if self.closing else list(self._delivered)
        return Coverage(
            since_ns=None,
            until_ns=None,
            cuda_until_ns={str(pid): self._delivered[pid] for pid in cut_off if pid in self._delivered},
            ended_abruptly=[note["pid"] for note in self.processes if self._is_accounted_for(note)],
            steps=None,
        )

    def _is_accounted_for(self, note: ProcessNote) -> bool:
        return note["outcome"] == Outcome.DIED and note["pid"] in self._delivered

    def findings(self, *, has_kernels: bool) -> list[Finding]:
        """A process that could not be recorded is an error, unless another one was."""
        found, alike = [], defaultdict[tuple[int, int, int], list[int]](list)
        for note in filterfalse(self._is_accounted_for, self.processes):
            alike[note["outcome"], note["cupti_version"], note["cupti_error"]].append(note["pid"])
        for (outcome, version, error), pids in alike.items():
            who = f"Process {', '.join(map(str, pids[:MOST_NAMED]))}"
            if outcome in ENDED_EARLY:
                code, words, fix = ENDED_EARLY[outcome]
                found.append(findings.warning(code, f"{who} {words}.", fix))
            elif refusal := _refusal(outcome, version, error):
                message = f"{who} {refusal[1]}, so its GPU work was not recorded. It ran on as before."
                found.append((findings.warning if has_kernels else findings.error)(refusal[0], message))
        recorded = (note for note in self.processes if note["outcome"] == Outcome.RECORDED)
        releases = {cupti_versions.release_of(note["cupti_version"]) for note in recorded}
        for release in (each for each in releases if each and each.stays_on):
            found.append(findings.info(codes.STAYS_ON, cupti_versions.cost_of_staying_on(release.cuda)))
        if dropped := sum(note["dropped"] for note in self.processes):
            message = f"The recorder dropped {dropped:,} records, because they came faster than they could be saved."
            found.append(findings.warning("events-dropped", message, "Counts and totals are too low. Allow more CPU."))
        if not (self.closing or self.is_spare):
            message = "The recording is cut short, so its last records, and the count of any dropped ones, are missing."
            found.append(findings.warning(codes.INCOMPLETE, message, "Check the free disk, or copy the file again."))
        elif self.closing and (left_out := self.closing["turned_away"]):
            message = f"{left_out:,} processes were not recorded, because too many had loaded the recorder."
            found.append(findings.warning(codes.INCOMPLETE, message, "Choose the processes with --match."))
        return found


def _refusal(outcome: int, version: int, error: int) -> tuple[str, str] | None:
    if outcome == Outcome.NO_CUPTI:
        return "cupti-missing", "has no CUPTI library, and none from the kit could be loaded"
    if outcome == Outcome.NO_VERSION or (outcome == Outcome.UNSAFE_CUPTI and not version):
        because = f" ({cupti_results.name_of(error)})" if error else ""
        return cupti_errors.OTHERWISE, f"has a CUPTI that would not tell its version{because}"
    if outcome == Outcome.UNSAFE_CUPTI:
        return codes.UNSAFE_CUPTI, f"has {_described(version)}, which the recorder did not accept"
    if outcome == Outcome.UNGUARDED:
        return (
            codes.UNSAFE_CUPTI,
            f"has a build of {_described(version)} whose crashes the recorder cannot guard against",
        )
    if outcome == Outcome.NEVER_CALM:
        return codes.INCOMPLETE, "was in the middle of loading code or setting up a GPU, when CUPTI cannot start safely"
    if outcome == Outcome.NOT_PERMITTED:
        return codes.JETSON_NEEDS_ROOT, "lacks the rights that CUPTI needs on a Jetson"
    if outcome == Outcome.OTHER_SUBSCRIBER:
        return codes.OTHER_PROFILER, "has used another profiler, such as torch.profiler, which still holds CUPTI"
    if outcome == Outcome.CUPTI_FAILED:
        return cupti_errors.code_of(error), f"got {cupti_results.name_of(error)} from CUPTI"
    return None


def _described(version: int) -> str:
    if cuda := cupti_versions.cuda_of(version):
        return f"the CUPTI of CUDA {dotted(cuda)}"
    if version < cupti_versions.ACCEPTED[0].first:
        return f"a CUPTI older than CUDA {dotted(cupti_versions.OLDEST)}"
    return f"a CUPTI of CUDA 12 with the number {version}"
