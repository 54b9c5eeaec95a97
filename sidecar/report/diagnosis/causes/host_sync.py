"""The host waits for the GPU, so that the two take turns.

host   |launches|wait ......|launches|wait ......|
GPU     |###################|  # # ##############|
"""

import numpy as np

from sidecar.report.diagnosis import copies, edits
from sidecar.report.diagnosis.cause import Claim, Evidence, Proof
from sidecar.report.diagnosis.graph.tables import NONE, Does, Nodes, after, marked
from sidecar.report.diagnosis.run import Line, Run
from sidecar.report.timeline.gpu_work import Mask

CODE = "host-sync"
ONE_NUMBER_BYTES = 8
# A loop over a batch's items makes many reads a step, with only a few launches for each.
FEWEST_ITEMS, MOST_FOR_AN_ITEM = 16, 8


def claims(run: Run) -> list[Claim]:
    graph = run.graph
    reads = run.work(run.gpu.to_host) & (run.copied_bytes <= copies.RESULT_BYTES)
    waits = graph.calls_that(Does.WAIT) & ~graph.calls_awaiting(run.work(run.gpu.transfer) & ~reads)
    calls = waits | graph.calls_launching(reads)
    return [
        Claim(graph.select(calls=calls, work=reads, delays=reads), Proof.TIMELINE),
        Claim(_for_each_item(run, reads), Proof.TIMELINE),
    ]


def _for_each_item(run: Run, reads: Mask) -> Nodes:
    """Choose the launching between reads that follow each other closely. One read for the whole batch ends it too.

    host   |launches ....|read|l l|read|l l|read|
                               ^^^      ^^^
    """
    graph = run.graph
    is_read = graph.calls_launching(reads)
    reads_before = np.cumsum(is_read)
    launches = np.bincount(reads_before, graph.calls_that(Does.LAUNCH))
    is_item = (launches <= MOST_FOR_AN_ITEM)[reads_before] & (reads_before > 0)
    if graph.calls.weight[is_read & is_item].sum() < FEWEST_ITEMS * run.steps:
        return graph.select()
    ordinary = graph.ordinary_launching
    return graph.select(calls=ordinary.calls & is_item, host=ordinary.host & is_item[graph.host.call])


def evidence(run: Run, mine: Nodes) -> Evidence:
    graph = run.graph
    waits = mine.calls & (graph.calls.awaited != NONE)
    count = graph.calls.weight[_separate(waits, graph.calls_launching(mine.work))].sum()
    size = float(np.median(run.copied_bytes[mine.work])) if mine.work.any() else 0
    if graph.work.weight[mine.work].sum() < count / 2 or not size:
        kind = "synchronize"
    else:
        kind = "number" if size <= ONE_NUMBER_BYTES else ""
    call = run.costliest_call(mine.calls if kind == "synchronize" else graph.calls_launching(mine.work))
    facts = {"count": max(1, count), "bytes": size, "call": call or "cudaMemcpy"}
    line = run.line_of(mine) if kind == "synchronize" else _line_of_reads(run, mine, waits)
    # Reads that only move out of the loop leave its launches.
    for_items = _for_each_item(run, mine.work)
    only_waits = mine._replace(calls=mine.calls & ~for_items.calls, host=mine.host & ~for_items.host)
    least = edits.removed(only_waits) if for_items.calls.any() else None
    return Evidence(kind, facts, edits.removed(mine), least, line, calls=waits)


def _separate(waits: Mask, reads: Mask) -> Mask:
    """Mark each occasion of waiting once. A read is often a copy and then a wait for it, and a wait may come first.

    host   |launches|wait|read|wait|read|wait|read|
                     ^              ^         ^
    """
    begins = waits & ~after(waits)
    occasion = np.cumsum(begins)
    waiting_reads = np.flatnonzero(waits & reads)
    further_reads = waiting_reads[1:][np.diff(occasion[waiting_reads]) == 0]
    return begins | marked(len(waits), further_reads)


def _line_of_reads(run: Run, mine: Nodes, waits: Mask) -> Line:
    """Each read counts for as long as the thread waited for it."""
    graph = run.graph
    calls = graph.calls
    in_calls_ns = (calls.end - calls.start) * calls.weight
    waited_ns = np.bincount(calls.awaited[waits], in_calls_ns[waits], len(mine.work)).astype(float)
    reading = mine.calls & (graph.calls_launching(mine.work) | graph.calls_awaiting(mine.work))
    return run.operators.line(mine.work, waited_ns) or run.line_of(graph.select(calls=reading))
