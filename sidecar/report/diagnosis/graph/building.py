"""Build the graph. Each time in it is chosen so that a replay with no edit gives the recorded times again."""

from dataclasses import fields, replace
from typing import NamedTuple, TypeVar

import numpy as np

from sidecar.report.diagnosis.graph import critical_path, host_time, recorded, waits
from sidecar.report.diagnosis.graph.recorded import RecordedWork
from sidecar.report.diagnosis.graph.stretches import Stretch
from sidecar.report.diagnosis.graph.tables import NONE, CallTable, Does, Extent, Graph, Timed, WorkTable
from sidecar.report.model import columns
from sidecar.report.model.trace import Floats, Ints
from sidecar.report.timeline.gpu_work import GpuWork, Mask
from sidecar.report.timeline.python_lines import PythonLines

Table = TypeVar("Table", bound=Timed)
# The number of launches in a full queue varies by this much, because events and other commands take places too.
FULL_QUEUE = 0.8 * waits.QUEUE_LENGTH
SAME_PACE = 0.02


class _Piece(NamedTuple):
    """These are the rows of one stretch."""

    calls: CallTable
    work: WorkTable
    delays: Timed
    before_ns: Floats
    before_on_path: Floats
    sets_pace: Mask


def build(
    gpu: GpuWork,
    thread: int,
    stretches: list[Stretch],
    lines: PythonLines | None,
    *,
    has_steps: bool,
    launches_block: bool,
) -> Graph:
    builder = _Builder(gpu, thread, has_steps=has_steps, launches_block=launches_block)
    pieces, extents = [], []
    first_call = first_work = 0
    for stretch in stretches:
        piece = builder.piece(stretch)
        pieces.append(_numbered_from(piece, first_call, first_work))
        end_call, end_work = first_call + len(piece.calls), first_work + len(piece.work)
        extents.append(Extent(slice(first_call, end_call), slice(first_work, end_work), stretch.weight))
        first_call, first_work = end_call, end_work

    calls = _joined([each.calls for each in pieces])
    work = _joined([each.work for each in pieces])
    samples = lines.of_launcher(thread) if lines else calls.row[:0]
    calls.sample = host_time.nearest_samples(lines, samples, calls.start, calls.end)
    before_ns = np.concatenate([each.before_ns for each in pieces])
    before_on_path = np.concatenate([each.before_on_path for each in pieces])
    return Graph(
        calls=calls,
        host=host_time.table_of(calls, before_ns, before_on_path, _sites(gpu, calls, work), lines, samples),
        work=work,
        delays=_joined([each.delays for each in pieces]),
        extents=extents,
        sets_pace=np.concatenate([each.sets_pace for each in pieces]),
        launches_block=launches_block,
    )


class _Builder:
    def __init__(self, gpu: GpuWork, thread: int, *, has_steps: bool, launches_block: bool) -> None:
        self._gpu = gpu
        self._thread = thread
        self._has_steps = has_steps
        self._caller = gpu.tables.backward.owner(gpu.trace.calls.thread, gpu.trace.calls.start)
        self._launches_block = launches_block
        self._queue = waits.WholeQueue(gpu)

    def piece(self, stretch: Stretch) -> _Piece:
        gpu = self._gpu
        calls, work = recorded.pick(gpu, self._thread, self._caller, stretch)
        ended = np.append(work.end, np.iinfo(np.int32).min)  # Looking NONE up gives a time long past.
        awaited = waits.of_calls(gpu, calls, work, are_blocking=self._launches_block)
        previous, other_stream = waits.of_work(gpu.trace, work)
        ready = np.maximum(ended[previous], ended[other_stream])
        awaits_own_work = np.append(work.call, NONE)[awaited] == np.arange(len(awaited))
        issued = np.where(awaits_own_work, calls.start, calls.end)[work.call]
        gap, latency, delay = _lags(work, issued, ready)

        is_counted = work.launched >= stretch.first
        sets_pace = work.is_own if self._has_steps else np.ones(len(work.row), bool)
        last_led_in = work.call[~is_counted & work.is_own].max(initial=NONE)
        call_weight = np.where(np.arange(len(calls.start)) > last_led_in, float(stretch.weight), 0.0)
        work_weight = np.where(is_counted, stretch.weight, 0.0)
        first = int(work.end[~is_counted & sets_pace].max(initial=stretch.lead_in))
        last = int(work.end[sets_pace].max(initial=first))
        idle = critical_path.idle_time(calls, work, issued, ready, gpu.tables.busy_by_device[gpu.device], first, last)

        queue = self._queue.lengths_at(calls.end)
        is_full = queue > FULL_QUEUE
        own_ns = np.maximum(calls.end - np.maximum(calls.start, ended[awaited]), 0).astype(float)
        before_ns = (calls.start - np.append(stretch.lead_in, calls.end[:-1])).astype(float)
        _drop_waits_for_room(own_ns, before_ns, is_full & (calls.does == Does.LAUNCH))
        is_counted_call = call_weight > 0
        host_ns = (own_ns + before_ns)[is_counted_call].sum()
        if _keeps_pace_unseen(host_ns, (idle.in_call + idle.before_call)[is_counted_call].sum(), last - first):
            before_ns = np.minimum(before_ns, host_time.ORDINARY_NS)

        first_work = np.full(len(calls.start), NONE)
        own_rows = np.flatnonzero(work.is_own)[::-1]
        first_work[work.call[own_rows]] = own_rows
        # Streams can be steps apart, so the GPU's time counts by when it was spent, and not by its launch.
        busy = np.where((work.end > first) & (work.start < last), gpu.busy[work.row], 0.0)
        return _Piece(
            calls=CallTable(
                ns=own_ns,
                on_path=idle.in_call * call_weight,
                weight=call_weight,
                start=calls.start,
                end=calls.end,
                does=calls.does,
                row=calls.row,
                awaited=awaited,
                makes_room=waits.making_room(calls, work, int(queue.max())),
                first_work=first_work,
                on_backward=gpu.tables.backward.is_autograd[calls.thread],
                sample=np.full(len(calls.start), NONE),
            ),
            work=WorkTable(
                ns=(work.end - work.start).astype(float),
                on_path=(busy + idle.in_queue) * stretch.weight,
                weight=work_weight,
                row=work.row,
                call=work.call,
                is_own=work.is_own,
                busy=busy,
                previous=previous,
                awaited=other_stream,
                gap=gap,
                latency=latency,
            ),
            delays=Timed(ns=delay, on_path=idle.in_delay * stretch.weight, weight=work_weight),
            before_ns=before_ns,
            before_on_path=idle.before_call * call_weight,
            sets_pace=sets_pace,
        )


def _lags(work: RecordedWork, issued: Ints, ready: Ints) -> tuple[Floats, Floats, Floats]:
    """Divide the time before each piece of work into the usual gap, the usual latency, and a delay.

    Only the later of its launch and its stream shows how long it took to start. The other gets the usual time.
    """
    after_ready, after_launch = work.start - ready, work.start - issued
    was_queued = issued + waits.PROMPT_NS < ready
    found_it_idle = work.is_own & (issued > ready)
    gap = np.minimum(after_ready, _usual(after_ready[was_queued]))
    latency = np.minimum(after_launch, _usual(after_launch[found_it_idle]))
    delay = np.minimum(after_ready - gap, after_launch - latency)

    # A stretch may have begun behind a long queue that is not in it. Its replay begins with an empty one.
    delay[ready < work.launched[:1]] = np.minimum(delay, waits.PROMPT_NS)[ready < work.launched[:1]]
    return gap, latency, delay


def _usual(times: Ints) -> float:
    return min(float(np.median(times)), waits.PROMPT_NS) if len(times) else 0.0


def _drop_waits_for_room(own_ns: Floats, before_ns: Floats, is_full: Mask) -> None:
    """A thread that finds the queue full waits for the GPU. The replay makes it wait again if it must."""
    if is_full.any():
        own_ns[is_full] = np.minimum(own_ns[is_full], np.quantile(own_ns[is_full], 0.25))
        before_ns[is_full] = np.minimum(before_ns[is_full], host_time.ORDINARY_NS)


def _keeps_pace_unseen(host_ns: float, gpu_waited_ns: float, length_ns: int) -> bool:
    """A thread that never gets further ahead, nor lets the GPU run dry, waits for it in a way that has no call."""
    return abs(host_ns - length_ns) < SAME_PACE * length_ns and gpu_waited_ns < SAME_PACE * length_ns / 4


def _sites(gpu: GpuWork, calls: CallTable, work: WorkTable) -> Ints:
    """Tell the places in the program apart, by what each call and the one before it did."""
    launched = np.append(gpu.operation[work.row], NONE)[calls.first_work]
    what = columns.encode(launched.astype(np.int64) << 8 | calls.does)[1].astype(np.int64)
    sites: Ints = what << 32 | np.append(0, what[:-1])
    return sites


def _numbered_from(piece: _Piece, first_call: int, first_work: int) -> _Piece:
    def moved(rows: Ints) -> Ints:
        return np.where(rows == NONE, NONE, rows + first_work)

    calls, work = piece.calls, piece.work
    return piece._replace(
        calls=replace(
            calls, awaited=moved(calls.awaited), makes_room=moved(calls.makes_room), first_work=moved(calls.first_work)
        ),
        work=replace(work, call=work.call + first_call, previous=moved(work.previous), awaited=moved(work.awaited)),
    )


def _joined(tables: list[Table]) -> Table:
    names = [field.name for field in fields(tables[0])]
    return type(tables[0])(**{name: np.concatenate([getattr(each, name) for each in tables]) for name in names})
