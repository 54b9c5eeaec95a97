"""Leave out the parts of a trace in which records are known to be missing, so that nothing is concluded from them.

   left out            since        complete        until        lost or cut off
|##  ####      ###|      |############################|  ## #  #
"""

from dataclasses import replace

import numpy as np

from sidecar.core import findings
from sidecar.core.findings import Finding
from sidecar.core.units import time_text
from sidecar.protocol.messages import Coverage
from sidecar.report.model.cutting import with_work
from sidecar.report.model.trace import Ints, Ranges, Trace

NEVER = 2**62
MOST_NAMED = 8


def joined(of_file: Coverage | None, of_agent: Coverage | None) -> Coverage | None:
    """A spare copy knows how far each process had come, and only the agent knows which stretch was to be recorded."""
    if not (of_file and of_agent):
        return of_file or of_agent
    both = of_agent.copy()
    both["cuda_until_ns"] = of_file["cuda_until_ns"]
    return both


def complete_part(trace: Trace, coverage: Coverage) -> Trace:
    if not trace.epoch_ns or not (coverage["since_ns"] or coverage["until_ns"] or coverage["cuda_until_ns"]):
        return trace
    work, ranges = trace.work, trace.ranges
    since = _on_clock(trace, coverage["since_ns"]) if coverage["since_ns"] else -NEVER

    work_until = _ends(trace, coverage, [stream.pid for stream in trace.streams])[work.stream]
    is_kept = (work.launched >= since) & (work.launched < work_until)

    # A range that was open across a hole was closed by some other range's pop.
    range_until = _ends(trace, coverage, [thread.pid for thread in trace.threads])[ranges.thread]
    rows = (ranges.start >= since) & (ranges.start < range_until)
    ends = np.minimum(ranges.end, range_until)
    kept_ranges = Ranges(ranges.start[rows], ends[rows], ranges.thread[rows], ranges.label[rows])
    return replace(with_work(trace, is_kept), ranges=kept_ranges, is_part=bool(coverage["since_ns"]))


def abrupt_ends(trace: Trace, coverage: Coverage) -> list[Finding]:
    pids = coverage["ended_abruptly"]
    if not pids:
        return []
    who = ", ".join(map(str, pids[:MOST_NAMED])) + (f" and {len(pids) - MOST_NAMED} more" if pids[MOST_NAMED:] else "")
    ends = [until for pid in pids if (until := coverage["cuda_until_ns"].get(str(pid))) is not None]
    if not ends:
        lost = "so the ranges of its last moments may be missing"
    elif len(ends) == 1 and _on_clock(trace, ends[0]) > 0:
        lost = f"so the report covers its launches up to {time_text(_on_clock(trace, ends[0]))}"
    else:
        lost = "so the report leaves out the launches of its last moments"
    return [findings.info("ended-abruptly", f"Process {who} ended abruptly (by a signal, a crash or _exit), {lost}.")]


def _ends(trace: Trace, coverage: Coverage, pids: list[int]) -> Ints:
    """Give the time up to which each of these processes has all its records."""
    until = coverage["until_ns"] or NEVER
    own = (coverage["cuda_until_ns"].get(str(pid), NEVER) for pid in pids)
    return np.array([_on_clock(trace, min(until, each)) for each in own], np.int64)


def _on_clock(trace: Trace, wall_ns: int) -> int:
    return min(max(wall_ns, 0), NEVER) - (trace.epoch_ns or 0)  # The workload can write any number there.
