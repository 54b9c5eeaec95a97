"""Read one window of mode live, or a spare copy of nsys's records. protocol/records.py describes the format."""

from pathlib import Path

from sidecar.core import findings
from sidecar.protocol import codes, layout, records
from sidecar.report.model.contents import Contents
from sidecar.report.model.summary import Source
from sidecar.report.readers.base import Reader, Request
from sidecar.report.readers.cupti import ranges, spare_copy, timeline
from sidecar.report.readers.cupti.notes import Notes
from sidecar.report.readers.cupti.record_table import LONGEST_NS, RecordTable

NOTHING_LAUNCHED = "The workload uses CUDA, but the window saw no kernel run. Record while it has work, or for longer."
NOTHING_ARRIVED = "Record for longer. A process that ends abruptly loses its last second of GPU work."
NO_CUDA = "No process had started CUDA by the window's end. Record later, and check that the workload uses the GPU."
NO_RANGES = "sidecar attached to a running process, so the recording holds no NVTX ranges."


class LiveRecording(Reader):
    suffixes = (layout.RECORDING_SUFFIX,)
    slow_bytes = 200_000_000

    def owns(self, path: Path, head: bytes) -> bool:
        return head.startswith(records.MAGIC)

    def read(self, path: Path, request: Request) -> Contents:
        table = RecordTable(path)
        notes = Notes(table)
        if notes.is_spare:
            spare_copy.prepare(table)
        length = min(max(1, notes.closing["closed"] - table.opened_ns), LONGEST_NS) if notes.closing else None
        trace = timeline.read(table, length)
        found = notes.findings(has_kernels=len(trace.work.start) > len(trace.work.copy_bytes))
        found += ranges.lost_names(table)
        if notes.closing and notes.closing["attached"]:
            found.append(findings.info("attached", NO_RANGES))
        if_idle = NOTHING_LAUNCHED if notes.uses_cuda else NO_CUDA
        remedies = {"no-cuda-data": NOTHING_ARRIVED if trace.launches.calls else if_idle}
        if not notes.is_spare:
            remedies[codes.INCOMPLETE] = "Counts and totals are too low. `--mode trace` may record what is missing."
        mode = "trace" if notes.is_spare else "live"
        source = Source(kind="cupti", mode=mode, tool="sidecar's recorder", capture_ns=trace.capture_ns)
        saw_gpu = bool(trace.cards) or findings.has_error(found)
        return Contents(source, trace, coverage=notes.coverage(), saw_gpu=saw_gpu, findings=found, remedies=remedies)
