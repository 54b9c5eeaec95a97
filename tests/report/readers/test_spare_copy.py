"""Test the reader of a spare copy, whose calls and work are stamped by clocks of their own."""

import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.protocol import records
from sidecar.protocol.records import OF_DRIVER, Kind
from sidecar.report.analysis.opening import Opener
from sidecar.report.model.trace import NO_THREAD
from tests.conftest import FIXTURES
from tests.report.readers.test_recording import OPENED, header, text

NAMES = {"gemm": 101, "cudaLaunchKernel_v7000": 103, "cuLaunchKernel": 105, "cudaStreamSynchronize_v3020": 107}
NAMES["cudaGraphLaunch_v10000"] = 109
MS = 10**6


def ticks(ns):
    """This is nsys's clock, a processor's count of its cycles."""
    return 5 * 10**15 + int(ns) * 29 // 10


def on_gpu(ns, drift=0):
    return OPENED - 7 * 10**9 + int(ns) + round(int(ns) * drift)


def record(kind, name=0, start=0, end=0, *, correlation=0, value=0, flags=0, thread=7):
    return struct.pack("<BBHIQIIQQQ", kind, flags, 0, 9, NAMES.get(name, name), thread, correlation, start, end, value)


def call(name, start, end, correlation, **more):
    return record(Kind.CALL, name, ticks(start), ticks(end), correlation=correlation, **more)


def launch(at, number, clock=on_gpu):
    kernel = record(Kind.KERNEL, "gemm", clock(at + 4000), clock(at + 54_000), correlation=number)
    return call("cudaLaunchKernel_v7000", at, at + 4000, number) + kernel


def read(*body, length_ns=100 * MS):
    names = b"".join(text(identity, name) for name, identity in NAMES.items())
    readings = [record(Kind.CLOCK, 0, OPENED + at, OPENED + at, value=ticks(at)) for at in (0, length_ns)]
    spare = records.note(1, records.SpareNote(is_spare=True))
    Path("report.live").write_bytes(b"".join([header(), spare, names, *readings, *body]))
    return Opener().file(Path("report.live"))


@pytest.mark.parametrize("clock", [on_gpu, ticks], ids=["the GPU's", "nsys's, as under WSL"])
def test_work_is_put_on_the_wall_clock_from_either_clock(clock):
    analysis = read(launch(MS, 1, clock), launch(2 * MS, 2, clock))
    work = analysis.contents.trace.work
    assert (work.launched.tolist(), work.start.tolist()) == ([MS, 2 * MS], [MS + 4000, 2 * MS + 4000])
    assert ((work.end - work.start).tolist(), analysis.summary.findings) == ([50_000] * 2, [])


@pytest.mark.parametrize("drift", [-5e-5, 0, 5e-5])
def test_a_real_recordings_kernels_come_back_to_their_places(drift):
    real = Opener().file(FIXTURES / "three-models.sqlite").contents.trace.work
    body = []
    for row in np.flatnonzero(real.thread != NO_THREAD).tolist():
        body.append(call("cudaLaunchKernel_v7000", real.launched[row], real.returned[row], row + 1))
        times = (on_gpu(real.start[row], drift), on_gpu(real.end[row], drift))
        body.append(record(Kind.KERNEL, "gemm", *times, correlation=row + 1))
    work = read(*body, length_ns=int(real.end.max())).contents.trace.work
    assert np.abs(work.start - real.start).max() < 20_000
    assert (work.end - work.start).sum() == pytest.approx((real.end - real.start).sum(), rel=0.0005)


def test_launches_after_the_last_checkpoint_are_left_out():
    checkpoint = record(Kind.DELIVERED, 0, OPENED + 3 * MS)
    assert read(launch(MS, 1), launch(2 * MS, 2), checkpoint, launch(4 * MS, 3)).summary.gpu.kernel_count == 2


def test_a_call_of_the_driver_counts_only_where_the_runtime_did_not_make_it():
    inner = call("cuLaunchKernel", MS + 1000, MS + 2000, 1, flags=OF_DRIVER)
    direct = call("cuLaunchKernel", 2 * MS, 2 * MS + 2000, 2, flags=OF_DRIVER)
    kernel = record(Kind.KERNEL, "gemm", on_gpu(2 * MS + 4000), on_gpu(3 * MS), correlation=2)
    trace = read(inner, launch(MS, 1), direct, kernel).contents.trace
    assert (trace.launches.calls, trace.work.launched.tolist()) == (2, [MS, 2 * MS])


def test_an_id_that_several_calls_have_links_no_kernel_and_moves_none():
    work = read(launch(MS, 1), launch(2 * MS, 2), launch(3 * MS, 2)).contents.trace.work
    assert work.thread.tolist() == [0, NO_THREAD, NO_THREAD]
    assert work.start.tolist() == [MS + 4000, 2 * MS + 4000, 3 * MS + 4000]


def test_work_that_nothing_places_in_time_is_left_out():
    assert not read(record(Kind.KERNEL, "gemm", on_gpu(MS), on_gpu(2 * MS), correlation=1)).summary.gpu.kernel_count


ANY_NUMBER = st.one_of(st.integers(0, 2**64 - 1), st.sampled_from([0, 1, ticks(MS), on_gpu(MS), 2**63]))
KINDS = st.sampled_from([Kind.CALL, Kind.KERNEL, Kind.GRAPH, Kind.GRID, Kind.COPY, Kind.CLOCK, Kind.STREAM])


@settings(max_examples=30, deadline=None)
@given(st.lists(st.tuples(KINDS, ANY_NUMBER, ANY_NUMBER, ANY_NUMBER, st.integers(0, 2)), max_size=8))
def test_no_numbers_that_the_workload_writes_break_the_reader(rows):
    body = [record(kind, 0, start, end, value=value, correlation=id_) for kind, start, end, value, id_ in rows]
    work = read(*body).contents.trace.work
    assert (work.end >= work.start).all()


def test_a_whole_graph_and_a_wait_for_its_stream_are_read():
    graph = record(Kind.GRAPH, 0, on_gpu(2 * MS + 4000), on_gpu(3 * MS), correlation=2, value=4, thread=13)
    wait = call("cudaStreamSynchronize_v3020", 2 * MS + 9000, 3 * MS, 3) + record(Kind.STREAM, correlation=3, thread=13)
    analysis = read(launch(MS, 1), call("cudaGraphLaunch_v10000", 2 * MS, 2 * MS + 5000, 2), graph, wait)
    trace = analysis.contents.trace
    assert (analysis.summary.gpu.kernel_count, analysis.summary.gpu.graph_count) == (1, 1)
    assert [trace.streams[each].id for each in trace.calls.awaited.stream] == [13]
