"""Read an SQLite export of Nsight Systems."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from sidecar.report.model.trace import (
    MOST_THREADS,
    Card,
    Diagnostic,
    Ints,
    Kind,
    Operation,
    Stream,
    Symbol,
    Thread,
    Trace,
    Work,
)
from sidecar.report.readers import probe_labels, waiting
from sidecar.report.readers.call_kinds import copy_of
from sidecar.report.readers.nsys import dla_calls, nsys_calls, nsys_memory, nsys_ranges, nsys_samples, nsys_waits
from sidecar.report.readers.nsys.database import Database, joined
from sidecar.report.readers.nsys.schema import (
    CALLS,
    COPIES,
    GRAPHS,
    KERNELS,
    NVTX,
    SETS,
    Export,
    Numbering,
    pid_and_tid,
    stream_parts,
    stream_sql,
)

OWN_TABLES = (KERNELS, CALLS, NVTX, "StringIds", "ANALYSIS_DETAILS", "TARGET_INFO_SYSTEM_ENV")
THREAD_NAME = 39  # This is a type of NVTX event.
PAGEABLE = 0  # This is a kind of memory.
SIZES = ("blockZ", "blockY", "blockX", "gridZ", "gridY", "gridX")  # Database.chunks says why the last comes first.
TEGRA = re.compile(r"GM20B|GP10B|GV11B|GA10B|GB10B", re.IGNORECASE)


def is_export(database: Database) -> bool:
    return any(map(database.columns, OWN_TABLES))


def read(database: Database, tegra_peak: float | None = None) -> Trace:
    return _Reader(database).trace(tegra_peak)


def cards(database: Database, tegra_peak: float | None = None) -> dict[int, Card]:
    """Describe the GPUs. One with no memory of its own reports a wrong bandwidth, so the caller must give that."""
    new = "id name memoryBandwidth chipName uuid computeMajor computeMinor smCount"
    rows = [row for row in database.select("TARGET_INFO_GPU", new) if row[0] is not None]
    # Until 2021, an export had the names and the peaks in a table of their own.
    old = "deviceId name globalMemoryBandwidth chipName uuid computeCapabilityMajor computeCapabilityMinor"
    rows += database.select("TARGET_INFO_CUDA_GPU", f"{old} numMultiprocessors")
    found = {}
    for gpu, name, stated_peak, chip, uuid, major, minor, sm_count in rows:
        peak = tegra_peak if TEGRA.fullmatch(chip or "") else stated_peak or None
        capability = (major, minor or 0) if major else None
        found[gpu] = Card(name, peak, uuid, capability, sm_count or None)
    if is_soc(database):
        found[0] = found.get(0, Card(None, None))._replace(peak_bytes_per_s=tegra_peak)
    return found


def is_soc(database: Database) -> bool:
    return bool(database.columns("SOC_METRICS"))


def symbols(database: Database) -> list[Symbol]:
    if not {"mangledName", "demangledName", "globalPid"} <= database.columns(KERNELS):
        return []
    counted = f"SELECT demangledName d, mangledName m, count(*) n FROM {KERNELS} GROUP BY d, m, globalPid"
    named = f"SELECT a.value, b.value, n FROM ({counted}) JOIN StringIds a ON a.id = d JOIN StringIds b ON b.id = m"
    return [Symbol(*row) for row in database.rows(named) if all(row)]


def exporter(database: Database) -> str | None:
    """Name the nsys that made the export, which need not be the one that recorded."""
    facts = dict(database.select("EXPORT_META_DATA", "name value") + database.select("META_DATA_EXPORT", "name value"))
    version = facts.get("EXPORT_PRODUCT_VERSION")
    return f"nsys {version}" if version else None


class _Reader:
    def __init__(self, database: Database) -> None:
        self._db, self._export = database, Export(database)
        self._operations, self._streams = Numbering[Operation](), Numbering[Stream]()
        # Each process numbers the GPUs that it can see from 0.
        self._gpu_of = {
            (pid, seen): gpu for gpu, seen, pid in database.select("TARGET_INFO_CUDA_DEVICE", "gpuId cudaId pid")
        }
        # Older exports say no more than this.
        self._only_gpu_of = dict(database.select("TARGET_INFO_GPU", "cuDevice id"))

    def trace(self, tegra_peak: float | None) -> Trace:
        db, export = self._db, self._export
        kernel = db.first_of(KERNELS, "demangledName", "shortName")
        pieces = self._work(KERNELS, kernel, lambda name: Operation(Kind.KERNEL, export.string(name)))
        pieces += self._work(GRAPHS, db.first_of(GRAPHS, "graphId"), lambda at: Operation(Kind.GRAPH, f"graph {at}"))
        source, target = (db.first_of(COPIES, side, default="-1") for side in ("srcKind", "dstKind"))
        copy = f"({db.first_of(COPIES, 'copyKind')} << 1) | ({source} = {PAGEABLE} OR {target} = {PAGEABLE})"
        pieces += self._work(COPIES, copy, copy_of)
        pieces += self._work(SETS, "-1", copy_of)
        start, end, operation, stream, key, copy_bytes, node, threads = joined(pieces, 8)
        called = nsys_calls.join(export, key, start)
        del key
        work = Work(
            start=start,
            end=end,
            operation=operation,
            stream=stream,
            thread=called.callers.thread,
            launched=called.callers.launched,
            copy_bytes=copy_bytes,
            node=_of_kernels(node, len(start)),
            returned=called.callers.returned,
            threads=_of_kernels(threads, len(start)),
        )
        ordering = nsys_waits.ordering_calls(db, called.role_calls, self._stream_indices)

        capture_ns = max((row[0] or 0 for row in db.select("ANALYSIS_DETAILS", "duration")), default=0)
        ranges, labels = nsys_ranges.read(export, int(end.max(initial=0)))
        names, submitted = self._thread_names(), dla_calls.read(export)
        trace = Trace(
            work=work,
            ranges=ranges,
            operations=list(self._operations.indices),
            streams=list(self._streams.indices),
            threads=[Thread(*ids, names.get(ids)) for ids in export.threads.indices],
            labels=labels,
            cards=cards(db, tegra_peak),
            samples=nsys_samples.read(db),
            diagnostics=[
                Diagnostic(severity in (2, 3), pid_and_tid(pid)[0], text or "")
                for severity, pid, text in db.select("DIAGNOSTIC_EVENT", "severity globalPid text")
            ],
            capture_ns=capture_ns or None,
            epoch_ns=next((row[0] for row in db.select("TARGET_INFO_SESSION_START_TIME", "utcEpochNs")), None),
            is_soc=is_soc(db),
            launches=called.launches,
            calls=called.calls,
            page_faults=nsys_waits.page_faults(db, self._gpu),
            allocations=nsys_memory.allocations(db, self._gpu),
            refusal=nsys_memory.last_refusal(export) if called.has_failed_call else None,
            dla_calls=submitted,
        )
        return waiting.with_waits(probe_labels.separated(trace), ordering)

    def _gpu(self, pid: int, seen: int) -> int:
        return int(self._gpu_of.get((pid, seen), self._only_gpu_of.get(seen, seen)))

    def _stream_indices(self, packed: Ints) -> Ints:
        def stream_of(number: int) -> Stream:
            pid, seen, stream_id = stream_parts(number)
            return Stream(pid, self._gpu(pid, seen), stream_id)

        return self._streams.of(packed, stream_of)

    def _work(self, table: str, name: str, naming: Callable[[int], Operation]) -> list[Sequence[Ints]]:
        db = self._db
        optional = {}
        if table in (COPIES, SETS):
            optional["bytes"] = db.first_of(table, "bytes")
        if table == KERNELS and any("GraphLaunch" in (text or "") for text in self._export.strings.values()):
            optional["node"] = db.first_of(table, "graphNodeId")
        if db.columns(table).issuperset(SIZES):
            optional["threads"] = f"coalesce(min({' * '.join(SIZES)}, {MOST_THREADS}), 0)"

        def convert(*piece: Ints) -> list[Ints]:
            *more, correlation, stream, names, end, start = piece
            given = dict(zip(optional, more, strict=True))
            nothing = np.zeros(0, np.int32)
            return [
                start,
                np.maximum(start, end),
                self._operations.of(names, naming),
                self._stream_indices(stream),
                np.where(correlation > 0, stream >> 39 << 32 | correlation, -1),  # Unified memory moves with no call.
                given.get("bytes", nothing.astype(np.int64)),
                given.get("node", nothing),
                given.get("threads", nothing).astype(np.int32),
            ]

        wanted = [db.first_of(table, "correlationId"), stream_sql(db, table), name, db.first_of(table, "end"), "start"]
        return db.chunks(table, [*optional.values(), *wanted], convert)

    def _thread_names(self) -> dict[tuple[int, int], str]:
        by_system = self._db.select("ThreadNames", "globalTid nameId")
        by_nvtx = self._db.select(NVTX, "globalTid text textId", f"WHERE eventType = {THREAD_NAME}")
        names = {pid_and_tid(tid): name for tid, ref in by_system if (name := self._export.strings.get(ref))}
        return names | {pid_and_tid(tid): text or self._export.string(ref) for tid, text, ref in by_nvtx}


def _of_kernels(column: Ints, rows: int) -> Ints | None:
    """Lengthen a column that only the kernels have, with 0 for the other work."""
    return np.pad(column, (0, rows - len(column))) if len(column) else None
