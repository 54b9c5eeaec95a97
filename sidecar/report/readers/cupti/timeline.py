"""Turn a recording's records into a trace."""

import struct
import uuid

import numpy as np

from sidecar.protocol.records import PAGEABLE, Kind
from sidecar.report.model import columns
from sidecar.report.model import trace as model
from sidecar.report.model.kernel_names import demangled
from sidecar.report.model.trace import MOST_THREADS, NO_THREAD, Card, Ints, Operation, Stream, Thread, Trace, Work
from sidecar.report.readers import call_kinds, probe_labels, waiting
from sidecar.report.readers.call_table import CallTable, Numbers
from sidecar.report.readers.cupti import ordering, ranges
from sidecar.report.readers.cupti.record_table import RecordTable
from sidecar.report.readers.matching import NO_MATCH, latest_match


def read(table: RecordTable, closed_ns: int | None) -> Trace:
    """`closed_ns` is the window's length, if the file gives it."""
    of_threads = table.rows(*ranges.OF_THREADS)
    keys = np.sort(columns.encode(table.with_pid("thread", of_threads))[0])
    calls, (cards, gpu_of) = _calls(table, keys), _cards(table)

    rows = np.concatenate((table.rows(Kind.KERNEL), table.rows(Kind.GRAPH), table.rows(Kind.COPY, Kind.MEMSET)))
    start = table.times("start", rows)
    key = table.with_pid("correlation", rows)
    callers, launches = calls.join(key, start)
    # CUPTI stays on while the window's last launches run, and so it also sees the first of those that came later.
    kept = (callers.thread != NO_THREAD) | (start <= (closed_ns or start.max(initial=0)))
    rows = rows[kept]
    start = start[kept]
    end = np.maximum(start, table.times("end", rows))
    is_kernel = table.column("kind", rows) == Kind.KERNEL
    is_graph = table.column("kind", rows) == Kind.GRAPH
    is_copy = ~(is_kernel | is_graph)
    operation, operations = _operations(table, rows[is_kernel], rows[is_graph], rows[is_copy])
    stream, streams = _streams(table, rows, gpu_of)
    value = table.column("value", rows)
    node = np.where(is_kernel, value, 0)
    work = Work(
        start=start,
        end=end,
        operation=operation,
        stream=stream,
        thread=callers.thread[kept],
        launched=callers.launched[kept],
        copy_bytes=value[is_copy].clip(0),
        node=node if node.any() else None,
        returned=callers.returned[kept],
        threads=_grids(table, rows[is_kernel], len(rows)),
    )

    last = max(closed_ns or 0, int(end.max(initial=0)), int(table.times("start", of_threads).max(initial=0)))
    nvtx, labels = ranges.read(table, keys, last + 1)
    threads = _threads(table, keys)
    trace = Trace(
        work=work,
        ranges=nvtx,
        operations=operations,
        streams=streams,
        threads=threads,
        labels=labels,
        cards=cards,
        capture_ns=closed_ns or last or None,
        epoch_ns=table.opened_ns,
        launches=launches,
        calls=calls.holding(),
        calls_during=lambda waits: [calls.longest(threads.index(each), a, b) for each, a, b in waits],
    )
    return waiting.with_waits(probe_labels.separated(trace), ordering.read(table, calls, work, key[kept], streams))


def _grids(table: RecordTable, kernels: Ints, work_rows: int) -> Ints | None:
    """A kernel that is not among the shortest has a second record, with the same stream and start."""
    grids = table.rows(Kind.GRID)
    if not len(grids):
        return None
    start = table.times("start", grids)
    kernel_start = table.times("start", kernels)
    kernel = latest_match(table.with_pid("thread", kernels), kernel_start, table.with_pid("thread", grids), start)
    found = np.flatnonzero(kernel != NO_MATCH)
    found = found[kernel_start[kernel[found]] == start[found]]

    threads = np.zeros(work_rows, np.int32)
    threads[kernel[found]] = table.column("value", grids[found]).clip(0, MOST_THREADS)
    return threads


def _calls(table: RecordTable, threads: Ints) -> CallTable:
    rows = table.rows(Kind.CALL)
    (names, name), start = table.named(rows), table.times("start", rows)
    may_have_work = (table.column("value", rows) == 0) & (table.column("correlation", rows) != 0)
    key = np.where(may_have_work, table.with_pid("correlation", rows), 0)
    thread = np.searchsorted(threads, table.with_pid("thread", rows))
    return CallTable(
        start, np.maximum(start, table.times("end", rows)), thread, name, key, [*map(call_kinds.plain, names)]
    )


def _threads(table: RecordTable, keys: Ints) -> list[Thread]:
    rows = table.rows(Kind.THREAD)
    named = dict(zip(table.with_pid("thread", rows).tolist(), table.column("name", rows).tolist(), strict=True))
    return [Thread(key >> 32, key & 0xFFFFFFFF, table.text(named.get(key, 0)) or None) for key in keys.tolist()]


def _cards(table: RecordTable) -> tuple[dict[int, Card], dict[tuple[int, int], int]]:
    """Each process numbers the GPUs that it sees from 0. A GPU keeps its first number here, unless another has it."""
    counts = table.rows(Kind.SM_COUNT)
    sm_counts = dict(
        zip(table.with_pid("detail", counts).tolist(), table.column("value", counts).tolist(), strict=True)
    )
    rows = table.rows(Kind.DEVICE)
    wanted = ("pid", "detail", "name", "thread", "correlation", "start", "end", "value")
    cards, numbers, gpu_of = dict[int, Card](), dict[str, int](), {}
    for pid, seen, name, major, minor, low, high, peak in zip(
        *(table.column(c, rows).tolist() for c in wanted), strict=True
    ):
        identity = str(uuid.UUID(bytes=struct.pack("<qq", low, high)))
        number = gpu_of[pid, seen] = numbers.setdefault(identity, max(cards) + 1 if seen in cards else seen)
        peak_bytes_per_s = float(peak) if peak > 0 else None
        sm_count = max(0, sm_counts.get(pid << 32 | seen, 0)) or None
        cards[number] = Card(table.text(name) or None, peak_bytes_per_s, identity, (major, minor), sm_count)
    return cards, gpu_of


def _streams(table: RecordTable, rows: Ints, gpu_of: dict[tuple[int, int], int]) -> tuple[Ints, list[Stream]]:
    places, place = columns.encode(table.with_pid("detail", rows))
    distinct, stream = columns.encode(place.astype(np.int64) << 32 | table.column("thread", rows))
    found = []
    for each in distinct.tolist():
        pid, seen = divmod(int(places[each >> 32]), 1 << 32)
        found.append(Stream(pid, gpu_of.get((pid, seen), seen), each & 0xFFFFFFFF))
    return stream, found


def _operations(table: RecordTable, kernels: Ints, graphs: Ints, copies: Ints) -> tuple[Ints, list[Operation]]:
    numbers, (names, name) = Numbers[Operation](), table.named(kernels)
    of_kernels = np.array([numbers[Operation(model.Kind.KERNEL, each)] for each in map(demangled, names)], np.int32)
    ids, graph = columns.encode(table.column("value", graphs))
    of_graphs = np.array([numbers[Operation(model.Kind.GRAPH, f"graph {each}")] for each in ids.tolist()], np.int32)
    packed = (table.column("name", copies) & 0xFF) << 1 | (table.column("flags", copies) & PAGEABLE > 0)
    ways, way = columns.encode(np.where(table.column("kind", copies) == Kind.MEMSET, -1, packed))
    of_copies = np.array([numbers[call_kinds.copy_of(each)] for each in ways.tolist()], np.int32)
    return np.concatenate((of_kernels[name], of_graphs[graph], of_copies[way])), list(numbers)
