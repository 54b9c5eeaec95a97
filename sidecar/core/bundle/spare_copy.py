"""Make a report.live of the spare copies that the workload's processes kept of their records for nsys."""

import os
from pathlib import Path
from typing import BinaryIO

from sidecar.core import input_limits
from sidecar.core.bundle.scratch import Capture
from sidecar.protocol import layout, records
from sidecar.protocol.records import RECORD_BYTES

RECORDS_AT_ONCE = 20_000


def joined(capture: Capture, opened_ns: int, into: Path) -> Path | None:
    """Give the recording, or None if no process kept a record."""
    path = into / f"{layout.REPORT}{layout.RECORDING_SUFFIX}"
    head = records.HEADER.pack(records.MAGIC, records.FORMAT, opened_ns)
    head += records.note(1, records.SpareNote(is_spare=True))
    with path.open("wb") as recording:
        recording.write(head)
        for file in capture.spare_files():
            size = os.fstat(file.fileno()).st_size
            if recording.tell() + size <= input_limits.RECORDING.most:
                _copy(file, size // RECORD_BYTES, recording)
    return path if path.stat().st_size > len(head) else None


def _copy(file: BinaryIO, count: int, recording: BinaryIO) -> None:
    """A kill or a full disk can cut a file within a record, and the next file's must still begin at a boundary."""
    for done in range(0, count, RECORDS_AT_ONCE):
        piece = file.read(min(RECORDS_AT_ONCE, count - done) * RECORD_BYTES)
        recording.write(piece[: len(piece) - len(piece) % RECORD_BYTES])
