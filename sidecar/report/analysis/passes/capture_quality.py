"""Decide whether a trace is complete, from what it holds and from its own diagnostics."""

import re
from collections import Counter

from msgspec.structs import replace

from sidecar.core import findings
from sidecar.core.findings import Finding
from sidecar.core.findings.messages import recognise
from sidecar.core.units import counted
from sidecar.report.analysis.result import Analysis
from sidecar.report.model.contents import Contents
from sidecar.report.model.summary import Summary
from sidecar.report.model.trace import Diagnostic, Kind, Trace
from sidecar.report.timeline.attribution import MAX_DEPTH
from sidecar.report.timeline.tables import Tables

# nsys uses these words for GPU or NVTX records that it lost. Its messages about CPU samples do not concern us.
DROPPED = re.compile(
    r"CUPTI dropped [1-9]|[1-9][0-9]* (GPU events|NVTX annotations) were discarded"
    r"|(CUDA|CUPTI|NVTX|GPU).{0,60}(buffer overflow|could not allocate|out of memory|limit.{0,30}reached)",
    re.IGNORECASE,
)
IN_FLIGHT = re.compile(r"incomplete CUPTI events dropped:\s*([0-9]+)")
# A window that closes in mid-run leaves calls whose work ran after it: up to a full queue for each stream, of which
# a process has eight by default.
QUEUED_LAUNCHES = 2048
QUEUES = 8
PIDS_NAMED = 8
LONGEST_QUOTE = 400
# A window that closes while a thread is launching can cost that thread's kernels in every later one.
RESTART = (
    "Restart the workload: once nsys has lost a thread in a later window, it records no more of its kernels. "
    "`--mode live` is made for many windows."
)
UNUSED = (
    "A GPU was visible, but no traced process used it. If this program is a client, as of an HTTP server, profile the "
    "server. Python workers must start by spawn, not fork."
)
NOTHING_LAUNCHED = (
    "Record while the model runs, and not only while it loads or waits for requests. If it did run, check that its "
    "weights and its inputs are on the GPU."
)
ENDED_FIRST = "Let it work on the GPU for a few seconds before it ends. If it crashed, its own output should say why."
EXIT_NORMALLY = "Record it with `sidecar run`, which keeps the records of a process that is stopped or killed."
OF_A_LOSS = (ENDED_FIRST, EXIT_NORMALLY)  # No other reason is given for what may only be missing.
FAILED_FIRST = "The workload failed before it launched any kernel. Fix that first: its own output should say why."


def run(analysis: Analysis) -> Summary:
    contents = analysis.contents
    manifest = analysis.manifest
    found = []
    if analysis.timeline:
        tables = analysis.timeline.tables
        found = _of_trace(tables, analysis.summary, contents)
        is_whole_run = manifest.id and manifest.window is None
        if is_whole_run and not contents.coverage:
            found += _ranges_unflushed(tables.trace.diagnostics, [*found, *manifest.findings])

    remedies = dict(contents.remedies)
    if _failed_before_launching(analysis):
        remedies["no-cuda-data"] = FAILED_FIRST
    found = [each if each.fix in OF_A_LOSS else replace(each, fix=remedies.get(each.code, each.fix)) for each in found]
    if findings.has_error(contents.findings):  # The file itself says why it is empty.
        found = [each for each in found if each.code != "no-cuda-data"]
    return Summary(findings=found + contents.findings)


def _failed_before_launching(analysis: Analysis) -> bool:
    """A window says nothing of the launches before it, so this holds only for a capture from the workload's start."""
    failed = any(each.code == "target-failed" and each.severity == "warning" for each in analysis.manifest.findings)
    is_whole = analysis.manifest.window is None
    return bool(failed and is_whole and analysis.timeline and not analysis.timeline.tables.trace.launches.calls)


def _of_trace(tables: Tables, summary: Summary, contents: Contents) -> list[Finding]:
    trace = tables.trace
    coverage = contents.coverage
    queued = _most_queued(trace)
    found = recognise("\n".join(line.text for line in trace.diagnostics if line.is_problem))
    cut_off = [int(pid) for pid in coverage["cuda_until_ns"] if pid.isdecimal()] if coverage else []
    unflushed = [pid for pid in _ended_unflushed(trace.diagnostics) if pid not in cut_off]
    is_all_on_dla = summary.dla_models and not trace.launches.calls
    if summary.gpu.kernel_count or summary.gpu.graph_count or is_all_on_dla:
        found += _calls_without_work(trace, queued, is_cut_off=bool(cut_off), is_unflushed=bool(unflushed))
    else:
        # Whatever the profiler complained of is now the likely cause.
        found = [findings.error(f.code, f.message) if f.code == "nsys-older-than-driver" else f for f in found]
        if cut_off or unflushed:
            found.append(_empty_for_loss(cut_off + unflushed, ENDED_FIRST if cut_off else EXIT_NORMALLY))
        else:
            found.append(_why_empty(tables, contents.if_empty))

    if unflushed:
        message = (
            f"Process {_named(unflushed)} ended abruptly (by a signal, a crash or _exit), "
            "so the GPU work of its last seconds is missing."
        )
        found.append(findings.warning("trace-incomplete", message, EXIT_NORMALLY))
    losses = [line.text for line in trace.diagnostics if _reports_loss(line.text, queued)]
    if losses:
        found.append(findings.warning("events-dropped", _quoted(losses[0])))
    return found + _of_attribution(tables, queued, has_ranges=bool(summary.ranges))


def _most_queued(trace: Trace) -> int:
    streams_by_process = Counter(stream.pid for stream in trace.streams)
    queues = sum(min(streams, QUEUES) for streams in streams_by_process.values())
    return QUEUED_LAUNCHES * max(1, queues)


def _calls_without_work(trace: Trace, queued: int, *, is_cut_off: bool, is_unflushed: bool) -> list[Finding]:
    launches = trace.launches
    lost = launches.of_lost_threads
    if lost and not is_cut_off:
        message = (
            f"{counted(len(lost), 'thread')} made {counted(sum(lost), 'launch call')}, and none has a record of "
            "its work on the GPU."
        )
        return [findings.warning("trace-incomplete", message, EXIT_NORMALLY if is_unflushed else RESTART)]
    if launches.without_work > queued:
        message = (
            f"{launches.without_work:,} of {launches.calls:,} launch calls have no record of their work on the GPU."
        )
        return [findings.warning("trace-incomplete", message)]
    return []


def _of_attribution(tables: Tables, queued: int, *, has_ranges: bool) -> list[Finding]:
    """Find what may count a kernel for the wrong range, or for none."""
    found = []
    stuck = tables.trace.launches.work_with_stuck_ids
    if stuck:
        message = (
            f"The profiler did not link {stuck:,} GPU operations to their calls. The kernels were matched to calls by "
            "their order, so one may be counted for a neighbouring range. The copies and graphs count for none."
        )
        found.append(findings.warning("launches-matched-by-order", message))
    orphans = _kernels_without_call(tables)
    if has_ranges and orphans > queued:
        message = f"{orphans:,} kernels have no record of their launch call, so they are counted for no range."
        found.append(findings.warning("trace-incomplete", message))
    deep = tables.attribution.too_deep
    if deep:
        message = f"{deep:,} NVTX ranges lie more than {MAX_DEPTH} deep. Their work is counted for the ranges above."
        found.append(findings.warning("ranges-too-deep", message))
    return found


def _kernels_without_call(tables: Tables) -> int:
    return sum(cell.number for cell in tables.cells if cell.thread is None and cell.operation.kind != Kind.COPY)


def _reports_loss(text: str, queued: int) -> bool:
    in_flight = IN_FLIGHT.search(text)
    return int(in_flight[1]) > queued if in_flight else DROPPED.search(text) is not None


def _ended_unflushed(diagnostics: list[Diagnostic]) -> list[int]:
    """Find processes that ended before a flush.

    Every healthy window says "Not all CUDA events...", but only a process that was flushed reports its total.
    """

    def saying(words: str) -> set[int]:
        return {line.pid for line in diagnostics if words in line.text}

    doubted = saying("CUDA injection initialized") & saying("Not all CUDA events")
    return sorted(doubted - saying("Number of CUPTI events produced"))


def _ranges_unflushed(diagnostics: list[Diagnostic], known: list[Finding]) -> list[Finding]:
    """In a whole run, nsys doubts the ranges only of a process that ended abruptly. In a window it doubts them all."""
    pids = sorted({line.pid for line in diagnostics if "Not all NVTX events" in line.text})
    if not pids or any(each.code in ("trace-incomplete", "window-cut-short") for each in known):
        return []
    message = f"Process {_named(pids)} ended abruptly, as a pool's workers do, so its last NVTX ranges may be missing."
    return [findings.warning("trace-incomplete", message, "Start workers by spawn, and close() and join() the pool.")]


def _empty_for_loss(pids: list[int], fix: str) -> Finding:
    who = _named(pids)
    message = f"No kernel is on record, but the last records of process {who} are missing, so it may have run some."
    return findings.error("no-cuda-data", message, fix)


def _why_empty(tables: Tables, by_reader: Finding | None) -> Finding:
    if by_reader:
        return by_reader
    calls = tables.trace.launches.calls
    if calls:
        message = f"The workload made {counted(calls, 'launch call')}, but the trace holds none of their kernels."
        return findings.error("no-cuda-data", message, f"{RESTART} If this was the first window, use a newer nsys.")
    if tables.cells:
        message = "The trace holds copies to or from the GPU, but no kernels: the program had a GPU, and launched none."
        return findings.error("no-cuda-data", message, NOTHING_LAUNCHED)
    if len(tables.trace.calls.start):
        message = "The program called CUDA, but launched no kernel while it was recorded."
        return findings.error("no-cuda-data", message, NOTHING_LAUNCHED)
    lines = [line.text for line in tables.trace.diagnostics if line.is_problem and "No CUDA events" in line.text]
    said = f" {_quoted(lines[0])}" if lines else ""
    return findings.error("no-cuda-data", f"The trace holds no GPU work.{said}", UNUSED if tables.trace.cards else None)


def _named(pids: list[int]) -> str:
    return ", ".join(map(str, pids[:PIDS_NAMED]))


def _quoted(text: str) -> str:
    return f"The profiler said: {' '.join(text.split())[:LONGEST_QUOTE]}"
