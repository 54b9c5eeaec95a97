"""Put the times of a spare copy on the wall clock. Its calls were stamped by nsys's clock, and its work by each GPU's.

The copy has readings of nsys's clock. It has none of a GPU's, but work cannot start before its launch call does, and
it starts at once where the GPU is idle. So the GPU's work goes as early as those calls allow:

    calls     A  B  C                     D
    GPU        [ A ][ B ][ C ]             [ D ]       A and D hold the clock in place, and B and C lie between.

The placing is loose only where the GPU never waits for a launch. The work and its gaps keep their lengths even so.
"""

import numpy as np
from numpy.typing import NDArray

from sidecar.protocol.records import Kind
from sidecar.report.model import columns
from sidecar.report.model.trace import Ints
from sidecar.report.readers.cupti.record_table import RecordTable
from sidecar.report.readers.matching import NO_MATCH, exact_match

ON_THE_GPU = (Kind.KERNEL, Kind.GRAPH, Kind.COPY, Kind.MEMSET, Kind.GRID)
MOST_DRIFT = 2e-4  # Two quartz clocks differ by a tenth of this. The rest allows for NTP's corrections.
SLACK_NS = 10**10  # Work may have been queued before the recording opened, and a file may lack its last reading.
QUICKEST_START_NS = 4000  # An idle H100 starts a kernel this long after its call began, at the soonest.


class Clock:
    """This converts from another clock, by pairs of its readings and the wall clock's."""

    def __init__(self, theirs: Ints, wall: Ints) -> None:
        self._theirs, first = np.unique(theirs, return_index=True)
        self._wall = wall[first]

    def has_stamped(self, times: Ints, opened_ns: int) -> bool:
        """Say whether these times are by this clock, which would put them within the recording."""
        middle = int(np.median(self.on_wall(times)))
        return opened_ns - SLACK_NS <= middle <= int(self._wall[-1]) + SLACK_NS

    def on_wall(self, times: Ints) -> Ints:
        # A float cannot hold the nanoseconds since 1970, so all counts from the first reading.
        theirs = (self._theirs - self._theirs[0]).astype(float)
        wall = (self._wall - self._wall[0]).astype(float)
        wanted = (times - self._theirs[0]).astype(float)
        rate = wall[-1] / theirs[-1] if theirs[-1] else 1
        outside = wanted - wanted.clip(0, theirs[-1])
        return _whole(np.interp(wanted, theirs, wall) + outside * rate) + int(self._wall[0])


def convert(table: RecordTable) -> None:
    clocks = _clocks(table)
    calls = table.rows(Kind.CALL)
    for pid, own in _grouped(table.column("pid", calls), calls):
        _convert(table, own, clocks.get(pid))

    work = table.rows(*ON_THE_GPU)
    for place, own in _grouped(table.with_pid("detail", work), work):
        clock = clocks.get(place >> 32)
        is_converted = bool(clock and clock.has_stamped(table.column("start", own), table.opened_ns))
        if is_converted:  # CUPTI itself has read the GPU's clock, as it does under WSL.
            _convert(table, own, clock)
        gpu_clock = _gpu_clock(table, own)
        if gpu_clock or not is_converted:
            _convert(table, own, gpu_clock)


def _clocks(table: RecordTable) -> dict[int, Clock]:
    readings = table.rows(Kind.CLOCK)
    found = {}
    for pid, own in _grouped(table.column("pid", readings), readings):
        before = table.column("start", own)
        after = table.column("end", own)
        found[pid] = Clock(table.column("value", own), before + (after - before) // 2)
    return found


def _gpu_clock(table: RecordTable, work: Ints) -> Clock | None:
    calls = table.rows(Kind.CALL)
    call = exact_match(table.with_pid("correlation", calls), table.with_pid("correlation", work))
    has_call = (call != NO_MATCH) & (table.column("correlation", work) != 0)
    if not has_call.any():
        return None
    start = table.column("start", work[has_call])
    earliest = table.column("start", calls[call[has_call]]) + QUICKEST_START_NS
    order = np.argsort(start)
    start = start[order]
    least_offset = earliest[order] - start
    base = int(least_offset.max())

    # What one launch shows of the offset holds for the others too, less the drift that there may have been between.
    drift = (start - start[0]) * MOST_DRIFT
    least = (least_offset - base).astype(float)
    by_earlier = np.maximum.accumulate(least + drift) - drift
    by_later = np.maximum.accumulate((least - drift)[::-1])[::-1] + drift
    return Clock(start, start + base + _whole(np.maximum(by_earlier, by_later)))


def _convert(table: RecordTable, rows: Ints, clock: Clock | None) -> None:
    """Records that nothing places in time are left out."""
    if not clock:
        table.leave_out(rows)
        return
    for name in ("start", "end"):
        table.change(name, rows, clock.on_wall(table.column(name, rows)))


def _grouped(keys: Ints, rows: Ints) -> list[tuple[int, Ints]]:
    distinct, which = columns.encode(keys)
    return [(int(distinct[group]), rows[members]) for group, members in columns.members(which)]


def _whole(numbers: NDArray[np.float64]) -> Ints:
    whole: Ints = np.rint(numbers.clip(-(2**62), 2**62)).astype(np.int64)  # The workload can write any number there.
    return whole
