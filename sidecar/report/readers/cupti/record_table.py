"""Load a recording's records as columns, with the texts that they refer to."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sidecar.core import input_limits
from sidecar.core.errors import SidecarError
from sidecar.protocol import records
from sidecar.protocol.records import HEADER, RECORD_BYTES, TEXT_BYTES, Kind
from sidecar.report.model import columns
from sidecar.report.model.trace import Ints

RECORD = np.dtype(
    [
        *(("kind", "u1"), ("flags", "u1"), ("detail", "<u2"), ("pid", "<u4"), ("name", "<i8")),
        *(("thread", "<u4"), ("correlation", "<u4"), ("start", "<i8"), ("end", "<i8"), ("value", "<i8")),
    ]
)
PIECE = np.dtype(
    {
        "names": ["name", "detail", "text"],
        "formats": ["<i8", "<u2", f"V{TEXT_BYTES}"],
        "offsets": [8, 2, RECORD_BYTES - TEXT_BYTES],
    }
)
NO_KIND = 0
LONGEST_NS = 2**50  # No window lasts these 13 days. The workload can write any number into its ring.


class RecordTable:
    def __init__(self, path: Path) -> None:
        input_limits.RECORDING.check_file(path)
        with path.open("rb") as file:
            head = file.read(HEADER.size)
        if len(head) < HEADER.size:
            raise SidecarError(f"{path} is cut short before its first record.", "Copy or record it again.")
        _, version, opened = HEADER.unpack(head)
        if version != records.FORMAT:
            problem = f"{path} is a recording of format {version}, and this sidecar reads format {records.FORMAT}."
            raise SidecarError(problem, "Upgrade sidecar.")
        self.opened_ns: int = min(opened, 2**62)
        self._all = np.fromfile(path, RECORD, (path.stat().st_size - HEADER.size) // RECORD_BYTES, offset=HEADER.size)
        self._kinds = self._all["kind"].copy()
        self._texts = self._read_texts()

    def rows(self, *kinds: Kind) -> Ints:
        """List the records of these kinds, in the order in which they were written."""
        return np.flatnonzero(np.isin(self._kinds, np.array(kinds, np.uint8), kind="table"))

    def column(self, name: str, rows: Ints) -> Ints:
        return self._all[name][rows].astype(np.int64, copy=False)

    def change(self, name: str, rows: Ints, values: Ints) -> None:
        self._all[name][rows] = values

    def leave_out(self, rows: Ints) -> None:
        self._kinds[rows] = NO_KIND

    def times(self, name: str, rows: Ints) -> Ints:
        return (
            np.clip(self.column(name, rows), self.opened_ns - LONGEST_NS, self.opened_ns + LONGEST_NS) - self.opened_ns
        )

    def with_pid(self, name: str, rows: Ints) -> Ints:
        """Give a 32-bit column with each record's process in the high bits."""
        return (self.column("pid", rows) & 0x7FFFFFFF) << 32 | self.column(name, rows)

    def text(self, identity: int) -> str:
        """A name whose text was dropped is still told apart from the others."""
        return self._texts.get(identity, f"(name lost, {identity & 0xFFFFFFFF:08x})") if identity else ""

    def lacks_text(self, identities: Ints) -> NDArray[np.bool_]:
        distinct, which = columns.encode(identities)
        is_lost = [each != 0 and each not in self._texts for each in distinct.tolist()]
        return np.array(is_lost, bool)[which]

    def named(self, rows: Ints) -> tuple[list[str], Ints]:
        """Give the distinct names of these records, and each record's index among them."""
        identities, which = columns.encode(self.column("name", rows))
        return [self.text(each) for each in identities.tolist()], which

    def _read_texts(self) -> dict[int, str]:
        pieces = defaultdict[int, dict[int, bytes]](dict)
        for identity, number, piece in self._all[self.rows(Kind.TEXT)].view(PIECE).tolist():
            pieces[identity][number] = piece
        found = {}
        for identity, own in pieces.items():
            text, end, _ = b"".join(part for _, part in sorted(own.items())).partition(b"\0")
            if end and max(own) == len(own) - 1:
                found[identity] = text.decode(errors="replace")
        return found
